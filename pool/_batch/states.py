"""How a run is doing: its own word where it has given one, else its scheduler's."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from pool._common.errors import PoolError, SchedulerError
from pool._common.logs import tail
from pool._common.processes import is_alive
from pool._config import from_plain
from pool._schedulers import JobRequest, Scheduler, get_scheduler
from pool._schedulers.commands import read_notices
from pool._schedulers.pace import SLOWEST_SECONDS, Pace
from pool._state.jobs import mark_closed
from pool._state.pools import read_record
from pool._state.runs import Run, RunProgress, read_run

_TICK_SECONDS = 0.2
_SLOWEST_WITHOUT_SCHEDULER_SECONDS = 5.0
_FASTEST_FOR_THE_PANEL_SECONDS = 15.0
_STOP_SECONDS = 20

TURN = RunProgress("queued", "waiting for its turn")
BEGUN = RunProgress("running", "start-up")


def job_of(run: Run) -> tuple[Scheduler, JobRequest]:
    """Give a submitted run's scheduler, and the request for its job."""
    assert run.options is not None
    options = from_plain(run.options)
    arguments = ("-P", "-m", "pool._batch", str(run.folder))
    request = JobRequest(
        run.name, options, run.folder, Path(run.cwd), run.python, arguments, once=True
    )
    return get_scheduler(options.scheduler), request


def submit(run: Run) -> list[str]:
    """Queue the run's job, and return the site's notices about it."""
    scheduler, request = job_of(run)
    os.environ.update(scheduler.credentials(request.options))
    run.job_id = scheduler.submit(request)
    run.save()
    return read_notices(request)


def job_title(run: Run) -> str:
    """Say where a run runs, for a listing."""
    if run.options is None:
        return f"terminal on {run.host}"
    if run.options["scheduler"] == "local":
        return f"background on {run.host}"
    return f"{get_scheduler(run.options['scheduler']).title} job {run.job_id}"


def headline(run: Run, progress: RunProgress) -> str:
    """Say in a sentence how a run failed, or where it was cancelled."""
    verb = "was cancelled" if progress.state == "cancelled" else "failed"
    return f"{run.name} {verb} {progress.detail.rstrip('.')}."


def note_stop(run: Run, progress: RunProgress) -> None:
    """Say in a run's notebook why it stopped. Its cells show at most a KeyboardInterrupt."""
    if run.kernel_log.exists():  # or else the file is not this run's
        from pool._batch.notebooks import add_notice

        with contextlib.suppress(OSError, PoolError):
            add_notice(Path(run.output), f"The run {headline(run, progress)}")


def progress_of(run: Run) -> RunProgress:
    """Find out how a run is doing. A scheduler's silence is told in the detail."""
    try:
        return ask_about(run)
    except SchedulerError as error:
        return RunProgress((run.progress() or TURN).state, str(error))


def ask_about(run: Run) -> RunProgress:
    """Find out how a run is doing. Raises SchedulerError if its scheduler does not answer."""
    if ended := run.ending():
        return ended
    if run.job_id is None:
        has_creator = _creator_lives(run)
        run = read_run(run.folder)
        if run.job_id is None and has_creator:
            return run.progress() or TURN
        if run.job_id is None:
            return _conclude(run, "the command that started it was killed")
    scheduler, request = job_of(run)
    if not scheduler.remote and not run.is_here:
        return run.progress() or RunProgress("queued", f"only {run.host} can tell more")
    try:
        status = scheduler.status(request, run.job_id)
        if status.hopeless:
            scheduler.cancel(request, run.job_id)
            return _conclude(run, f"it can never start: {status.reason}")
    except SchedulerError as error:
        raise SchedulerError(f"{scheduler.title} does not answer: {error}") from error
    if status.state == "ended":
        return _conclude(run, status.reason)
    if status.state == "running":
        return run.progress() or (TURN if run.after else BEGUN)
    # A run that waits has no pool yet for that magic to act on.
    reason = (status.reason or "").replace("`%pool release`", f"{scheduler.title}'s own command")
    return RunProgress("queued", reason or status.state)


def _creator_lives(run: Run) -> bool:
    """Whether the run's creator lives.

    On another host that cannot be checked, so it is believed.
    """
    if not run.is_here:
        return True
    try:
        process = psutil.Process(run.pid)
        # A younger process has only inherited the number. The margin is for the clock's steps.
        return process.create_time() < run.created + 60 and is_alive(process)
    except psutil.Error:
        return False


