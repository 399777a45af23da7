"""The launcher, or one of its daemons, as a process that can be ended with all it has started."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from pool._common.logs import tail

# Ended in good order, a launcher removes the files that its ranks shared memory through.
_GRACE_SECONDS = 3


class LauncherProcess:
    """A running launcher or daemon, and its output."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: str) -> None:
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log:
            self._log = Path(log.name)
            try:
                self._popen = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=environment,
                    process_group=0,
                )
            except BaseException:
                self._log.unlink()
                raise

    def exit_code(self, seconds: float = 0) -> int | None:
        """Wait for its exit code. None if it still runs after `seconds`."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(seconds)
        return self._popen.returncode

    def output(self, lines: int) -> str:
        return tail(self._log, lines)

    def end(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._popen.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._popen.pid, number)
                self.exit_code(_GRACE_SECONDS)
        self._log.unlink(missing_ok=True)
