"""Submitting, following and changing an HPC Pack job."""

import os
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from pool._common.errors import ConfigError, SchedulerError, StartError
from pool._common.ranks import plural
from pool._config.options import Options
from pool._schedulers import checks, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.commands import reading
from pool._schedulers.hpcpack import passwords, staging, states
from pool._schedulers.hpcpack.capacity import settle_on_idle_nodes
from pool._schedulers.hpcpack.layout import SCALE, SESSIONS, job_properties, lay_out
from pool._schedulers.hpcpack.rest import RefusedError, Server
from pool._schedulers.local import NEEDS_A_SCHEDULER, LocalScheduler
from pool._schedulers.priority import Reading

_VALIDATION_SECONDS = 15.0
# A job template puts a read-only property back to its default, and says nothing.
_READ_BACK = {"ExpandedPriority": "--priority", "RuntimeSeconds": "--time", "Project": "--account"}
_ADVICE = "Change the pool's options, or its template with --scheduler-args=JobTemplate=NAME."


class HpcPackScheduler(Scheduler):
    """Submits and follows an HPC Pack job."""

    name = "hpcpack"
    title = "HPC Pack"
    own_options = ("hosts", "session", "server", "user", "ca_file", "shared_folder")
    scale = SCALE
    can_hold = True

    def is_present(self) -> bool:
        return bool(os.environ.get("CCP_SCHEDULER"))

    def check(self, options: Options) -> None:
        Server(options).call("GET", "/cluster/version")

    def credentials(self, options: Options) -> dict[str, str]:
        self.check(options)  # here a mistyped password can still be asked for again
        return {passwords.VARIABLE: Server(options).password}

    def plan(self, options: Options) -> Plan:
        if options.scheduler == "cluster" and os.environ.get("CCP_JOBID"):
            return self._plan_within(f"HPC Pack job {os.environ['CCP_JOBID']}", options)
        server = Server(options)
        windows = staging.is_windows(options.python or sys.executable)
        if options.session and not windows:
            raise ConfigError("--session is for Windows nodes. Give their --python, or omit it.")
        # Other processes use these paths, from other working folders.
        if options.ca_file:
            options = replace(options, ca_file=str(Path(options.ca_file).absolute()))
        if options.shared_folder:
            here, there = staging.split_share(options)
            if not here.is_dir():
                raise ConfigError(f"There is no folder {here}. Check --shared-folder.")
            options = replace(options, shared_folder=f"{here}={there}")
        checks.refuse_contradictions(options)
        if sizing.is_range(options):
            plan = settle_on_idle_nodes(server, options)
        else:
            plan = sizing.settle(options, sizing.workers_for_own_cores(options), "")
        job_properties(plan.options, "", windows=windows)  # refuses what a job cannot ask for
        return plan

    def _plan_within(self, job: str, options: Options) -> Plan:
        """Plan a pool on this node. A task cannot start processes on its job's other nodes."""
        dropped = checks.given(options, (*NEEDS_A_SCHEDULER, "priority", *self.own_options))
        options = replace(checks.without(options, dropped), scheduler="local")
        cores = os.environ.get("CCP_NODES_CORES", "").split()[2:3]  # like `2 A 4 B 4`
        if cores and cores[0].isdecimal():
            room = int(cores[0]) // options.cores_per_worker
            options = sizing.settle(options, room, "").options
            if not 0 < sizing.planned_workers(options) <= room:
                raise ConfigError(
                    f"This process runs inside {job}, which has room for {plural(room, 'worker')} "
                    "on this node. Ask for less, or queue a separate job with the profile hpcpack."
                )
        note = checks.note_dropped(
            f"Using this node's part of {job}, which this process runs in", dropped
        )
        return Plan(LocalScheduler().plan(options).options, [note])

    def _properties(self, request: JobRequest) -> dict[str, object]:
        windows = staging.is_windows(request.python)
        if windows and request.options.wrapper:
            raise ConfigError("Windows nodes cannot honour --wrapper. Leave it out.")
        return job_properties(request.options, request.job_name, windows=windows)

    def script(self, request: JobRequest) -> str:
        remark = "rem" if staging.is_windows(request.python) else "#"
        properties = self._properties(request) | SESSIONS.get(request.options.session or "", {})
        header = "".join(f"{remark} {name}={value}\n" for name, value in properties.items())
        return header + staging.script(request)

    def submit(self, request: JobRequest) -> str:
        server, layout = Server(request.options), lay_out(request.options)
        properties, job_id = self._properties(request), None
        try:
            staging.stage(request)
            job_id = str(server.send("POST", "/jobs", properties))
            if session := request.options.session:
                server.send("POST", f"/jobs/{job_id}/envVariables", SESSIONS[session])
            for index in range(len(layout.workers)):
                task = {"Name": f"task {index}", **layout.size(1)}
                task["CommandLine"] = staging.command_line(request, index)
                task["IsRerunnable"] = False  # a second run would have lost the workers' data
                server.send("POST", f"/jobs/{job_id}/tasks", task)
            account = {"UserName": server.user, "Password": server.password}
            server.send("POST", f"/jobs/{job_id}/submit", account)
            _confirm(server, job_id, properties)
            return job_id
        except BaseException as error:
            if job_id is not None:
                with suppress(SchedulerError):
                    self.cancel(request, job_id)
            staging.remove(request)
            if isinstance(error, RefusedError):
                raise SchedulerError(f"{error}\n{_ADVICE}") from None
            raise

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        return states.job_status(Server(request.options), request, job_id)

    def cancel(self, request: JobRequest, job_id: str) -> None:
        server = Server(request.options)
        try:
            server.call("POST", f"/jobs/{job_id}/cancel", "The pool was closed.", forced="true")
        except RefusedError:
            if self.status(request, job_id).state != "ended":
                raise
        finally:
            staging.remove(request)

    def placement(self, options: Options) -> Placement:
        task = os.environ.get(staging.TASK, "")
        if not task.isdecimal():
            raise StartError(f"Remove the setup line that unsets {staging.TASK}.")
        return Placement(socket.gethostname(), int(task), lay_out(options).workers)

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        job = Server(request.options).read(f"/jobs/{job_id}", "ExpandedPriority")
        limit = "The job's template may allow fewer."
        with reading(self.title, job):
            return Reading(int(job["ExpandedPriority"]), SCALE.numbers, limit)

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        Server(request.options).send("PUT", f"/jobs/{job_id}", {"ExpandedPriority": number})

    def write_hold(self, request: JobRequest, job_id: str, held: bool) -> None:
        # HPC Pack holds until a date. The earliest one that .NET knows stands for none.
        day = date.today() + timedelta(days=300) if held else date.min
        Server(request.options).send("PUT", f"/jobs/{job_id}", {"HoldUntil": f"{day}T00:00:00"})


def _confirm(server: Server, job_id: str, asked: dict[str, object]) -> None:
    """Check that a submitted job is valid.

    HPC Pack accepts any job, and validates it afterwards.
    """
    deadline, delay = time.monotonic() + _VALIDATION_SECONDS, 0.05
    names = [name for name in _READ_BACK if name in asked]
    while (job := server.read(f"/jobs/{job_id}", "State", *names))["State"] in states.VALIDATING:
        if time.monotonic() > deadline:
            return  # a slow submission filter; `status` reports how it ends
        time.sleep(delay)
        delay = min(delay * 2, 1.0)
    for name in names:
        got = job.get(name, str(asked[name]))
        if job["State"] not in states.ENDED and got.lower() != str(asked[name]).lower():
            raise SchedulerError(
                f"The job's template does not let you choose {_READ_BACK[name]}: HPC Pack changed "
                f"{name} from {asked[name]} to {got}. {_ADVICE}"
            )
