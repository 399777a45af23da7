"""What a worker holds between blocks: its variables, and the entries of Composites."""

import contextlib
import numbers
import pickle
import sys
import types
from collections.abc import Sized
from typing import Any

import numpy as np

from pool._common.errors import MissingEntryError
from pool._gpu.moving import is_gpu_array
from pool._protocol.work import Cell, Done, Forget, Parcel, Slot, Summary, replaced_slot
from pool._serialization import definitions
from pool._serialization.fingerprints import fingerprint
from pool._serialization.pickling import Unpacker
from pool._transport.mailbox import Payload
from pool._transport.shared_memory import remember_digest

_SHORT = 1000
_DEFINITIONS = (types.ModuleType, type, types.FunctionType)
_ABSENT = object()

Bindings = dict[str, list[object] | None]


def _is_definition(value: object) -> bool:
    return issubclass(type(value), _DEFINITIONS)  # isinstance raises for a dead weakref.proxy


def summarize(value: Any) -> Summary:
    kind = type(value)
    if (
        value is None
        or kind in (bool, float, complex)
        or (kind is int and value.bit_length() < _SHORT)
        or (kind in (str, bytes) and len(value) <= _SHORT)
        or (kind.__module__ == "numpy" and isinstance(value, np.number | np.bool_ | np.datetime64))
        or (kind.__module__ in ("fractions", "decimal") and isinstance(value, numbers.Number))
    ):
        return Summary(kind.__name__, literal=pickle.dumps(value))
    summary = Summary("cupy.ndarray" if is_gpu_array(value) else kind.__name__)
    with contextlib.suppress(Exception):  # these are the user's objects
        if hasattr(kind, "shape"):
            device = getattr(value, "device", "") if hasattr(kind, "device") else ""
            return summary._replace(
                shape=tuple(min(int(length), sys.maxsize) for length in value.shape),
                dtype=str(value.dtype) if hasattr(kind, "dtype") else "",
                device=f"gpu:{device.id}" if is_gpu_array(value) else str(device),  # type: ignore[union-attr]
            )
        if kind.__module__ == "builtins" and isinstance(value, Sized):
            return summary._replace(shape=(len(value),))
    return summary


