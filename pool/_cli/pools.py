"""Commands about pools that some other process has opened."""

import argparse
import time
from typing import Any

from pool._batch.records import Run, all_runs, runs_named
from pool._cli.jobs import report, show_logs
from pool._config import from_plain
from pool._errors import ConfigError, PoolClosedError
from pool._following import Follower
from pool._listings import pools, profiles
from pool._logs import log_files
from pool._onlooker import close, connect
from pool._ranks import parse_ranks
from pool._records import Record, all_records, choose_name, pools_folder, read_record


def add_commands(commands: Any) -> None:
    commands.add_parser("list", help="your open pools").set_defaults(run=lambda _: print(pools()))
    listing = commands.add_parser("profiles", help="the profiles that can be opened")
    listing.set_defaults(run=lambda _: print(profiles()))
    for verb, run, text in (
        ("logs", _logs, "what a pool or a run has printed"),
        ("stacks", _stacks, "where each worker is right now"),
        ("close", _close, "end a pool and its job"),
    ):
        parser = commands.add_parser(verb, help=text)
        parser.add_argument("name", nargs="?", help="needed when several pools are open")
        parser.set_defaults(run=run)
        if verb == "logs":
            parser.add_argument("rank", nargs="?", help="one worker only")
            parser.add_argument("-f", "--follow", action="store_true", help="until it ends")
            parser.add_argument("-n", "--lines", type=int, default=50, help="from each log")


def _find(name: str | None, *, or_latest: bool = False) -> Record:
    if name is not None:
        return read_record(name)
    records = all_records()
    running = [record for record in records if record.is_open]
    if len(running) > 1:
        raise ConfigError(f"Name one of your open pools: {', '.join(r.name for r in running)}.")
    if not running and not (or_latest and records):
        raise PoolClosedError("No pool is open.")
    return (running or records)[-1]


def _logs(arguments: argparse.Namespace) -> int:
    name, rank, lines = arguments.name, arguments.rank, max(1, arguments.lines)
    records = all_records()
    is_pool = name in (record.name for record in records)
    if name and name.isdigit() and rank is None and not is_pool:
        name, rank = None, name
    runs = [] if is_pool else _runs_meant(name, rank, records)
    if runs and rank is None:
        if name is None:
            _mention_open_pools(runs, records)
        return show_logs(runs, lines, follow=arguments.follow)
    if runs:
        if len(runs) > 1 or not runs[0].pools():
            raise ConfigError("A worker's log needs the name of one run that has opened its pool.")
        name = list(runs[0].pools())[-1]
    elif name and not is_pool and not (pools_folder() / choose_name(name)).exists():
        raise ConfigError(
            f"There is no pool or run named {name}. `pool list` and `pool jobs` show yours."
        )
    _pool_logs(_find(name, or_latest=True), rank, lines, follow=arguments.follow)
    return 0


def _apart_from(runs: list[Run], records: list[Record]) -> list[Record]:
    own = {pool for run in runs for pool in run.pools()}
    return [record for record in records if record.name not in own]


def _runs_meant(name: str | None, rank: str | None, records: list[Record]) -> list[Run]:
    """With no name, the run or pool that started last is meant. A rank alone means an open pool."""
    if name is not None:
        return runs_named(name)
    for run in all_runs()[-1:]:
        runs = runs_named(run.sweep or run.name)
        others = _apart_from(runs, records)
        if not any(other.opened > run.created or (rank and other.is_open) for other in others):
            return runs
    return []


def _mention_open_pools(runs: list[Run], records: list[Record]) -> None:
    for record in _apart_from(runs, records):
        if record.is_open:
            report(f"This is the latest run. For your open pool: pool logs {record.name}")


def _pool_logs(record: Record, word: str | None, lines: int, *, follow: bool) -> None:
    size = from_plain(record.options).workers
    rank = None if word is None else parse_ranks(word, size.minimum if size else 0)[0]
    logs = {label: Follower(path) for label, path in log_files(record.folder, rank).items()}
    for label, log in logs.items():
        _print(label, log.last_lines(lines))
    while True:
        is_last = not (follow and read_record(record.name).is_open)
        for label, path in log_files(record.folder, rank).items():
            _print(label, logs.setdefault(label, Follower(path)).lines(finish=is_last))
        if is_last:
            return
        time.sleep(0.2)


def _print(label: str, lines: list[str]) -> None:
    if lines:
        print("\n".join(f"[{label}] {line}" for line in lines), flush=True)


def _stacks(arguments: argparse.Namespace) -> None:
    from pool._reports import stacks

    with connect(_find(arguments.name)) as link:
        if link.is_closed:
            raise PoolClosedError(f"The pool is closed: {link.state['ending']['reason']}")
        print(stacks(link))


def _close(arguments: argparse.Namespace) -> None:
    record = _find(arguments.name)
    close(record, "`pool close` ended it")
    print(f"The pool {record.name} is closed.")
