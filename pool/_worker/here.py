"""The parts of this worker that code outside a block needs."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pool._worker.console import Console
    from pool._worker.runtime import Settings
    from pool._worker.surroundings import Surroundings


class Here(NamedTuple):
    settings: "Settings"
    console: "Console"
    surroundings: "Surroundings"


worker: Here  # set on workers only
