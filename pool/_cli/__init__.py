"""The `pool` command. It works while the notebook is busy, or gone."""

import argparse
import sys
from collections.abc import Sequence

from pool._cli import doctor, pools
from pool._errors import ConfigError, PoolError
from pool._version import __version__


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pool", description="Look after your jupyter-pool pools.")
    parser.add_argument("--version", action="version", version=f"jupyter-pool {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    examine = commands.add_parser(
        "doctor", help="account for each GPU that this process cannot use"
    )
    doctor.add_arguments(examine)
    examine.set_defaults(run=doctor.run)
    pools.add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments) or 0)
    except PoolError as error:
        print(f"pool: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
