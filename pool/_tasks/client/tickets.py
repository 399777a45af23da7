"""Tickets for ipyparallel's task scheduler, written in its message protocol.

An `ipyparallel.Client` would do, but it doubles the cost of a task, keeps a record of each one for
ever, and takes five seconds to hear that an engine died. The tests of futures guard this file.
"""

from collections.abc import Callable
from functools import partial
from uuid import uuid4

import zmq
from ipyparallel.serialize import pack_apply_message
from jupyter_client.session import Session

from pool._client.connection import HeadConnection
from pool._tasks.protocol import ClientAddress
from pool._transport.sockets import LOOPBACK, TICKET_PREFIX, connect, new_socket, waiting


def _serve(home: ClientAddress) -> None:
    from pool._tasks.worker.serving import serve  # which only a worker has a use for

    serve(home)


class Tickets:
    """For the I/O thread. `on_error` hears of a ticket that an engine could not use."""

    def __init__(
        self, head: HeadConnection, home: ClientAddress, on_error: Callable[[str], None]
    ) -> None:
        assert head.welcome is not None
        # Nobody checks its signatures: CurveZMQ has done that job.
        self._session = Session(session=f"{TICKET_PREFIX}{uuid4().hex}")
        self._on_error = on_error
        self._buffers = pack_apply_message(partial(_serve, home), (), {})
        self._socket = new_socket(zmq.DEALER)
        connect(self._socket, head.keys, LOOPBACK, head.welcome.client_info["task"])
        head.read(self._socket, self._read_replies)

    def post(self, engines: list[str]) -> None:
        """For any one of `engines`, or for any at all if there are none."""
        self._session.send(
            self._socket, "apply_request", {}, buffers=self._buffers, metadata={"targets": engines}
        )

    def _read_replies(self) -> None:
        for frames in waiting(self._socket):
            _, parts = self._session.feed_identities(frames)
            content = self._session.unpack(parts[4])
            # These mean that an engine has died, which the link reports sooner and better.
            harmless = ("EngineError", "ImpossibleDependency", "KeyboardInterrupt")
            if content["status"] == "error" and content["ename"] not in harmless:
                self._on_error(f"{content['ename']}: {content['evalue']}")
