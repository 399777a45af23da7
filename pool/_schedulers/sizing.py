"""How many workers, and how they divide among nodes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pool._common.machine import usable_cpus
from pool._common.ranks import plural
from pool._config.options import Options, Size
from pool._config.values import MEBIBYTE
from pool._schedulers import checks
from pool._schedulers.base import Plan


def usable_cores() -> int:
    return len(usable_cpus())


def workers_for_own_cores(options: Options) -> int:
    return max(1, usable_cores() // options.cores_per_worker)


def is_range(options: Options) -> bool:
    """Whether the size is MIN:MAX, so that what is free now has to be counted."""
    return options.workers is not None and options.workers.minimum < options.workers.maximum


def clamp(size: Size | None, room: int) -> int:
    """As many workers as there is room for, within the size asked."""
    return room if size is None else max(size.minimum, min(room, size.maximum))


def room_on(rooms: Sequence[int], nodes: int | None) -> int:
    """The room on all nodes, or on the roomiest `nodes` of them if each gets as many workers."""
    if not nodes:
        return sum(rooms)
    return nodes * sorted(rooms)[-nodes] if len(rooms) >= nodes else 0


def settle(options: Options, room: int, where: str) -> Plan:
    """Fix the size, given `room` for that many workers `where`."""
    asked = options.workers
    count = max(clamp(asked, room), options.nodes or 1)
    notes = []
    if is_range(options):
        notes = [f"Taking {plural(count, 'worker')} of {asked}: there is room for {room} {where}."]
    return Plan(replace(options, workers=Size(count, count)), notes)


def settle_uncounted(options: Options, why: str) -> Plan:
    """Take the minimum of MIN:MAX, where what is free cannot be told."""
    settled = settle(options, 0, "").options
    count = plural(planned_workers(settled), "worker")
    return Plan(settled, [f"Taking {count} of {options.workers}: {why}."])


def planned_workers(options: Options) -> int:
    """The number of workers: as many as this machine's cores hold, within the size asked."""
    return clamp(options.workers, workers_for_own_cores(options))


def spread(workers: int, room: Sequence[int]) -> tuple[int, ...]:
    """Share out the workers as evenly as each node's room allows, odd ones going first."""
    counts = [0] * len(room)
    tightest_first = sorted(range(len(room)), key=lambda node: (room[node], -node))
    for done, node in enumerate(tightest_first):
        counts[node] = min(room[node], workers // (len(room) - done))
        workers -= counts[node]
    return tuple(counts)


class Shape(NamedTuple):
    """Equal chunks: whole nodes, or else single workers that may land anywhere."""

    chunks: int
    are_nodes: bool
    workers: int  # this and the rest are for one chunk
    cores: int
    gpus: int
    mebibytes: int

    @property
    def slots(self) -> int:
        return self.chunks * self.cores


def shape_of(options: Options) -> Shape:
    """Divide a pool into the chunks that a scheduler is asked for."""
    workers, nodes = planned_workers(options), options.nodes
    gpus, gpus_each = options.gpus_per_node or 0, options.gpus_per_worker or 0
    checks.refuse_contradictions(replace(options, workers=Size(workers, workers)))
    # GPUs can only be asked for by the node if the number of nodes is fixed.
    if gpus and not nodes:
        nodes = math.ceil(workers / max(gpus // gpus_each, 1)) if gpus_each else 1
    each = math.ceil(workers / nodes) if nodes else 1
    return Shape(
        chunks=nodes or workers,
        are_nodes=bool(nodes),
        workers=each,
        cores=each * options.cores_per_worker,
        gpus=gpus or each * gpus_each,
        mebibytes=math.ceil(each * (options.memory_per_worker or 0) / MEBIBYTE),
    )


def settle_among(options: Options, free_cores: list[int], title: str) -> Plan:
    """Fix the size of MIN:MAX, given the cores that are free on each node."""
    if options.gpus_per_worker:
        # More workers than there are GPUs for would wait forever.
        return settle_uncounted(options, f"{title}'s free GPUs are not counted")
    if options.gpu_model and options.gpus_per_node:
        return settle_uncounted(options, f"{title}'s nodes are not told apart by GPU model")
    rooms = [cores // options.cores_per_worker for cores in free_cores]
    nodes = options.nodes or (1 if options.gpus_per_node else None)
    return settle(options, room_on(rooms, nodes), f"on {title}'s free nodes")
