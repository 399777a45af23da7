"""Commands that move a pool's job in the queue, while its notebook waits."""

import argparse
from typing import Any

from pool._cli.pools import add_pool_command, find_pool
from pool._client.control import job_of
from pool._config import read_level
from pool._config.values import read_priority
from pool._state.pools import all_records


def add_commands(commands: Any) -> None:
    priority = add_pool_command(commands, "priority", _priority, "show or change a pool's priority")
    priority.add_argument("level", nargs="?", help="like below-normal; omit it for the choices")
    add_pool_command(commands, "hold", _hold, "keep a queued pool from starting")
    add_pool_command(commands, "release", _release, "let a held pool queue again")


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
    scheduler, request, job_id = job_of(find_pool(name))
    if level is None:
        print(scheduler.priorities(request, job_id))
    else:
        print(scheduler.set_priority(request, job_id, read_level(level)))


def _hold(arguments: argparse.Namespace) -> None:
    scheduler, request, job_id = job_of(find_pool(arguments.name))
    scheduler.hold(request, job_id)
    print(f"{scheduler.title} job {job_id} is held. `pool release {request.name}` frees it.")


def _release(arguments: argparse.Namespace) -> None:
    scheduler, request, job_id = job_of(find_pool(arguments.name))
    scheduler.release(request, job_id)
    print(f"{scheduler.title} job {job_id} is {scheduler.status(request, job_id).state}.")
