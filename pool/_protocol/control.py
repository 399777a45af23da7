"""The messages between a client and the head. Some are passed on to the nodes, which answer."""

from collections.abc import Collection
from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from pool._gpu import Gpu
from pool._protocol.messages import Message, Reply, Request, Tick, Unsupported
from pool._transport.addresses import Peer


class PoolState(StrEnum):
    """A pool's phase, as the head sees it."""

    QUEUED = "queued"
    STARTING = "starting"
    OPEN = "open"
    CLOSED = "closed"


class WorkerState(StrEnum):
    """A worker's phase. One that is stopped may go on; one that is lost needs replacing."""

    STARTING = "starting"
    READY = "ready"
    STOPPED = "stopped"
    LOST = "lost"


class WorkerInfo(Struct, frozen=True, omit_defaults=True):
    """One worker, as the head knows it. The fields from `identity` on come when it is ready."""

    host: str
    state: WorkerState
    reason: str = ""  # why it is stopped or lost
    beyond_repair: bool = False  # its node is gone
    identity: str = ""  # its engine's, which no replacement shares
    pid: int = 0
    peer: Peer | None = None
    gpus: tuple[Gpu, ...] = ()  # its own first
    physical: int = 0  # how many GPUs its host has
    gpu_failure: str = ""
    mpi: dict[str, Any] | None = None  # facts about the library
    is_silent: bool = False  # its node has not been heard for a while, but may come back
    # A further job is to start it. If it has an identity, it will hold all that that worker held.
    awaits_job: bool = False

    @property
    def is_ready(self) -> bool:
        return self.state is WorkerState.READY

    @property
    def is_well(self) -> bool:
        """Whether it is ready, and its node is heard."""
        return self.is_ready and not self.is_silent

    @property
    def is_down(self) -> bool:
        return self.state in (WorkerState.STOPPED, WorkerState.LOST)

    @property
    def needs_repair(self) -> bool:
        return self.is_down or bool(self.gpu_failure)

    def is_still(self, identity: str) -> bool:
        """Whether this is that very worker, neither lost nor replaced."""
        return self.identity == identity and self.state is not WorkerState.LOST


class JobInfo(Struct, frozen=True):
    """What the scheduler last said of one of the pool's jobs."""

    id: str | None = None
    title: str = ""
    state: str = "queued"  # a `JobStatus`'s
    reason: str = ""
    ends: float | None = None  # by the head's clock


class Ending(Struct, frozen=True):
    """Why a pool ends."""

    reason: str
    error: str = "PoolClosedError"  # the name of what its owner raises when it next asks
    leftover: str = ""  # what could not be cleaned up


class SavedComposite(Struct, frozen=True):
    """Where a Composite's entries are, for the next owner."""

    ranks: list[int]
    reads: list[str]
    # By rank: the worker's identity, the entry's slot, and the fields of its `Summary`.
    entries: dict[int, tuple[str, tuple[int, str], tuple[Any, ...]]]


# To the head


class Hello(Request, tag="hello", frozen=True):
    """A client's first message. Answered with `Welcome`."""

    protocol: int
    owns: bool
    pid: int
    is_far: bool = False  # on another host, so its silence says nothing


class Busy(Request, tag="busy", frozen=True):
    """Puts off the idle timeout."""


class SaveManifest(Request, tag="manifest", frozen=True):
    """Leaves the Composites' names with the head, for the next owner."""

    composites: dict[str, SavedComposite]


class SetOwnerStatus(Request, tag="owner", frozen=True):
    """Leaves with the head, for other clients, what only the owner knows."""

    stuck: tuple[int, ...] = ()
    dashboard: str = ""


class GetActivity(Request, tag="glance", frozen=True):
    """Answered with `Activity`."""


class RefreshJob(Request, tag="refresh", frozen=True):
    """Asks the scheduler now, and not at the next poll."""


class Replace(Request, tag="replace", frozen=True):
    """Starts new workers for those ranks."""

    ranks: list[int]
    afresh: bool  # as a restart, so that seeded numbers repeat


class Resize(Request, tag="resize", frozen=True):
    """Queues a job for more ranks, or drops the last ones. It ends any earlier wait for more."""

    size: int
    waits: bool = True  # or else the owner is told how it went


class Leave(Request, tag="leave", frozen=True):
    """The owner lets go of a kept pool."""


