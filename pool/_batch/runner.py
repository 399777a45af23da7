"""One run, from its turn to its last word."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator

from pool._batch.console import RunConsole
from pool._batch.states import BEGUN, TURN, explain_signal, note_stop, watch
from pool._common.errors import PoolError
from pool._state.jobs import end_without_head
from pool._state.pools import read_record
from pool._state.runs import Run, RunProgress, runs_named

_CLOSE_SECONDS = 10


class Signals:
    """Notes a request to stop, so that the notebook is saved first."""

    def __init__(self) -> None:
        self.received: int | None = None
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._note)

    def _note(self, number: int, _: object) -> None:
        self.received = number


@contextlib.contextmanager
def _console(run: Run, echo: Callable[[str], None] | None) -> Iterator[RunConsole]:
    with run.console.open("ab", buffering=0) as log:

        def write(text: str) -> None:
            # Neither a full disk nor a closed terminal is a reason to lose the computation.
            with contextlib.suppress(OSError):
                log.write(f"{text}\n".encode(errors="backslashreplace"))
            with contextlib.suppress(OSError):
                if echo:
                    echo(text)

        yield RunConsole(run, write)


def carry_out(run: Run, signals: Signals, echo: Callable[[str], None] | None = None) -> RunProgress:
    """Wait for a run's turn, execute it, and record how it ended."""

    def must_stop() -> bool:
        return signals.received is not None or run.cancel_mark.exists()

    for name in reversed(run.after):
        run.report(TURN)
        for _ in watch(runs_named(name)):
            if must_stop():
                break
    outcome = RunProgress("cancelled", "before it began")
    if not must_stop():
        run.report(BEGUN)
        with _console(run, echo) as console:
            outcome = _execute(run, console, must_stop)
            if outcome.state == "cancelled":
                by_job = run.options is not None and signals.received is not None
                note_stop(run, explain_signal(run, outcome.detail) if by_job else outcome)
            _close_pools(run)
            console.end_cell()
            if outcome.state == "finished" and not run.pools() and (run.profile or run.flags):
                console.write("The notebook opened no pool, so no workers were started.")
    # Only the scheduler knows why it sent a signal: a time limit, say.
    if run.options is None or signals.received is None or outcome.state == "finished":
        run.report(outcome)
    return outcome


def _execute(run: Run, console: RunConsole, must_stop: Callable[[], bool]) -> RunProgress:
    from pool._batch.execution import execute

    try:
        return execute(run, console, must_stop)
    except OSError as error:
        advice = "Check that its folder exists here and has room, then run the notebook again."
        return RunProgress("failed", "while saving", f"Cannot save {run.output}: {error}. {advice}")


def _close_pools(run: Run) -> None:
    """See that the run's pools have closed.

    A pool closes when its kernel goes, which takes a moment that a job's end would not leave.
    """
    deadline = time.monotonic() + _CLOSE_SECONDS
    for name in run.pools():
        with contextlib.suppress(PoolError):
            if (record := read_record(name)).keep:
                continue
            while record.is_open and time.monotonic() < deadline:
                time.sleep(0.05)
                record = read_record(name)
            if not record.closed:
                end_without_head(name, f"the run {run.name} ended")
