"""Workers that crowd onto one GPU while another sits idle."""

from collections.abc import Iterator

from pool._common.ranks import name_ranks
from pool._doctor.gpu.advice import one_gpu_each, reopen
from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case, GpuFinding, finding, name_cards
from pool._gpu.device import MASK


def _working_on(case: Case) -> list[Card]:
    """Where NVML has seen this worker, or else its default GPU."""
    seen = [card for card in case.cards if card.nvml and case.process.pid in card.nvml.pids]
    listed, first = case.held or case.visible, 0
    if listed and case.pool and case.pool.host_order and case.pool_chose_mask:
        first = case.neighbours.index(case) * (case.pool.gpus_per_worker or 1) % len(listed)
    return seen or listed[first : first + 1]


def idle_gpu(case: Case) -> Iterator[GpuFinding]:
    if case not in case.neighbours:  # the notebook is no worker
        return
    used = {other.facts.rank or 0: {c.id for c in _working_on(other)} for other in case.neighbours}
    taken = set().union(*used.values())
    idle = [
        card
        for card in case.cards_in(case.survey.inherited or case.survey.unmasked)
        if card.id not in taken
        and card not in case.withheld
        and not (card.nvml and (card.nvml.pids or card.nvml.mode == "prohibited"))
    ]
    for card in _working_on(case)[:1] if idle else ():
        crowd = [rank for rank, ids in used.items() if card.id in ids]
        if len(crowd) > 1:
            measured = card.nvml and case.process.pid in card.nvml.pids
            yield finding(
                "gpu-shared-while-idle",
                f"{name_ranks(crowd)} share {name_cards([card])}, "
                f"and nothing runs on {name_cards(idle)}",
                "NVML lists their processes on it" if measured else "it is the default GPU of each",
                fix=f"in your cells, leave {MASK} alone and choose no device: the pool gives each "
                "worker its own. To start afresh, " + reopen(case),
                confirmed=measured,
                cards=[card],
            )


def exclusive_gpu(case: Case) -> Iterator[GpuFinding]:
    """Note an exclusive GPU that workers would share, before any has taken it or failed."""
    if case not in case.neighbours or case.survey.mps_pipes:
        return
    exclusive = [card for card in case.usable if card.nvml and card.nvml.mode == "exclusive"]
    defaults = [card.id for other in case.neighbours for card in _working_on(other)]
    if crowded := [card for card in exclusive if defaults.count(card.id) > 1]:
        yield finding(
            "exclusive-mode-busy",
            f"several workers default to {name_cards(crowded)}, where only the first to start "
            "computing will succeed",
            "NVML shows the compute mode Exclusive Process",
            fix=one_gpu_each(case),
            cards=crowded,
        )
