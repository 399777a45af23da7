"""Noticing that a block's workers have chosen the same GPU, and left another idle."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pool._common.ranks import name_ranks, sentence
from pool._protocol.control import WorkerInfo

_OWN_FIRST = (
    "Each worker's own GPU is its device 0, so do not choose one by rank. For code that does, as "
    "under torchrun, open the pool with --gpu-order host."
)
_IN_HOST_ORDER = "Each worker's own device is spmd.gpus().index(spmd.gpu): select that one."


def explain_crowding(
    used: Mapping[int, str | None], workers: Mapping[int, WorkerInfo], order: str | None
) -> list[str]:
    """A warning for each GPU that is shared while another is idle.

    `used` has the UUID of each rank's GPU, or None where CUDA has not started.
    """
    hosts: dict[str, dict[int, str]] = defaultdict(dict)
    for rank, uuid in sorted(used.items()):
        if uuid is not None:
            hosts[workers[rank].host][rank] = uuid
    advice = _IN_HOST_ORDER if order == "host" else _OWN_FIRST
    return [f"{text} {advice}" for own in hosts.values() for text in _on_one_host(own, workers)]


def _on_one_host(used: Mapping[int, str], workers: Mapping[int, WorkerInfo]) -> Iterator[str]:
    gpus = {gpu.uuid: gpu for rank in used for gpu in workers[rank].gpus}
    for uuid, gpu in gpus.items():
        ranks = [rank for rank in used if used[rank] == uuid]
        defaults = [workers[rank].gpus[0].uuid for rank in ranks]
        idle = [gpus[default] for default in defaults if default not in used.values()]
        if len(ranks) > 1 and idle:
            yield (
                f"{sentence(name_ranks(ranks))} all compute on {gpu.name} ({gpu.pci}), while "
                f"{idle[0].name} ({idle[0].pci}) is idle."
            )
