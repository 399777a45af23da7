"""The client's two ways to the controller: tickets for tasks, and a stock client for users."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

import ipyparallel
import zmq
from ipyparallel.serialize import pack_apply_message
from jupyter_client.session import Session

from pool._transport.sockets import LOOPBACK, TICKET_PREFIX, Keys, connect, new_socket, waiting


class Tickets:
    """Has engines call `serve`. `on_error` hears of a ticket that an engine could not use.

    An `ipyparallel.Client` would do, but it doubles the cost of a task, keeps a record of each one
    for ever, and takes five seconds to hear that an engine died.
    """

    def __init__(
        self, keys: Keys, port: int, serve: Callable[[], None], on_error: Callable[[str], None]
    ) -> None:
        # Nobody checks its signatures: CurveZMQ has done that job.
        self._session = Session(session=f"{TICKET_PREFIX}{uuid4().hex}")
        self._on_error = on_error
        self._buffers = pack_apply_message(serve, (), {})
        self.socket = new_socket(zmq.DEALER)
        connect(self.socket, keys, LOOPBACK, port)

    def post(self, engines: list[str]) -> None:
        """Post a ticket for any one of `engines`, or for any at all if there are none."""
        self._session.send(
            self.socket, "apply_request", {}, buffers=self._buffers, metadata={"targets": engines}
        )

    def read_replies(self) -> None:
        for frames in waiting(self.socket):
            _, parts = self._session.feed_identities(frames)
            content = self._session.unpack(parts[4])
            # These mean that an engine has died, which the head reports sooner and better.
            harmless = ("EngineError", "ImpossibleDependency", "KeyboardInterrupt")
            if content["status"] == "error" and content["ename"] not in harmless:
                self._on_error(f"{content['ename']}: {content['evalue']}")


def connect_client(client_info: dict[str, Any]) -> ipyparallel.Client:
    return ipyparallel.Client(dict(client_info))
