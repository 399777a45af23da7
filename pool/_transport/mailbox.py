"""Direct delivery of buffers between any two processes of a pool.

Every process has one mailbox. Sending takes a snapshot and never waits for the receiver. Large
payloads go through shared memory where both ends can reach it, and else through the socket.
"""

import contextlib
import errno
import os
import pickle
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
import zmq

from pool._common.errors import TransferError
from pool._transport.addresses import Peer, explain_unreachable, knock
from pool._transport.shared_memory import Handle, Segment
from pool._transport.sockets import Keys, Socket, connect, is_readable, listen, new_socket

Payload: TypeAlias = list[memoryview]

# Below this, copying through the socket beats making and mapping a segment.
SMALL_BYTES = 128 * 1024
_CHUNK_BYTES = 8 * 2**20
# Each segment in flight holds a descriptor.
_MOST_SEGMENTS = 256
_KNOCK_SECONDS = 10


def size_of(payload: Payload) -> int:
    return sum(map(len, payload))


def in_one_piece(label: object, payload: Payload) -> bytes:
    """Pack a small message. Its buffers are bytearrays, so that arrays arrive writable."""
    return pickle.dumps((label, [bytearray(buffer) for buffer in payload]), 5)


def explain_loss(error: MemoryError | OSError, host: str) -> Exception:
    """The error to show for a message that could not be taken in."""
    if isinstance(error, MemoryError):
        return MemoryError(
            f"No room on {host} for a value that was sent there ({error}). Delete arrays that "
            "are no longer needed, or move less at a time."
        )
    return _too_many_files(host) if error.errno == errno.EMFILE else error


def in_place_of_lost(error: MemoryError | OSError, host: str) -> Payload:
    """Make a stand-in for such a message. Loading it raises, so whoever awaits it is told."""
    return _Lost([memoryview(pickle.dumps(_Raising(explain_loss(error, host)), 5))])


class _Lost(list[memoryview]):
    """A payload that stands in for a lost one."""


def raise_if_lost(payload: Payload) -> None:
    """For a payload that is not simply loaded: raise what loading it would, if it was lost."""
    if isinstance(payload, _Lost):
        pickle.loads(payload[0])


def _too_many_files(host: str) -> TransferError:
    return TransferError(
        f"A process on {host} has too many open files to send or receive a value. Close the files "
        "that your code has opened, as `with open(...)` does."
    )


class _Raising(NamedTuple):
    """Raises its error when it is unpickled."""

    error: Exception

    def __reduce__(self) -> tuple[Any, ...]:
        return _raise, (self.error,)


def _raise(error: Exception) -> NoReturn:
    raise error


def _ignore(_: object) -> None:
    pass


def _destroy(context: "zmq.Context[Socket]", *_sockets: object) -> None:
    """A context that is collected with its sockets loses sight of them, and waits for ever."""
    context.destroy()


