"""An ipyparallel controller that lives in the calling process.

`ipcontroller` runs seven processes, and admits an engine only after a heartbeat. Here the same
Hub and schedulers share one event loop and the relays are threads that never hold the GIL. There
is no heart monitor: supervisors know of each start and exit at once, and `admit` and `dismiss`
pass that on.
"""

import logging
import threading
from collections.abc import Callable
from typing import Any

import zmq
from ipyparallel import util
from ipyparallel.controller.broadcast_scheduler import BroadcastScheduler
from ipyparallel.controller.dictdb import NoDB
from ipyparallel.controller.hub import Hub
from ipyparallel.controller.task_scheduler import TaskScheduler
from jupyter_client.session import Session
from zmq.devices import monitored_queue
from zmq.eventloop.zmqstream import ZMQStream

from pool._transport.sockets import LOOPBACK, Keys, Socket, listen, new_socket


class _Hub(Hub):
    """A hub that leaves a replacement's work alone."""

    def _handle_stranded_msgs(self, eid: int, uuid: str) -> None:
        """Do nothing.

        This comes minutes after a death, when the id is a replacement's. See `dismiss`.
        """


class _TaskScheduler(TaskScheduler):
    """A task scheduler that forgets dead engines."""

    def _register_engine(self, uid: bytes) -> None:
        for gone in self.pending.keys() - self.completed.keys():
            del self.pending[gone]
        super()._register_engine(uid)


def _relay(function: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _inner(kind: int, name: str) -> Socket:
    socket = new_socket(kind)
    socket.connect(f"inproc://{name}")
    return socket


class Controller:
    """The hub, the schedulers and their sockets.

    Needs a running event loop. `engine_info` and `client_info` say how each side connects.
    """

    def __init__(self, keys: Keys, address: str) -> None:
        self._keys = keys
        self._address = address
        # CurveZMQ authenticates every peer, so messages are unsigned, as in `ipcontroller`.
        common = {
            "key": "",
            "curve_serverkey": keys.public,
            "signature_scheme": "hmac-sha256",
            "pack": "json",
            "unpack": "json",
            "location": LOOPBACK,  # read only when the interface is a wildcard
            "ssh": "",
        }
        self.engine_info: dict[str, Any] = {**common, "hb_ping": 0, "hb_pong": 0}
        self.client_info: dict[str, Any] = {
            **common,
            "interface": f"tcp://{LOOPBACK}",
            "task_scheme": "leastload",
        }
        util._disable_session_extract_dates()
        shared = {"session": Session(key=b""), "log": logging.getLogger("ipyparallel")}

        query = self._for_clients(zmq.ROUTER, "registration")
        self.engine_info["registration"] = listen(query, keys, address)
        notifier = self._for_clients(zmq.PUB, "notification")
        monitor = new_socket(zmq.SUB)
        monitor.subscribe(b"")
        monitor.bind("inproc://monitor")

        output = self._for_engines(zmq.SUB, "iopub")
        output.subscribe(b"")
        _relay(zmq.proxy, output, self._for_clients(zmq.PUB, "iopub"))
        for channel, suffix in (("mux", b""), ("control", b"control")):
            ends = self._for_clients(zmq.ROUTER, channel), self._for_engines(zmq.ROUTER, channel)
            _relay(
                monitored_queue, *ends, _inner(zmq.PUB, "monitor"), b"in" + suffix, b"out" + suffix
            )

        self._schedulers = [
            _TaskScheduler(**self._scheduler_streams("task"), **shared),
            BroadcastScheduler(**self._scheduler_streams("broadcast"), is_leaf=True, **shared),
        ]
        self.engine_info["broadcast"] = [self.engine_info["broadcast"]]
        self._hub = _Hub(
            query=ZMQStream(query),
            monitor=ZMQStream(monitor),
            notifier=ZMQStream(notifier),
            resubmit=ZMQStream(_inner(zmq.DEALER, "task")),
            db=NoDB(),
            engine_info=self.engine_info,
            client_info=self.client_info,
            registration_timeout=600,
            **shared,
        )
        for scheduler in self._schedulers:
            scheduler.start()

    def _for_clients(self, kind: int, channel: str) -> Socket:
        socket = new_socket(kind)
        socket.bind(f"inproc://{channel}")
        self.client_info[channel] = listen(socket, self._keys, LOOPBACK)
        return socket

    def _for_engines(self, kind: int, channel: str) -> Socket:
        socket = new_socket(kind)
        socket.identity = channel.encode()
        self.engine_info[channel] = listen(socket, self._keys, self._address)
        return socket

    def _scheduler_streams(self, channel: str) -> dict[str, ZMQStream]:
        notices = _inner(zmq.SUB, "notification")
        notices.subscribe(b"")
        return {
            "client_stream": ZMQStream(self._for_clients(zmq.ROUTER, channel)),
            "engine_stream": ZMQStream(self._for_engines(zmq.ROUTER, channel)),
            "mon_stream": ZMQStream(_inner(zmq.PUB, "monitor")),
            "notifier_stream": ZMQStream(notices),
            "query_stream": ZMQStream(_inner(zmq.DEALER, "registration")),
        }

    def admit(self, identity: str) -> None:
        self._hub.finish_registration(identity.encode())

    def dismiss(self, rank: int) -> None:
        self._hub.unregister_engine(None, {"content": {"id": rank}})
        self._hub.pending.difference_update(self._hub.queues.get(rank, ()))  # never to be answered

    @property
    def is_busy(self) -> bool:
        """Whether work from an `ipyparallel.Client` is under way."""
        return bool(self._hub.pending)
