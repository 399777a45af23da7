"""Authenticated, encrypted ZeroMQ sockets.

Each pool has one CurveZMQ key pair, and both halves are secret: a client must know the public
half to complete a handshake, and the protocol never sends it.
"""

import contextlib
import secrets
import sys
from collections.abc import Iterator, Sequence
from socket import create_server, gethostname
from typing import Any, NamedTuple, TypeAlias

import zmq

from pool._common.errors import StartError

Socket: TypeAlias = "zmq.Socket[bytes]"

LOOPBACK = "127.0.0.1"
# Plain numbers: arithmetic on pyzmq's enums costs more than the call that they describe.
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_ports: range | None = None


class Keys(NamedTuple):
    public: str
    secret: str

    @classmethod
    def generate(cls) -> "Keys":
        public, secret = zmq.curve_keypair()
        return cls(public.decode(), secret.decode())

    def __repr__(self) -> str:
        return "Keys(...)"


def new_socket(kind: int, context: "zmq.Context[Socket] | None" = None) -> Socket:
    """A socket that queues without limit, so that it neither blocks nor drops."""
    socket: Socket = (context or zmq.Context.instance()).socket(kind)
    socket.sndhwm = socket.rcvhwm = socket.linger = 0
    return socket


def listen(socket: Socket, keys: Keys, address: str) -> int:
    """Bind to a free port, which is returned."""
    socket.curve_server = True
    socket.curve_secretkey = keys.secret.encode()
    socket.backlog = 1024
    for port in _choices(address):
        try:
            socket.bind(f"tcp://{address}:{port or '*'}")
        except zmq.ZMQError as error:
            if not port or error.errno != zmq.EADDRINUSE:
                raise
        else:
            break
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])


def use_ports(ports: Sequence[int]) -> None:
    """From now on, listen for other hosts only between those two ports. With none, anywhere."""
    global _ports
    _ports = range(ports[0], ports[1] + 1) if ports else None


def free_port(address: str) -> int:
    """A port for some other library to listen on. 0 if any will do."""
    for port in _choices(address):
        with contextlib.suppress(OSError), create_server((address, port)):
            return port
    return 0


def _choices(address: str) -> Iterator[int]:
    if _ports is None or address == LOOPBACK:
        yield 0
        return
    yield from sorted(_ports, key=lambda _: secrets.randbits(32))  # so that workers seldom collide
    raise StartError(
        f"All of the ports {_ports[0]}-{_ports[-1]} are in use on {gethostname()}. Give `ports` a "
        "wider range: a host needs 10, and 2 for each of its workers."
    )


def connect(socket: Socket, keys: Keys, address: str, port: int) -> None:
    socket.curve_serverkey = socket.curve_publickey = keys.public.encode()
    socket.curve_secretkey = keys.secret.encode()
    socket.connect(f"tcp://{address}:{port}")


def watch_disconnect(socket: Socket) -> Socket:
    """A socket that becomes readable once `socket` has lost its peer."""
    monitor: Socket = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    return monitor


def is_readable(socket: Socket) -> bool:
    events: Any = socket.get(_EVENTS)
    return bool(events & _POLLIN)


def waiting(socket: Socket) -> Iterator[list[bytes]]:
    """The messages that have arrived, without blocking."""
    while is_readable(socket):
        yield socket.recv_multipart()


def waiting_frames(socket: Socket) -> Iterator[bytes]:
    """As `waiting`, but quicker, where each message is one frame."""
    while is_readable(socket):
        yield socket.recv()


def allow_many_files() -> None:
    """A pool holds a few descriptors for each worker; the usual soft limit is only 1,024."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for most in (10240, 65536):  # macOS may refuse the second, whatever its hard limit says
        wanted = most if hard == resource.RLIM_INFINITY else min(hard, most)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
