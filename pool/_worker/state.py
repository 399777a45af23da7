"""The parts of this worker that code outside a block needs."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pool._worker.environment import Surroundings
    from pool._worker.main import Settings
    from pool._worker.output import Console


class Here(NamedTuple):
    settings: "Settings"
    console: "Console"
    surroundings: "Surroundings"


worker: Here  # set on workers only
