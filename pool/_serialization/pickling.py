"""Values to buffers and back: pickle protocol 5, with arrays outside the stream."""

import functools
import io
import pickle
import struct
import sys
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import xxhash

from pool._gpu.moving import is_gpu_array, to_device, to_host
from pool._serialization import caches, definitions, nans
from pool._serialization.cloudpickle_internals import ClassRecipe, class_recipe
from pool._serialization.recipes import Reduced, special_recipe
from pool._transport.mailbox import SMALL_BYTES, Payload
from pool._transport.shared_memory import known_digest


class Large(NamedTuple):
    """Stands in for a large array while the ranks agree on a method. No layout: they differ."""

    layout: tuple[tuple[int, ...], str] | None


_NUMBERS = frozenset(np.dtype(code).type for code in np.typecodes["All"] if code not in "SUVOMm")
# Most messages are these, or arrays of numbers, and a Packer would be most of their cost.
_PLAIN = _NUMBERS | {type(None), bool, int, float, complex, str, bytes, Large}

_by_name: dict[int, object] = {}

# Set on a worker that has a GPU. Everywhere else, CuPy arrays arrive as NumPy arrays.
to_gpu: Callable[[Any], Any] | None = None
_wants_gpu = ContextVar("wants_gpu", default=False)


def pickle_by_name(*things: object) -> None:
    """Spare these importable functions and classes the questions that others are asked."""
    _by_name.update({id(thing): thing for thing in things})


class Packer(cloudpickle.Pickler):
    """Pickles one value.

    Functions whose globals are `namespace` leave them behind, and `reads` collects the names that
    they need. `home` is the notebook's token when the value is going there. What comes from the
    notebook always `keeps_nan`, which a pickle that is only compared need not.
    """

    def __init__(
        self,
        namespace: dict[str, Any] | None,
        *,
        from_notebook: bool = False,
        keeps_nan: bool = False,
        home: str | None = None,
        reduce_dask_array: Callable[[Any], Any] | None = None,
    ) -> None:
        self._pieces: list[Any] = []
        self._buffers: list[pickle.PickleBuffer] = []
        file = types.SimpleNamespace(write=self._pieces.append)
        super().__init__(file, 5, buffer_callback=self._buffers.append)
        self._namespace = namespace
        self._from_notebook = from_notebook
        self._keeps_nan = keeps_nan or from_notebook
        self._home = home
        self._reduce_dask_array = reduce_dask_array
        self.reads: set[str] = set()
        self.mentions: set[str] = set()
        self.composites: list[Any] = []
        self.cuts: list[int] = []  # where in the stream each of `first` ends
        self._first: Sequence[object] = ()

    def pack(
        self, value: object, present: Sequence[object] = (), first: Sequence[object] = ()
    ) -> Payload:
        """Pickle a value.

        `present` are objects that the receiver has already, and will pass to `Unpacker`. `first`
        are parts of the value that each get a stretch of the stream to themselves.
        """
        self._first = first
        fetches = [
            pickle.BININT + struct.pack("<i", index) + pickle.BINPERSID
            for index in range(len(present))
        ]
        self._dump_after(value, present, fetches)
        if self._keeps_nan and nans.has_nan(self._pieces):
            self.start_again()
            self.persistent_id = nans.mark
            places = [*present, *(object() for _ in nans.FETCHES)]
            self._dump_after(value, places, [*fetches, *nans.FETCHES.values()])
            stream = nans.unmark(b"".join(self._pieces), len(present))
        else:
            stream = b"".join(self._pieces)
        self._pieces.clear()
        return [memoryview(stream), *(b.raw() for b in self._buffers)]

    def _dump_after(self, value: object, known: Sequence[object], fetches: list[bytes]) -> None:
        """Pickle a value without what is `known`.

        `fetches` are opcodes that give the receiver what is `known`, for its own memo.
        """
        if known:
            self.memo = {id(item): (index, item) for index, item in enumerate(known)}
            self._pieces += [fetch + pickle.MEMOIZE + pickle.POP for fetch in fetches]
        for part in self._first:
            self.dump(part)
            self._pieces[-1] = self._pieces[-1][:-1] + pickle.POP  # in place of STOP
            self.cuts.append(sum(map(len, self._pieces)))
        self.dump(value)

    def start_again(self) -> None:
        self._pieces.clear()
        self._buffers.clear()
        self.composites.clear()
        self.cuts.clear()

    def reducer_override(self, obj: Any) -> Any:
        # Most of what is met in a small call is the pool's own means of loading it.
        if id(obj) in _by_name:
            return NotImplemented
        return self.reduce(obj)

    def reduce(self, obj: Any) -> Any:
        """How to pickle an object, or NotImplemented for pickle's own way."""
        kind = type(obj)
        if kind is np.ndarray and not obj.dtype.hasobject and obj.nbytes:
            return _reduce_array(obj)
        if kind is types.FunctionType and obj.__globals__ is self._namespace:
            reads, mentions = definitions.names_in(obj.__code__)
            self.reads |= reads
            self.mentions |= mentions
            return self.reduce_function(obj)
        if kind is types.CodeType:
            return definitions.reduce_code(obj)
        if kind is types.CellType:
            return definitions.reduce_cell(obj)
        if special := special_recipe(obj, from_notebook=self._from_notebook):
            return special
        if self._from_notebook and caches.is_compiled(obj):
            return caches.compiled_recipe(obj, self.digest)
        if is_gpu_array(obj):
            return _on_gpu, (to_host(obj),)
        if self._reduce_dask_array and kind is getattr(
            sys.modules.get("dask.array"), "Array", None
        ):
            return self._reduce_dask_array(obj)
        if hasattr(kind, "_reduce_for_workers"):
            return obj._reduce_for_workers(self)
        if isinstance(obj, io.IOBase) and not isinstance(obj, io.BytesIO | io.StringIO):
            if obj is sys.stdout or obj is sys.stderr:
                return getattr, (sys, "stdout" if obj is sys.stdout else "stderr")
            # cloudpickle would pass off a copy of the file's text as the file.
            raise TypeError("cannot pickle an open or closed file")
        try:
            recipe = super().reducer_override(obj)
        except (NameError, AttributeError):  # cloudpickle has evaluated a lazy annotation
            if kind is not types.FunctionType:
                raise
            return super().reducer_override(definitions.with_plain_annotations(obj))
        if by_value := class_recipe(obj, recipe):
            return self.reduce_class(obj, by_value)
        return recipe

    def digest(self, value: object) -> bytes:
        """A fingerprint of some other value, or of its identity if it cannot be pickled."""
        try:
            return fingerprint_of(Packer(self._namespace).pack(value))
        except Exception:
            return b"%d" % id(value)

    def reduce_function(self, function: types.FunctionType) -> tuple[Any, ...]:
        """How to pickle a function whose globals are `namespace`."""
        return definitions.reduce_function(function)

    def reduce_class(self, cls: type, by_value: ClassRecipe) -> tuple[Any, ...]:
        own = self._from_notebook
        return definitions.reduce_class(
            cls, by_value, from_notebook=own, overwrite=own, home=self._home
        )