class Close(Request, tag="close", frozen=True):
    """Ends the pool and its job."""

    reason: str = ""


# Through the head, to the nodes of `ranks`


class NodeRequest(Request, frozen=True, kw_only=True):
    """A request that the head passes on to the nodes of `ranks`."""

    ranks: list[int]
    client: bytes = b""  # the head notes who asked

    def reply_fields(self) -> dict[str, Any]:
        """What a `NodeReply` repeats of it."""
        return {"id": self.id, "ranks": self.ranks, "client": self.client}


class Abort(NodeRequest, tag="abort", frozen=True):
    """Interrupts that block and any earlier one, or that one task. Not answered."""

    block: int


class GetStacks(NodeRequest, tag="stacks", frozen=True):
    """Answered with `Stacks`."""


class GetUsage(NodeRequest, tag="get-usage", frozen=True):
    """Answered with `Usage`."""


class GetGpuFacts(NodeRequest, tag="get-gpu-facts", frozen=True):
    """Answered with `GpuFacts`."""


class StoreFiles(NodeRequest, tag="files", frozen=True):
    """Answered with a plain `NodeReply`. Paths are bytes, since not all are text."""

    cwd: bytes
    files: dict[bytes, tuple[bytes, int] | None]  # content and time, or None if it is gone
    are_modules: bool = False


class Deliver(Request, tag="deliver", frozen=True):
    """The owner's requests to workers, which only they open. Their answers come in `Output`."""

    # For each: its workers' identities by rank, so that no replacement gets it; and the request.
    requests: list[tuple[dict[int, str], bytes]]


# The owner's tasks, which wait in the head. What becomes of them comes in `Output`.


class TaskOrder(Struct, frozen=True, array_like=True):
    """A request for any one worker."""

    id: int
    request: bytes
    needs: list[int]  # the numbers of what is stored for it
    eligible: frozenset[str] | None
    first: bool
    tries: int
    subject: str  # of a future that outlives its owner, and otherwise empty


class Submit(Request, tag="submit", frozen=True):
    """Adds tasks to the queue."""

    tasks: list[TaskOrder]


class Store(Request, tag="store", frozen=True):
    """Adds a request to those that a worker gets before its first task that needs `number`."""

    number: int
    request: bytes
    undo: bytes  # for those workers, once nothing needs it


class Withdraw(Request, tag="withdraw", frozen=True):
    """Cancels tasks, and lets go of what is stored and of kept futures' results."""

    tasks: list[int] = field(default_factory=list)
    stored: list[int] = field(default_factory=list)
    results: list[int] = field(default_factory=list)


class Reserve(Request, tag="reserve", frozen=True):
    """Starts no task on these workers, until the next such request."""

    ranks: list[int]


class ReplayTasks(Request, tag="replay-tasks", frozen=True):
    """Asks for the events of the futures that earlier owners left."""


# What only the head's host can do


class GetLogs(Request, tag="get-logs", frozen=True):
    """Answered with `Logs`."""

    offsets: dict[str, int]  # how far the client has each file


class Steer(Request, tag="steer", frozen=True):
    """Has the scheduler read or set the job's priority, or hold or release it. See `Steered`."""

    action: str  # a method of `Scheduler`
    level: str | int | None = None


class OpenTunnel(Request, tag="tunnel", frozen=True):
    """Has the head listen in the owner's stead. Answered with `TunnelOpen`."""


class Stream(Request, tag="stream", frozen=True):
    """Part of a TCP connection that runs through the head, in either direction."""

    number: int
    data: bytes = b""  # none ends the connection, unless this opens it
    dial: tuple[str, int] | None = None


# From each node, through the head


class NodeReply(Reply, tag="node-reply", frozen=True, kw_only=True):
    """One node's answer to a `NodeRequest`."""

    ranks: list[int]
    client: bytes = b""
    error: str = ""


class Stacks(NodeReply, tag="stack-frames", frozen=True):
    """Where each of a node's workers is."""

    stacks: dict[int, list[tuple[str, int, str, str]] | None]  # the fields of each `Frame`


class Usage(NodeReply, tag="usage", frozen=True):
    """How busy a node's workers and GPUs are."""

    workers: dict[int, tuple[int, int]]  # percent of one core, and resident bytes
    gpus: list[dict[str, Any]]  # from the probe `load`
    gpu_trouble: str


