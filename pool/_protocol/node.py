"""The messages between the head and a node's supervisor, besides those of clients."""

from typing import Any, Literal

from msgspec import field

from pool._protocol.control import Deliver, ForNodes, NodeReplies, Output, WorkerInfo, WorkerState
from pool._protocol.messages import Message, Tick

# From a node


class Join(Message, tag="join", frozen=True):
    """A supervisor's first message. Answered with `Assign`."""

    protocol: int
    version: str
    python: str
    host: str
    node: int
    workers_per_node: list[int]
    job: int = 0  # its number among the pool's


class WorkerReady(Message, tag="ready", frozen=True):
    """A worker has joined the controller."""

    rank: int
    worker: WorkerInfo
    engine: str  # its identity for ipyparallel


class WorkerChanged(Message, tag="changed", frozen=True):
    """A worker has died, stopped or gone on."""

    rank: int
    state: WorkerState
    reason: str = ""
    terminated: bool = False  # by SIGTERM, so the job may be ending


class GpuFailed(Message, tag="gpu-failed", frozen=True):
    """A worker can no longer use its GPU."""

    rank: int
    error: str


class StartFailed(Message, tag="failed", frozen=True):
    """The node's workers cannot start."""

    reason: str


class Terminated(Message, tag="terminated", frozen=True):
    """The supervisor is ending."""


class Launchable(Message, tag="launchable", frozen=True):
    """The node is ready for an MPI launch."""

    address: str
    folder: str


class DaemonStep(Message, tag="daemon", frozen=True):
    """From one node to another, about a daemon of MPI's launcher."""

    node: str  # the receiver, which the head replaces with the sender
    number: int
    step: Literal["run", "end", "exited"]
    text: str = ""  # the command to run, or the daemon's output
    code: int = 0


# To a node


class Assign(Message, tag="assign", frozen=True):
    """Gives a new node its ranks."""

    ranks: list[int]
    engine_info: dict[str, Any]
    repairs: int = 0  # for `Settings`
    carried: dict[int, str] = field(default_factory=dict)  # by rank, as in `Settings`
    stops: float | None = None  # as in `PoolStatus`, for code that was sent before this job


class Carry(Message, tag="carry", frozen=True):
    """Has those workers write all that they hold. Each then gives the event "carried"."""

    ranks: list[int]
    folder: str


class Retire(Message, tag="retire", frozen=True):
    """Ends those workers for good."""

    ranks: list[int]


class Start(Message, tag="start", frozen=True):
    """Starts those workers anew. The last two fields describe an MPI launch."""

    ranks: list[int]
    afresh: bool
    generation: int = 0
    nodes: tuple[tuple[str, str, int, str], ...] = ()  # the fields of each `LaunchNode`


class Stop(Message, tag="stop", frozen=True):
    """The pool is closing."""


WorkerNews = WorkerReady | WorkerChanged | GpuFailed | Output
FromNode = WorkerNews | StartFailed | Terminated | Launchable | DaemonStep | Tick | NodeReplies
ToNode = Assign | Start | Carry | Retire | Stop | DaemonStep | Tick | ForNodes | Deliver
