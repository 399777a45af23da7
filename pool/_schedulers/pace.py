"""When to ask a scheduler about a job again.

Sites ask for a minute or more between questions, and users want to hear of a failure at once. So
the questions back off quickly, and the job's folder is watched in between: a job that starts or
fails writes there, and looking costs the scheduler nothing.
"""

import math
import os
import time
from pathlib import Path

SLOWEST_SECONDS = 60.0
_FIRST_SECONDS = 0.5
_SLOWEST_AFTER_WRITING_SECONDS = 10.0
_NOT_FROM_THE_JOB = "head.log"


class Pace:
    """The times of the questions about one job. `least` is the option `poll`."""

    def __init__(self, least: float | None) -> None:
        self._least = least or 0.0
        self._asked = -math.inf
        self._delay = self._delay_after_writing = _FIRST_SECONDS
        self._files: dict[str, int] | None = None

    @property
    def seconds_left(self) -> float:
        """The seconds until the next question is due."""
        return max(0.0, self._asked + max(self._delay, self._least) - time.monotonic())

    def note_answer(self, *, changed: bool, slowest: float = SLOWEST_SECONDS) -> None:
        """Wait twice as long as last time, unless the job's state has changed."""
        is_first = self._asked == -math.inf
        self._delay = _FIRST_SECONDS if changed or is_first else min(self._delay * 2, slowest)
        self._asked = time.monotonic()

    def look_at(self, folder: Path) -> None:
        """Bring the next question forward if the job has written since the last look."""
        try:
            # Listing the folder also makes NFS look for new files.
            with os.scandir(folder) as entries:
                files = {e.name: e.stat().st_size for e in entries if e.name != _NOT_FROM_THE_JOB}
        except OSError:
            return
        if self._files is not None and files != self._files:
            self._delay = min(self._delay, self._delay_after_writing)
            # Setup lines that print for minutes must not keep the questions coming.
            self._delay_after_writing = min(
                self._delay_after_writing * 1.25, _SLOWEST_AFTER_WRITING_SECONDS
            )
        self._files = files
