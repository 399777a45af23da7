"""A pool's options as an HPC Pack job. Each task runs one supervisor."""

import math
import re
from typing import NamedTuple

from pool._common.errors import ConfigError
from pool._config.options import Options
from pool._config.values import MEBIBYTE
from pool._schedulers import checks, sizing
from pool._schedulers.priority import Scale
from pool._schedulers.sizing import shape_of

SCALE = Scale("priority", (0, 1000, 2000, 3000, 4000), range(4001))
SESSIONS = {
    "console": {"HPC_CREATECONSOLE": "True"},
    "keep-console": {"HPC_CREATECONSOLE": "Keep"},
    "attach": {"HPC_ATTACHTOSESSION": "True"},
    "try-attach": {"HPC_ATTACHTOSESSION": "Try"},
}
_RESERVED = r"(Min|Max)(Core|Node|Socket|Gpu)s|AutoCalculate.*|RunUntilCanceled|UserName|Password"


class JobLayout(NamedTuple):
    """A job's tasks, and the units of resource that they ask for."""

    workers: tuple[int, ...]  # in each task
    unit: str
    units: int  # for each task
    single_node: bool = False

    def size(self, tasks: int) -> dict[str, object]:
        """Give the properties that size the job.

        The bounds are equal, because a pool needs all its workers at once.
        """
        bounds = (f"Min{self.unit}s", f"Max{self.unit}s")
        return {"UnitType": self.unit, **dict.fromkeys(bounds, tasks * self.units)}


def lay_out(options: Options) -> JobLayout:
    """Divide a pool's workers among tasks."""
    shape, workers = shape_of(options), sizing.planned_workers(options)
    if shape.are_nodes and shape.chunks > 1:
        if shape.gpus:
            raise ConfigError(
                "HPC Pack counts either nodes or GPUs. Take whole nodes with --nodes and a --queue "
                "of GPU nodes, or use --gpus-per-worker 1 alone."
            )
        return JobLayout(sizing.spread(workers, [shape.workers] * shape.chunks), "Node", 1)
    if shape.gpus and options.cores_per_worker > 1:
        raise ConfigError("HPC Pack counts either cores or GPUs. Leave out --cores-per-worker.")
    unit, units = ("Gpu", shape.gpus) if shape.gpus else ("Core", shape.cores)
    if units == 1 and not shape.are_nodes:
        return JobLayout((1,) * workers, unit, 1)
    # A larger task could be given units on several nodes, but would run on only the first.
    return JobLayout((workers,), unit, units * shape.chunks, single_node=True)


def job_properties(options: Options, name: str, *, windows: bool) -> dict[str, object]:
    layout = lay_out(options)
    memory = (options.memory_per_worker or 0) * max(layout.workers)
    chosen = {
        "time": ("RuntimeSeconds", options.time and math.ceil(options.time)),
        "queue": ("NodeGroups", options.queue),
        "hosts": ("RequestedNodes", ",".join(options.hosts) or None),
        "account": ("Project", options.account),
        "priority": ("ExpandedPriority", checks.priority_number(options, SCALE)),
        "memory_per_worker": ("EstimatedProcessMemory", math.ceil(memory / MEBIBYTE) or None),
    }
    properties = {"Name": name, **layout.size(len(layout.workers))}
    properties |= {"AutoCalculateMin": False, "AutoCalculateMax": False, "FailOnTaskFailure": True}
    if layout.single_node:
        properties["SingleNode"] = True
    if layout.unit == "Node":
        properties["MinCoresPerNode"] = shape_of(options).cores
    for argument in options.scheduler_args:
        key, equals, value = argument.partition("=")
        if not equals or not key.isalnum():
            raise ConfigError(
                "For HPC Pack, scheduler_args are job properties, like "
                "--scheduler-args='JobTemplate=Gpu IsExclusive=true'."
            )
        if re.fullmatch("|".join([_RESERVED, *properties]), key, re.I):
            raise ConfigError(f"The pool sets {key} itself. Remove it from scheduler_args.")
        for option, (known, given) in chosen.items():
            if given is not None and key.lower() in (known.lower(), option):
                raise checks.competing_argument(key, option)
        properties[key] = value
    properties |= {key: value for key, value in chosen.values() if value is not None}
    if not windows and not {"NodeGroups", "RequestedNodes"} & set(properties):
        properties["NodeGroups"] = "LinuxNodes"
    return properties
