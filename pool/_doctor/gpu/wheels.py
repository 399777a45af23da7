"""Which CuPy fits the GPUs and their driver, and the commands that install it."""

import re
import shlex
from collections.abc import Iterable

from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case
from pool._doctor.gpu.facts import ArrayLibrary
from pool._doctor.gpu.findings import Fix

# For each major release of CUDA that CuPy has a wheel for, the oldest GPU that it compiles for.
LEAST_CAPABILITY = {13: 75, 12: 50, 11: 35}


def built_for(cupy: ArrayLibrary) -> int | None:
    """The major release of CUDA that the installed wheel needs."""
    majors = re.findall(r"cuda(\d\d)x", " ".join(cupy.packages))
    return min(map(int, majors), default=None)


def _fitting(case: Case, cards: Iterable[Card]) -> list[int]:
    """The releases that these GPUs can use, newest first. Those that suit all workers, if any."""

    def within(cuda: int, capability: int) -> list[int]:
        return [
            major
            for major, least in LEAST_CAPABILITY.items()
            if major <= cuda // 1000 and (not capability or least <= capability)
        ]

    oldest = min((card.capability for card in cards if card.capability), default=0)
    own = within(case.facts.cuda.version or 0, oldest)
    shared = within(case.oldest_cuda, case.oldest_capability)
    return [major for major in own if major in shared] or own


def install_cupy(case: Case, cards: Iterable[Card]) -> Fix | None:
    """How to get a CuPy that computes on these GPUs. None if no wheel fits."""
    if not (fitting := _fitting(case, cards)):
        return None
    cupy = case.survey.libraries.get("cupy") or ArrayLibrary()
    present = built_for(cupy)
    major = present if present and present in fitting else fitting[0]
    wheel, suffix = f"cupy-cuda{major}x", f"-cu{major}" * (major < 13)
    # CuPy loads the newest parts that it finds, even those of a CUDA that it was not built for.
    too_new = [name for name in cupy.toolkit if _release_of(name) > fitting[0]]
    has_toolkit = {f"nvidia-cuda-nvrtc{suffix}", f"nvidia-cuda-runtime{suffix}"} <= {*cupy.toolkit}

    remove = [*cupy.packages, *too_new]
    if cupy.packages != (wheel,):
        words = f"install {wheel}, which fits the GPUs and their driver"
    elif too_new:
        words, remove = "remove the parts of a newer CUDA, which CuPy takes for its own", too_new
    elif not has_toolkit and major > 11:
        words, remove = "add the CUDA compiler, headers and libraries that CuPy needs", []
    else:
        words = "unload any other CUDA (see CUDA_PATH and LD_LIBRARY_PATH), and reinstall CuPy"
    requirement = f'"{wheel}[ctk]>=14"'
    if major == 11:
        requirement = wheel
        words += ". It needs the CUDA 11 toolkit, which a cluster's `module load` may offer"
    commands = [f"uninstall -y {shlex.join(remove)}"] * bool(remove) + [f"install {requirement}"]
    return _with_pip(case, words, commands)


def _release_of(package: str) -> int:
    suffix = re.search(r"-cu(\d\d)$", package)
    return int(suffix[1]) if suffix else 13


def _with_pip(case: Case, words: str, commands: list[str]) -> Fix:
    python, notebook = case.place.python or "python", case.notebook
    quoted = f'"{python}"' if case.place.platform == "win32" else shlex.quote(python)
    pip = f"{quoted} -m pip"
    in_shell = ", then ".join(f"`{pip} {command}`" for command in commands)
    if not case.pool and not case.process.in_notebook:
        return Fix(f"{words}: run {in_shell}")
    if case.pool and case.pool.scheduler in ("ssh", "hpcpack"):  # their disks are not this one
        words = f"{words}: on {case.facts.host}, run {in_shell}. Then restart the workers"
        return Fix(words, ("%pool restart",))
    magic = "%pip" if not notebook or notebook.place.python == case.place.python else f"!{pip}"
    lines = tuple(f"{magic} {command}" for command in commands)
    if not case.pool:
        return Fix(f"{words}. Afterwards, restart the kernel", lines)
    return Fix(f"{words}. The restart clears the workers' variables", (*lines, "%pool restart"))
