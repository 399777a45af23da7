"""`python -m pool._client.via.bridge`: the far end of a client's ssh, on its stdin and stdout.

It starts or finds a pool there, and then copies bytes to and from its head. A client of any
release may call it, so its functions only ever gain arguments.
"""

import dataclasses
import json
import os
import socket
import sys
import threading
import time
from typing import Any

from pool._client.launch import PoolRequest, draft_record, start_head
from pool._client.via.login import GREETING
from pool._common.errors import ConfigError, PoolError
from pool._common.logs import news_of
from pool._config import Options, from_plain, resolve
from pool._config.profiles import expand_path
from pool._schedulers import check
from pool._state.pools import PoolRecord, all_records, read_record
from pool._state.release import own_release
from pool._transport.multiplexer import ALIVE, CALL, Multiplexer


def _options(plain: dict[str, Any]) -> Options:
    """The client's options, over those of this host's own profile of that name."""
    is_known_there = plain.pop("is_known")
    theirs, usual = from_plain(plain), Options()
    given = {k: v for k, v in vars(theirs).items() if v != getattr(usual, k) and k != "python"}
    try:
        own = resolve(theirs.profile, None, {})
    except ConfigError:
        if not is_known_there:
            raise
        own = usual
    given.update(env=own.env | theirs.env, files=())
    options = dataclasses.replace(own, **given)
    folder = expand_path(options.folder or "~")
    try:
        os.chdir(folder)
    except OSError as error:
        raise ConfigError(f"Cannot enter the `folder` {folder}: {error.strerror}.") from None
    return dataclasses.replace(
        options, state_dir=options.state_dir and expand_path(options.state_dir)
    )


class _Bridge:
    """The functions that a client may call, and the pool that it has chosen."""

    def __init__(self) -> None:
        self._record: PoolRecord | None = None

    def check(self, plain: dict[str, Any]) -> str:
        return check(_options(plain))

    def draft(
        self, plain: dict[str, Any], name: str | None, keep: bool, line: str, given: Any
    ) -> tuple[Any, ...]:
        record, notes, script = draft_record(PoolRequest(_options(plain), name, keep, {}))
        self._record = dataclasses.replace(record, line=line, given=given)
        return notes, script

    def start(self) -> PoolRecord:
        """Start the pool that was drafted."""
        assert self._record is not None
        threading.Thread(target=start_head(self._record).wait, daemon=True).start()
        return self._record

    def choose(self, name: str) -> str:
        """Lead connections to that pool from now on. Returns why it has ended, if it has."""
        if self._record is None or self._record.name != name:
            self._record = read_record(name)
        record = self.find(name)
        return "" if record.is_open else record.ending or "its head process is gone"

    def find(self, name: str) -> PoolRecord:
        return read_record(name)

    def open_pools(self) -> list[PoolRecord]:
        return [dataclasses.replace(record, keys=[]) for record in all_records() if record.is_open]

    def logs(self, name: str, offsets: dict[str, int]) -> dict[str, tuple[int, str]]:
        news = news_of(self.find(name).folder, offsets)
        return {file: (size, data.decode(errors="replace")) for file, (size, data) in news.items()}

    def dial(self) -> socket.socket:
        if self._record is None:
            raise ConnectionRefusedError
        return socket.create_connection((self._record.head_address(), self._record.port), 10)


def main() -> None:
    pipes = Multiplexer(sys.stdin.buffer, outgoing := os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    outgoing.write(b"\n" + GREETING + json.dumps(own_release()).encode() + b"\n")
    outgoing.flush()
    bridge = _Bridge()

    def answer(number: int, data: bytes) -> None:
        name, arguments = json.loads(data)
        try:
            reply = ["", getattr(bridge, name)(*arguments)]
        except Exception as error:
            text = str(error) if isinstance(error, PoolError) else repr(error)
            reply = [type(error).__name__, text]
        pipes.send(CALL, number, json.dumps(reply, default=dataclasses.asdict).encode())

    def show_life() -> None:
        while True:
            pipes.send(ALIVE)
            time.sleep(1)

    threading.Thread(target=show_life, daemon=True).start()
    pipes.serve(lambda *call: threading.Thread(target=answer, args=call).start(), bridge.dial)


if __name__ == "__main__":
    main()
