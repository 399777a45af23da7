"""What an engine does with a ticket: claim tasks, run them, and report."""

import contextlib
import signal
import sys
import time
from functools import cache, partial
from typing import Any, NamedTuple

from IPython.core.interactiveshell import InteractiveShell

from pool._serialization.pickling import pack
from pool._tasks.loans import Loan, lent, unpack_on_loan
from pool._tasks.protocol import Claim, ClientAddress, Ended, RunTask, TicketUsed
from pool._tasks.worker.channel import NotebookGone, TaskChannel, channel_to
from pool._transport.mailbox import Payload
from pool._worker import gpu, state
from pool._worker.errors import describe_error
from pool._worker.forks import ending_forks
from pool._worker.output import Publisher

# A ticket costs several times what a claim does, so it is good for more than one short task.
_TURN_SECONDS = 1.0


@cache
def _publisher() -> Publisher:
    return Publisher(state.worker.output)


def serve(home: ClientAddress) -> None:
    # The engine undoes all this after the request. SIGINT would be meant for a block.
    signal.signal(signal.SIGINT, lambda *_: None)
    output, shell = state.worker.output, InteractiveShell.instance()
    sys.stdout, sys.stderr = output.streams
    shell.display_pub = _publisher()

    channel = channel_to(home)
    channel.accept_cancellation()
    claim = Claim(state.worker.settings.rank, state.worker.identity, channel.peer)
    with contextlib.suppress(NotebookGone):
        order, payload = channel.ask(TicketUsed(claim))
        deadline = time.monotonic() + _TURN_SECONDS
        while isinstance(order, RunTask):
            _Run(channel, order, shell).report(payload)
            # The engine flushes them, and would never end this request if that failed.
            sys.stdout, sys.stderr = output.streams
            if time.monotonic() > deadline:
                break
            order, payload = channel.ask(claim)


class _Share(NamedTuple):
    """What a loop's tasks have in common, loaded once on each worker."""

    value: Any
    loans: list[Loan]


class _Run:
    """Runs one task and reports its end."""

    def __init__(self, channel: TaskChannel, order: RunTask, shell: InteractiveShell) -> None:
        self._channel = channel
        self._order = order
        self._shell = shell
        self._doing = ""

    def report(self, payload: Payload) -> None:
        channel, failure, result = self._channel, None, None
        channel.task, channel.position = self._order.task, None
        try:
            with ending_forks(state.worker.output), gpu.on_own_device():
                result = channel.exposed(partial(self._perform, payload))
        except BaseException as error:
            failure = describe_error(error, "task", self._doing, self._channel.home.token)
        channel.task = 0
        state.worker.environment.note_imports()
        state.worker.output.flush()
        channel.send(Ended(self._order.task, failure, channel.position), result)

    def _perform(self, payload: Payload) -> Payload:
        channel, loop, environment = self._channel, self._order.loop, state.worker.environment
        if loop not in channel.loaded:
            for note in environment.follow(self._order.context):
                print(f"This worker {note}.", file=sys.stderr)
            self._doing = "reloading an edited module"
            environment.reload_edited()
        self._doing = "loading the function and what it uses"
        share = _Share(None, []) if loop is None else self._load(loop)
        work, loans = unpack_on_loan(payload)
        self._doing = ""
        # The loop's methods come last: they are the ones whose globals are watched.
        with lent([*loans, *share.loans]):
            try:
                result = work(channel, share.value)
                gpu.finish()
            finally:
                self._shell.events.trigger("post_execute")  # matplotlib shows its figures
            self._doing = "sending the result to the notebook"
            return pack(result, None, channel.home.token)

    def _load(self, loop: int) -> _Share:
        channel = self._channel
        if loop not in channel.loaded:
            label, payload = channel.shares[loop]
            channel.loaded[loop] = _Share(
                *unpack_on_loan(payload if label.handle is None else label.handle.attach())
            )
        share: _Share = channel.loaded[loop]
        return share
