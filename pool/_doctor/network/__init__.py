"""What carries the workers' messages, and how fast.

host, transfers, side_jobs   gather facts; `gathering` drives them, on the pairs of `layout`
statements                   read what an MPI library says of itself
routes, case, rules          turn facts into transports and findings, and touch nothing else
timing, benchmark, slowness  `%pool bench`: on the workers, in the notebook, and its verdict
report, results, plot        present them

Nothing is imported here, because each rank of a side job loads this package.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pool._client.worker_group import WorkerGroup
    from pool._doctor.bench.results import Benchmark
    from pool._doctor.network.report import NetworkReport


def examine_pool(group: "WorkerGroup") -> "NetworkReport":
    from pool._doctor.network.gathering import snapshot_pool
    from pool._doctor.network.report import NetworkReport

    return NetworkReport(snapshot_pool(group), group.open_line)


def examine_here() -> "NetworkReport":
    from pool._doctor.network.gathering import snapshot_here
    from pool._doctor.network.report import NetworkReport

    return NetworkReport(snapshot_here())


def bench(group: "WorkerGroup", largest: int | str) -> "Benchmark":
    from pool._doctor.bench.benchmark import measure

    return measure(group, largest)
