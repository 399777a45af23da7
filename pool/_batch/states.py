"""How a run is doing: its own word where it has given one, else its scheduler's."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from pool._batch import renewal
from pool._batch.renewal import job_of
from pool._common.errors import PoolError, SchedulerError
from pool._common.logs import tail
from pool._common.processes import is_alive
from pool._common.ranks import plural
from pool._config import from_plain
from pool._schedulers import JobStatus, get_scheduler
from pool._schedulers.commands import read_notices
from pool._schedulers.pace import SLOWEST_SECONDS, Pace
from pool._state.jobs import mark_closed
from pool._state.pools import PoolRecord, read_record, write_private
from pool._state.runs import Run, RunProgress, read_run

_TICK_SECONDS = 0.2
_SLOWEST_WITHOUT_SCHEDULER_SECONDS = 5.0
_FASTEST_FOR_THE_PANEL_SECONDS = 15.0
_STOP_SECONDS = 20

TURN = RunProgress("queued", "waiting for its turn")
BEGUN = RunProgress("running", "start-up")
_RENEWING = RunProgress("queued", "its next job is being submitted")


def submit(run: Run) -> list[str]:
    """Queue the run's job, and return the site's notices about it."""
    scheduler, request = job_of(run)
    os.environ.update(scheduler.credentials(request.options))
    if run.renewals_left:
        write_private(run.environment, dict(os.environ))
    run.job_id = scheduler.submit(request)
    run.save()
    return read_notices(request)


def job_title(run: Run) -> str:
    """Say where a run runs, for a listing."""
    if run.options is None:
        return f"terminal on {run.host}"
    if run.options["scheduler"] == "local":
        return f"background on {run.host}"
    job = f"{get_scheduler(run.options['scheduler']).title} job {run.job_id}"
    return f"{job}, {plural(run.renewals_left, 'renewal')} left" if "renew" in run.options else job


def headline(run: Run, progress: RunProgress) -> str:
    """Say in a sentence how a run failed, or where it was cancelled."""
    verb = "was cancelled" if progress.state == "cancelled" else "failed"
    return f"{run.name} {verb} {progress.detail.rstrip('.')}."


def note_stop(run: Run, progress: RunProgress) -> None:
    """Say in a run's notebook why it stopped. Its cells show at most a KeyboardInterrupt."""
    if run.kernel_log.exists():  # or else the file is not this run's
        from pool._batch.notebooks import add_notice

        text = headline(run, progress) if progress.has_ended else f"{run.name} {progress.detail}."
        with contextlib.suppress(OSError, PoolError):
            add_notice(Path(run.output), f"The run {text}")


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
    run = run.latest()
    if run.job_id is None:
        has_creator = _creator_lives(run)
        run = read_run(run.folder)
        if run.job_id is None and has_creator:
            return run.progress() or TURN
        if run.job_id is None:
            return _conclude(run, "the command that started it was killed")
    if renewal.is_claimed(run):
        return await_renewal(run)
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
    if renewal.is_due(run, status):
        return _renew(run, status)
    if status.state == "ended":
        return await_renewal(run) if renewal.is_claimed(run) else _conclude(run, status.reason)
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


def _renew(run: Run, status: JobStatus) -> RunProgress:
    os.listdir(run.folder)  # makes NFS look for the runner's last word
    if ended := run.ending():
        return ended
    try:
        renewed = renewal.queue_next(run)
    except (PoolError, OSError) as error:
        return _conclude(run, f"{status.reason}, and its next job was not queued.\n{error}")
    if renewed is None:
        return _RENEWING
    _mark_pools_closed(run, f"the job of the run {run.name} ended: {status.reason}")
    return RunProgress("queued", f"after {status.reason}, it goes on in {job_title(renewed)}")


