"""`pool logs`, of a pool or of a run."""

import argparse
import time
from typing import Any

from pool._cli.console import report, show
from pool._cli.pools import add_pool_command, find_pool
from pool._cli.runs import show_logs
from pool._common.errors import ConfigError
from pool._common.logs import Follower, log_files
from pool._common.ranks import parse_rank
from pool._state.pools import PoolRecord, all_records, choose_name, pools_folder, read_record
from pool._state.runs import Run, all_runs, runs_named


def add_commands(commands: Any) -> None:
    parser = add_pool_command(commands, "logs", _logs, "what a pool or a run has printed")
    parser.add_argument("rank", nargs="?", help="one worker only")
    parser.add_argument("-f", "--follow", action="store_true", help="until it ends")
    parser.add_argument("-n", "--lines", type=int, default=50, help="from each log")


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
    _pool_logs(find_pool(name, or_latest=True), rank, lines, follow=arguments.follow)
    return 0


def _apart_from(runs: list[Run], records: list[PoolRecord]) -> list[PoolRecord]:
    own = {pool for run in runs for pool in run.pools()}
    return [record for record in records if record.name not in own]


def _runs_meant(name: str | None, rank: str | None, records: list[PoolRecord]) -> list[Run]:
    """Find the runs whose logs are wanted.

    With no name, the run or pool that started last is meant. A rank alone means an open pool.
    """
    if name is not None:
        return runs_named(name)
    for run in all_runs()[-1:]:
        runs = runs_named(run.sweep or run.name)
        others = _apart_from(runs, records)
        if not any(other.opened > run.created or (rank and other.is_open) for other in others):
            return runs
    return []


def _mention_open_pools(runs: list[Run], records: list[PoolRecord]) -> None:
    for record in _apart_from(runs, records):
        if record.is_open:
            report(f"This is the latest run. For your open pool: pool logs {record.name}")


def _pool_logs(record: PoolRecord, word: str | None, lines: int, *, follow: bool) -> None:
    rank = None if word is None else parse_rank(word, record.workers)
    files = log_files(record.folder, rank)
    logs = {label: Follower(path) for label, path in files.items()}
    if not follow and not any(path.exists() and path.stat().st_size for path in files.values()):
        report("The logs are empty.")
    show((f"[{label}] ", log.last_lines(lines)) for label, log in logs.items())
    while True:
        is_last = not (follow and read_record(record.name).is_open)
        for label, path in log_files(record.folder, rank).items():
            logs.setdefault(label, Follower(path))
        show((f"[{label}] ", log.lines(finish=is_last)) for label, log in logs.items())
        if is_last:
            return
        time.sleep(0.2)
