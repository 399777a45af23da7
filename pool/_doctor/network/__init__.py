"""What carries the workers' messages.

In `collect`, on the workers, or in the client if there is no pool:
  host, installed, channels   read a host's `facts`, and watch its counters as bytes are sent
  side_jobs                   run `side_program`, a short-lived MPI job, for the library's report
In the client:
  gathering, pairing          drive those, on a sample of pairs
  statements, routes, case    tell from the facts which transport carried each pair
  rules                       turn that into findings, and touch nothing else
  report                      present them

Nothing is imported here, because each rank of a side job loads this package.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pool._client.worker_group import WorkerGroup
    from pool._doctor.bench.results import Benchmark
    from pool._doctor.network.report import NetworkReport


def examine_pool(group: "WorkerGroup") -> "NetworkReport":
    """Send data between some pairs of workers, and report what carried it."""
    from pool._doctor.network.gathering import snapshot_pool
    from pool._doctor.network.report import NetworkReport

    return NetworkReport(snapshot_pool(group), group.open_line)


def examine_here() -> "NetworkReport":
    """Report on this host's network and its MPI library."""
    from pool._doctor.network.gathering import snapshot_here
    from pool._doctor.network.report import NetworkReport

    return NetworkReport(snapshot_here())


def bench(group: "WorkerGroup", largest: int | str) -> "Benchmark":
    """Time messages of up to `largest` bytes between the workers."""
    from pool._doctor.bench.benchmark import measure

    return measure(group, largest)
