"""What the notebook and the workers say about tasks. These are labels of mailbox messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pool._protocol.blocks import ClientEnvironment, Failure
from pool._transport.addresses import Peer
from pool._transport.shared_memory import Handle


class ClientAddress(NamedTuple):
    """How a worker finds the notebook."""

    peer: Peer
    token: str


class Seed(NamedTuple):
    """The seed of a task's random numbers.

    `stream` tells apart the loops and futures that draw on one seed.
    """

    value: int
    stream: str


# From the notebook


class Share(NamedTuple):
    """What all of a loop's tasks need. Without a handle, it is the message's payload."""

    loop: int
    handle: Handle | None


class RunTask(NamedTuple):
    """Answers a claim. The payload is a function, which is called with what its loop shares."""

    task: int
    loop: int | None
    context: ClientEnvironment


class Proceed(NamedTuple):
    """Answers a `Reached`, or a claim for which there is no task."""


class Cancel(NamedTuple):
    """Stops the task that a worker runs."""

    task: int


class EndLoop(NamedTuple):
    """The loop is over. Answered with `LoopEnded`."""

    loop: int


# From a worker


class Claim(NamedTuple):
    """A worker asks for a task."""

    rank: int
    identity: str  # the engine's
    peer: Peer


class TicketUsed(NamedTuple):
    """The first claim made with a ticket."""

    claim: Claim


class Reached(NamedTuple):
    """A task that was lost once says which iteration is next, in case that is the killer."""

    task: int
    position: int


class Ended(NamedTuple):
    """A task is over. Without a failure, the payload is the result."""

    task: int
    failure: Failure | None
    position: int | None


class LoopEnded(NamedTuple):
    """A worker has dropped a loop's share, and says what it changed."""

    loop: int
    rank: int
    changed: list[str]


class Put(NamedTuple):
    """The payload is a value for a queue."""

    queue: int


class ChunkResult(NamedTuple):
    """What the first `done` iterations of a chunk gave."""

    done: int
    seconds: float
    results: Any
    changed: list[str]  # names whose values changed on the worker only
    failures: Sequence[tuple[int, Failure]] = ()  # by position; `results` leaves those out
