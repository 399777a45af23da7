"""Commands about pools that some other process has opened."""

import argparse
from collections.abc import Callable
from typing import Any

from pool._api.listings import pools, profiles
from pool._client.control import close_from_outside, observe
from pool._common.errors import ConfigError, PoolClosedError
from pool._config.flags import add_via_flags
from pool._state.pools import PoolRecord, all_records, read_record


def add_commands(commands: Any) -> None:
    add_via_flags(own := commands.add_parser("list", help="your open pools"))
    own.set_defaults(run=lambda _: print(pools()), runs_there=True)
    listing = commands.add_parser("profiles", help="the profiles that can be opened")
    listing.set_defaults(run=lambda _: print(profiles()))
    add_pool_command(commands, "stacks", _stacks, "where each worker is right now")
    add_pool_command(commands, "close", _close, "end a pool and its job")


def add_pool_command(
    commands: Any, verb: str, run: Callable[[argparse.Namespace], int | None], about: str
) -> argparse.ArgumentParser:
    """One that takes a pool's name, for `find_pool`."""
    parser: argparse.ArgumentParser = commands.add_parser(verb, help=about)
    parser.add_argument("name", nargs="?", help="needed when several pools are open")
    add_via_flags(parser)
    parser.set_defaults(run=run, runs_there=True)
    return parser


def find_pool(name: str | None, *, or_latest: bool = False) -> PoolRecord:
    if name is not None:
        return read_record(name)
    records = all_records()
    running = [record for record in records if record.is_open or record.leftover]
    if len(running) > 1:
        raise ConfigError(f"Name one of your open pools: {', '.join(r.name for r in running)}.")
    if not running and not (or_latest and records):
        raise PoolClosedError("No pool is open.")
    return (running or records)[-1]


def _stacks(arguments: argparse.Namespace) -> None:
    with observe(find_pool(arguments.name)) as control:
        print(control.stacks())


def _close(arguments: argparse.Namespace) -> None:
    record = find_pool(arguments.name)
    close_from_outside(record, "`pool close` ended it")
    print(f"The pool {record.name} is closed.")
