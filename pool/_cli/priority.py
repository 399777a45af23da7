"""Commands that move a pool's job in the queue, while its notebook waits."""

import argparse
from typing import Any

from pool._cli.pools import _find
from pool._config import read_level
from pool._config.values import read_priority
from pool._onlooker import job_of
from pool._records import all_records


def add_commands(commands: Any) -> None:
    for verb, run, text in (
        ("priority", _priority, "show or change a pool's priority"),
        ("hold", _hold, "keep a queued pool from starting"),
        ("release", _release, "let a held pool queue again"),
    ):
        parser = commands.add_parser(verb, help=text)
        parser.add_argument("name", nargs="?", help="needed when several pools are open")
        parser.set_defaults(run=run)
        if verb == "priority":
            parser.add_argument(
                "level", nargs="?", help="like below-normal; omit it for the choices"
            )


def _is_level(word: str) -> bool:
    try:
        read_priority(word)
    except ValueError:
        return False
    return word not in (record.name for record in all_records())


def _priority(arguments: argparse.Namespace) -> None:
    name, level = arguments.name, arguments.level
    if name and level is None and _is_level(name):
        name, level = None, name
    scheduler, request, job_id = job_of(_find(name))
    if level is None:
        print(scheduler.priorities(request, job_id))
    else:
        print(scheduler.set_priority(request, job_id, read_level(level)))


def _hold(arguments: argparse.Namespace) -> None:
    scheduler, request, job_id = job_of(_find(arguments.name))
    scheduler.hold(request, job_id)
    print(f"{scheduler.title} job {job_id} is held. `pool release {request.name}` frees it.")


def _release(arguments: argparse.Namespace) -> None:
    scheduler, request, job_id = job_of(_find(arguments.name))
    scheduler.release(request, job_id)
    print(f"{scheduler.title} job {job_id} is {scheduler.status(request, job_id).state}.")
