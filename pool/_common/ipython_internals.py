"""Every use of IPython's undocumented parts, but for those of a worker's engine."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

_reloaded: dict[Any, Any] = {}


def is_shells_own(shell: Any, name: str, value: object) -> bool:
    """Whether IPython itself has put that variable in the namespace."""
    return shell.user_ns_hidden.get(name) is value


def event_callbacks(shell: Any, event: str) -> list[Callable[..., object]]:
    return list(shell.events.callbacks[event])


def add_fallback(main: ModuleType, find: Callable[[str], object]) -> None:
    """Have a shell's `__main__` ask `find` for what it lacks. Its type may be one of IPython's."""
    if type(main) is ModuleType:
        vars(main)["__getattr__"] = find
    else:
        type(main).__getattr__ = staticmethod(find)  # type: ignore[method-assign, assignment]


def reload_in_place(module: ModuleType) -> None:
    """Reload, and update the functions, classes and instances that came from the old code."""
    from IPython.extensions.autoreload import superreload

    superreload(module, old_objects=_reloaded)


def own_kernel_id() -> str | None:
    """The id by which a Jupyter server knows this process, if it is a kernel."""
    if "ipykernel.kernelapp" not in sys.modules:
        return None
    from ipykernel.connect import get_connection_file

    try:
        return Path(get_connection_file()).stem.removeprefix("kernel-")
    except (RuntimeError, OSError):  # a script that only imported ipykernel
        return None
