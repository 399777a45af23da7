"""`pool validate`."""

import argparse
from typing import Any

from pool._config import add_option_flags
from pool._config.table import OPTIONS


def add_commands(commands: Any) -> None:
    text = "try a profile with a small pool, stage by stage"
    parser = commands.add_parser("validate", help=text, description=text, allow_abbrev=False)
    parser.add_argument("profile", nargs="?", metavar="PROFILE")
    parser.add_argument("--timeout", default="10m", metavar="TIME", help="for the job to start")
    add_option_flags(parser)
    parser.set_defaults(run=_validate)


def _validate(arguments: argparse.Namespace) -> int:
    from pool._api.validation import validate

    flags = {key: value for key, value in vars(arguments).items() if key in OPTIONS}
    result = validate(arguments.profile, timeout=arguments.timeout, **flags)
    print(result)
    return 0 if result.ok else 1
