"""Answering Tab and Shift+Tab from this worker's variables."""

import contextlib
import inspect
import itertools
import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from pool._protocol.work import Done, LookUp
from pool._serialization import definitions
from pool._worker.interrupts import Interrupts
from pool._worker.variables import VariableStore

_MOST_OFFERS = 2000
_MOST_CHARACTERS = 200_000


def look_up(
    request: LookUp,
    done: Done,
    shell: InteractiveShell,
    store: VariableStore,
    interrupts: Interrupts,
) -> None:
    """Put the answer in `done`, as JSON. There is none if the user's object raises."""
    before = store.swap(dict.fromkeys(request.composites))
    try:
        for name, slot in request.composites.items():
            if slot in definitions.worker_slots:
                store.namespace[name] = definitions.worker_slots[slot]
        with contextlib.suppress(BaseException):
            found = interrupts.run(request.id, partial(_answer, request, shell))
            done.result = [bytearray(json.dumps(found).encode())]
    finally:
        store.swap(before)


def _answer(request: LookUp, shell: InteractiveShell) -> object:
    if request.wants == "help":
        bundle = shell.object_inspect_mime(request.expression, request.detail)
        return bundle["text/plain"][:_MOST_CHARACTERS]
    value = eval(request.expression, shell.user_ns)
    is_keys = request.wants == "keys"
    names = (
        name
        for name in (_keys(value) if is_keys else dir(value))
        if isinstance(name, str) and name.startswith(request.typed)
        if is_keys or request.typed or not name.startswith("_")
    )
    return [
        (name, "dict key" if is_keys else _kind(value, name))
        for name in itertools.islice(names, _MOST_OFFERS)
    ]


def _keys(value: Any) -> Iterable[object]:
    if hasattr(type(value), "_ipython_key_completions_"):
        return list(value._ipython_key_completions_())
    return value if isinstance(value, dict) else value.dtype.names


def _kind(value: object, name: str) -> str:
    member = inspect.getattr_static(value, name, None)  # so that no property is computed
    return "module" if inspect.ismodule(member) else "function" if callable(member) else "property"
