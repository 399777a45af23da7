"""Fixes, worded for whoever reads them: a notebook with a pool, a job, or a shell."""

import re
import shlex
from collections.abc import Iterable

from pool._doctor.finding import Fix, env_positions, reopening
from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case
from pool._doctor.gpu.collect.process import VARIABLES
from pool._doctor.gpu.facts import ArrayLibrary
from pool._gpu.device import MASK
from pool._gpu.runner import TIMEOUT_VARIABLE

# The variables whose values a fix may show.
_HARMLESS = (*VARIABLES, MASK, TIMEOUT_VARIABLE)


# For each major release of CUDA that CuPy has a wheel for, the oldest GPU that it compiles for.
LEAST_CAPABILITY = {13: 75, 12: 50, 11: 35}


def ask_admin(case: Case, cards: Iterable[Card], problem: str, request: str) -> str:
    """Write a request for the administrator, which makes sense without the report around it."""
    names = [f"{card.pci} ({card.name})" if card.name else card.pci for card in cards if card.pci]
    which = f"GPU{'s' * (len(names) > 1)} {', '.join(names)}" if names else "the GPUs"
    return (
        f'send this to your administrator: "On {case.facts.host}, user {case.place.user} cannot '
        f'use {which}: {problem}. Please {request}."'
    )


def request_gpus(case: Case, count: int) -> Fix:
    """Advise asking the scheduler for `count` GPUs, which is the only way to more in a job."""
    job, pool, notebook = case.job, case.pool, case.notebook
    assert job
    resubmit = Fix(f"submit the job again with `{job.request(count)}`")
    if not pool or not notebook:
        return resubmit
    inside = notebook.job and (notebook.job.scheduler, notebook.job.id) == (job.scheduler, job.id)
    if pool.scheduler == "local" or (inside and len(notebook.granted) < count):
        return resubmit + ". The pool runs inside this notebook's own job"
    if pool.gpus_per_worker is None:
        return reopen(case, gpus_per_node=count)
    if pool.gpus_per_node is None and (each := larger_share(case, count)):
        return reopen(case, gpus_per_worker=each)
    return reopen(case, gpus_per_node=count, gpus_per_worker=None)


def larger_share(case: Case, count: int) -> int | None:
    """The `gpus_per_worker` that divides `count` GPUs evenly among this host's workers."""
    each, left_over = divmod(count, len(case.neighbours) or 1)
    present = case.pool and case.pool.gpus_per_worker
    return each if not left_over and each > (present or 0) else None


def to_use(count: int) -> str:
    """How advice that leads to all of a host's GPUs begins."""
    return f"to use {'it' if count == 1 else 'both' if count == 2 else f'all {count}'}, "


def one_gpu_each(case: Case) -> Fix:
    """Advise a pool with one worker for each GPU."""
    workers = max(len(case.under_outer_mask), 1) * (case.pool.hosts if case.pool else 1)
    return "to give each worker its own GPU, " + reopen(case, workers=workers, gpus_per_worker=1)


def set_variable(case: Case, name: str, value: str | None) -> Fix:
    """Give a variable a value, or remove it, so that the processes concerned start with it."""
    change = f"del os.environ[{name!r}]" if value is None else f"os.environ[{name!r}] = {value!r}"
    in_cell = f"import os; {change}"
    verb = "remove" if value is None else "set"
    if case.pool and name == MASK and case.pool.sets_mask:
        return reopen_with_variable(case, name, value)
    if case.pool and name == MASK and _notebook_passes_mask(case):
        again = reopen(case)
        if not again.lines:
            return f"run `{in_cell}`, then " + again
        return Fix(f"{verb} it in the notebook and {again.words}", (in_cell, *again.lines))
    if case.pool and value is not None and not case.pool.has_setup:  # setup runs after env
        return reopen_with_variable(case, name, value)
    if case.place.platform == "win32":
        command = f"set {name}={value or ''}"
    else:
        command = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
    if case.pool:
        return reopen_with_setup(case, command)
    # CUDA reads its variables when it starts; the loader has read its own already.
    if case.process.in_notebook and name.startswith("CUDA_"):
        first = "restart the kernel, and " if case.process.cuda_loaded else ""
        return Fix(f"{first}{verb} it before anything uses a GPU", (in_cell,))
    return Fix(f"run `{command}` before Python starts")


def _notebook_passes_mask(case: Case) -> bool:
    """Whether workers inherit the mask. A scheduler replaces it with its own."""
    assert case.pool
    same = case.notebook is not None and case.notebook.process.mask == case.outer_mask
    return same and case.pool.scheduler == "local"


def mask_for(cards: Iterable[Card]) -> str:
    """Write the mask that selects these GPUs."""
    return ",".join(card.uuid for card in cards if card.uuid)


def restart(case: Case) -> Fix:
    """Advise starting the processes concerned afresh."""
    return reopen(case) if case.pool else Fix("restart Python (in a notebook, the kernel)")


def reopen(case: Case, **changes: object) -> Fix:
    """Open the pool with these options changed. None removes an option."""
    flags = {name: f"--{name.replace('_', '-')}" for name in changes}
    how = " and ".join(
        f"without `{flags[name]}`" if value is None else f"with `{flags[name]} {value}`"
        for name, value in changes.items()
    )
    given = _words(case)
    in_profile = [
        name
        for name, value in changes.items()
        if value is None and getattr(case.pool, name, None) is not None and flags[name] not in given
    ]
    first = f"take {' and '.join(in_profile)} out of the profile, and " if in_profile else ""
    return (first if given else "") + reopening(_words(case, **changes), how, _HARMLESS)


def reopen_with_variable(case: Case, name: str, value: str | None) -> Fix:
    """Open the pool with one variable of its `env` changed. None removes it."""
    # Edit the line rather than the option, whose other entries may be a profile's secrets.
    words = _words(case)
    given = [at for at in env_positions(words) if words[at].startswith(f"{name}=")]
    if words and value is None and not given:
        return f"take {name} out of the profile's env, and " + reopen(case)
    kept = [word for at, word in enumerate(words) if at not in given and at + 1 not in given]
    if value is None:
        return reopening(kept, f"without `--env {name}`", _HARMLESS)
    entry = f"{name}={value}"
    return reopening(kept and [*kept, "--env", entry], f"with `--env {entry}`", _HARMLESS)


def reopen_with_setup(case: Case, command: str) -> Fix:
    """Open the pool with one more setup line, after the others."""
    words = _words(case)
    if case.pool and case.pool.has_setup and "--setup" not in words:
        # The flag would replace the profile's lines.
        return f"make `{command}` the last of the pool's setup lines, and " + reopen(case)
    how = f"with `{command}` as its last setup line"
    return reopening(words and [*words, "--setup", command], how, _HARMLESS)


def _words(case: Case, **changes: object) -> list[str]:
    """The words of the pool's line. Saved facts have none, since it may include secrets."""
    return shlex.split(case.open_line(**changes)) if case.open_line else []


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
