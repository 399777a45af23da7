"""Which pairs of workers to try, and which of them at the same time.

Trying every pair would take hours in a large pool. Here the pairs grow with the number of
workers, and the number of rounds has a bound.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pool._common.ranks import group_ranks
from pool._doctor.network.facts import Kind, Pair

Hosts = Mapping[int, str]  # by rank

_ALL_PAIRS_OF_WORKERS = 4  # up to so many on a host
_ALL_PAIRS_OF_HOSTS = 8
_ROUNDS_FOR_A_HOST = 16


def by_host(hosts: Hosts) -> dict[str, list[int]]:
    """Group the ranks by their host."""
    return group_ranks(hosts, hosts.__getitem__)


def kind_of(pair: Pair, hosts: Hosts) -> Kind:
    return Kind.WITHIN if hosts[pair[0]] == hosts[pair[1]] else Kind.BETWEEN


def _ring(ranks: Sequence[int], step: int = 1) -> set[Pair]:
    around = zip(ranks, [*ranks[step:], *ranks[:step]], strict=True)
    return {(min(pair), max(pair)) for pair in around if pair[0] != pair[1]}


def sample_pairs(hosts: Hosts) -> list[Pair]:
    """One pair within each host, and each host with the next."""
    groups = by_host(hosts).values()
    within = [(ranks[0], ranks[1]) for ranks in groups if len(ranks) > 1]
    return within + sorted(_ring([ranks[0] for ranks in groups]))


def survey_pairs(hosts: Hosts) -> list[Pair]:
    """Each worker with its neighbours on its host, and each host with near and far ones."""
    groups = by_host(hosts).values()
    pairs: set[Pair] = set()
    for ranks in groups:
        few = len(ranks) <= _ALL_PAIRS_OF_WORKERS
        pairs.update(itertools.combinations(ranks, 2) if few else _ring(ranks))
    firsts = [ranks[0] for ranks in groups]
    if len(firsts) <= _ALL_PAIRS_OF_HOSTS:
        pairs.update(itertools.combinations(firsts, 2))
    else:  # the far one is likely to be behind another switch
        pairs |= _ring(firsts) | _ring(firsts, len(firsts) // 2)
    return sorted(pairs)


def in_rounds(pairs: Iterable[Pair], hosts: Hosts) -> list[list[Pair]]:
    """Divide the pairs into rounds.

    A host serves one pair at a time, unless it has so many that this would take too long.
    """
    waiting = list(pairs)
    load = Counter(host for pair in waiting for host in {hosts[rank] for rank in pair})
    rounds = []
    while waiting:
        room = {host: -(-count // _ROUNDS_FOR_A_HOST) for host, count in load.items()}
        busy: set[int] = set()
        now, later = [], []
        for pair in waiting:
            used = {hosts[rank] for rank in pair}
            if busy.isdisjoint(pair) and all(room[host] for host in used):
                now.append(pair)
                busy.update(pair)
                for host in used:
                    room[host] -= 1
            else:
                later.append(pair)
        rounds.append(now)
        waiting = later
    return rounds


def partner(rank: int, pairs: Iterable[Pair]) -> int | None:
    """Find the other rank of this one's pair, if it is in one."""
    return next((sum(pair) - rank for pair in pairs if rank in pair), None)
