"""Running ssh until the bridge has greeted, or saying what the far side lacks."""

import json
import shlex
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from textwrap import indent
from typing import IO

from pool._client.via.installing import missing_error
from pool._common.errors import StartError
from pool._common.processes import APART
from pool._state.release import Release

DEFAULT_PYTHON = "python3"
GREETING = b"jupyter-pool bridge "
_SSH_FAILED = 255


def far_command(host: str, python: str, module: str, *arguments: str) -> list[str]:
    # ssh starts in the home folder, and shells differ on a quoted tilde.
    python = f".{python[1:]}" if python.startswith("~/") else python
    settings = ["-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oConnectTimeout=15"]
    return ["ssh", *settings, "--", host, shlex.join([python, "-P", "-m", module, *arguments])]


class Login:
    """One run of ssh. `wait` is called again and again until the far side has answered."""

    def __init__(
        self, host: str, python: str, environment: dict[str, str], wait: Callable[[], None]
    ) -> None:
        self._host, self._python = host, python
        pipe = subprocess.PIPE
        try:
            self.process = subprocess.Popen(
                far_command(host, python, "pool._client.via.bridge"),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=environment,
                **APART,  # so that an interrupt, or a terminal's prompt, does not reach it
            )
        except OSError as error:
            raise StartError(f"`via` needs OpenSSH's ssh, which cannot run: {error}.") from None
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self.stdin, self.stdout = self.process.stdin, self.process.stdout
        self.release: Release | None = None
        self._said: deque[bytes] = deque(maxlen=8)
        listener = _thread(self._listen, self.process.stderr)
        try:
            greeter = _thread(self._await_greeting)
            while greeter.is_alive():
                greeter.join(0.05)
                wait()
            if self.release is None:
                listener.join(2)
                raise self._failure()
        except BaseException:
            self.end()
            raise

    def _listen(self, errors: IO[bytes]) -> None:
        with errors:
            self._said.extend(errors)

    def _await_greeting(self) -> None:
        for line in self.stdout:  # past banners, and what start-up files print
            if GREETING in line:
                self.release = Release(*json.loads(line.partition(GREETING)[2]))
                return

    def end(self) -> None:
        self.process.kill()
        self.process.wait()

    def _failure(self) -> StartError:
        said = indent(b"".join(self._said).decode(errors="replace").rstrip(), "    ")
        if self.process.wait() == _SSH_FAILED:
            return StartError(
                f"ssh to {self._host} failed:\n{said}\nMake `ssh {self._host} true` work in a "
                "terminal, with any settings in ~/.ssh/config. Then try again."
            )
        return missing_error(self._host, self._python, said)


def _thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="pool ssh", daemon=True)
    thread.start()
    return thread
