"""`%pool bench`, as the notebook runs it."""

import operator
import re

import psutil
from humanfriendly import parse_size

from pool._client.worker_group import WorkerGroup
from pool._common.errors import ConfigError
from pool._common.machine import usable_cpus
from pool._doctor.bench import slowness, timing
from pool._doctor.bench.results import Allreduce, Benchmark, PairTimes, PingPong
from pool._doctor.bench.slowness import Times
from pool._doctor.network import pairing
from pool._doctor.network.facts import Pair
from pool._doctor.network.gathering import watch_transfers
from pool._doctor.network.routes import Route, routes_of
from pool._doctor.words import size

_LARGEST_ALLOWED = 2**30
_FLOAT_BYTES = 4
_SURVEY_SIZES = (8, 2**20)
# The two buffers, and what a sum and a send copy.
_COPIES = 5
_SECOND_LOOKS = 2


def read_largest(value: object) -> int:
    text = str(value).strip()
    # parse_size reads only a unit's first letter, and would take "2 goats" for 2G.
    if isinstance(value, str) and re.fullmatch(r"(?i)\d{1,15}(\.\d{1,9})? *([kmgt]i?)?b?", text):
        largest = parse_size(text, binary=True)
    else:
        try:
            largest = operator.index(value)  # type: ignore[arg-type]
        except TypeError:
            raise ConfigError(f"largest: {value!r} is not a size. Write it like 64M.") from None
    if not _FLOAT_BYTES <= largest <= _LARGEST_ALLOWED:
        raise ConfigError(f"largest must be from 4 bytes to 1G, not {text}.")
    return int(largest)


def sizes_up_to(largest: int) -> list[int]:
    """Zero and the powers of two, as in the Intel MPI Benchmarks; then `largest` itself."""
    return sorted({0, *(2**power for power in range(largest.bit_length())), largest})


def measure(group: WorkerGroup, largest: int | str) -> Benchmark:
    """Run the whole benchmark, with messages of up to `largest` bytes."""
    sizes, hosts = sizes_up_to(read_largest(largest)), group.hosts
    if len(hosts) < 2:
        raise ConfigError(
            "The benchmark needs two workers, and this pool has one. "
            f"Run %pool close, then {group.open_line(workers=2)}"
        )
    crowded = _check_room(group, sizes[-1])
    snapshot = watch_transfers(group, pairing.sample_pairs(hosts))
    survey = _survey(group, min(sizes[-1], _SURVEY_SIZES[1]))
    routes = routes_of(snapshot)
    slow = {found.pair for found in slowness.slow_pairs(survey.times, hosts)}
    curves = []
    for route in _commonest(routes):
        # A curve should show the network, and not one bad cable.
        pair = min(route.pairs, key=slow.__contains__)
        timings = group.call(timing.ping_pong, (sizes,), pair)[0]
        names = (hosts[pair[0]], hosts[pair[1]])
        curves.append(PingPong(route, pair, names, sizes, timings))
    floats = sorted({each - each % _FLOAT_BYTES for each in sizes})
    sums = Allreduce(floats, group.call(timing.allreduce, (floats,), hosts))
    return Benchmark(snapshot, routes, curves, sums, survey, crowded)


def _commonest(routes: list[Route]) -> list[Route]:
    """Choose a route for each kind of pair and transport, whatever the interfaces are called."""
    chosen = {}
    for route in sorted(routes, key=lambda route: len(route.pairs)):
        chosen[route.kind, route.transport] = route
    return [route for route in routes if route is chosen[route.kind, route.transport]]


def _room() -> tuple[set[int], int]:
    return usable_cpus(), psutil.virtual_memory().available


def _check_room(group: WorkerGroup, largest: int) -> dict[str, tuple[int, int]]:
    """Refuse sizes that would not fit.

    Returns workers and cores for each host with too few cores.
    """
    room, crowded = group.call(_room, (), group.facts), {}
    for name, ranks in pairing.by_host(group.hosts).items():
        each = min(room[ranks[0]][1] // len(ranks), group.options.memory_per_worker or 2**62)
        if largest * _COPIES > each:
            raise ConfigError(
                f"Messages of {size(largest)} need about {size(largest * _COPIES)} for each "
                f"worker, and on {name} there is {size(each)}. Give a smaller --largest."
            )
        cores = len(set().union(*(room[rank][0] for rank in ranks)))
        if cores < len(ranks):
            crowded[name] = (len(ranks), cores)
    return crowded


def _survey(group: WorkerGroup, large: int) -> PairTimes:
    hosts, sizes = group.hosts, [min(_SURVEY_SIZES[0], large), large]

    def time_pairs(pairs: list[Pair]) -> dict[Pair, Times]:
        found = group.call(timing.survey, (pairing.in_rounds(pairs, hosts), sizes), hosts)
        return {(a, b): Times(*found[a][b]) for a, b in pairs}

    times = time_pairs(pairing.survey_pairs(hosts))
    # A pair counts as slow only if it is slow each time.
    for _ in range(_SECOND_LOOKS):
        if slow := slowness.slow_pairs(times, hosts):
            for pair, again in time_pairs([found.pair for found in slow]).items():
                times[pair] = Times(*map(min, times[pair], again))
    return PairTimes(hosts, (sizes[0], sizes[1]), times)