def _conclude(run: Run, reason: str) -> RunProgress:
    """Record the end of a run whose process is gone, because schedulers forget."""
    os.listdir(run.folder)  # makes NFS look for the runner's last word
    if ended := run.ending():
        return ended
    last = run.progress()
    place = f"in {last.detail}" if last and last.state == "running" else "before it began"
    verdict = _verdict(run, place, reason)
    note_stop(run, verdict)  # first, so that the notebook of a run that has ended is final
    run.give_verdict(verdict)
    for name in run.pools() if run.job_id else ():
        try:
            record = read_record(name)
        except PoolError:
            continue
        if not record.closed and job_of(run)[0].remote:  # its head went with the job
            record.ending = f"the run {headline(run, verdict)}"
            mark_closed(record)
    return verdict


def _verdict(run: Run, place: str, reason: str) -> RunProgress:
    if run.cancel_mark.exists():
        return RunProgress("cancelled", place)
    state = "cancelled" if reason.startswith("cancelled") else "failed"
    return RunProgress(state, f"{place}: {reason}", tail(run.folder / "job.log", 15))


def explain_signal(run: Run, place: str) -> RunProgress:
    """For a job's runner that was signalled to stop: why, if the scheduler says so yet."""
    with contextlib.suppress(PoolError):
        run = read_run(run.folder)  # the runner may have read it before its job had an id
        scheduler, request = job_of(run)
        if ended := run.ending():
            return ended
        if run.job_id and (status := scheduler.status(request, run.job_id)).state == "ended":
            return _verdict(run, place, status.reason)
    return _verdict(run, place, f"its job was told to end. `pool jobs {run.name}` says why")


def _poll_of(run: Run) -> float | None:
    return run.options.get("poll") if run.options else None


def _slowest(run: Run) -> float:
    has_scheduler = run.options is not None and run.options["scheduler"] != "local"
    return SLOWEST_SECONDS if has_scheduler else _SLOWEST_WITHOUT_SCHEDULER_SECONDS


def seconds_between_questions(run: Run) -> float:
    """Pace the panel, which comes and goes: the older the run, the more seldom it asks."""
    backed_off = min((time.time() - run.created) / 2, _slowest(run))
    return max(backed_off, _FASTEST_FOR_THE_PANEL_SECONDS, _poll_of(run) or 0)


def watch(runs: Sequence[Run]) -> Iterator[dict[str, RunProgress]]:
    """Each run's progress, several times a second until all have ended.

    Only the runs' own files are read that often. Schedulers are asked with back-off, and the
    more seldom the more runs there are.
    """
    latest: dict[str, RunProgress] = {}
    read: dict[str, RunProgress | None] = {}
    paces = {run.name: Pace(_poll_of(run)) for run in runs}
    next_round = 0.0
    while True:
        may_ask, questions = time.monotonic() >= next_round, 0
        for run in runs:
            before, pace = latest.get(run.name), paces[run.name]
            if before and before.has_ended:
                continue
            own = run.ending() or run.progress()
            if may_ask and not own:
                pace.look_at(run.folder)
            if may_ask and not pace.seconds_left:
                now = latest[run.name] = progress_of(run)
                changed = before is not None and before.state != now.state
                pace.note_answer(changed=changed, slowest=_slowest(run))
                questions += 1
            elif own and own != read.get(run.name):
                latest[run.name] = own
            read[run.name] = own
        waiting = sum(not progress.has_ended for progress in latest.values())
        if may_ask:
            next_round = time.monotonic() + max(questions / 2, waiting / 50)
        yield latest
        if not waiting:
            return
        time.sleep(_TICK_SECONDS)


def cancel(runs: Sequence[Run]) -> None:
    """Stop these runs. Those that are running get time to save what they have."""
    living = [read_run(run.folder) for run in runs if not progress_of(run).has_ended]
    for run in living:
        run.cancel_mark.touch(0o600)
    deadline = time.monotonic() + _STOP_SECONDS
    # Queued ones go first, or they would start in the room that the others leave.
    for run in sorted(living, key=lambda run: run.progress() is not None):
        while run.progress() and not run.ending() and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
        if run.job_id is not None:
            scheduler, request = job_of(run)
            if scheduler.remote or run.is_here:
                scheduler.cancel(request, run.job_id)
        if run.job_id is not None or not run.progress():
            _conclude(run, "cancelled")
