"""Fitting workers into slots: new ones, each a job of its own, or the one around this process."""

import math
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from pool._common.ranks import plural
from pool._config.options import Options
from pool._config.values import MEBIBYTE, write_memory
from pool._schedulers import checks, sizing
from pool._schedulers.base import Plan
from pool._schedulers.commands import reading
from pool._schedulers.htcondor import client
from pool._schedulers.inside import FIXED_AT_SUBMISSION, OuterJob
from pool._schedulers.local import NEEDS_A_SCHEDULER

# Left to itself, HTCondor grants 128 MB, which does not hold Python with NumPy.
DEFAULT_MEMORY = 1024 * MEBIBYTE


class Slot(NamedTuple):
    """A share of one machine: CPUs, memory and GPUs."""

    cpus: int
    megabytes: int
    gpus: int
    divisible: bool = False

    def holds(self, wanted: "Slot") -> int:
        count = min(have // need for have, need in zip(self[:3], wanted[:3], strict=True) if need)
        return count if self.divisible else min(count, 1)

    def __str__(self) -> str:
        memory = write_memory(self.megabytes * MEBIBYTE)
        return f"{plural(self.cpus, 'CPU')}, {plural(self.gpus, 'GPU')} and {memory} of memory"


def slot_for(options: Options, workers: int) -> Slot:
    """Size the slot that this many workers need."""
    memory = workers * (options.memory_per_worker or DEFAULT_MEMORY)
    gpus = max(options.gpus_per_node or 0, workers * (options.gpus_per_worker or 0))
    return Slot(workers * options.cores_per_worker, math.ceil(memory / MEBIBYTE), gpus)


def model_pattern(model: str) -> str:
    """Make a pattern that finds the model as whole words, so that a10 is not an A100.

    It has no backslash, and so means the same here and in a submit description.
    """
    literal = re.sub(r"[.+]", r"[\g<0>]", model)
    return f"(^|[^a-z0-9]){literal}([^a-z0-9]|$)"


def survey(model: str | None = None) -> tuple[list[Slot], list[Slot]]:
    """What is free now, and what would be if no job ran. GPUs of other models do not count."""
    names = "PartitionableSlot State Cpus Memory GPUs TotalSlotCpus TotalSlotMemory TotalSlotGPUs"
    free, whole = [], []
    names += " GPUs_DeviceName"  # only on machines whose GPUs are all alike
    for ad in client.ads("condor_status", "-constraint", "DynamicSlot =!= true", attributes=names):
        with reading("condor_status", ad):
            device = ad.get("GPUs_DeviceName")
            if model and device and not re.search(model_pattern(model), device, re.I):
                ad |= {"GPUs": 0, "TotalSlotGPUs": 0}
            now = {name: int(ad.get(name, 0)) for name in ("Cpus", "Memory", "GPUs")}
            total = [int(ad.get(f"TotalSlot{name}", size)) for name, size in now.items()]
            divisible = bool(ad.get("PartitionableSlot"))
            if ad.get("State") == "Unclaimed":
                free.append(Slot._make([*now.values(), divisible]))
            whole.append(Slot._make([*total, divisible]))
    return free, whole


def fewest_slots(options: Options, workers: int, machines: list[Slot]) -> int | None:
    """How many equal slots on these machines hold the workers, if any number does."""
    kinds = Counter(machines)
    shares = range(min(workers, max((kind.cpus for kind in kinds), default=0)), 0, -1)
    for count in [options.nodes] if options.nodes else [math.ceil(workers / n) for n in shares]:
        wanted = slot_for(options, math.ceil(workers / count))
        if options.gpus_per_node and wanted.gpus > options.gpus_per_node:
            continue
        if sum(kind.holds(wanted) * alike for kind, alike in kinds.items()) >= count:
            return count
    return None


def room(options: Options, machines: list[Slot], most: int) -> int:
    """The most workers, up to `most`, that these machines hold."""
    top = min(most, sum(machine.cpus for machine in machines))
    return next((n for n in range(top, 0, -1) if fewest_slots(options, n, machines)), 0)


def surrounding() -> tuple[str, Slot] | None:
    """The job that this process runs in. HTCondor removes its ads when it ends."""
    job, machine = client.own_ad("_CONDOR_JOB_AD"), client.own_ad("_CONDOR_MACHINE_AD")
    if "clusterid" not in job or "cpus" not in machine:
        return None
    sizes = {key: machine.get(key, "0") for key in ("cpus", "memory", "gpus")}
    with reading("The slot's ad", sizes):
        cpus, megabytes, gpus = (int(float(size)) for size in sizes.values())
    return job["clusterid"], Slot(cpus, megabytes, gpus)


def plan_within(job_id: str, slot: Slot, options: Options) -> Plan:
    """Plan a pool in the surrounding slot.

    A slot is a share of one machine, so its workers are local ones.
    """
    job = OuterJob(f"HTCondor job {job_id}", "_CONDOR_JOB_AD")
    decided = checks.given(options, ("time", *FIXED_AT_SUBMISSION))
    job.refuse_changes(options, decided)
    limits = [slot.cpus // options.cores_per_worker]
    if options.memory_per_worker:
        limits.append(slot.megabytes * MEBIBYTE // options.memory_per_worker)
    if options.gpus_per_worker:
        limits.append(slot.gpus // options.gpus_per_worker)
    local = replace(checks.without(options, (*NEEDS_A_SCHEDULER, *decided)), scheduler="local")
    settled = sizing.settle(local, min(limits), f"in {job.name}")
    if (
        sizing.planned_workers(settled.options) > min(limits)
        or (options.gpus_per_node or 0) > slot.gpus
        or (options.nodes or 1) > 1
    ):
        raise job.too_small(f"{slot} on 1 node: too little for this pool")
    if options.gpus_per_node is not None and options.gpus_per_node < slot.gpus:
        decided.append("gpus_per_node")
    return Plan(settled.options, [job.note(decided), *settled.notes])
