"""A pool as one cluster of HTCondor jobs, each a slot with one supervisor."""

import math
import os
import re
from contextlib import suppress
from dataclasses import replace
from shutil import which

from pool._common.errors import ConfigError, SchedulerError
from pool._common.ranks import plural
from pool._config.options import Options
from pool._schedulers import checks, commands, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.commands import CommandError, UnreadableError, keep_notices, reading
from pool._schedulers.htcondor import client, slots, states
from pool._schedulers.htcondor.request import NOT_INHERITED, SCALE, check_options, description
from pool._schedulers.priority import Reading, after_start
from pool._schedulers.script import (
    environment_path,
    launch_apart,
    launch_lines,
    save_environment,
    save_private,
    save_script,
)

_SLOT = "POOL_HTCONDOR_SLOT"  # which of the pool's slots this is
_SUBMITTED = r"(?m)^(\d+)\.\d+ - \d+\.\d+"
_ADVICE = checks.SITE_ADVICE | {
    "": "Check --scheduler-args and --account, or show this to your cluster's support."
}


class HTCondorScheduler(Scheduler):
    """Submits and follows a cluster of HTCondor jobs."""

    name = "htcondor"
    title = "HTCondor"
    own_options = ("gpu_model",)
    scale = SCALE
    can_hold = True

    def is_present(self) -> bool:
        if slots.surrounding():
            return True
        try:
            # Python's HTCondor packages bring the commands to machines that have no pool.
            client.run("condor_config_val", "COLLECTOR_HOST")
        except CommandError:
            return False
        return bool(which("condor_submit"))

    def check(self, options: Options) -> None:
        if slots.surrounding():
            return
        checks.require_command("condor_submit", self.title)
        try:
            client.run("condor_q", "-totals")
        except CommandError as error:
            raise SchedulerError(
                f"{error}\nHTCondor is down, or this machine does not submit to it. "
                "Try again later, or start the notebook on an access point."
            ) from None

    def plan(self, options: Options) -> Plan:
        if around := slots.surrounding():
            return slots.plan_within(*around, options)
        return self._plan_jobs(options)

    def plan_once(self, options: Options) -> Plan:
        if (options.nodes or 1) > 1:
            raise ConfigError(
                "A notebook that runs as an HTCondor job has one slot. Leave --nodes out."
            )
        return self._plan_jobs(replace(options, nodes=1))

    def _plan_jobs(self, options: Options) -> Plan:
        check_options(options)
        checks.require_command("condor_submit", self.title)
        model, unread = options.gpu_model, ""
        try:
            free, whole = slots.survey(model)
        except SchedulerError as error:  # some sites let users submit, but not list the machines
            free, whole = [], []
            unread = error.seen if isinstance(error, UnreadableError) else ""
        size, room = options.workers, sizing.workers_for_own_cores(options)
        if size and size.minimum < size.maximum:
            room = slots.room(options, free, size.maximum)
        plan = sizing.settle(options, room, "on HTCondor's free machines")
        if unread and sizing.is_range(options):
            plan = sizing.settle_uncounted(options, unread)
        workers = sizing.planned_workers(plan.options)
        count = slots.fewest_slots(options, workers, free)
        count = count or slots.fewest_slots(options, workers, whole)
        if not count and whole and not _flocks():
            largest = max(whole, key=lambda slot: (slot.gpus, slot))
            raise SchedulerError(
                f"HTCondor's machines could never hold {plural(workers, 'worker')} with these "
                f"options: it has {plural(len(whole), 'slot')}, the largest with {largest}. "
                "Ask for fewer workers, GPUs or cores, or lower --memory-per-worker."
                + (f" Only GPUs of the model {model} count." if model else "")
            )
        planned = replace(plan.options, scheduler=self.name, nodes=count or options.nodes or 1)
        checks.refuse_contradictions(planned)
        return Plan(planned, plan.notes)

    def script(self, request: JobRequest) -> str:
        lines = ["#!/bin/bash", *(f"# {line}" for line in description(request)), "", "exec 2>&1"]
        environment = environment_path(request).name
        lines.append(f"source ./{environment} && rm {environment}")
        if request.once:
            return "\n".join([*lines, *launch_lines(request), ""])
        ticket = request.ticket.name
        lines += [f"export {_SLOT}=$1", f"exec 3<{ticket} && rm {ticket}"]
        return "\n".join([*lines, *launch_apart(request), ""])

    def submit(self, request: JobRequest) -> str:
        save_script(request, self.script(request))
        save_environment(request, NOT_INHERITED)
        save_private(request.folder / "job.sub", "\n".join([*description(request), ""]))
        try:
            answer = commands.ask(
                ["condor_submit", "-terse", "job.sub"], os.environ, request.folder
            )
        except (CommandError, KeyboardInterrupt) as error:
            _withdraw(request)
            if isinstance(error, CommandError) and error.output:
                raise checks.refused_job(self.title, error.output, _ADVICE) from None
            raise
        if found := re.search(_SUBMITTED, answer.output):
            keep_notices(request, self.title, answer, _SUBMITTED)
            return found[1]
        _withdraw(request)
        raise SchedulerError(f"condor_submit gave no job id, but {answer.text!r}. Try again.")

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        return states.job_status(request, job_id)

    def cancel(self, request: JobRequest, job_id: str) -> None:
        try:
            client.run("condor_rm", job_id)
        except CommandError:
            # It also fails when there is nothing left to remove.
            ended = (states.REMOVED, states.COMPLETED)
            if any(ad["JobStatus"] not in ended for ad in states.jobs(job_id)):
                raise
        environment_path(request).unlink(missing_ok=True)

    def placement(self, options: Options) -> Placement:
        workers, count = sizing.planned_workers(options), options.nodes or 1
        # Two slots on one machine are fenced off from each other, so each counts as a host.
        host = client.own_ad("_CONDOR_MACHINE_AD").get("machine" if count == 1 else "name")
        node = int(os.environ[_SLOT])
        layout = sizing.spread(workers, [math.ceil(workers / count)] * count)
        return Placement(host or f"slot{node}", node, layout)

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        ads = states.jobs(job_id)
        with reading("condor_q", ads):
            number = min((int(ad["JobPrio"]) for ad in ads), default=0)
        if not status.is_waiting:
            return after_start(number)
        return Reading(number, SCALE.numbers, "It orders only your own jobs.")

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        client.run("condor_prio", "-p", str(number), job_id)

    def write_hold(self, request: JobRequest, job_id: str, held: bool) -> None:
        if not held:
            client.run("condor_release", job_id)
        elif any(ad["JobStatus"] == states.RUNNING for ad in states.jobs(job_id)):
            raise SchedulerError(
                f"Part of HTCondor job {job_id} has started, and a hold would evict it. "
                "To give its resources back, close the pool."
            )
        else:
            # The constraint spares a job that starts just now. The state read back tells the rest.
            with suppress(CommandError):
                idle = f"ClusterId == {job_id} && JobStatus == {states.IDLE}"
                client.run("condor_hold", "-constraint", idle)


def _flocks() -> bool:
    """Whether jobs can also go to other pools, whose machines are not listed here."""
    try:
        return bool(client.run("condor_config_val", "FLOCK_TO").strip())
    except CommandError:
        return False


def _withdraw(request: JobRequest) -> None:
    """Remove the request's jobs by name.

    HTCondor may have queued jobs whose id never reached us.
    """
    environment_path(request).unlink(missing_ok=True)
    with suppress(CommandError):
        client.run("condor_rm", "-constraint", f'JobBatchName == "{request.job_name}"')
