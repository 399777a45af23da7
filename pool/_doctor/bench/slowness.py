"""Which pairs are slower than their like, and what they have in common. Pure functions."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from pool._doctor.network.facts import Kind, Pair
from pool._doctor.network.pairing import Hosts, kind_of

# Cores on different sockets, and hosts behind different switches, differ by less.
_LATENCY_FACTOR, _LATENCY_MARGIN = 4, 5e-6
_LARGE_FACTOR = 2.5


class Times(NamedTuple):
    """A pair's seconds one way, for a small message and a large one."""

    small: float
    large: float


class SlowPair(NamedTuple):
    """A pair's times, beside the usual ones for its kind."""

    pair: Pair
    times: Times
    usual: Times


def usual_times(times: Mapping[Pair, Times], hosts: Hosts) -> dict[Kind, Times]:
    """Take the lower quartile of each kind of pair.

    Among few hosts, a single bad one is in most of the pairs.
    """
    groups: dict[Kind, list[Times]] = {}
    for pair, measured in times.items():
        groups.setdefault(kind_of(pair, hosts), []).append(measured)
    return {
        kind: Times(*(sorted(column)[len(group) // 4] for column in zip(*group, strict=True)))
        for kind, group in groups.items()
    }


def slow_pairs(times: Mapping[Pair, Times], hosts: Hosts) -> list[SlowPair]:
    """Find the pairs that are much slower than is usual for their kind, the slowest first."""
    usual = usual_times(times, hosts)
    found = []
    for pair, measured in times.items():
        like = usual[kind_of(pair, hosts)]
        if any(
            seconds > max(factor * normal, normal + _LATENCY_MARGIN)
            for seconds, normal, factor in zip(
                measured, like, (_LATENCY_FACTOR, _LARGE_FACTOR), strict=True
            )
        ):
            found.append(SlowPair(pair, measured, like))
    return sorted(found, key=lambda slow: -slow.times.large / slow.usual.large)


def suspects(times: Mapping[Pair, Times], hosts: Hosts) -> list[str]:
    """Each host, or worker within a host, that is in several pairs and slow in all of them."""

    def members(pair: Pair) -> list[str]:
        within = kind_of(pair, hosts) is Kind.WITHIN
        return [f"worker {rank}" if within else hosts[rank] for rank in pair]

    tried = Counter(member for pair in times for member in members(pair))
    slow = Counter(member for found in slow_pairs(times, hosts) for member in members(found.pair))
    return [member for member, count in slow.items() if count == tried[member] > 1]
