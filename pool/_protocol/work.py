"""What the owner asks of a worker, and what the worker answers.

These travel by way of the head and the worker's supervisor, which do not open them. A large
payload goes apart, from mailbox to mailbox or in pieces, and is `None` here.
"""

import pickle
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import Struct, field

from pool._common.frames import Frame, format_frames
from pool._protocol.messages import ANSWER_HEADER, LAST_BLOCK_ID, REQUEST_HEADER, encode, plain
from pool._spmd.communicator import MessageCounts
from pool._spmd.meter import Trace
from pool._transport.addresses import Peer
from pool._transport.mailbox import SMALL_BYTES, Payload, size_of
from pool._transport.pieces import Piece
from pool._transport.shared_memory import Handle

# A value kept on a worker for a Composite: the block that made it, and its name there.
Slot: TypeAlias = tuple[int, str]
Inline: TypeAlias = list[bytearray] | None

# A mailbox label is the work's id, one of these or the sender's rank in a block, and a subject.
FROM_NOTEBOOK, TO_NOTEBOOK = -1, -2
# The name under which a function and its arguments arrive, and its result is kept.
RESULT = "<call>"
# The name under which a task gets what all of its loop's tasks need.
SHARE = "<share>"
# Blocks run in the order of their ids. All other work has ids from here on, and no order.
FIRST_TASK_ID = LAST_BLOCK_ID + 1
NO_MESSAGES = MessageCounts()


def replaced_slot(block: int, name: str) -> Slot:
    return block, f"{name} before"


def last_block_of_owner(task: int) -> int:
    """The last id that a block of that task's owner can have. It is abandoned when that goes."""
    return ((((task - FIRST_TASK_ID) >> 40) + 1) << 32) - 1


def inline(payload: Payload) -> Inline:
    return [bytearray(buffer) for buffer in payload] if size_of(payload) < SMALL_BYTES else None


class _Message(Struct, tag=True, omit_defaults=True):
    """Only the owner's own release reads these, so their fields may change."""


class Debugging(NamedTuple):
    """How the notebook debugs, profiles and logs."""

    has_keyboard: bool
    profiles: bool
    levels: dict[str, int]  # of the loggers that have one
    disabled_up_to: int  # as by `logging.disable`


class ClientEnvironment(NamedTuple):
    """The notebook's surroundings. Sent when they change, as a pickle: not all paths are text."""

    cwd: str
    path: list[str]
    env: dict[str, str | None]
    peers: dict[int, Peer]
    notebook: Peer
    notebook_token: str
    modules: dict[str, str]  # the file of each local module that it has imported
    reloads: dict[str, int]  # how often it has reloaded each module
    authkey: bytes  # multiprocessing's
    is_far: bool  # its mailbox cannot be reached
    is_kept: bool  # a task's result may be for a later owner
    debugging: Debugging
    ends: float | None  # when running code is stopped
    is_renewed: bool  # then, so it is stopped on time, and a write that has begun may finish


class Stored(Struct, array_like=True):
    """Stands for large buffers that several tasks may use.

    Without a handle, the head sends them ahead of a worker's first such task, as `Mail`.
    """

    number: int
    digests: list[bytes]
    handle: Handle | None


class Parcel(Struct, omit_defaults=True):
    """One value on its way in."""

    name: str
    content: list[bytearray | Stored] | None
    # Objects in it that the worker has already, as parts of other variables.
    present: list[tuple[str, int]] = field(default_factory=list)
    # Its own mutable parts: their ids in the notebook, and their places in the pickle's memo.
    parts: dict[int, int] = field(default_factory=dict)
    # By the rank that gets it from the notebook: the workers on its host that it passes it on to.
    forward: dict[int, list[int]] = field(default_factory=dict)
    optional: bool = False  # the block may not need it, so a failure to load it is no error
    fingerprint: bytes = b""  # of a variable
    digests: list[bytes] = field(default_factory=list)  # of its buffers, if they are known
    pieces: int = 1  # how many of its first buffers make up the pickle's stream


class Inputs(Struct, omit_defaults=True):
    """What a worker must take into its namespace before some work."""

    imports: list[str] = field(default_factory=list)
    replays: list[str] = field(default_factory=list)  # earlier cells' import statements
    parcels: list[Parcel] = field(default_factory=list)
    composites: dict[str, Slot | None] = field(default_factory=dict)


class Cell(NamedTuple):
    """A cell's code, and the names that it binds."""

    filename: str
    lines: list[str]
    code: bytes  # marshalled: the body, and the last expression or None
    assigns: frozenset[str] = frozenset()
    defines: frozenset[str] = frozenset()
    imports_all: bool = False


# To a worker


class Forget(_Message):
    """Frees variables, entries and stored buffers. Not answered."""

    names: list[str] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)
    stored: list[int] = field(default_factory=list)
    all_else: bool = False  # keep `slots`, and free all other entries


class Mail(_Message):
    """A piece of a parcel for that work, or with no work, of stored buffers. Not answered."""

    work: int
    subject: str | int
    piece: Piece


class WriteCarried(_Message):
    """From the supervisor: write all that the next job's worker needs. Not answered."""

    folder: str


class Work(_Message, kw_only=True):
    """A request that is answered with `Done`. A worker does one at a time, in order of arrival."""

    id: int
    context: bytes | None = None  # a `ClientEnvironment`, if the worker lacks the latest


class Ping(Work):
    """Asks whether a worker is free of an earlier owner's work."""


