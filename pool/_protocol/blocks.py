"""What the notebook asks of a worker, and what the worker answers.

These are pickled, and travel on the engine's shell channel. A payload too large for that channel
goes from mailbox to mailbox instead, and is `None` here.
"""

import pickle
import struct
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from pool._common.frames import Frame, format_frames
from pool._spmd.communicator import MessageCounts
from pool._spmd.meter import Trace
from pool._transport.addresses import Peer
from pool._transport.mailbox import SMALL_BYTES, Payload, size_of

# A value kept on a worker for a Composite: the block that made it, and its name there.
Slot: TypeAlias = tuple[int, str]
Inline: TypeAlias = list[bytearray] | None

# In a mailbox label, the source of what the notebook sends.
NOTEBOOK = -1
# The name under which a function and its arguments arrive, and its result is kept.
RESULT = "<call>"
# Before a request's pickle: its block's id, or 0. So even one that does not load can be answered.
REQUEST_HEADER = struct.Struct("<Q")


def inline(payload: Payload) -> Inline:
    return [bytearray(buffer) for buffer in payload] if size_of(payload) < SMALL_BYTES else None


class Ping(NamedTuple):
    """Asks whether a worker can be reached.

    Answered with itself. Until then, the controller may have no route to the engine.
    """

    identity: str


class Forget(NamedTuple):
    """Frees variables and entries. Not answered."""

    names: list[str]
    slots: list[Slot]
    all_other_slots: bool = False  # keep `slots`, and free the rest


class ClientEnvironment(NamedTuple):
    """The notebook's surroundings. Sent when they change."""

    cwd: str
    path: list[str]
    env: dict[str, str | None]
    peers: dict[int, Peer]
    notebook: Peer
    notebook_token: str


class Parcel(NamedTuple):
    """One value on its way in."""

    name: str
    content: Inline
    # Objects in it that the worker has already, as parts of other variables.
    present: list[tuple[str, int]]
    # Its own mutable parts: their ids in the notebook, and their places in the pickle's memo.
    parts: dict[int, int]
    forward: list[int]  # workers on this host that get it from this one
    optional: bool = False  # the block may not need it, so a failure to load it is no error


class Cell(NamedTuple):
    """A cell's code, and the names that it binds."""

    filename: str
    lines: list[str]
    code: bytes  # marshalled: the body, and the last expression or None
    assigns: frozenset[str] = frozenset()
    defines: frozenset[str] = frozenset()
    imports_all: bool = False


@dataclass
class Block:
    """Asks one worker to run its part of a block. Answered with `Done`."""

    id: int
    ranks: list[int]
    cell: Cell | None = None  # without one, the parcel named RESULT is called
    fetch: bool = False  # send the result back, and do not keep it
    context: ClientEnvironment | None = None
    imports: list[str] = field(default_factory=list)
    replays: list[str] = field(default_factory=list)  # earlier cells' import statements
    parcels: list[Parcel] = field(default_factory=list)
    composites: dict[str, Slot | None] = field(default_factory=dict)
    is_users: bool = False  # and not one of the pool's own, such as a Composite's read
    last_stopped: int = 0  # the last of the user's blocks that was stopped part-way
    comm_used_in: int = 0  # the last block that used `spmd.comm`, which is then made anew


def encode_request(request: Ping | Forget | Block) -> bytes:
    block = request.id if isinstance(request, Block) else 0
    return REQUEST_HEADER.pack(block) + pickle.dumps(request, 5)


class Summary(NamedTuple):
    """What a Composite shows of an entry without fetching it."""

    type: str
    shape: tuple[int, ...] | None = None
    dtype: str = ""
    device: str = ""
    literal: bytes | None = None  # the pickled value of a number or a short string


class Failure(NamedTuple):
    """An error on a worker, in a form that always unpickles."""

    doing: str  # empty while running the user's code
    type: str
    message: str
    frames: list[Frame]
    cause: str
    pickled: Inline

    @property
    def summary(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type

    def details(self) -> list[str]:
        """The lines that go beneath the summary."""
        lines = format_frames(self.frames)
        return [*lines, f"  after {self.cause}"] if self.cause else lines


class Waiting(NamedTuple):
    """Says what a rank waits for, so that a deadlock can be proved."""

    block: int
    source: int | None
    call: str
    counts: MessageCounts
    frames: list[Frame]


@dataclass
class Done:
    """One worker's answer to a `Block`."""

    block: int
    counts: MessageCounts = field(default_factory=MessageCounts)
    loaded: list[str] = field(default_factory=list)
    kept: dict[str, Summary] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)  # the rest of `kept` is as it was before
    defined: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    result: Inline = None
    failure: Failure | None = None
    was_read: bool = True  # False if the request itself did not load
    interrupted: bool = False
    used_comm: bool = False
    trace: Trace | None = None  # of a user's block
    gpu: str | None = None  # the UUID of the one that the worker computes on
    notes: list[str] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        return self.failure is None and not self.interrupted
