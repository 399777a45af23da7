"""What an engine does with a ticket: claim tasks, run them, and report."""

import contextlib
import signal
import sys
import time
from functools import cache, partial
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from pool._serialization.pickling import pack
from pool._tasks.loans import Loan, lent, unpack_on_loan
from pool._tasks.protocol import Claim, Ended, Home, Order, TicketUsed
from pool._tasks.worker.channel import Line, NotebookGone, line_to
from pool._transport.mailbox import Payload
from pool._worker import gpu, state
from pool._worker.errors import describe_error
from pool._worker.forks import ending_forks
from pool._worker.output import Publisher

# A ticket costs several times what a claim does, so it is good for more than one short task.
_TURN_SECONDS = 1.0


@cache
def _publisher() -> Publisher:
    return Publisher(state.worker.console)


def serve(home: Home) -> None:
    # The engine undoes all this after the request. SIGINT would be meant for a block.
    signal.signal(signal.SIGINT, lambda *_: None)
    console, shell = state.worker.console, InteractiveShell.instance()
    sys.stdout, sys.stderr = console.streams
    shell.display_pub = _publisher()

    line = line_to(home)
    line.accept_cancellation()
    claim = Claim(state.worker.settings.rank, shell.kernel.session.session, line.peer)  # type: ignore[attr-defined]
    with contextlib.suppress(NotebookGone):
        order, payload = line.ask(TicketUsed(claim))
        deadline = time.monotonic() + _TURN_SECONDS
        while isinstance(order, Order):
            _Run(line, order, shell).report(payload)
            # The engine flushes them, and would never end this request if that failed.
            sys.stdout, sys.stderr = console.streams
            if time.monotonic() > deadline:
                break
            order, payload = line.ask(claim)


class _Share:
    """What a loop's tasks have in common, loaded once on each worker."""

    def __init__(self, value: Any, loans: list[Loan]) -> None:
        self.value = value
        self.loans = loans

    def changed(self) -> list[str]:
        names: list[str] = self.value.changed()
        return names


class _Run:
    def __init__(self, line: Line, order: Order, shell: InteractiveShell) -> None:
        self._line = line
        self._order = order
        self._shell = shell
        self._doing = ""

    def report(self, payload: Payload) -> None:
        line, failure, result = self._line, None, None
        line.task, line.position = self._order.task, None
        try:
            with ending_forks(state.worker.console), gpu.on_own_device():
                result = line.exposed(partial(self._perform, payload))
        except BaseException as error:
            failure = describe_error(error, "task", self._doing, self._line.home.token)
        line.task = 0
        state.worker.surroundings.note_imports()
        state.worker.console.flush()
        line.send(Ended(self._order.task, failure, line.position), result)

    def _perform(self, payload: Payload) -> Payload:
        line, loop, surroundings = self._line, self._order.loop, state.worker.surroundings
        if loop not in line.loaded:
            for note in surroundings.follow(self._order.context):
                print(f"This worker {note}.", file=sys.stderr)
            self._doing = "reloading an edited module"
            surroundings.reload_edited()
        self._doing = "loading the function and what it uses"
        share = _Share(None, []) if loop is None else self._load(loop)
        work, loans = unpack_on_loan(payload)
        self._doing = ""
        # The loop's methods come last: they are the ones whose globals are watched.
        with lent([*loans, *share.loans]):
            try:
                result = work(line, share.value)
                gpu.finish()
            finally:
                self._shell.events.trigger("post_execute")  # matplotlib shows its figures
            self._doing = "sending the result to the notebook"
            return pack(result, None, line.home.token)

    def _load(self, loop: int) -> _Share:
        line = self._line
        if loop not in line.loaded:
            label, payload = line.shares[loop]
            line.loaded[loop] = _Share(
                *unpack_on_loan(payload if label.handle is None else label.handle.attach())
            )
        share: _Share = line.loaded[loop]
        return share
