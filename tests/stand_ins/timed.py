"""A scheduler whose jobs are local processes, with time limits of seconds, which Slurm lacks.

Files in the folder `$TIMED` steer it: `closed` keeps jobs queued, `refusing` refuses them, and
`N.end` ends job N with the reason that it holds.
"""

import os
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from pool import SchedulerError
from pool.schedulers import JobStatus, Placement, Plan, Scheduler


def folder():
    return Path(os.environ["TIMED"])


def write(name, text):
    (draft := folder() / f".{name}.{os.getpid()}").write_text(text)
    draft.replace(folder() / name)


class Timed(Scheduler):
    name, title, can_hold = "timed", "Timed", True

    def plan(self, options):
        return Plan(replace(options, scheduler=self.name), [])

    def script(self, request):
        return ""

    def submit(self, request):
        if (folder() / "refusing").exists():
            raise SchedulerError("Timed refuses the job.")
        job = str(len(list(folder().glob("*.job"))) + 1)
        write(f"{job}.job", "")
        command = [sys.executable, __file__, job, str(request.options.time or 0)]
        with request.log.open("ab") as log:
            subprocess.Popen(
                [*command, request.python, *request.arguments],
                cwd=request.cwd,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return job

    def status(self, request, job_id):
        if (end := folder() / f"{job_id}.end").exists():
            return JobStatus("ended", end.read_text())
        if not (start := folder() / f"{job_id}.start").exists():
            return JobStatus("queued", "waiting for its turn")
        limit = request.options.time
        return JobStatus("running", seconds_left=limit and float(start.read_text()) - time.time())

    def cancel(self, request, job_id):
        if not (folder() / f"{job_id}.end").exists():
            write(f"{job_id}.end", "cancelled")

    def placement(self, options):
        return Placement(socket.gethostname(), 0, (options.workers.minimum,))


def run(job, limit, *command):
    end = folder() / f"{job}.end"
    while (folder() / "closed").exists() and not end.exists():
        time.sleep(0.05)
    if end.exists():
        return
    write(f"{job}.start", str(deadline := time.time() + (float(limit) or 600)))
    process = subprocess.Popen(command)
    while process.poll() is None and not end.exists() and time.time() < deadline:
        time.sleep(0.05)
    if not end.exists():
        write(end.name, "time limit" if process.poll() is None else "its process ended")
    process.terminate()
    try:
        process.wait(5)
    finally:
        process.kill()


if __name__ == "__main__":
    run(*sys.argv[1:])
