"""The names that `scheduler` can take. Each is also a built-in profile."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "jupyter_pool.schedulers"
SCHEDULERS = {
    "local": "workers on this machine",
    "cluster": "the scheduler found on this machine, else local workers",
    "slurm": "a Slurm job, or a step of the surrounding one",
    "htcondor": "HTCondor jobs, or the slot of the surrounding one",
    "gridengine": "a Grid Engine job",
    "pbs": "a PBS job",
    "lsf": "an LSF job",
    "hpcpack": "a Microsoft HPC Pack job",
    "ssh": "workers on the machines in --hosts",
}
_ALIASES = {"sge": "gridengine", "condor": "htcondor"}


def plugins() -> dict[str, "EntryPoint"]:
    """Schedulers from other packages. Finding them reads every package's metadata."""
    from importlib.metadata import entry_points

    found = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINTS)}
    return {name: found[name] for name in sorted(found.keys() - {*SCHEDULERS, *_ALIASES})}


def scheduler_names() -> list[str]:
    return [*SCHEDULERS, *plugins()]


def scheduler_named(spelling: str) -> str | None:
    """Find the scheduler that a spelling or an alias stands for, if any."""
    name = spelling.strip().lower()
    name = _ALIASES.get(name, name)
    return name if name in SCHEDULERS or name in plugins() else None