class Unpacker(pickle.Unpickler):
    """Loads a value that refers to objects which this process has already."""

    def __init__(self, payload: Payload, present: Sequence[object] = ()) -> None:
        super().__init__(io.BytesIO(payload[0]), buffers=payload[1:])
        self._present = present

    def persistent_load(self, pid: int) -> object:
        return self._present[pid]


def pack(value: Any, namespace: dict[str, Any] | None, home: str | None = None) -> Payload:
    """Pickle a value into a stream and the buffers outside it."""
    if type(value) in _PLAIN:
        if id(value) in nans.FETCHES:
            return [memoryview(nans.FETCHES[id(value)] + pickle.STOP)]
        return [memoryview(pickle.dumps(value, 5))]
    if type(value) is np.ndarray and value.nbytes and _is_number(value.dtype):
        buffers: list[pickle.PickleBuffer] = []
        stream = pickle.dumps(Reduced(_reduce_array(value)), 5, buffer_callback=buffers.append)
        return [memoryview(stream), buffers[0].raw()]
    return Packer(namespace, keeps_nan=True, home=home).pack(value)


def digest_of(buffer: memoryview) -> bytes:
    """A digest of a buffer. One in shared memory that is as it arrived need not be read."""
    known = known_digest(buffer) if len(buffer) >= SMALL_BYTES else None
    return known or xxhash.xxh3_128_digest(buffer)


def fingerprint_of(payload: Payload) -> bytes:
    return xxhash.xxh3_128_digest(b"".join(map(digest_of, payload)))


def unpack(payload: Payload) -> Any:
    """Load what `pack` made."""
    return pickle.loads(payload[0], buffers=payload[1:])


def unpack_to_gpu(payload: Payload) -> Any:
    """As `unpack`, but CuPy arrays arrive as such in the notebook too."""
    token = _wants_gpu.set(True)
    try:
        return unpack(payload)
    finally:
        _wants_gpu.reset(token)


def _on_gpu(array: Any) -> Any:
    move = to_device if _wants_gpu.get() else to_gpu
    return array if move is None else move(array)


def _is_number(dtype: np.dtype[Any]) -> bool:
    """Whether a dtype is a plain number, whose name says all about it."""
    return dtype.type in _NUMBERS and dtype.metadata is None and dtype.names is None


def _reduce_array(array: Any) -> tuple[Any, ...]:
    # NumPy's own recipe copies strided and datetime arrays into the stream, and keeps read-only.
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    data = array.ravel(order).view(np.uint8)
    dtype = array.dtype.str if _is_number(array.dtype) else array.dtype  # far quicker to pickle
    return _build_array, (pickle.PickleBuffer(data), dtype, array.shape, order)


def _build_array(buffer: Any, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    array = np.ndarray(shape, dtype, buffer, order=order)
    return array if array.flags.writeable else array.copy(order)


pickle_by_name(dict, functools.partial, _build_array, *definitions.LOADERS)
