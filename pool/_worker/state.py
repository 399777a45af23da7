"""The parts of this worker that code outside a block needs."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pool._worker.debug.kept import KeptErrors
    from pool._worker.environment import EnvironmentSync
    from pool._worker.main import Settings
    from pool._worker.notebook import Notebook
    from pool._worker.output import WorkerOutput


class WorkerParts(NamedTuple):
    """Set once, when the worker has started."""

    settings: "Settings"
    notebook: "Notebook"
    output: "WorkerOutput"
    environment: "EnvironmentSync"
    kept: "KeptErrors"


worker: WorkerParts  # set on workers only