class GpuFacts(NodeReply, tag="gpu-facts", frozen=True):
    """What a node's supervisor has found out about its GPUs."""

    facts: bytes  # for the GPU doctor


class Output(Message, tag="output", frozen=True):
    """What workers printed, displayed and answered, in order, for the owner.

    The head adds the events "started", "lost", "recalled", "dropped" and "kept", of tasks;
    "returned", of a block that it has not passed on; and "notice", for the user.
    """

    events: list[tuple[int, str, Any]]  # the rank, the kind and the content


# From the head


class Welcome(Reply, tag="welcome", frozen=True):
    """Accepts or refuses a `Hello`."""

    refused: bool = False  # the pool has an owner already
    client_info: dict[str, Any] = field(default_factory=dict)  # for ipyparallel
    epoch: int = 0  # how many owners the pool has had
    manifest: dict[str, SavedComposite] = field(default_factory=dict)
    futures: int = 0  # how many earlier owners have left


class Logs(Reply, tag="logs", frozen=True):
    """The news in the pool's log files."""

    files: dict[str, tuple[int, bytes]]  # how long each is now, and what it ends with


class Steered(Reply, tag="steered", frozen=True):
    """The scheduler's answer: an error's type and text, or the fields of any `Priorities`."""

    error: tuple[str, str] | None = None
    priorities: tuple[str | int, int, tuple[str, ...], str] | None = None


class TunnelOpen(Reply, tag="tunnel-open", frozen=True):
    """The port on which the head listens."""

    port: int


class Activity(Reply, tag="activity", frozen=True):
    """How long the pool has been idle, and what its owner has said of it."""

    idle: float  # seconds
    stuck: tuple[int, ...] = ()
    dashboard: str = ""


class Acknowledged(Reply, tag="acknowledged", frozen=True):
    """Answers a request that has no other answer, once the head has acted on it."""


class PoolStatus(Message, tag="state", frozen=True):
    """Sent to every client whenever it changes."""

    state: PoolState
    job: JobInfo = JobInfo()  # the newest
    workers: dict[int, WorkerInfo] = field(default_factory=dict)
    ending: Ending | None = None
    jobs: dict[int, JobInfo] = field(default_factory=dict)  # those that live, by their numbers
    renewals: int = 0  # how many further jobs it may still queue
    stops: float | None = None  # when running code is stopped, by a time limit or for the next job
    is_handing_over: bool = False  # its workers are about to leave for the next job's
    job_error: Ending | None = None  # why the last further job gave it no workers

    @property
    def deadline(self) -> float | None:
        """When running code is stopped, by the head's clock. Older heads have one job."""
        return self.stops if self.jobs else self.job.ends

    @property
    def is_renewed(self) -> bool:
        """Whether the deadline is that of a move to the next job."""
        limits = (job.ends for job in self.jobs.values() if job.ends)
        return self.stops is not None and self.stops < min(limits, default=0)

    def awaits_job(self, ranks: Collection[int] = ()) -> bool:
        """Whether a block on those ranks must wait: for them, or for a move to the next job."""
        workers = self.workers.items()
        is_awaited = any(w.awaits_job and (w.identity or rank in ranks) for rank, w in workers)
        return not self.ending and (is_awaited or self.is_handing_over)

    def needing_repair(self, stuck: Collection[int]) -> list[int]:
        """The ranks that a repair would replace. Only the owner knows which are `stuck`."""
        return sorted(r for r, worker in self.workers.items() if worker.needs_repair or r in stuck)


ForNodes = Abort | GetStacks | GetUsage | GetGpuFacts | StoreFiles
NodeReplies = NodeReply | Stacks | Usage | GpuFacts
ForHead = Hello | Busy | SaveManifest | SetOwnerStatus | GetActivity | RefreshJob | Leave | Close
ForStaffing = Replace | Resize
ForTasks = Submit | Store | Withdraw | Reserve | ReplayTasks
ForHost = GetLogs | Steer | OpenTunnel | Stream
FromClient = ForHead | ForStaffing | ForNodes | ForTasks | ForHost | Deliver
HeadReplies = Welcome | Activity | Acknowledged | Unsupported | Logs | Steered | TunnelOpen
ToClient = PoolStatus | Output | Tick | Stream | HeadReplies | NodeReplies
