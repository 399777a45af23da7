"""A command with `--via`, which is run by the `pool` command of that host."""

import argparse
import subprocess
from collections.abc import Sequence

from pool._client.via.login import far_command
from pool._client.via.mirror import python_on
from pool._common.errors import StartError
from pool._config.flags import add_via_flags
from pool._config.table import read_settings


def run_there(words: Sequence[str]) -> int:
    add_via_flags(parser := argparse.ArgumentParser(add_help=False))
    far, rest = parser.parse_known_args(words)
    host = read_settings({"via": far.via})["via"]
    try:
        return subprocess.call(far_command(host, python_on(host, far.python), "pool", *rest))
    except OSError as error:
        raise StartError(f"--via needs OpenSSH's ssh, which cannot run: {error}.") from None
