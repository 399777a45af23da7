"""Schedulers from other packages, and what the base class does for every scheduler."""

import re
import sys
from pathlib import Path

import pytest

import pool
from pool._config import Options, list_profiles, resolve
from pool._schedulers import base, plan
from pool.schedulers import JobRequest, JobStatus, Reading, Scale, Scheduler


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An installed package that holds the manual's example, and a broken scheduler."""
    manual = (Path(__file__).parents[3] / "docs" / "schedulers.md").read_text()
    example = re.search(r"(?s)```python\n(# my_queue.py.*?)```", manual)[1]
    (tmp_path / "my_queue.py").write_text(example)
    (info := tmp_path / "my_queue-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-queue\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[jupyter_pool.schedulers]\nmy-queue = my_queue:MyQueue\nbroken = my_queue:Missing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    yield tmp_path
    sys.modules.pop("my_queue", None)


def test_the_manuals_scheduler_opens_a_pool(package, no_pool):
    assert "my-queue" in [profile.name for profile in list_profiles()]
    with pool.open("my-queue", 1, interface="127.0.0.1") as p:
        assert repr(p.job).startswith("<MyQueue job ")
        assert p.spmd(lambda: 42) == [42]
        with pytest.raises(pool.SchedulerError, match="has no priority"):
            p.job.priorities()


def test_a_broken_scheduler_is_reported_and_skipped(package, monkeypatch):
    with pytest.raises(pool.ConfigError, match=r"broken.*Missing.*uninstall my-queue"):
        plan(resolve("broken", 1, {}))
    monkeypatch.setenv("PATH", str(package))
    planned = plan(resolve("cluster", 1, {}))
    assert planned.options.scheduler == "local"
    assert "is broken" in planned.notes[0]


class Deaf(Scheduler):
    """Reports success and changes nothing."""

    name = title = "Deaf"
    scale = Scale("rank", (1, 2, 3, 4, 5), range(10))
    can_hold = True
    plan = script = submit = cancel = placement = None

    def status(self, request, job_id):
        return JobStatus(job_id, "a reason")

    def read_priority(self, request, job_id, status):
        return Reading(3, range(4), "Ask for more.")

    def write_priority(self, request, job_id, number):
        pass

    def write_hold(self, request, job_id, held):
        pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("set_priority", "queued", "lowest"), "did not apply it.\n.*has priority normal"),
        (("set_priority", "queued", 4), "above-normal.*\n.*\nChoices: lowest, below-normal, norm"),
        (("set_priority", "ended", 1), r"has ended \(a reason\)"),
        (("hold", "queued"), "still queued"),
        (("hold", "running"), "has started"),
        (("release", "held"), "still held"),
    ],
)
def test_no_change_is_believed_until_it_is_read_back(call, message, monkeypatch, tmp_path):
    monkeypatch.setattr(base, "_READ_BACK_SECONDS", 0)
    request = JobRequest("name", Options(), tmp_path, tmp_path, "python", ())
    with pytest.raises(pool.SchedulerError, match=message):
        getattr(Deaf(), call[0])(request, *call[1:])
