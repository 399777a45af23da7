"""Fixes, worded for whoever reads them: a notebook with a pool, a job, or a shell."""

import shlex
from collections.abc import Iterable

from pool._doctor.cards import Card
from pool._doctor.case import Case
from pool._gpu.device import MASK


def ask_admin(case: Case, cards: Iterable[Card], problem: str, request: str) -> str:
    """A paragraph that makes sense without the report around it."""
    names = [f"{card.pci} ({card.name})" if card.name else card.pci for card in cards if card.pci]
    which = f"GPU{'s' * (len(names) > 1)} {', '.join(names)}" if names else "the GPUs"
    return (
        f'send this to your administrator: "On {case.facts.host}, user {case.place.user} cannot '
        f'use {which}: {problem}. Please {request}."'
    )


def reopen(case: Case, **changes: object) -> str:
    """None removes an option."""
    flags = {name: f"--{name.replace('_', '-')}" for name in changes}
    if not case.open_line:  # saved facts do not hold the pool's line, which may include secrets
        words = [
            f"without `{flags[name]}`" if value is None else f"with `{flags[name]} {value}`"
            for name, value in changes.items()
        ]
        return " ".join(["close the pool and open it again", " and ".join(words)]).strip()
    pool, line = case.pool, case.open_line()
    in_profile = [
        name
        for name, value in changes.items()
        if value is None and getattr(pool, name, None) is not None and flags[name] not in line
    ]
    first = f"take {' and '.join(in_profile)} out of the profile, then " if in_profile else ""
    return f"{first}`%pool close`, then `{case.open_line(**changes)}`"


def _reopen_with_variable(case: Case, name: str, value: str | None) -> str:
    if not case.open_line:
        how = f"without `--env {name}`" if value is None else f"with `--env {name}={value}`"
        return f"{reopen(case)} {how}"
    # Edit the line rather than the option, whose other entries may be a profile's secrets.
    words = shlex.split(case.open_line())
    given = [at for at, word in enumerate(words) if word.startswith(f"{name}=")]
    given = [at for at in given if words[at - 1] == "--env"]
    if value is None and not given:
        return f"take {name} out of the profile's env, then {reopen(case)}"
    kept = [word for at, word in enumerate(words) if at not in given and at + 1 not in given]
    added = [] if value is None else ["--env", f"{name}={value}"]
    return f"`%pool close`, then `{shlex.join(kept + added)}`"


def request_gpus(case: Case, count: int) -> str:
    """The only way to more GPUs in a job: ask the scheduler."""
    job, pool, notebook = case.job, case.pool, case.notebook
    assert job
    resubmit = f"submit the job again with `{job.request(count)}`"
    if not pool or not notebook:
        return resubmit
    changes: dict[str, object] = {"gpus_per_node": count}
    if pool.gpus_per_worker is not None:
        changes["gpus_per_worker"] = None
    inside = notebook.job and (notebook.job.scheduler, notebook.job.id) == (job.scheduler, job.id)
    if pool.scheduler == "local" or (inside and len(notebook.granted) < count):
        return f"the pool runs inside this notebook's own job, so {resubmit}"
    return reopen(case, **changes)


def one_gpu_each(case: Case) -> str:
    workers = max(len(case.under_outer_mask), 1) * (case.pool.hosts if case.pool else 1)
    return f"give each worker its own GPU: {reopen(case, workers=workers, gpus_per_worker=1)}"


def set_variable(case: Case, name: str, value: str | None) -> str:
    """Give a variable a value, or remove it, so that the processes concerned start with it."""
    if case.pool and name == MASK and case.pool.sets_mask:
        return _reopen_with_variable(case, name, value)
    if case.pool and name == MASK and _notebook_passes_mask(case):
        change = (
            f"del os.environ[{name!r}]" if value is None else f"os.environ[{name!r}] = {value!r}"
        )
        return f"run `import os; {change}`, then {reopen(case)}"
    if case.pool and value is not None and not case.pool.has_setup:  # setup runs after env
        return _reopen_with_variable(case, name, value)
    if case.place.platform == "win32":
        command = f"set {name}={value or ''}"
    else:
        command = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
    if case.pool:
        return f"make `{command}` the last of the pool's setup lines, then {reopen(case)}"
    return f"run `{command}` before Python starts"


def _notebook_passes_mask(case: Case) -> bool:
    """Whether workers inherit the mask. A scheduler replaces it with its own."""
    assert case.pool
    same = case.notebook is not None and case.notebook.process.mask == case.outer_mask
    return same and case.pool.scheduler == "local"


def mask_for(cards: Iterable[Card]) -> str:
    return ",".join(card.uuid for card in cards if card.uuid)


def restart(case: Case) -> str:
    return reopen(case) if case.pool else "restart Python (in a notebook, the kernel)"
