"""A supervisor's Unix socket, through which the launcher's processes report to it.

It lies in the supervisor's private folder, so only this user can reach it. Both ends name it from
within that folder, because a socket's path may be only about 100 bytes long.
"""

import contextlib
import os
import socket
from multiprocessing.connection import Connection
from typing import Any

_NAME = "mpi"


def open_door(folder: str) -> socket.socket:
    door = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(folder):
        door.bind(_NAME)
    door.listen(socket.SOMAXCONN)
    return door


def enter(folder: str, *greeting: object) -> socket.socket:
    link = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(folder):
        link.connect(_NAME)
    say(link, greeting)
    return link


def say(link: socket.socket, words: object) -> None:
    with Connection(os.dup(link.fileno())) as connection:
        connection.send(words)


def hear(link: socket.socket) -> Any:
    """The next message. Raises EOFError if the other end has gone."""
    with Connection(os.dup(link.fileno())) as connection:
        return connection.recv()