class Fetch(Work):
    """Asks for a Composite's entry."""

    slot: Slot


class Block(Work):
    """Asks a worker to run its part of a block."""

    ranks: list[int]
    inputs: Inputs
    cell: Cell | None = None  # without one, the parcel named RESULT is called
    fetch: bool = False  # send the result back, and do not keep it
    is_users: bool = False  # and not one of the pool's own, such as a doctor's
    last_stopped: int = 0  # the last of the user's blocks that was stopped part-way
    comm_used_in: int = 0  # the last block that used `spmd.comm`, which is then made anew


class RunTask(Work):
    """Asks a worker to run a future's call, or a chunk of a loop."""

    call: Parcel
    surroundings: int  # the number under which its `ClientEnvironment` is stored
    loop: int = 0
    share: Parcel | None = None
    # By ranks: for code that blocks defined, and for the task's time only.
    inputs: list[tuple[list[int], Inputs]] = field(default_factory=list)
    has_loops_inputs: bool = False  # so a worker loads them once


class CheckLoop(Work):
    """Ends the loop with this id, and asks which of its variables have changed on the worker.

    A worker gives that answer unasked, before it turns to other work.
    """


class PostMortem(Work):
    """Opens the debugger on the frames of an error. It ends when it is abandoned."""

    key: int


class Command(Work):
    """A line for the debugger. It is part of the stopped work, and has that one's id and `Done`."""

    line: str


class LookUp(Work):
    """Asks about an expression, for the editor."""

    expression: str
    wants: Literal["members", "keys", "help"]
    typed: str  # the start of the member or key
    detail: int  # of the help
    composites: dict[str, Slot]


# From a worker


class Summary(NamedTuple):
    """What a Composite shows of an entry without fetching it."""

    type: str
    shape: tuple[int, ...] | None = None
    dtype: str = ""
    device: str = ""
    literal: bytes | None = None  # the pickled value of a number or a short string


class Place(NamedTuple):
    """Where the frames of an error are kept for the debugger."""

    rank: int
    key: int


class Failure(NamedTuple):
    """An error on a worker, in a form that always unpickles."""

    doing: str  # empty while running the user's code
    type: str
    message: str
    frames: list[Frame]
    cause: str
    pickled: Inline
    place: Place | None = None

    @property
    def summary(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type

    def details(self) -> list[str]:
        """The lines that go beneath the summary."""
        lines = format_frames(self.frames)
        return [*lines, f"  after {self.cause}"] if self.cause else lines


class Waiting(_Message):
    """Says what a rank waits for, so that a deadlock can be proved."""

    id: int
    source: int | None
    call: str
    counts: MessageCounts
    frames: list[Frame]


class Reached(_Message):
    """A task that was lost once says which iteration is next, in case that is the killer.

    From a block, it says that the block has called `spmd.restore`.
    """

    id: int
    position: int


class Put(_Message):
    """A piece of a value for a queue of the process with that token."""

    token: str
    queue: int
    piece: Piece


class ResultPiece(_Message):
    """A piece of a large result, if it cannot come by mailbox."""

    id: int
    piece: Piece


class Done(_Message):
    """One worker's answer to some `Work`."""

    id: int
    result: Inline = None
    is_mailed: bool = False  # the result comes apart
    failure: Failure | None = None
    interrupted: bool = False
    was_read: bool = True  # False if the request itself could not be read
    loaded: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Of a block
    counts: MessageCounts = NO_MESSAGES
    kept: dict[str, Summary] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)  # the rest of `kept` is as it was before
    defined: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    # By each variable that was sent again: its entry under `replaced_slot`, and whether that is an
    # earlier copy which this worker had changed.
    replaced: dict[str, tuple[Summary, bool]] = field(default_factory=dict)
    was_told_to_stop: bool = False  # though it may have caught the interrupt, and ended well
    used_comm: bool = False
    left_group: bool = False  # PyTorch's, which earlier blocks had made
    trace: Trace | None = None  # of a user's block
    gpu: str | None = None  # the UUID of the one that the worker computes on
    # Of a task
    position: int | None = None  # of the iteration that failed, within its chunk
    changed: list[str] = field(default_factory=list)  # on the worker only

    @property
    def succeeded(self) -> bool:
        return self.failure is None and not self.interrupted


Order = Forget | Mail | WriteCarried
Request = Order | Ping | Fetch | Block | RunTask | CheckLoop | PostMortem | Command | LookUp
Answer = Waiting | Reached | Put | ResultPiece | Done


def _pickle_counts(value: Any) -> object:
    """Message counts hold the user's tags, which may be any hashable value."""
    return pickle.dumps(value, 5) if isinstance(value, MessageCounts) else plain(value)


def encode_request(request: Order | Work) -> bytes:
    return REQUEST_HEADER.pack(request.id if isinstance(request, Work) else 0) + encode(request)


def encode_answer(answer: Answer) -> bytes:
    header = ANSWER_HEADER.pack(getattr(answer, "id", 0), isinstance(answer, Done))
    return header + encode(answer, _pickle_counts)


def decode_answer(data: bytes) -> Answer:
    answer: Answer = _decode_answer(memoryview(data)[ANSWER_HEADER.size :])
    return answer


decode_request = msgspec.msgpack.Decoder(Request).decode
_decode_answer = msgspec.msgpack.Decoder(Answer, dec_hook=lambda _, own: pickle.loads(own)).decode
