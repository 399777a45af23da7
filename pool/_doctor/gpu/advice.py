"""Fixes, worded for whoever reads them: a notebook with a pool, a job, or a shell."""

import shlex
from collections.abc import Iterable

from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case
from pool._doctor.gpu.findings import Fix
from pool._doctor.gpu.reopening import reopen, reopen_with_setup, reopen_with_variable
from pool._gpu.device import MASK


def ask_admin(case: Case, cards: Iterable[Card], problem: str, request: str) -> str:
    """A paragraph that makes sense without the report around it."""
    names = [f"{card.pci} ({card.name})" if card.name else card.pci for card in cards if card.pci]
    which = f"GPU{'s' * (len(names) > 1)} {', '.join(names)}" if names else "the GPUs"
    return (
        f'send this to your administrator: "On {case.facts.host}, user {case.place.user} cannot '
        f'use {which}: {problem}. Please {request}."'
    )


def request_gpus(case: Case, count: int) -> Fix:
    """The only way to more GPUs in a job: ask the scheduler."""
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
    return ",".join(card.uuid for card in cards if card.uuid)


def restart(case: Case) -> Fix:
    return reopen(case) if case.pool else Fix("restart Python (in a notebook, the kernel)")
