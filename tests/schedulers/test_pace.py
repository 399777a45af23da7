"""How often a scheduler is asked, by a clock that only sleeping moves."""

import asyncio
import time
from itertools import pairwise

import pytest

from pool._batch import states
from pool._common.errors import SchedulerError
from pool._config import resolve, to_plain
from pool._head.jobs import JobWatch
from pool._schedulers import JobRequest, JobStatus
from pool._schedulers.slurm.batch import SlurmScheduler
from pool._state.runs import Run


class Queue:
    """A job that waits until `start` and fails at `end`, and writes to its log at both."""

    def __init__(self):
        self.now, self.asked, self.log = 0.0, [], None
        self.start = self.end = 600.0
        self.is_chatty = False

    def sleep(self, seconds):
        self.now += seconds
        if self.now >= self.start:
            size = int(self.now * 10) if self.is_chatty else 1 + (self.now >= self.end)
            self.log.write_text("x" * size)

    def status(self, request, job_id):
        self.asked.append(self.now)
        if self.now >= self.end:
            return JobStatus("ended", "exit code 1")
        return JobStatus("running" if self.now >= self.start else "queued")

    @property
    def gaps(self):
        return [later - earlier for earlier, later in pairwise(self.asked)]


@pytest.fixture
def queue(monkeypatch):
    queue, real_sleep = Queue(), asyncio.sleep

    async def sleep(seconds):
        queue.sleep(max(seconds, 0.001))
        await real_sleep(0)

    monkeypatch.setattr(time, "monotonic", lambda: queue.now)
    monkeypatch.setattr(time, "sleep", queue.sleep)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr(SlurmScheduler, "status", queue.status)
    return queue


def watch_of(folder, **options):
    request = JobRequest("a", resolve("slurm", 1, options), folder, folder, "python", ())
    watch = JobWatch(0, request, [0], lambda: None)
    watch.id = "17"
    return watch


@pytest.fixture(params=["pool", "batch run"])
def follow(request, queue, tmp_path, monkeypatch):
    """Follows the job to its end, as a pool's head or `pool wait` does."""

    def as_head(**options):
        queue.log = tmp_path / "job.log"
        asyncio.run(watch_of(tmp_path, **options).poll())

    def as_wait(**options):
        monkeypatch.setenv("POOL_STATE_DIR", str(tmp_path))
        plain = to_plain(resolve("slurm", 1, options))
        run = Run("run", "in", "out", "/", "python3", options=plain, job_id="17")
        run.create_folder()
        queue.log = run.folder / "job.log"
        list(states.watch([run]))

    return as_head if request.param == "pool" else as_wait


def test_a_queued_job_is_asked_about_once_a_minute_but_its_failure_is_heard_at_once(queue, follow):
    follow()
    assert len([moment for moment in queue.asked if moment < 60]) <= 8
    assert queue.gaps[8:-1] == pytest.approx([60] * 7, abs=0.5)
    assert queue.asked[-1] < queue.end + 1.5


@pytest.mark.parametrize("end", [0.3, 4.0, 17.0])
def test_a_job_that_starts_at_once_and_fails_is_noticed_soon(queue, follow, end):
    queue.start, queue.end = 0.2, end
    follow()
    assert queue.asked[-1] < end + 1.5


def test_a_job_that_keeps_printing_does_not_keep_the_questions_coming(queue, follow):
    queue.start, queue.end, queue.is_chatty = 0.0, 120.0, True
    follow()
    assert len(queue.asked) < 20


def test_poll_is_the_least_time_between_two_questions(queue, follow):
    queue.start, queue.end = 130.0, 300.0
    follow(poll="2m")
    assert queue.gaps == pytest.approx([120] * 3, abs=0.5)


def test_a_pool_that_opens_learns_of_its_job_at_once(queue, tmp_path):
    queue.start, queue.end, queue.log = 5.0, 100.0, tmp_path / "job.log"
    watch = watch_of(tmp_path, poll="2m")
    watch.__class__ = type("Opening", (JobWatch,), {"is_open": property(lambda _: queue.now >= 7)})
    asyncio.run(watch.poll())
    assert queue.asked == pytest.approx([0, 7, 127], abs=1)


def test_the_panel_backs_off_too():
    def seconds(age, **options):
        plain = to_plain(resolve("slurm", 1, options))
        run = Run("run", "in", "out", "/", "python3", options=plain, created=time.time() - age)
        return states.seconds_between_questions(run)

    assert [seconds(1), seconds(3600), seconds(1, poll="2m")] == [15, 60, 120]


def test_a_scheduler_that_trips_over_an_answer_does_not_crash_the_head(tmp_path, monkeypatch):
    watch = watch_of(tmp_path)
    for method in ("status", "cancel"):
        monkeypatch.setattr(watch.scheduler, method, lambda *_: int("1:0"))
    assert "'1:0'" in asyncio.run(watch.refresh()).reason
    watch.status = JobStatus("running")
    assert asyncio.run(watch.refresh()).state == "running"
    with pytest.raises(SchedulerError, match=r"ValueError.*'1:0'"):
        asyncio.run(watch.cancel())
