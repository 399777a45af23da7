"""Jobs that run a line of Python in place of a supervisor, and checks that use them."""

import json
import os
import sys
import tempfile
from pathlib import Path

import pytest

import pool
from pool._config import resolve
from pool._schedulers import JobRequest, get_scheduler, plan
from tests.schedulers.conformance.suite import PATIENCE
from tests.support import until

SLEEP = "import time; print('up', flush=True); time.sleep(300)"


class Job:
    def __init__(self, parent, profile, workers=1, code=SLEEP, once=False, **options):
        self.plan = plan(resolve(profile, workers, options), once=once)
        planned, folder = self.plan.options, Path(tempfile.mkdtemp(prefix="a b ", dir=parent))
        python = planned.python or sys.executable
        self.request = JobRequest("job", planned, folder, folder, python, ("-c", code), once)
        self.request.ticket.write_text("the keys")
        self.scheduler = get_scheduler(planned.scheduler)
        self.id = None

    def __enter__(self):
        self.id = self.scheduler.submit(self.request)
        return self

    def __exit__(self, *_):
        self.call("cancel")

    def call(self, method, *arguments):
        return getattr(self.scheduler, method)(self.request, self.id, *arguments)

    def script(self):
        return self.scheduler.script(self.request)

    def log(self):
        return self.request.log.read_text() if self.request.log.exists() else ""

    def reaches(self, state):
        return until(lambda: (s := self.call("status")).state == state and s, state, PATIENCE)


def hide_slurm(monkeypatch):
    """`cluster` would choose the testbed's Slurm, which is not found without its configuration."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


_NOTEBOOK = """
import json, os, pool
with pool.open("cluster", 4, nodes=2) as p:
    hosts = list(p.spmd(lambda: pool.spmd.host))
    seen = [p.job.id, len(set(hosts)), list(p.spmd(lambda: os.environ["A_TOKEN"]))]
print("seen", json.dumps(seen))
"""


def a_notebook_job_opens_its_pool_in_its_own_allocation(profile, folder, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "it's\n#$ -secret")
    with Job(folder, profile, 4, _NOTEBOOK, once=True, nodes=2) as job:
        # Closing the pool must not have ended the job around it.
        assert job.reaches("ended").reason == "exit code 0", job.log()
        (seen,) = (line[5:] for line in job.log().splitlines() if line.startswith("seen "))
        assert json.loads(seen) == [job.id, 2, [os.environ["A_TOKEN"]] * 4]


def a_failure_on_the_second_node_ends_the_job(profile, folder, monkeypatch):
    setup = ['[ "$POOL_NODE" = 0 ] || { echo "disk" "full"; false; }']
    with Job(folder, profile, 4, nodes=2, setup=setup) as job:
        assert job.reaches("ended").reason == "exit code 1"
        until(lambda: "disk full" in job.log(), "the node's output", PATIENCE)


def a_refusal_says_what_to_change(profile, folder, monkeypatch):
    with pytest.raises(pool.SchedulerError, match=r"(?s)refused the job.*queue.*Check --queue"):
        pool.open(profile, 1, queue="absent")


QUEUE_CHECKS = (
    a_notebook_job_opens_its_pool_in_its_own_allocation,
    a_failure_on_the_second_node_ends_the_job,
    a_refusal_says_what_to_change,
)
