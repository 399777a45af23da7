"""Choosing a scheduler. Each is imported on first use, so a local pool pays for no other."""

from dataclasses import replace
from importlib import import_module

from pool._config.options import Options
from pool._errors import ConfigError
from pool._schedulers import checks
from pool._schedulers.base import Plan, Scheduler
from pool._schedulers.local import NEEDS_A_SCHEDULER

_CLASSES = {
    "local": ("local", "LocalScheduler"),
    "slurm": ("slurm.batch", "SlurmScheduler"),
    "slurm-step": ("slurm.step", "SlurmStepScheduler"),
}


def get_scheduler(name: str) -> Scheduler:
    if name not in _CLASSES:
        raise ConfigError(f"There is no scheduler {name!r}. Choose from: local, slurm.")
    module, class_name = _CLASSES[name]
    scheduler: Scheduler = getattr(import_module(f"pool._schedulers.{module}"), class_name)()
    return scheduler


def plan(options: Options) -> Plan:
    """Settle which scheduler starts how many workers."""
    chosen = _choose(options)
    return Plan(chosen.options, [*chosen.notes, *checks.note_unused_environment(options)])


def _choose(options: Options) -> Plan:
    if options.scheduler != "cluster":
        return get_scheduler(options.scheduler).plan(options)

    for scheduler in map(get_scheduler, _CLASSES):
        if scheduler.is_present():
            return scheduler.plan(options)

    # Nobody here can grant GPUs either. `require_gpus` is how a notebook insists on them.
    dropped = checks.given(options, (*NEEDS_A_SCHEDULER, "gpus_per_worker", "priority", "hosts"))
    note = "No scheduler was found on this machine, so the workers are local"
    note += f"; not applied: {checks.name_flags(dropped)}." if dropped else "."
    local = _choose(replace(checks.without(options, dropped), scheduler="local"))
    return Plan(local.options, [note, *local.notes])
