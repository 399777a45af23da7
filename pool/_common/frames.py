"""Stack frames from a worker, shown without the pool's own machinery."""

import contextlib
import inspect
import linecache
import os
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from pool._common.ipython_internals import cell_number_of

CELL_PREFIX = "<spmd cell"
LOOP_PREFIX = "parfor cell"
_PACKAGE = Path(__file__).parents[1]
_NOTEBOOK_FILE = re.compile(r".*[/\\]ipykernel_\d+[/\\]\d+\.py|<ipython-input-.*")
_LIBRARY_FILE = re.compile(r"/lib(64)?/python|\\Lib\\|\.pyx$|_zmq\.py$")
_IPYTHON = os.path.join("IPython", "core", "")
_OWN_PACKAGES = ("pool", "dask", "distributed")
# Clearing such a frame would end its generator, which may be in use.
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MOST_FRAMES = 16


class Frame(NamedTuple):
    """One line of a stack."""

    file: str
    line: int
    function: str
    source: str = ""


def users_frames(frames: Sequence[Frame]) -> list[Frame]:
    """What lies beneath the pool's call into the user's code, and outside the pool."""
    entries = [i for i, frame in enumerate(frames) if frame.function == "run_users_code"]
    inside = frames[entries[-1] + 1 :] if entries else []
    cells = [i for i, frame in enumerate(inside) if frame.file.startswith(CELL_PREFIX)]
    if cells and inside[cells[0]].function == "<module>":
        inside = inside[cells[0] :]  # past the event loop of a cell that awaits
    # A worker may have its own installation, somewhere else.
    above = Path(frames[entries[-1]].file).parents if entries else ()
    package = str(next((folder for folder in above if folder.name == "pool"), _PACKAGE))
    kept, in_pool = [], False
    for frame in inside:
        if frame.file.startswith(package + os.sep):
            in_pool = True
        elif _IPYTHON not in frame.file and not (in_pool and _is_library(frame)):
            kept.append(frame)
            in_pool = False  # the pool has called back, as into the function given to `reduce`
    return kept


def release_frames(error: BaseException | None) -> None:
    """Clear the variables of the pool's and Dask's frames in an error's tracebacks.

    They refer to the user's arrays, which would stay on the workers for as long as the error is
    kept. The user's own frames are left for the debugger.
    """
    errors: list[BaseException] = []
    while error is not None and not any(error is other for other in errors):
        errors.append(error)
        error = error.__cause__ or error.__context__
    frames: set[FrameType] = set()
    for raised in errors:
        frame: FrameType | None
        for frame, _ in traceback.walk_tb(raised.__traceback__):
            # Dask cuts its frames out of tracebacks, but they are still the callers of the rest.
            while frame is not None and frame not in frames:
                frames.add(frame)
                frame = frame.f_back
    for frame in frames:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _OWN_PACKAGES:
            clear_frame(frame)


def clear_frame(frame: FrameType) -> None:
    """Let go of a frame's variables, if it has returned."""
    if not frame.f_code.co_flags & _RESUMABLE:
        with contextlib.suppress(RuntimeError):  # it is still running
            frame.clear()
            frame.f_locals  # noqa: B018 (before Python 3.13, this refreshes a copy)


def _is_library(frame: Frame) -> bool:
    return bool(_LIBRARY_FILE.search(frame.file))


def describe_file(file: str) -> str:
    """A cell by its number in the notebook, and any other file by its path."""
    if file.startswith(CELL_PREFIX):
        return file.strip("<>")
    if _NOTEBOOK_FILE.fullmatch(file):
        number = cell_number_of(file)
        return "a notebook cell" if number is None else f"cell {number}"
    return file


def _where(frame: Frame) -> str:
    inside = "" if frame.function == "<module>" else f", in {frame.function}"
    return f"line {frame.line} of {describe_file(frame.file)}{inside}"


def _source(frame: Frame) -> str:
    # The notebook has the text of its own cells, which the workers lack.
    return (frame.source or linecache.getline(frame.file, frame.line)).strip()


def describe_place(frames: Sequence[Frame]) -> str:
    """One line: the innermost place in the user's own code, or else the innermost at all."""
    frames = users_frames(frames)
    own = [frame for frame in frames if not _is_library(frame)] or frames
    if not own:
        return ""
    source = _source(own[-1])
    return _where(own[-1]) + (f": `{source}`" if source else "")


def with_cell_source(text: str) -> str:
    """Add the line itself to a place at the end of `text`. A supervisor has no cell's source."""
    if found := re.search(r"line (\d+) of (spmd cell [\d.]+)(, in \S+)?$", text):
        source = _source(Frame(f"<{found[2]}>", int(found[1]), ""))
        return f"{text}: `{source}`" if source else text
    return text


def format_frames(frames: Sequence[Frame], *, whole: bool = False) -> list[str]:
    texts = [
        f"  {_where(frame)}" + (f"\n    {source}" if (source := _source(frame)) else "")
        for frame in (frames if whole else users_frames(frames))
    ]
    if len(texts) > _MOST_FRAMES:
        half = _MOST_FRAMES // 2
        texts[half:-half] = [f"  ... {len(texts) - _MOST_FRAMES} more frames ..."]
    return texts