def await_renewal(run: Run) -> RunProgress:
    """How a run is doing whose next job another process has set out to queue."""
    try:
        renewal.require_live_claim(run)
    except PoolError as error:
        return _conclude(run, f"its next job was not queued.\n{error}")
    return _RENEWING


def renew_after_signal(run: Run) -> None:
    """For a job's runner that was signalled to stop: queue the next job if this one is evicted."""
    with contextlib.suppress(PoolError, OSError):  # an onlooker may yet do it
        if status := _own_status(run):
            status = renewal.after_signal(status)
            if renewal.is_due(run, status):
                _renew(run, status)


def _own_status(run: Run) -> JobStatus | None:
    """The status of a runner's own job. None once the run has moved on to another."""
    now = read_run(run.folder)  # the runner may have read it before its job had an id
    if now.job_id is None or now.renewals != run.renewals:
        return None
    scheduler, request = job_of(now)
    return scheduler.status(request, now.job_id)


def _conclude(run: Run, reason: str) -> RunProgress:
    """Record the end of a run whose process is gone, because schedulers forget."""
    os.listdir(run.folder)  # makes NFS look for the runner's last word
    if ended := run.ending():
        return ended
    last = run.progress()
    place = f"in {last.detail}" if last and last.state == "running" else place_of_waiting(run)
    verdict = _verdict(run, place, reason)
    note_stop(run, verdict)  # first, so that the notebook of a run that has ended is final
    run.give_verdict(verdict)
    _mark_pools_closed(run, f"the run {headline(run, verdict)}")
    return verdict


def place_of_waiting(run: Run) -> str:
    return "between two of its jobs" if run.renewals else "before it began"


def _mark_pools_closed(run: Run, ending: str) -> None:
    for record in records_of(run):
        # Its head went with the job.
        if not record.closed and run.options is not None and job_of(run)[0].remote:
            record.ending = ending
            mark_closed(record)


def records_of(run: Run) -> Iterator[PoolRecord]:
    """The records of the pools that a run has used, as far as they can be read."""
    for name in run.pools():
        with contextlib.suppress(PoolError):
            yield read_record(name)


def grace_of(run: Run) -> float:
    """The seconds that a run's workers have to clean up."""
    return max((from_plain(record.options).grace for record in records_of(run)), default=0)


def _verdict(run: Run, place: str, reason: str) -> RunProgress:
    if run.cancel_mark.exists():
        return RunProgress("cancelled", place)
    state = "cancelled" if reason.startswith("cancelled") else "failed"
    if run.renewals and not run.renewals_left and JobStatus("ended", reason).was_evicted:
        reason += ", with no renewals left. To go on, submit it again"
    return RunProgress(state, f"{place}: {reason}", tail(run.job_folder / "job.log", 15))


def explain_signal(run: Run, place: str) -> RunProgress:
    """For a job's runner that was signalled to stop: why, if the scheduler says so yet."""
    with contextlib.suppress(PoolError):
        if ended := run.ending():
            return ended
        if renewal.is_claimed(run):
            return RunProgress("queued", f"lost its job {place}, and goes on in another")
        if (status := _own_status(run)) and status.state == "ended":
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
    renewals = {run.name: run.renewals for run in runs}
    next_round = 0.0
    while True:
        may_ask, questions = time.monotonic() >= next_round, 0
        for run in runs:
            if (before := latest.get(run.name)) and before.has_ended:
                continue
            if (run := run.latest()).renewals != renewals[run.name]:
                renewals[run.name], paces[run.name] = run.renewals, Pace(_poll_of(run))
            pace = paces[run.name]
            own = run.ending() or run.progress()
            if may_ask and not own:
                pace.look_at(run.job_folder)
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
    living = [run for run in runs if not progress_of(run).has_ended]
    for run in living:
        run.cancel_mark.touch(0o600)
    living = [read_run(run.folder) for run in living]  # after the mark, none gets another job
    deadline = time.monotonic() + _STOP_SECONDS + max(map(grace_of, living), default=0)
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
