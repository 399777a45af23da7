"""A short MPI job beside the pool's, for what a library tells only as it starts or ends."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pool._mpi.processes import LauncherProcess
from pool._worker import state

_MOST_LINES = 5000


class Outcome(NamedTuple):
    """How a side job ended, and what it printed."""

    code: int | None  # None if it ran out of time
    output: str


def run(argv: Sequence[str], env: Mapping[str, str], seconds: float) -> Outcome:
    """On the pool's worker 0: run `argv` with the pool's launcher, a rank for each worker."""
    settings = state.worker.settings
    assert settings.mpi is not None and settings.rank == 0
    launcher, nodes = settings.mpi.launcher, settings.mpi.nodes
    environment = launcher.environment(settings.folder) | dict(env)
    process = LauncherProcess(launcher.command(nodes, argv, env), environment, settings.folder)
    try:
        return Outcome(process.exit_code(seconds), process.output(_MOST_LINES))
    finally:
        process.end()
