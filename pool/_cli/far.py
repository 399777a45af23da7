"""A command with `--via`, which is run by the `pool` command of that host."""

import argparse
import os
import re
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from typing import IO

from pool._client.via.installing import missing_error
from pool._client.via.login import far_command
from pool._client.via.mirror import python_on
from pool._common.errors import StartError
from pool._config.flags import add_via_flags
from pool._config.table import read_settings

_CANNOT_RUN = (126, 127)  # a shell's exit codes
_NO_PACKAGE = re.compile(rb"No module named pool\b|Unknown option: -P")


def run_there(words: Sequence[str]) -> int:
    add_via_flags(parser := argparse.ArgumentParser(add_help=False))
    far, rest = parser.parse_known_args(words)
    host = read_settings({"via": far.via})["via"]
    python = python_on(host, far.python)
    try:
        ssh = subprocess.Popen(far_command(host, python, "pool", *rest), stderr=subprocess.PIPE)
    except OSError as error:
        raise StartError(f"--via needs OpenSSH's ssh, which cannot run: {error}.") from None
    said: deque[bytes] = deque(maxlen=8)
    # In a thread, since a shared connection may hold the pipe open after ssh has ended.
    relay = threading.Thread(target=_relay, args=(ssh.stderr, said), daemon=True)
    relay.start()
    try:
        code = ssh.wait()
    finally:
        ssh.kill()
    relay.join(2)
    if code in _CANNOT_RUN or (code and _NO_PACKAGE.search(b"".join(said))):
        raise missing_error(host, python)
    return code


def _relay(errors: IO[bytes], said: deque[bytes]) -> None:
    for line in errors:
        said.append(line)
        os.write(2, line)
