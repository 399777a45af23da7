"""Fingerprints that hold from one kernel to the next, which those of pickles do not."""

import abc
import copyreg
import dis
import functools
import importlib.util
import inspect
import marshal
import os
import sys
import types
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from pool._common.modules import is_local, local_file
from pool._gpu.moving import is_gpu_array, to_host
from pool._serialization import caches
from pool._serialization.recipes import special_recipe
from pool._serialization.scratch_internals import without_scratch

_ATOMS = {type(None), bool, int, float, complex, str, bytes, type(...)}
_MARSHAL = 2  # later formats depend on reference counts
# What Python adds to a class, or what depends on where its cell stands.
_INCIDENTAL = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__doc__"}
_INCIDENTAL |= {"_abc_impl", "__annotations__", "__annotate_func__", "__annotations_cache__"}
_INCIDENTAL |= {"__dataclass_fields__", "__dataclass_params__"}


class Digests:
    """Takes fingerprints. A function's leaves out the variables that it reads."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, bytes]] = {}
        self._read = functools.cache(_source_of)

    def of(self, value: object) -> bytes:
        if type(value) in _ATOMS:
            return marshal.dumps(value, _MARSHAL)  # type: ignore[arg-type]
        if id(value) not in self._known:
            self._known[id(value)] = value, b"cycle"
            digest = xxhash.xxh3_128(type(value).__qualname__.encode())
            for piece in self._pieces(value):
                digest.update(piece)
            self._known[id(value)] = value, digest.digest()
        return self._known[id(value)][1]

    def hex_of(self, value: object) -> str:
        """One value's fingerprint, whichever were taken before it. Source is not read again."""
        self._known.clear()  # what is known of a cycle depends on where it was entered
        return xxhash.xxh3_128_hexdigest(self.of(value))

    def _pieces(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if is_gpu_array(value):
            value, kind = to_host(value), np.ndarray
        if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            yield repr((value.dtype, value.shape)).encode()
            if value.dtype.names:  # the gaps between fields hold anything
                yield from (self.of(value[name]) for name in value.dtype.names)
            elif value.nbytes:
                yield np.ravel(value).view(np.uint8)
        elif kind in (list, tuple):
            if _ATOMS.issuperset(map(type, value)):
                yield marshal.dumps(value, _MARSHAL)
            else:
                yield from map(self.of, value)
        elif kind in (set, frozenset):
            yield from sorted(map(self.of, value))
        elif kind is bytearray:
            yield value
        else:
            yield self.of(_parts_of(value, self._source))

    def _source(self, *modules: str | None) -> list[bytes]:
        return self._read(*((name or "").partition(".")[0] for name in modules))


def _imports_in(code: types.CodeType) -> Iterator[str]:
    yield from (s.argval for s in dis.get_instructions(code) if s.opname == "IMPORT_NAME")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _imports_in(inner)


@functools.lru_cache(maxsize=1024)
def _imports_in_text(text: bytes) -> tuple[str, ...]:
    try:
        return tuple(_imports_in(compile(text, "<module>", "exec")))
    except SyntaxError:  # a package may hold a file that nothing imports
        return ()


def _local_files(name: str) -> list[Path]:
    """The source of a top-level module or package, if the user may edit it."""
    try:
        spec = None if name in sys.modules else importlib.util.find_spec(name)
    except ImportError:  # from an import hook
        return []
    module = sys.modules.get(name) if spec is None else types.SimpleNamespace(__file__=spec.origin)
    if file := local_file(module):
        if Path(file).stem != "__init__":
            return [Path(file)]
        folders = [Path(file).parent]
    else:
        # Not getattr, which would set off a lazy module.
        spec = spec or inspect.getattr_static(module, "__spec__", None)
        if not isinstance(spec, ModuleSpec) or spec.origin is not None:
            return []
        places = spec.submodule_search_locations or ()  # folders with no __init__.py
        folders = [Path(place) for place in places if is_local(os.path.join(place, ""))]
    files = (file for folder in folders for file in sorted(folder.rglob("*.py")))
    return [file for file in files if ".ipynb_checkpoints" not in file.parts]


def _source_of(*names: str) -> list[bytes]:
    """The text of those top-level modules that are local, and of the local ones they import."""
    todo, seen, texts = [*names], {"", "__main__", "pool"}, []
    while todo:
        if (top := todo.pop().partition(".")[0]) not in seen:
            seen.add(top)
            for file in _local_files(top):
                texts.append(file.read_bytes())
                todo += _imports_in_text(texts[-1])
    return texts


def _is_importable(thing: Any) -> bool:
    module = None if thing.__module__ == "__main__" else sys.modules.get(thing.__module__)
    if module is None or "<" in thing.__qualname__:
        return False
    if isinstance(thing, type) or thing.__code__.co_qualname == thing.__qualname__:
        return True
    # functools.wraps gives a function another's name.
    found: Any = module
    for part in thing.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is thing


def _parts_of(value: Any, source_of: Callable[..., list[bytes]]) -> Any:
    """Simpler values that say all that matters about this one."""
    kind = type(value)
    if kind in (dict, types.MappingProxyType):
        return list(value), list(value.values())
    if isinstance(value, types.ModuleType):
        return value.__name__, source_of(value.__name__)
    if isinstance(value, type | types.FunctionType) and _is_importable(value):
        return value.__module__, value.__qualname__, source_of(value.__module__)
    if isinstance(value, type):
        members = {name: own for name, own in vars(value).items() if name not in _INCIDENTAL}
        return value.__qualname__, [b for b in value.__bases__ if b is not abc.ABC], members
    if kind is types.FunctionType:
        if dispatcher := special_recipe(value, from_notebook=False):  # its closure holds a cache
            return dispatcher
        state = value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value)
        return value.__code__, state, source_of(value.__globals__.get("__name__"))
    if kind is types.CodeType:
        imported = source_of(*_imports_in(value))
        return value.co_code, value.co_consts, value.co_names, value.co_varnames, imported
    if kind is type(functools.cache(int)):
        return value.__wrapped__
    if kind is types.CellType:
        return None if value == types.CellType() else value.cell_contents
    if kind in (staticmethod, classmethod):
        return value.__func__
    if kind is property:
        return value.fget, value.fset
    if kind is object:
        return None
    if caches.is_compiled(value):
        return value.py_func
    if hasattr(kind, "_parts_for_checkpoint"):
        return value._parts_for_checkpoint()
    if hasattr(value, "untyped_storage") and hasattr(value, "detach"):  # PyTorch pickles addresses
        raw = value.detach().cpu().contiguous().view(-1).view(sys.modules["torch"].uint8)
        return str(value.dtype), tuple(value.shape), raw.numpy()
    reduce = copyreg.dispatch_table.get(kind, lambda own: own.__reduce_ex__(4))
    recipe = special_recipe(value, from_notebook=False) or without_scratch(value) or reduce(value)
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
