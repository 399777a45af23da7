"""Pickling values that another pool, and a later release, will load."""

import sys
import types
from collections.abc import Callable
from typing import Any

from pool._common.errors import TransferError
from pool._serialization import definitions
from pool._serialization.cloudpickle_internals import ClassRecipe
from pool._serialization.pickling import Packer
from pool._transport.mailbox import Payload

# Stored pickles name functions of these modules, which therefore keep their paths and arguments.
FROZEN = ("pool._serialization.", __name__, "pool._tasks.packing", "pool._tasks.parfor.body")


class CheckpointPacker(Packer):
    """Also notes whether it has met code, and the names of the notebook's and blocks' classes."""

    def __init__(self, namespace: dict[str, Any], parts: str, by_name: bool = False) -> None:
        super().__init__(namespace, keeps_nan=True)
        self.has_code = False
        self.classes: set[str] = set()
        self._parts, self._by_name = parts, by_name

    def reduce(self, obj: Any) -> Any:
        self.has_code |= type(obj) is types.CodeType
        if isinstance(obj, types.FunctionType | type):
            module = str(obj.__module__)
            if module.startswith("pool._") and not module.startswith(FROZEN):
                raise TypeError("it holds a queue, a constant or another part of this pool")
        return super().reduce(obj)

    def reduce_class(self, cls: type, by_value: ClassRecipe) -> tuple[Any, ...]:
        if self._by_name and _present(cls.__qualname__) is cls:  # a loop's next run sends it too
            return _present, (cls.__qualname__,)
        find, (token, *arguments), *rest = definitions.reduce_class(
            cls, by_value, from_notebook=False, overwrite=False
        )
        name = cls.__qualname__ if cls.__module__ == "__main__" else ""
        self.classes.add(name)
        # The next pool's tokens may be the same as this one's, and mean other classes.
        return _class_named, (name, find, f"{self._parts}:{token}", *arguments), *rest


def _present(name: str) -> Any:
    found: Any = sys.modules["__main__"]
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _class_named(name: str, find: Callable[..., type], *arguments: Any) -> type:
    """The class that has that name now, as pickle would take it. Else the one that was saved."""
    present = _present(name)
    return present if isinstance(present, type) else find(*arguments)


def pack_for_checkpoint(
    value: object, parts: str, by_name: bool = False
) -> tuple[Payload, CheckpointPacker]:
    """If `value` cannot be pickled, the error names the culprit, as far as dicts lead to it."""
    packer = CheckpointPacker(definitions.worker_namespace, parts, by_name)
    try:
        return packer.pack(value), packer
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    culprit, seen = "The value", set()
    while isinstance(value, dict) and id(value) not in seen:
        seen.add(id(value))
        key, value = next(((k, v) for k, v in value.items() if _fails(v)), (None, None))
        culprit = culprit if key is None else f"`{key}`"
    raise TransferError(
        f"{culprit} cannot be saved ({problem}), so nothing was saved or replaced. Leave it out, "
        "and make it again after restoring."
    )


def _fails(value: object) -> bool:
    try:
        CheckpointPacker(definitions.worker_namespace, "").pack(value)
    except Exception:
        return True
    return False
