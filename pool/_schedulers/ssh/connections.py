"""`python -m pool._schedulers.ssh.connections SCRIPT TICKET`: run the script on every host.

It ends when the first host does, or once the pool is open, the last: the others have data.
However it ends, its pipes close, and each host then stops.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

COMMANDS = "hosts.json"
ENDING = "ending.txt"
NODE = "POOL_SSH_NODE"
_SSH_FAILED = 255

_ending = threading.Lock()
_connected: set[str] = set()


def cannot_log_in(host: str) -> str:
    """Say how to make ssh to a host work."""
    return (
        f"ssh to {host} failed. In a terminal, make `ssh {host} true` work without a question: "
        f"accept its host key, and install yours with `ssh-copy-id {host}`"
    )


def _hold(host: str, command: list[str], text: bytes, folder: Path) -> None:
    pipe = subprocess.PIPE
    try:
        ssh = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
    except OSError as error:
        _end(folder, f"ssh cannot run: {error.strerror}")
    assert ssh.stdin and ssh.stdout
    with suppress(OSError):
        ssh.stdin.write(text)
        ssh.stdin.flush()
    relay = threading.Thread(target=_relay, args=(host, ssh.stdout), daemon=True)
    relay.start()
    code = ssh.wait()
    relay.join(2)  # a shared connection keeps the pipe open for longer
    with _ending:
        _connected.discard(host)
        if _connected and (folder / "started").exists():
            return
    if code == _SSH_FAILED:
        # ssh cannot tell these two apart.
        _end(folder, f"the supervisor on {host} was killed, or {cannot_log_in(host)}")
    _end(folder, f"exit code {code} on {host}")


def _relay(host: str, lines: Iterable[bytes]) -> None:
    for line in lines:
        os.write(1, b"%s: %s\n" % (host.encode(), line.rstrip(b"\r\n")))


def _end(folder: Path, reason: str) -> NoReturn:
    with _ending:
        try:
            (folder / ENDING).write_text(reason)
        finally:
            os._exit(1)


def main(script: Path, ticket: Path) -> None:
    commands = json.loads((script.parent / COMMANDS).read_text())
    _connected.update(commands)
    for node, (host, command) in enumerate(commands.items()):
        text = b"%s%d\n%s\n" % (script.read_bytes(), node, ticket.read_bytes().strip())
        threading.Thread(target=_hold, args=(host, command, text, script.parent)).start()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
