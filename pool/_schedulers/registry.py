"""Choosing a scheduler. Each is imported on first use, so a local pool pays for no other."""

import os
from dataclasses import replace
from importlib import import_module
from shutil import which

from pool._common.errors import ConfigError
from pool._config.options import Options
from pool._config.schedulers import plugins, scheduler_names
from pool._schedulers import checks
from pool._schedulers.base import Plan, Scheduler
from pool._schedulers.local import NEEDS_A_SCHEDULER

# In the order in which `cluster` tries them: the module, the class, and the commands or variables
# without one of which the scheduler cannot be present, so that it need not be imported.
_BUILT_IN = {
    "local": ("local", "LocalScheduler", ()),
    "ssh": ("ssh.hosts", "SshScheduler", ()),
    "slurm": ("slurm.batch", "SlurmScheduler", ("sbatch",)),
    "slurm-step": ("slurm.step", "SlurmStepScheduler", ()),
    "gridengine": ("gridengine", "GridEngineScheduler", ("qsub",)),
    "pbs": ("pbs", "PbsScheduler", ("qsub",)),
    "lsf": ("lsf", "LsfScheduler", ("bsub",)),
    "htcondor": ("htcondor.batch", "HTCondorScheduler", ("condor_submit", "_CONDOR_JOB_AD")),
    "hpcpack": ("hpcpack.scheduler", "HpcPackScheduler", ("CCP_SCHEDULER",)),
}


def get_scheduler(name: str) -> Scheduler:
    """Make the scheduler of that name, built in or from a plugin."""
    if name not in _BUILT_IN:
        return _load_plugin(name)
    module, class_name, _ = _BUILT_IN[name]
    scheduler: Scheduler = getattr(import_module(f"pool._schedulers.{module}"), class_name)()
    return scheduler


def _load_plugin(name: str) -> Scheduler:
    entry = plugins().get(name)
    if entry is None:
        names = ", ".join(known for known in scheduler_names() if known != "cluster")
        raise ConfigError(f"There is no scheduler {name!r}. Choose from: {names}.")
    try:
        scheduler = entry.load()()
        if not isinstance(scheduler, Scheduler):
            raise TypeError("it is not a Scheduler")
    except Exception as error:
        raise ConfigError(_broken(name, error)) from error
    return scheduler


def _broken(name: str, error: Exception) -> str:
    entry = plugins()[name]
    return (
        f"The scheduler {name} ({entry.value}) is broken: {type(error).__name__}: {error}. "
        f"Upgrade or uninstall {entry.dist.name if entry.dist else 'its package'}."
    )


def plan(options: Options, *, once: bool = False) -> Plan:
    """Settle which scheduler starts how many workers. `once` is for a request with `once`."""
    name, notes = _detect() if options.scheduler == "cluster" else (options.scheduler, [])
    if name is None:
        # Nobody here can grant GPUs either. `require_gpus` is how a notebook insists on them.
        keys = (*NEEDS_A_SCHEDULER, "gpus_per_worker", "priority", *checks.SPECIAL)
        dropped = checks.given(options, keys)
        note = "No scheduler was found on this machine, so the workers are local"
        notes.append(checks.note_dropped(note, dropped))
        name, options = "local", replace(checks.without(options, dropped), scheduler="local")
    scheduler = get_scheduler(name)
    checks.refuse_foreign(options, scheduler)
    planned = scheduler.plan_once(options) if once else scheduler.plan(options)
    settled = planned.options
    if settled.scheduler == "cluster":
        settled = replace(settled, scheduler=name)
    return Plan(settled, [*notes, *planned.notes, *checks.note_unused_environment(options)])


def _detect() -> tuple[str | None, list[str]]:
    """The scheduler of this machine, and a note for each broken one that was skipped."""
    notes: list[str] = []
    # A site installs its own scheduler to be used, often as a wrapper around a built-in one.
    for name in plugins():
        try:
            if get_scheduler(name).is_present():
                return name, notes
        except Exception as error:
            notes.append(str(error) if isinstance(error, ConfigError) else _broken(name, error))
    # A variable speaks of this very process, so it counts for more than a command.
    signs = {name: own for name, (_, _, own) in _BUILT_IN.items()}
    for name in sorted(signs, key=lambda name: os.environ.keys().isdisjoint(signs[name])):
        has_sign = any(sign in os.environ or which(sign) for sign in signs[name])
        if has_sign and get_scheduler(name).is_present():
            return name, notes
    return None, notes


def check(options: Options) -> str:
    """Check that the scheduler which `options` lead to answers, and return its title."""
    name = (_detect()[0] or "local") if options.scheduler == "cluster" else options.scheduler
    scheduler = get_scheduler(name)
    scheduler.check(options)
    return scheduler.title
