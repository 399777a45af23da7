"""Every use of IPython's undocumented parts, but for those of a worker's engine."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

_reloaded: dict[Any, Any] = {}


def is_shells_own(shell: Any, name: str, value: object) -> bool:
    """Whether IPython itself has put that variable in the namespace."""
    return shell.user_ns_hidden.get(name) is value


def running_shell() -> Any:
    """IPython's shell or None, found without importing IPython."""
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def has_keyboard() -> bool:
    """Whether this is a shell in which `input()` reaches a person, unlike under papermill."""
    if (shell := running_shell()) is None:
        return False
    if (kernel := getattr(shell, "kernel", None)) is not None:
        return bool(getattr(kernel, "_allow_stdin", False))
    return sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()


def running_cell_number() -> int | None:
    """The number beside the cell that is running. When `execution_count` moves on has varied."""
    return None if (shell := running_shell()) is None else int(shell.displayhook.prompt_count)


def cell_number_of(file: str) -> int | None:
    """The number of the cell that this process's shell compiled under that file name."""
    label = (shell := running_shell()) and shell.compile.format_code_name(file)
    return int(found[0]) if label and (found := re.search(r"\d+", label[1])) else None


def print_pages(shell: Any, applies: Callable[[], bool]) -> None:
    """Whenever that `applies`, print what `name?` and `%prun` would show in the pager."""
    from IPython.core.error import TryNext

    def show(_: object, data: str | dict[str, str], **__: object) -> None:
        if not applies():
            raise TryNext
        print(data if isinstance(data, str) else data["text/plain"])

    shell.set_hook("show_in_pager", show, 0)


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
