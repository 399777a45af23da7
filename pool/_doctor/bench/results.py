"""What `%pool bench` measured, as text, HTML and data."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tabulate import tabulate

from pool._common.ranks import plural, sentence
from pool._doctor import markup
from pool._doctor.bench import plot, slowness
from pool._doctor.bench.slowness import Times
from pool._doctor.bench.timing import Timing
from pool._doctor.network.facts import Kind, NetworkSnapshot, Pair, Transport
from pool._doctor.network.pairing import Hosts, kind_of
from pool._doctor.network.routes import Route
from pool._doctor.words import name_hosts, paragraphs, plain, printable, size
from pool._transport.mailbox import SMALL_BYTES

SCHEMA = 1
_MOST_SLOW_PAIRS = 10


@dataclass(frozen=True)
class PingPong:
    """One pair's times, at each size of message."""

    route: Route
    pair: Pair
    hosts: tuple[str, str]
    sizes: list[int]
    timings: list[Timing]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "bytes": count,
                "repetitions": timing.repetitions,
                "t_usec": timing.seconds * 1e6,
                "mbytes_per_sec": count / timing.seconds / 1e6,
            }
            for count, timing in zip(self.sizes, self.timings, strict=True)
        ]


@dataclass(frozen=True)
class Allreduce:
    """The times of a sum over all workers, at each size."""

    sizes: list[int]
    ranks: Sequence[Sequence[Timing]]  # each one's timing at each size

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "bytes": count,
                "repetitions": timings[0].repetitions,
                "t_min_usec": min(timing.seconds for timing in timings) * 1e6,
                "t_max_usec": max(timing.seconds for timing in timings) * 1e6,
                "t_avg_usec": statistics.fmean(timing.seconds for timing in timings) * 1e6,
            }
            for count, *timings in zip(self.sizes, *self.ranks, strict=True)
        ]


@dataclass(frozen=True)
class PairTimes:
    """The times of many pairs, at a small size and a large one."""

    hosts: Hosts
    sizes: tuple[int, int]
    times: dict[Pair, Times]


class _Grid(NamedTuple):
    """A table of figures, ready to show."""

    title: str
    headers: list[str]
    rows: list[list[str]]


