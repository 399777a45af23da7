"""Commands about pools that some other process has opened."""

import argparse
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pool._config import from_plain
from pool._errors import ConfigError, PoolClosedError, PoolError
from pool._job import end_without_head
from pool._listings import pools, profiles
from pool._logs import log_files, read_logs
from pool._ranks import parse_ranks
from pool._records import Record, all_records, read_record

if TYPE_CHECKING:
    from pool._link import Link


def add_commands(commands: Any) -> None:
    commands.add_parser("list", help="your open pools").set_defaults(run=lambda _: print(pools()))
    listing = commands.add_parser("profiles", help="the profiles that can be opened")
    listing.set_defaults(run=lambda _: print(profiles()))
    for verb, run, text in (
        ("logs", _logs, "what the workers and the job have printed"),
        ("stacks", _stacks, "where each worker is right now"),
        ("close", _close, "end a pool and its job"),
    ):
        parser = commands.add_parser(verb, help=text)
        parser.add_argument("name", nargs="?", help="needed when several pools are open")
        parser.set_defaults(run=run)
        if verb == "logs":
            parser.add_argument("rank", nargs="?", help="one worker only")
            parser.add_argument("-f", "--follow", action="store_true", help="until the pool closes")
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


@contextlib.contextmanager
def _connect(record: Record) -> Iterator["Link"]:
    from pool._link import Link

    if not record.is_open:
        raise PoolClosedError(f"The pool {record.name} is closed.")
    if not record.is_here:
        raise PoolError(f"The pool {record.name} was opened on {record.host}. Run this there.")
    link = Link(record, owns=False)
    link.start()
    try:
        link.wait_until(lambda: link.greeting)
        yield link
    finally:
        link.hang_up("done")


def _logs(arguments: argparse.Namespace) -> None:
    name, rank = arguments.name, arguments.rank
    if name and name.isdigit() and rank is None and name not in (r.name for r in all_records()):
        name, rank = None, name
    record = _find(name, or_latest=True)
    if rank is not None:
        size = from_plain(record.options).workers
        rank = parse_ranks(rank, size.minimum if size else 0)[0]
    offsets = {path: _size(path) for path in log_files(record.folder, rank).values()}
    if text := read_logs(record.folder, rank, max(1, arguments.lines)):
        print(text, flush=True)
    following = arguments.follow
    while following:
        following = read_record(record.name).is_open
        for label, path in log_files(record.folder, rank).items():
            offsets[path] = _print_new(label, path, offsets.get(path, 0))
        time.sleep(0.2)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _print_new(label: str, path: Path, offset: int) -> int:
    if _size(path) == offset:
        return offset
    offset = offset if offset < _size(path) else 0  # it was rotated
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if line.endswith(b"\n"):
                offset += len(line)
                print(f"[{label}] {line.decode(errors='replace')}", end="", flush=True)
    return offset


def _stacks(arguments: argparse.Namespace) -> None:
    from pool._reports import stacks

    with _connect(_find(arguments.name)) as link:
        if link.is_closed:
            raise PoolClosedError(f"The pool is closed: {link.state['ending']['reason']}")
        print(stacks(link))


def _close(arguments: argparse.Namespace) -> None:
    record = _find(arguments.name)
    if record.is_open and record.is_here:
        with _connect(record) as link:
            link.tell("close")
            link.join()
        if leftover := link.state["ending"].get("leftover"):
            raise PoolError(leftover)
    elif not record.is_here and from_plain(record.options).scheduler == "local" and record.is_open:
        raise PoolError(f"The pool {record.name} runs on {record.host}. Close it there.")
    if not read_record(record.name).closed:
        end_without_head(record.name)
    print(f"The pool {record.name} is closed.")
