"""How a pool's options divide into hosts."""

import math
from dataclasses import replace
from typing import NamedTuple

from pool._config.options import Options, Size
from pool._config.values import MEBIBYTE
from pool._schedulers import checks, sizing
from pool._schedulers.base import Plan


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
    workers, nodes = sizing.planned_workers(options), options.nodes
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
        return sizing.settle_uncounted(options, f"{title}'s free GPUs are not counted")
    if options.gpu_model and options.gpus_per_node:
        return sizing.settle_uncounted(options, f"{title}'s nodes are not told apart by GPU model")
    rooms = [cores // options.cores_per_worker for cores in free_cores]
    nodes = options.nodes or (1 if options.gpus_per_node else None)
    return sizing.settle(options, sizing.room_on(rooms, nodes), f"on {title}'s free nodes")
