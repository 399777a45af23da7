"""Commands that move a pool's job in the queue, while its notebook waits."""

import argparse
from typing import Any

from pool._cli.pools import add_pool_command, find_pool
from pool._client.control import observe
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
    with observe(find_pool(name)) as control:
        print(control.priorities() if level is None else control.set_priority(level))


def _hold(arguments: argparse.Namespace) -> None:
    with observe(find_pool(arguments.name)) as control:
        print(f"{control.hold(held=True)} is held. `pool release {control.record.name}` frees it.")


def _release(arguments: argparse.Namespace) -> None:
    with observe(find_pool(arguments.name)) as control:
        title, (scheduler, request, job_id) = control.hold(held=False), control.job()
        is_far = control.record.is_mirror
        status = control.head.status.job if is_far else scheduler.status(request, job_id)
        print(f"{title} is {status.state}.")
