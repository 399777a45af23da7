"""`python -P child.py ORDER`: try one module, library or program, and report how it went.

This runs as a script with the standard library alone, since anything else that it loaded could
hide what the target lacks. Facts go out as lines of JSON on the original stdout, each as soon as
it is known, so that a crash loses none. Whatever the target prints goes to stderr.
"""

import contextlib
import ctypes
import faulthandler
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterable
from typing import Any

_FILE_ARGUMENT = {"import": 1, "ctypes.dlopen": 0}
_channel = -1
_loading = ""


def report(**facts: object) -> None:
    """Send facts to the parent now, in case the next step never returns."""
    os.write(_channel, json.dumps(facts).encode() + b"\n")


def _contain(lifetime: int, *, is_program: bool) -> None:
    """Leave no core file or dialog after a crash, and no process if the parent is killed."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(0x8003)
        threading.Timer(lifetime, os._exit, [1]).start()
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A handler would not run while a module's compiled code holds the GIL.
    end_all = (lambda *_: os.killpg(0, signal.SIGKILL)) if is_program else signal.SIG_DFL
    signal.signal(signal.SIGALRM, end_all)
    signal.alarm(lifetime)
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGALRM))


def _watch(event: str, arguments: tuple[Any, ...]) -> None:
    global _loading
    if event == "os.add_dll_directory":
        report(dll_folders=[os.fsdecode(arguments[0])])
    # An import names its file only when that is a compiled module.
    elif event in _FILE_ARGUMENT and (file := arguments[_FILE_ARGUMENT[event]]):
        _loading = os.fsdecode(file)
        report(loading=_loading, opened=[_loading])


def _mapped() -> list[str]:
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        return sorted({line.split(maxsplit=5)[-1].strip() for line in maps if ".so" in line})
    return []


def _first_cause(error: BaseException) -> BaseException:
    """Find the loader's own error, which packages wrap in pages of advice."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    failed_to_load = (link for link in reversed(chain) if _compiled_file(link))
    return next(failed_to_load, error) if isinstance(error, ImportError) else error


def _compiled_file(error: BaseException) -> str:
    file = error.path or "" if isinstance(error, ImportError) else ""
    return "" if file.endswith(".py") else file


def _windows_number(file: str) -> int | None:
    """Load the file again for Windows' error number.

    An ImportError has only the error's text, which is localised.
    """
    try:
        ctypes.CDLL(file)
    except FileNotFoundError:  # how ctypes spells ERROR_MOD_NOT_FOUND
        return 126
    except OSError as error:
        return getattr(error, "winerror", None)
    return None


def own_place(stack: Iterable[tuple[str, int | None]]) -> str:
    """The innermost line of the target's code, as opposed to Python's or this file's."""
    pythons = ("<", os.path.dirname(os.__file__))
    places = [
        f"{file}, line {line}"
        for file, line in stack
        if file != __file__ and ("-packages" in file or not file.startswith(pythons))
    ]
    return places[-1] if places else ""


def _report(raised: BaseException) -> None:
    error = _first_cause(raised)
    frames = traceback.extract_tb(error.__traceback__)
    number = getattr(error, "winerror", None)
    file = _compiled_file(error)
    if sys.platform == "win32" and number is None:
        if file:
            number = _windows_number(file)
        elif frames and "ctypes" in frames[-1].filename and isinstance(error, FileNotFoundError):
            number = 126
    report(
        outcome="raised",
        error=type(error).__name__,
        message=str(error)[:20_000],
        place=own_place((frame.filename, frame.lineno) for frame in frames),
        missing_module=error.name or "" if isinstance(error, ModuleNotFoundError) else "",
        errno=getattr(error, "errno", None),
        winerror=number,
        loading=file or _loading,
        libraries=_mapped(),
    )


def _try(kind: str, name: str, arguments: list[str], seconds: float) -> None:
    if kind == "program":
        report(status=subprocess.call([name, *arguments]))
        return
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds * 0.9)  # to say where it hangs
    sys.addaudithook(_watch)
    if kind == "library":
        ctypes.CDLL(name)
    else:
        about = getattr(importlib.import_module(name), "__dict__", {})
        version = about.get("__version__")
        report(
            file=str(about.get("__file__") or ""), version=version if type(version) is str else ""
        )
    report(outcome="works", libraries=_mapped())


def main() -> None:
    global _channel
    order = json.loads(sys.argv.pop())
    _channel = os.dup(1)
    os.dup2(2, 1)
    _contain(int(order["seconds"]) + 5, is_program=order["kind"] == "program")
    sys.path[:] = order["path"]
    try:
        _try(order["kind"], order["name"], order["arguments"], order["seconds"])
    except BaseException as error:
        _report(error)
    os._exit(0)  # threads and exit handlers that the target left can hang too


if __name__ == "__main__":
    main()
