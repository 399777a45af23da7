"""Running ssh until the bridge has greeted, or saying what the far side lacks."""

import json
import shlex
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from textwrap import indent
from typing import IO
from urllib.parse import urlsplit

from pool._common.errors import StartError
from pool._common.processes import APART
from pool._state.release import Release, own_release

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
        return self.mismatch(f"has no {own_release(with_source=False)} at `{self._python}`", said)

    def mismatch(self, problem: str, evidence: str = "") -> StartError:
        own = own_release(with_source=False)
        home = f"~/.venvs/pool-{own.version}-py{own.python}"
        package, local = _origin(own.version)
        copy = f"    {_copy_command(local, self._host, package[2:])}\n" if local else ""
        return StartError(
            f"{self._host} {problem}.{chr(10) * bool(evidence)}{evidence}\nTo make a matching "
            f"environment there, run this in a terminal:\n{copy}    ssh {self._host}\n"
            "    python3 -m venv ~/.venvs/uv && ~/.venvs/uv/bin/pip install uv\n"
            f"    ~/.venvs/uv/bin/uv venv --python {own.python} {home}\n"
            f"    ~/.venvs/uv/bin/uv pip install --python {home} {shlex.quote(package)}\n"
            "That last command also installs your own libraries, with their names at its end.\n"
            f"Then add this to the line that failed: --python {home}/bin/python"
        )


def _copy_command(local: str, host: str, name: str) -> str:
    if name != "jupyter-pool":  # a wheel or an archive
        return f"scp {shlex.quote(local)} {host}:{name}"
    # Unlike scp, this leaves out environments, and does not nest a second copy in the first.
    pack = f"tar -C {shlex.quote(local)} --exclude='./.*' --exclude=node_modules -cf - ."
    return f"{pack} | ssh {host} 'mkdir -p {name} && tar -C {name} -xf -'"


def _origin(version: str) -> tuple[str, str]:
    """What to install on another host to get this copy, and what must first be copied there."""
    from importlib.metadata import PackageNotFoundError, distribution
    from urllib.request import url2pathname

    try:
        recorded = distribution("jupyter-pool").read_text("direct_url.json")
    except PackageNotFoundError:  # it runs from its source
        return "./jupyter-pool", str(Path(__file__).parents[3])
    if recorded is None:  # it came from an index
        return f"jupyter-pool=={version}", ""
    origin = json.loads(recorded)
    url = urlsplit(origin["url"])
    if url.scheme == "file":
        local = Path(url2pathname(url.path))
        return f"./{local.name if 'archive_info' in origin else 'jupyter-pool'}", str(local)
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}", ""
    return origin["url"], ""


def _thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="pool ssh", daemon=True)
    thread.start()
    return thread
