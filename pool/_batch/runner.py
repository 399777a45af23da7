"""One run, from its turn to its last word."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from pool._batch import states
from pool._batch.console import RunConsole
from pool._batch.states import BEGUN, TURN, explain_signal, note_stop, watch
from pool._common.errors import PoolError
from pool._state.jobs import end_without_head
from pool._state.pools import read_record
from pool._state.runs import Run, RunProgress, read_run, runs_named

_CLOSE_SECONDS = 10
_TICK_SECONDS = 0.1
_SILENT_SECONDS = 3  # after which the runner of the last job counts as killed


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


def _pulse(run: Run) -> Path:
    """A file that grows while a job's runner is stopping, and is deleted when it has stopped."""
    return run.job_folder / "stopping"


@contextlib.contextmanager
def _renewing(run: Run, signals: Signals) -> Iterator[Callable[[], None]]:
    """Queue the next job as soon as this one is evicted, since the kill may not wait for saving.

    Yields a function that waits until that is decided.
    """
    renewer = threading.Thread(target=states.renew_after_signal, args=[run])
    has_begun, is_over = threading.Event(), threading.Event()

    def attend() -> None:
        while not is_over.wait(_TICK_SECONDS):
            if signals.received is not None:
                with contextlib.suppress(OSError), _pulse(run).open("ab") as file:
                    file.write(b".")
                if not has_begun.is_set():
                    renewer.start()
                    has_begun.set()

    def settle() -> None:
        if run.renewals_left and signals.received is not None:
            has_begun.wait()
            renewer.join()

    if not run.renewals_left:
        yield settle
        return
    (attendant := threading.Thread(target=attend)).start()
    try:
        yield settle
    finally:
        is_over.set()
        attendant.join()
        _pulse(run).unlink(missing_ok=True)


def take_over(run: Run, renewals: int) -> Run | None:
    """In a further job: wait until the run is this job's alone. None if it has ended meanwhile."""
    while (run := read_run(run.folder)).renewals < renewals:
        if run.ending() or states.await_renewal(run).has_ended:
            return None
        time.sleep(_TICK_SECONDS)
    pulse, seen = _pulse(replace(run, renewals=renewals - 1)), None
    with contextlib.suppress(FileNotFoundError):
        while seen != (seen := pulse.read_bytes()):
            time.sleep(_SILENT_SECONDS)
    return None if run.ending() else run


def carry_out(run: Run, signals: Signals, echo: Callable[[str], None] | None = None) -> RunProgress:
    """Wait for a run's turn, execute it, and record how it ended."""

    def must_stop() -> bool:
        return signals.received is not None or run.cancel_mark.exists()

    def job_was_signalled() -> bool:
        return run.options is not None and signals.received is not None

    for name in reversed(run.after):
        run.report(TURN)
        for _ in watch(runs_named(name)):
            if must_stop():
                break
    outcome = RunProgress("cancelled", states.place_of_waiting(run))
    with _renewing(run, signals) as settle_renewal:
        if not must_stop():
            run.report(BEGUN)
            with _console(run, echo) as console:
                if run.renewals:
                    console.write(f"Starting again from the first cell: {states.job_title(run)}.")
                outcome = _execute(run, console, must_stop)
                if outcome.state == "cancelled":
                    settle_renewal()
                    by_job = job_was_signalled()
                    note_stop(run, explain_signal(run, outcome.detail) if by_job else outcome)
                _close_pools(run, awaits_heads=job_was_signalled())
                console.end_cell()
                if outcome.state == "finished" and not run.pools() and (run.profile or run.flags):
                    console.write("The notebook opened no pool, so no workers were started.")
        # Only the scheduler knows why it sent a signal: a time limit, say.
        if outcome.state != "cancelled" or not job_was_signalled():
            run.report(outcome)
        settle_renewal()
    return outcome


def _execute(run: Run, console: RunConsole, must_stop: Callable[[], bool]) -> RunProgress:
    from pool._batch.execution import execute

    try:
        return execute(run, console, must_stop)
    except OSError as error:
        advice = "Check that its folder exists here and has room, then run the notebook again."
        return RunProgress("failed", "while saving", f"Cannot save {run.output}: {error}. {advice}")


def _close_pools(run: Run, *, awaits_heads: bool) -> None:
    """See that the run's pools have closed.

    A pool closes when its kernel goes, which takes a moment that a job's end would not leave.
    `awaits_heads` is for a job that is ending, whose records others may have marked as closed.
    """
    deadline = time.monotonic() + _CLOSE_SECONDS + states.grace_of(run)
    for name in run.pools():
        with contextlib.suppress(PoolError):
            if (record := read_record(name)).keep:
                continue
            while (
                record.is_open or (awaits_heads and record.head())
            ) and time.monotonic() < deadline:
                time.sleep(0.05)
                record = read_record(name)
            if not record.closed:
                end_without_head(name, f"the run {run.name} ended")