class VariableStore:
    """The worker's namespace, and the slots that Composites refer to."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self._slots = definitions.worker_slots
        self._slot_of: dict[str, Slot] = {}
        self._classes: dict[str, object] = {}
        self._parts: dict[str, dict[int, object]] = {}
        self._fingerprints: dict[str, bytes] = {}  # of the notebook's variables, as they were sent
        self._pristine: dict[str, bytes] = {}  # and as they were here, before any block had run
        self._tables: tuple[dict[str, Any], ...] = (
            namespace,
            self._slot_of,
            self._parts,
            self._classes,
            self._fingerprints,
            self._pristine,
        )

    def find_class(self, name: str) -> object:
        """So that pickle finds a class in `__main__` that came only with its instances."""
        for cls in reversed(self._classes.values()):
            if getattr(cls, "__name__", "") == name:
                return cls
        raise AttributeError(f"module '__main__' has no attribute {name!r}")

    def load(self, parcel: Parcel, payload: Payload) -> Any:
        for buffer, digest in zip(payload[1:], parcel.digests, strict=False):
            remember_digest(buffer, digest)
        unpacker = Unpacker(payload, [self._parts[name][part] for name, part in parcel.present])
        value = unpacker.load()
        if parcel.parts:
            memo = unpacker.memo.copy()
            self._parts[parcel.name] = {part: memo[place] for part, place in parcel.parts.items()}
        self._slot_of.pop(parcel.name, None)
        return value

    def assign(self, parcel: Parcel, value: object) -> None:
        (self.namespace if parcel.name.isidentifier() else self._classes)[parcel.name] = value
        self._fingerprints[parcel.name] = parcel.fingerprint

    def keep_changed(self, parcels: list[Parcel], done: Done) -> list[str]:
        """Keep this worker's changes to variables that come again. Returns the other such names."""
        unchanged = []
        for name in (parcel.name for parcel in parcels if parcel.name in self._pristine):
            value = self.namespace.get(name)
            if self._pristine.pop(name) == self._look_at(value):
                unchanged.append(name)
            else:
                done.replaced[name] = self.keep(replaced_slot(done.id, name), value), True
        return unchanged

    def note_pristine(self, parcels: list[Parcel], unchanged: list[str], done: Done) -> None:
        for parcel in parcels:
            if (name := parcel.name) in done.loaded and parcel.parts and name.isidentifier():
                self._pristine[name] = self._look_at(self.namespace[name])
                if name in unchanged:  # so that the Composite is whole, if another had changes
                    slot = replaced_slot(done.id, name)
                    done.replaced[name] = self.keep(slot, self.namespace[name]), False

    def _look_at(self, value: object) -> bytes:
        return fingerprint(value, self.namespace)

    def has(self, parcel: Parcel) -> bool:
        """Whether that version of the notebook's variable is here already."""
        has_parts = parcel.parts.keys() <= self._parts.get(parcel.name, {}).keys()
        return has_parts and self._fingerprints.get(parcel.name) == parcel.fingerprint

    def unbound(self, composites: dict[str, Slot | None]) -> dict[str, Slot | None]:
        """Those whose names do not stand for their entries yet."""
        return {n: slot for n, slot in composites.items() if self._slot_of.get(n, ()) != slot}

    def swap(self, bindings: Bindings) -> Bindings:
        """Set aside all that is known by those names, and put in what an earlier call set aside."""
        before: Bindings = {}
        for name, values in bindings.items():
            before[name] = [table.pop(name, _ABSENT) for table in self._tables]
            for table, value in zip(self._tables, values or (), strict=False):
                if value is not _ABSENT:
                    table[name] = value
        return before

    def bind(self, composites: dict[str, Slot | None]) -> None:
        for name, slot in composites.items():
            self.drop(name)
            if slot is not None:
                if slot not in self._slots:
                    raise MissingEntryError(f"This worker no longer holds its entry of `{name}`.")
                self.namespace[name], self._slot_of[name] = self._slots[slot], slot

    def keep(self, slot: Slot, value: object) -> Summary:
        self._slots[slot] = value
        return summarize(value)

    def variables(self) -> dict[str, Any]:
        """The namespace without the keys that are not names, which `globals()` also takes."""
        return {name: value for name, value in dict(self.namespace).items() if type(name) is str}

    def record_changes(self, cell: Cell, before: dict[str, Any], done: Done) -> None:
        """Keep what the cell assigned. Comparing also catches `global` and `%time x = ...`."""
        now = self.variables()
        done.deleted = before.keys() - now.keys()
        changed = {name for name, value in now.items() if before.get(name, _ABSENT) is not value}
        changed = {name for name in changed if name.strip("_") and not name.startswith("__")}
        done.defined = changed - cell.assigns if cell.imports_all else set()
        done.defined |= {
            name
            for name in cell.defines & now.keys()
            if name not in cell.assigns or _is_definition(now[name])
        }
        rebound = changed - done.defined
        # `os.environ[k] = v` and `Model.rate = 2` do not make variables of `os` and `Model`.
        stored_into = {
            name
            for name in (cell.assigns & now.keys()) - done.defined
            if name.strip("_") and (name in self._slot_of or not _is_definition(now[name]))
        }
        # After a failure these are kept too, in case another worker has made a Composite of them.
        done.assigned = rebound | (stored_into if done.succeeded else set())
        for name in done.deleted | changed:
            self._slot_of.pop(name, None)
            self._parts.pop(name, None)
            self._fingerprints.pop(name, None)
            self._pristine.pop(name, None)
        for name in rebound | stored_into:
            done.kept[name] = self.keep((done.id, name), now[name])
        self._slot_of |= {name: (done.id, name) for name in done.assigned}

    def contents(self, left_out: dict[str, Any]) -> dict[str, dict[Any, Any]]:
        """All that it holds, for `take`. Not the constants of functions, which are built again."""
        variables = {
            name: value
            for name, value in self.variables().items()
            if left_out.get(name, _ABSENT) is not value and name.strip("_")
        }
        return {
            "namespace": variables,
            "slots": {slot: value for slot, value in self._slots.items() if slot[0]},
            "slot_of": dict(self._slot_of),
            "classes": dict(self._classes),
            "parts": dict(self._parts),
            "fingerprints": dict(self._fingerprints),
            "is_pristine": {
                name: mark == self._look_at(variables.get(name))
                for name, mark in self._pristine.items()
            },
        }

    def take(self, contents: dict[str, dict[Any, Any]]) -> None:
        self.namespace.update(contents["namespace"])
        self._slots.update(contents["slots"])
        self._slot_of.update(contents["slot_of"])
        self._classes.update(contents["classes"])
        self._parts.update(contents["parts"])
        self._fingerprints.update(contents["fingerprints"])
        for name, is_pristine in contents["is_pristine"].items():
            self._pristine[name] = self._look_at(self.namespace.get(name)) if is_pristine else b""

    def forget(self, order: Forget) -> None:
        slots = set(order.slots)
        if order.all_else:
            slots = self._slots.keys() - slots
        for name in [*order.names, *(n for n, slot in self._slot_of.items() if slot in slots)]:
            self.drop(name)
        for slot in slots:
            self._slots.pop(slot, None)

    def drop(self, name: str) -> None:
        for table in self._tables:
            table.pop(name, None)
