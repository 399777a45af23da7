"""On worker 0: a short separate MPI job on the pool's hosts, for the library's own report.

Libraries report only as they start or end, and workers do neither while they can be asked.
"""

import os
import shutil
import sys
from collections.abc import Mapping

from pool._common.errors import PoolError
from pool._common.processes import run_child
from pool._doctor.network import statements
from pool._doctor.network.facts import SideJob

_SECONDS = 60
_MOST_LINES = 5000
_PROGRAM = ("-P", "-m", "pool._doctor.network.collect.side_program")
_RANKS_ON_A_HOST = 2  # enough for a pair within it


def beside_mpi_pool(vendor: str) -> SideJob:
    """Run the job with the pool's launcher, a rank for each worker."""
    from pool._mpi.processes import LauncherProcess
    from pool._worker import state

    mpi, folder = state.worker.settings.mpi, state.worker.settings.folder
    assert mpi is not None and state.worker.settings.rank == 0
    settings = statements.settings_for(vendor)
    try:
        environment = mpi.launcher.environment(folder) | settings
        command = mpi.launcher.command(mpi.nodes, [sys.executable, *_PROGRAM], settings)
        job = LauncherProcess(command, environment, folder)
        try:
            return SideJob(vendor, settings, job.exit_code(_SECONDS), job.output(_MOST_LINES))
        finally:
            job.end()
    except (OSError, PoolError) as error:
        return SideJob(vendor, settings, None, f"It could not start: {error}")


def find_ms_mpi() -> str | None:
    """Its mpiexec. Intel MPI has one of the same name, but no smpd beside it."""
    folders = [os.environ.get("MSMPI_BIN", ""), *os.get_exec_path()]
    ours = (
        folder for folder in folders if folder and shutil.which(os.path.join(folder, "smpd.exe"))
    )
    return next(filter(None, (shutil.which(os.path.join(f, "mpiexec.exe")) for f in ours)), None)


def ms_mpi_command(mpiexec: str, counts: Mapping[str, int]) -> list[str]:
    if len(counts) == 1:
        layout = ["-n", str(sum(counts.values()))]
    else:
        layout = ["-hosts", str(len(counts)), *(str(w) for pair in counts.items() for w in pair)]
    settings = statements.settings_for(statements.MS_MPI).items()
    variables = [word for pair in settings for word in ("-env", *pair)]
    return [mpiexec, *layout, *variables, sys.executable, *_PROGRAM, "msmpi"]


def through_ms_mpi(workers: Mapping[str, int]) -> SideJob | None:
    """None if it is not installed. `workers` counts them by host."""
    if (mpiexec := find_ms_mpi()) is None:
        return None
    counts = {host: min(count, _RANKS_ON_A_HOST) for host, count in workers.items()}
    hosts = tuple(host for host, count in counts.items() for _ in range(count))
    status, output = run_briefly(ms_mpi_command(mpiexec, counts), _SECONDS)
    settings = statements.settings_for(statements.MS_MPI)
    return SideJob(statements.MS_MPI, settings, status, output, hosts)


def run_briefly(command: list[str], seconds: float) -> tuple[int | None, str]:
    """Its status, which is None if it did not start or end, and its output."""
    try:
        return run_child(command, seconds, merged=True)[:2]
    except OSError as error:
        return None, f"It could not start: {error}"
