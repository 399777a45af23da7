"""Jobs that run `stand_in.py`, for the tests of every scheduler."""

import json
import pickle
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from pool._config import resolve, to_plain
from pool._schedulers import JobRequest, get_scheduler, plan

AWKWARD = 'it\'s "a" $HOME `id` $(exit 1) 100%j é\n# second line \\'


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Job:
    def __init__(self, parent, profile, workers, behaviour="wait", **overrides):
        self.plan = plan(resolve(profile, workers, overrides))
        options = self.plan.options
        folder = parent / f'it\'s "pool" #{len(list(parent.iterdir()))} 100%j'
        cwd = folder / "work\n$dir"
        cwd.mkdir(parents=True)
        stand_in = str(Path(__file__).with_name("stand_in.py"))
        arguments = (stand_in, str(folder), json.dumps(to_plain(options)), behaviour)
        python = options.python or sys.executable
        self.request = JobRequest("my pool", options, folder, cwd, python, arguments)
        self.scheduler = get_scheduler(options.scheduler)
        self.id = self.scheduler.submit(self.request)

    def status(self):
        return self.scheduler.status(self.request, self.id)

    def cancel(self):
        self.scheduler.cancel(self.request, self.id)

    def call_from_another_process(self, method):
        code = (
            "import pickle, sys; call, *args = pickle.load(sys.stdin.buffer); "
            "pickle.dump(call(*args), sys.stdout.buffer)"
        )
        call = pickle.dumps((getattr(self.scheduler, method), self.request, self.id))
        return pickle.loads(subprocess.check_output([sys.executable, "-c", code], input=call))

    def log(self):
        return self.request.log.read_text() if self.request.log.exists() else ""

    def ending(self, seconds=30):
        return until(lambda: (s := self.status()).state == "ended" and s, seconds).reason

    def reports(self):
        """What each supervisor saw, once all have said."""

        def all_reports():
            status = self.status()
            paths = sorted(self.request.folder.glob("report-*"))
            found = [json.loads(path.read_text()) for path in paths]
            if found and len(found) >= len(found[0]["workers_per_node"]):
                return found
            assert status.state != "ended", f"{status.reason}\n{self.log()}"
            return None

        return until(all_reports)

    def terminated(self):
        """How many supervisors got SIGTERM and the time to act on it."""
        return len(list(self.request.folder.glob("terminated-*")))


@contextmanager
def job_starter(folder):
    jobs = []

    def start(*args, **overrides):
        jobs.append(Job(folder, *args, **overrides))
        return jobs[-1]

    try:
        yield start
    finally:
        for job in jobs:
            job.cancel()
