"""A process whose own CUDA differs from what a fresh process would get."""

from collections.abc import Iterator

from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import restart
from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding, name_cards
from pool._doctor.gpu.evidence import cuda_says
from pool._gpu.device import MASK


def set_too_late(case: Case) -> Iterator[GpuFinding]:
    fresh = case.facts.cuda
    mask_hides_all = fresh.code in (100, 101) and bool(case.unmasked)
    if not case.held or case.held == case.visible or not (case.visible or mask_hides_all):
        return
    cards = case.missing_where(lambda card: card in case.visible)
    way = "use `--gpus-per-worker`" if case.pool else "set it before anything uses the GPU"
    yield finding(
        "cvd-set-too-late",
        f"{MASK} changed after CUDA had started, and CUDA reads it only once",
        f"this process holds {_in_order(case.held)}",
        f"under {MASK}={case.process.mask!r}, a new process gets {_in_order(case.visible)}",
        fix=restart(case) + f". To choose GPUs, {way}",
        confirmed=True,
        cards=cards,
        lost_at=Layer.PROCESS if cards else None,
    )


def _in_order(cards: list[Card]) -> str:
    return ", ".join(name_cards([card]) for card in cards) or "none"


def forked(case: Case) -> Iterator[GpuFinding]:
    own = case.facts.own
    if case.process.forked_from_cuda and own and own.code == 3 and case.usable:
        yield finding(
            "fork-after-init",
            "this process was forked from one that had started CUDA, so CUDA cannot run in it",
            f"here, {cuda_says(own)}; in a new process, {cuda_says(case.facts.cuda)}",
            "its parent has CUDA running",
            fix='start processes with `multiprocessing.get_context("spawn")`, or fork them '
            "before anything uses the GPU",
            confirmed=True,
            cards=case.usable,
            lost_at=Layer.PROCESS,
        )


def context_dead(case: Case) -> Iterator[GpuFinding]:
    if (error := case.facts.context_error) and case.usable:
        fix = restart(case)
        if case.pool:
            fix = Fix("replace the worker, which clears its variables", ("%pool repair",))
        yield finding(
            "context-dead",
            "an earlier GPU error has ended CUDA in this process, and it cannot start again",
            f"every CUDA call now gives {error}",
            fix=fix,
            confirmed=True,
            cards=case.usable,
            lost_at=Layer.PROCESS,
        )


def counted_too_early(case: Case) -> Iterator[GpuFinding]:
    """Explain GPUs that the pool missed at its start.

    GPUs are counted once. One that was slow or broken at that moment stays left out.
    """
    cards = case.usable if case.process.counted_none else []
    if case.pool and case.pool.gpus_per_worker is None and case.pool_chose_mask:
        cards = case.missing_from_pool_mask()
    if cards:
        yield finding(
            "count-out-of-date",
            "it works now, but did not when the GPUs were counted",
            f"CUDA now lists {name_cards(case.under_outer_mask)}",
            fix=restart(case),
            confirmed=True,
            cards=cards,
            lost_at=Layer.PROCESS,
        )