@dataclass(repr=False, eq=False)
class Benchmark:
    """Ping-pong for each kind of pair, allreduce over all workers, and the pairs that are slow."""

    _snapshot: NetworkSnapshot
    _routes: list[Route]
    _curves: list[PingPong]
    _sums: Allreduce
    _survey: PairTimes
    _crowded: dict[str, tuple[int, int]]  # workers and cores, of the hosts with too few cores

    def __post_init__(self) -> None:
        self._slow = slowness.slow_pairs(self._survey.times, self._survey.hosts)
        self._library = self._snapshot.workers[0].library

    def to_dict(self) -> dict[str, Any]:
        survey, slow = self._survey, {found.pair for found in self._slow}
        return {
            "schema": SCHEMA,
            "library": self._library.version if self._library else None,
            "workers": len(survey.hosts),
            "ping_pong": [
                curve.route.to_dict() | {"pair": list(curve.pair), "rows": curve.rows()}
                for curve in self._curves
            ],
            "allreduce": self._sums.rows(),
            "pairs": [
                {
                    "pair": list(pair),
                    "hosts": [survey.hosts[rank] for rank in pair],
                    "kind": kind_of(pair, survey.hosts).name.lower(),
                    "t_usec": times.small * 1e6,
                    "mbytes_per_sec": survey.sizes[1] / times.large / 1e6,
                    "slow": pair in slow,
                }
                for pair, times in survey.times.items()
            ],
            "notes": [plain(note) for note in self._notes()],
        }

    def __repr__(self) -> str:
        def grid(table: _Grid) -> list[str]:
            rows = [list(map(printable, row)) for row in table.rows]
            cells = tabulate(rows, table.headers, "plain", stralign="right", disable_numparse=True)
            return [table.title, *cells.splitlines()]

        summary = [self._headline(), *(f"  {line}" for line in self._summary())]
        notes = [self._verdict(), *map(plain, self._notes())]
        return paragraphs([summary, *map(grid, [*self._grids(), *self._slow_grid()]), notes])

    def _repr_html_(self) -> str:
        def row(parts: Sequence[str]) -> str:
            style = "display:flex;flex-wrap:wrap;gap:0 28px;align-items:flex-start"
            return f'<div style="{style}">{"".join(f"<div>{part}</div>" for part in parts)}</div>'

        return markup.page(
            [
                markup.line(self._headline(), bold=True),
                *map(markup.line, self._summary()),
                self._plot(),
                markup.line(self._verdict(), bold=True),
                *(markup.table(*table, "right") for table in self._slow_grid()),
                *(f"<div>{markup.with_code(note)}</div>" for note in self._notes()),
                row([markup.table(*table, "right") for table in self._grids()]),
            ]
        )

    def _headline(self) -> str:
        through = self._library.version if self._library else "spmd's own calls, with no MPI"
        where = name_hosts(self._snapshot.hosts)
        return f"{plural(len(self._survey.hosts), 'worker')} on {where}, through {through}"

    def _transport(self, route: Route) -> str:
        label = route.label if route.confirmed else f"{route.label} (likely)"
        if route.transport is Transport.SHARED_MEMORY and not self._library:
            return f"{label} (a pipe or TCP under {size(SMALL_BYTES)})"
        return label

    def _label(self, route: Route) -> str:
        return f"{route.kind.value}, by {self._transport(route)}"

    def _summary(self) -> Iterator[str]:
        for curve in self._curves:
            rows = curve.rows()
            best = max(rows, key=lambda row: row["mbytes_per_sec"])
            # One stall can spoil the mean at any one size.
            latency = statistics.median(row["t_usec"] for row in rows if row["bytes"] <= 8)
            yield (
                f"{sentence(self._label(curve.route))}: latency {_figure(latency)} µs, up to "
                f"{_figure(best['mbytes_per_sec'])} MB/s at {size(best['bytes'])}"
            )

    def _grids(self) -> Iterator[_Grid]:
        def cells(rows: list[dict[str, Any]]) -> list[list[str]]:
            return [[f"{v}" if type(v) is int else f"{v:.2f}" for v in r.values()] for r in rows]

        counts = ["#bytes", "#repetitions"]
        for curve in self._curves:
            title = (
                f"PingPong, workers {curve.pair[0]} and {curve.pair[1]}, {self._label(curve.route)}"
            )
            yield _Grid(title, [*counts, "t[usec]", "Mbytes/sec"], cells(curve.rows()))
        times = [f"t_{which}[usec]" for which in ("min", "max", "avg")]
        transports = " and ".join(dict.fromkeys(self._transport(c.route) for c in self._curves))
        title = f"Allreduce, {plural(len(self._survey.hosts), 'worker')}, by {transports}"
        yield _Grid(title, [*counts, *times], cells(self._sums.rows()))

    def _slow_grid(self) -> list[_Grid]:
        survey = self._survey
        rows = [
            [
                f"{found.pair[0]} and {found.pair[1]}",
                name_hosts(survey.hosts[rank] for rank in found.pair),
                *(_figure(times.small * 1e6) for times in (found.times, found.usual)),
                *(_figure(survey.sizes[1] / t.large / 1e6) for t in (found.times, found.usual)),
            ]
            for found in self._slow[:_MOST_SLOW_PAIRS]
        ]
        title = "Slow pairs" if len(rows) == len(self._slow) else f"The {len(rows)} slowest pairs"
        title += f": time at {size(survey.sizes[0])}, and speed at {size(survey.sizes[1])}"
        headers = ["workers", "hosts", "t[usec]", "usual", "Mbytes/sec", "usual"]
        return [_Grid(title, headers, rows)] if rows else []

    def _verdict(self) -> str:
        survey = self._survey
        if max(Counter(kind_of(pair, survey.hosts) for pair in survey.times).values()) < 2:
            return "There are too few pairs to tell whether one is slow."
        if not self._slow:
            return f"No slow pairs among the {len(survey.times):,} tried."
        verdict = f"{plural(len(self._slow), 'slow pair')} among the {len(survey.times):,} tried."
        if common := slowness.suspects(survey.times, survey.hosts):
            verdict += f" Every pair with {' or '.join(common[:_MOST_SLOW_PAIRS])} is slow."
        return verdict

    def _notes(self) -> Iterator[str]:
        if self._slow:
            yield (
                "If the same pairs are slow in another run, look for other work on their hosts, "
                "and see `%pool doctor network`."
            )
        if self._crowded:
            name, (workers, cores) = next(iter(self._crowded.items()))
            yield (
                f"On {name}, {workers} workers share {plural(cores, 'core')}, so the times include "
                "waiting for one. Open a smaller pool to measure the network alone."
            )
        if len({host.machine for host in self._snapshot.hosts.values()}) == 1:
            yield "All workers are on one machine, so this says nothing about the network or RDMA."
        elif any(
            all(host.active_ports for host in self._snapshot.hosts_of(pair))
            for route in self._routes
            if route.kind is Kind.BETWEEN and route.transport in (Transport.TCP, Transport.UDP)
            for pair in route.pairs
        ):
            yield "An active RDMA port went unused. See `%pool doctor network`."

    def _plot(self) -> str:
        def line(label: str, rows: list[dict[str, Any]], column: str) -> plot.Curve:
            return plot.Curve(label, [(row["bytes"], row[column]) for row in rows if row["bytes"]])

        curves = [(f"PingPong {self._label(c.route)}", c.rows()) for c in self._curves]
        times = [line(label, rows, "t_usec") for label, rows in curves]
        label = f"Allreduce on {plural(len(self._survey.hosts), 'worker')}, slowest rank"
        times.append(line(label, self._sums.rows(), "t_max_usec"))
        speeds = [line(label, rows, "mbytes_per_sec") for label, rows in curves]
        return plot.as_html({"Time (µs)": times, "Bandwidth (MB/s)": speeds})


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"
