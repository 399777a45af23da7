"""Putting ssh's questions to the user, in the notebook or the terminal. No answer is kept."""

import contextlib
import getpass
import json
import os
import secrets
import select
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from pool._client.output import say
from pool._client.via import askpass
from pool._common.errors import StartError
from pool._transport.sockets import LOOPBACK


class Prompts:
    """Questions wait here until the user's own thread calls `answer`: only it can ask."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._word = secrets.token_hex(16)
        self._door = socket.create_server((LOOPBACK, 0))
        self._folder = tempfile.TemporaryDirectory(prefix="pool-ssh-")
        command = [sys.executable, "-I", askpass.__file__]
        if sys.platform == "win32":
            script = Path(self._folder.name, "askpass.cmd")
            script.write_text(f"@{subprocess.list2cmdline(command)} %*\n")
        else:
            script = Path(self._folder.name, "askpass")
            script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            script.chmod(0o700)
        self.environment = os.environ | {
            "SSH_ASKPASS": str(script),
            "SSH_ASKPASS_REQUIRE": "force",
            "DISPLAY": os.environ.get("DISPLAY") or "none",  # which ssh before 8.4 wants
            askpass.VARIABLE: f"{self._door.getsockname()[1]} {self._word}",
        }

    @property
    def is_waiting(self) -> bool:
        return self._door.fileno() >= 0 and bool(select.select([self._door], [], [], 0)[0])

    def answer(self) -> None:
        while self.is_waiting:
            with self._door.accept()[0] as asker, contextlib.suppress(OSError, ValueError):
                asker.settimeout(2)
                with asker.makefile("rb") as lines:
                    word, question, kind = json.loads(lines.readline(10_000))
                # One that has hung up belongs to a login that has timed out.
                is_stale = select.select([asker], [], [], 0)[0]
                if secrets.compare_digest(str(word), self._word) and not is_stale:
                    asker.sendall(self._ask(question, kind).encode() + b"\n")

    def _ask(self, question: str, kind: str) -> str:
        if kind == "none":  # as in "touch your key"
            say(question)
            return ""
        try:
            return (input if "(yes/no" in question else getpass.getpass)(f"{question.rstrip()} ")
        except (EOFError, RuntimeError):  # the second is a kernel's, with no keyboard
            raise StartError(
                f"ssh to {self._host} asks {question.strip()!r}, and there is no keyboard here. "
                "Log in with a key, or first open a shared connection (ControlMaster)."
            ) from None

    def close(self) -> None:
        self._door.close()
        self._folder.cleanup()