class Mailbox:
    """Sends and receives labelled buffers.

    For one thread at a time. A label is any small picklable value.
    """

    def __init__(self, keys: Keys, own: Peer, listen_on: str) -> None:
        self._keys = keys
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, min(16384, int(self._context.get(zmq.SOCKET_LIMIT))))
        self.socket = new_socket(zmq.PULL, self._context)
        self._outlets: dict[Peer, Socket] = {}
        self._end = weakref.finalize(self, _destroy, self._context, self.socket, self._outlets)
        self._end.atexit = False  # another thread may be using it
        self.peer = own._replace(port=listen(self.socket, keys, listen_on))
        # By inode: the segment, how many receivers have yet to attach it, and its label.
        self._lent: dict[int, tuple[Segment, int, Any]] = {}
        self._mid_message = False

    def shares_memory(self, peer: Peer) -> bool:
        return peer.domain is not None and peer.domain == self.peer.domain

    def send(
        self,
        peers: Sequence[Peer],
        label: object,
        payload: Payload,
        on_sent: Callable[[Peer], None] = _ignore,
    ) -> None:
        """Send one payload to these peers.

        `on_sent` hears of each peer in turn, since a later one may fail.
        """
        if size_of(payload) < SMALL_BYTES:
            data = in_one_piece(label, payload)
            for peer in peers:
                self._outlet(peer).send(data)
                on_sent(peer)
            return
        near = [peer for peer in peers if self.shares_memory(peer)]
        if near and (handle := self._lend(payload, len(near), label)):
            data = pickle.dumps((label, (handle, self.peer)), 5)
            for peer in near:
                self._outlet(peer).send(data)
                on_sent(peer)
            peers = [peer for peer in peers if not self.shares_memory(peer)]
        if peers:
            self._send_in_chunks(peers, label, payload, on_sent)

    def _lend(self, payload: Payload, receivers: int, label: object) -> Handle | None:
        if len(self._lent) >= _MOST_SEGMENTS:
            return None
        try:
            segment = Segment(payload)
        except OSError:
            return None
        self._lent[segment.handle.inode] = (segment, receivers, label)
        return segment.handle

    def _send_in_chunks(
        self,
        peers: Sequence[Peer],
        label: object,
        payload: Payload,
        on_sent: Callable[[Peer], None],
    ) -> None:
        header = pickle.dumps((label, {"sizes": [len(buffer) for buffer in payload]}), 5)
        chunks = [
            zmq.Frame(bytes(buffer[start : start + _CHUNK_BYTES]))
            for buffer in payload
            for start in range(0, len(buffer), _CHUNK_BYTES)
        ]
        for peer in peers:
            outlet = self._outlet(peer)
            try:
                outlet.send_multipart([header, *chunks], copy=False)
            except BaseException:
                self._outlets.pop(peer).close()  # half a message would spoil the next one
                raise
            on_sent(peer)

    def _outlet(self, peer: Peer) -> Socket:
        if peer not in self._outlets:
            self.require_spare_files(2)  # ZeroMQ's own, and the connection
            if peer.address != self.peer.address:
                self._require_route(peer)
            outlet = new_socket(zmq.PUSH, self._context)
            connect(outlet, self._keys, peer.address, peer.port)
            self._outlets[peer] = outlet
        return self._outlets[peer]

    def require_spare_files(self, count: int = 1) -> None:
        """Raise unless `count` more files can be opened.

        Without them ZeroMQ neither makes nor accepts a connection, and says nothing.
        """
        with contextlib.ExitStack() as opened:
            try:
                for _ in range(count):
                    opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
            except OSError as error:
                if error.errno == errno.EMFILE:
                    raise _too_many_files(self.peer.host) from None

    def _require_route(self, peer: Peer) -> None:
        """Raise if a peer cannot be reached. ZeroMQ would retry for ever, and in silence."""
        deadline = time.monotonic() + _KNOCK_SECONDS
        while True:
            try:
                knock(peer.address, peer.port, _KNOCK_SECONDS)
                return
            except OSError as error:
                # A link may be down for a moment.
                if isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                    raise TransferError(
                        f"{self.peer.host} cannot reach {peer.host} at {peer.address}:{peer.port} "
                        f"({error}). {explain_unreachable([error])}"
                    ) from None
            time.sleep(0.2)

    def receive(self) -> Iterator[tuple[Any, Payload]]:
        """What has arrived, without blocking."""
        self._skip_rest()  # left over from an interrupt
        while is_readable(self.socket):
            self._mid_message = True
            label, body = pickle.loads(self.socket.recv())
            try:
                payload = self._open(body)
            except MemoryError as error:
                payload = in_place_of_lost(error, self.peer.host)
                self._skip_rest()
            self._mid_message = False
            if payload is not None:
                yield label, payload

    def _skip_rest(self) -> None:
        while self._mid_message and self.socket.rcvmore:
            self.socket.recv(copy=False)
        self._mid_message = False

    def _open(self, body: Any) -> Payload | None:
        if isinstance(body, list):
            return [memoryview(buffer) for buffer in body]
        if isinstance(body, dict):
            return [self._read_chunks(size) for size in body["sizes"]]
        if isinstance(body, int):
            segment, receivers, label = self._lent.pop(body, (None, 0, None))
            if segment is not None and receivers > 1:
                self._lent[body] = (segment, receivers - 1, label)
            return None
        handle, lender = body
        try:
            payload: Payload = handle.attach()
        except (FileNotFoundError, ProcessLookupError):
            return None  # its block is over, or its sender died, which is reported as such
        except (MemoryError, OSError) as error:
            payload = in_place_of_lost(error, self.peer.host)
        with contextlib.suppress(TransferError):
            self._outlet(lender).send(pickle.dumps((None, handle.inode)))
        return payload

    def _read_chunks(self, size: int) -> memoryview:
        buffer = np.empty(size, np.uint8).data
        for start in range(0, size, _CHUNK_BYTES):
            buffer[start : start + _CHUNK_BYTES] = self.socket.recv(copy=False).buffer
        return buffer

    def recall_segments(self, is_over: Callable[[Any], bool]) -> None:
        """Free what receivers never collected, of the messages whose label `is_over`."""
        if self._lent:
            self._lent = {key: lent for key, lent in self._lent.items() if not is_over(lent[2])}

    def keep_only(self, peers: Sequence[Peer]) -> None:
        for gone in self._outlets.keys() - set(peers):
            self._outlets.pop(gone).close()

    def close(self) -> None:
        self._lent.clear()
        self._end()
