"""On the workers: the timed loops of `%pool bench`.

Sizes, repetitions and the meaning of a time follow the Intel MPI Benchmarks. A budget for each
size takes the place of their limit of 10 s, so the whole takes seconds even on a busy host.
"""

import functools
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from pool._doctor.network.collect.channels import ByteChannel, open_channel
from pool._doctor.network.facts import Pair
from pool._doctor.network.pairing import partner
from pool._spmd.api import spmd

_MOST_REPETITIONS = 1000
_MOST_VOLUME = 40 * 2**20
_SECONDS_FOR_A_SIZE = 0.05
_SECONDS_FOR_A_PAIR = 0.01
_WARM_UPS = 2


class Timing(NamedTuple):
    """The mean time of some repetitions."""

    repetitions: int
    seconds: float  # for one


def repetitions_for(size: int) -> int:
    return max(1, min(_MOST_REPETITIONS, _MOST_VOLUME // max(size, 1)))


def _batches(
    run: Callable[[int], float], agree: Callable[[int], int], most: int, budget: float
) -> list[tuple[int, float]]:
    """Time batches, giving each one's count and seconds.

    They grow, so that no bad guess of the speed can take long.
    """
    batches: list[tuple[int, float]] = []
    done, count, began = 0, 1, perf_counter()
    while count := agree(count):
        batches.append((count, run(count)))
        done += count
        spent = perf_counter() - began
        affordable = int((budget - spent) / spent * done) if spent else done
        count = max(0, min(most - done, 4 * done, affordable))
    return batches


def _mean(batches: list[tuple[int, float]]) -> Timing:
    counts, seconds = map(sum, zip(*batches, strict=True))
    return Timing(int(counts), seconds / counts)


def _one_way(channel: ByteChannel, other: int, size: int, budget: float) -> list[tuple[int, float]]:
    channel.round_trips(other, size, min(_WARM_UPS, repetitions_for(size)))
    return _batches(
        lambda count: channel.round_trips(other, size, count) / 2,
        functools.partial(channel.agree, other),
        repetitions_for(size),
        budget,
    )


def ping_pong(sizes: list[int]) -> list[Timing]:
    """Time messages of each size, in a block of two. A time is half a round trip."""
    timings = []
    with open_channel(max(sizes)) as channel:
        for size in sizes:
            timings.append(_mean(_one_way(channel, 1 - spmd.rank, size, _SECONDS_FOR_A_SIZE)))
            channel.meet()
    return timings


def allreduce(sizes: list[int]) -> list[Timing]:
    """Time a sum over all ranks, at each size."""
    timings = []
    with open_channel(max(sizes)) as channel:
        agree = functools.partial(channel.agree, None)
        for size in sizes:
            run = functools.partial(channel.sums, size)
            run(1)
            timings.append(_mean(_batches(run, agree, repetitions_for(size), _SECONDS_FOR_A_SIZE)))
            channel.meet()
    return timings


def survey(rounds: list[list[Pair]], sizes: list[int]) -> dict[int, list[float]]:
    """By partner, the one-way time at each size. It is the best batch's: noise only adds."""
    times = {}
    with open_channel(max(sizes)) as channel:
        for pairs in rounds:
            if (other := partner(spmd.rank, pairs)) is not None:
                measured = (_one_way(channel, other, size, _SECONDS_FOR_A_PAIR) for size in sizes)
                times[other] = [min(s / count for count, s in batches) for batches in measured]
            channel.meet()
    return times
