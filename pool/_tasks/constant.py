"""`Constant`: a value that stays on each worker, for tasks to use."""

import copy
import functools
import inspect
import secrets
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from pool._common.errors import ConfigError, MissingEntryError, PoolClosedError, PoolError
from pool._protocol.work import Slot
from pool._serialization import definitions
from pool._serialization.fingerprints import fingerprint
from pool._serialization.loans import lent, load_on_loan
from pool._serialization.pickling import Packer, unpack
from pool._tasks.packing import TaskPacker
from pool._worker import generators

if TYPE_CHECKING:
    from pool._client.variables.composite import Composite
    from pool._tasks.client.service import Service

T = TypeVar("T")

_building = threading.RLock()  # Dask's tasks run in threads
_originals: "weakref.WeakValueDictionary[str, Constant[Any]]" = weakref.WeakValueDictionary()


class Constant(Generic[T]):
    """A value that each worker has of its own, as `value`. `Pool.constant` makes one."""

    __module__ = "pool"
    _key: str
    # What a copy on a worker needs: the function's pickle, or each rank's entry of a Composite.
    _source: list[Any] | dict[int, Slot]

    @property
    def value(self) -> T:
        """This worker's value. A function's is built at the first use, also in the notebook."""
        value: T = self._load()
        return value

    def _load(self) -> Any:
        slots = definitions.worker_slots
        if isinstance(self._source, dict):
            if (slot := self._source.get(definitions.worker_rank)) not in slots:
                raise MissingEntryError(
                    f"This constant's Composite has no entry on worker {definitions.worker_rank}. "
                    "Make the Composite on every worker, and then the constant again."
                )
            return slots[slot]
        with _building:
            if (slot := (0, self._key)) not in slots:
                payload = [np.array(buffer).data for buffer in self._source]
                function, loans = load_on_loan(functools.partial(unpack, payload))
                # Or an iteration's numbers would depend on whether it was its worker's first.
                with lent(loans), generators.restored():
                    slots[slot] = function()
            return slots[slot]

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._key, self._source)

    def __repr__(self) -> str:
        return "<Constant>"


class _Original(Constant[T]):
    """A constant in the notebook. The workers free their values when it goes."""

    def __init__(self, service: "Service") -> None:
        self._key = secrets.token_hex(16)
        self._head = service.runner.workers.head
        _originals[self._key] = self

    def _reduce_for_workers(self, packer: Packer) -> tuple[Any, ...]:
        if isinstance(packer, TaskPacker):
            packer.constants.append(self)
        return self.__reduce__()


class FunctionConstant(_Original[T]):
    """Holds a function as it was, with all that it reads."""

    def __init__(self, service: "Service", function: Callable[[], T]) -> None:
        from pool._client.workers import EVERY_WORKER
        from pool._tasks.client.service import namespace_of

        super().__init__(service)
        _require_plain_function(function)
        payload, packer = service.pack(function, namespace_of(function), "The constant's function")
        self._source = [np.array(buffer) for buffer in payload]
        self._build_here = functools.cache(function)
        self._from_blocks = packer.from_blocks
        self._made_of = function, {n: packer.namespace.get(n) for n in sorted(packer.reads)}
        self._look = functools.partial(fingerprint, self._made_of, packer.namespace)
        self._as_made = self._look()
        self._companions = [*packer.classes, *packer.constants]
        service.runner.workers.free_with(self, EVERY_WORKER, (0, self._key))

    def _load(self) -> Any:
        return self._build_here()

    def _parts_for_checkpoint(self) -> object:
        # After a change in place, the notebook's values no longer say what the workers have.
        return self._made_of if self._look() == self._as_made else (self._made_of, self._as_made)

    def _reduce_for_workers(self, packer: Packer) -> tuple[Any, ...]:
        packer.reads |= self._from_blocks
        if isinstance(packer, TaskPacker):
            packer.from_blocks |= self._from_blocks
        # The value's classes come with each task, so that their methods see that task's globals.
        find, arguments = super()._reduce_for_workers(packer)
        return find, (*arguments, self._companions)


class CompositeConstant(_Original[Any]):
    """Holds a Composite's entries as they were."""

    def __init__(self, service: "Service", composite: "Composite") -> None:
        super().__init__(service)
        self._composite = copy.copy(composite)
        if composite._owner is not service.runner:
            self._refuse_closed()
        composite._require(list(composite._entries) or composite.ranks, on_workers=False)
        self._source = composite._slots()

    def _parts_for_checkpoint(self) -> object:
        raise TypeError("its values are on the workers")

    def _refuse_closed(self) -> None:
        raise PoolClosedError(
            "This constant's Composite is from a pool that is closed. Run the cell that made the "
            "Composite again, and then make the constant again."
        )

    def _load(self) -> Any:
        name = self._composite._name or "x"
        raise PoolError(
            "This constant's values are on the workers. Use `.value` in a task, a loop or a %%spmd "
            f"cell. Here, `{name}[rank]` fetches one."
        )

    def _reduce_for_workers(self, packer: Packer) -> tuple[Any, ...]:
        packer.composites.append(self._composite)
        return super()._reduce_for_workers(packer)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._head.is_closed:
            self._refuse_closed()
        return super().__reduce__()


def _require_plain_function(function: Any) -> None:
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    if not (inspect.isroutine(inner) or (inner is not function and inspect.isclass(inner))):
        kind = f"the class {inner.__name__}" if inspect.isclass(inner) else type(inner).__name__
        raise ConfigError(
            f"p.constant takes a function that builds the value, or a Composite, not {kind}. Write "
            "`p.constant(lambda: ...)`, with the code that makes the value."
        )
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise ConfigError(
            f"p.constant calls its function with no arguments ({error}). Write "
            "`p.constant(lambda: f(...))`."
        ) from None
    except ValueError:  # a built-in function may have no signature
        pass


def _find(key: str, source: Any, _companions: object = None) -> Constant[Any]:
    if (constant := _originals.get(key)) is None:
        constant = Constant()
        constant._key, constant._source = key, source
    return constant
