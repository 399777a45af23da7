"""The `pool` command, a client of its own. It works while the notebook is busy, or gone."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from pool._cli import doctor, far, logs, pools, priority, runs, validate
from pool._common.errors import ConfigError, PoolError
from pool._version import __version__


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pool", description="Look after your jupyter-pool pools.")
    parser.add_argument("--version", action="version", version=f"jupyter-pool {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (doctor, pools, logs, priority, validate, runs):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):  # workers print what a terminal may not encode
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        if getattr(arguments, "via", None) and getattr(arguments, "runs_there", False):
            return far.run_there(sys.argv[1:] if argv is None else argv)
        return int(arguments.run(arguments) or 0)
    except PoolError as error:
        print(f"pool: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except BrokenPipeError:  # as in `pool logs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
