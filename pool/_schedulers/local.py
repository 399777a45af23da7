"""Workers on this machine. The job's id is its supervisor's pid."""

import os

from pool._common.errors import ConfigError, SchedulerError
from pool._common.machine import HASH_SEED
from pool._config.options import Options
from pool._schedulers import checks, niceness, sessions, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.priority import Reading
from pool._schedulers.script import launch_lines, save_script

MAX_LOCAL_WORKERS = 512
NEEDS_A_SCHEDULER = (
    "nodes",
    "memory_per_worker",
    "gpus_per_node",
    "time",
    "queue",
    "account",
    "scheduler_args",
    "poll",
    "renew",
)


class LocalScheduler(Scheduler):
    """Runs the supervisor as a process on this machine."""

    name = "local"
    title = "local"
    remote = False
    scale = niceness.SCALE

    def check(self, options: Options) -> None:
        """Do nothing: this machine is always there."""

    def plan(self, options: Options) -> Plan:
        _check(options)
        checks.refuse_missing_python(options)
        return sizing.settle(options, _room(options), "on this machine")

    def plan_once(self, options: Options) -> Plan:
        return self.plan(options)

    def script(self, request: JobRequest) -> str:
        _check(request.options)
        return "\n".join(["#!/bin/bash", *launch_lines(request), ""])

    def submit(self, request: JobRequest) -> str:
        script = self.script(request)
        if request.options.setup or request.options.wrapper:
            command, env = ["bash", str(save_script(request, script))], dict(os.environ)
        else:  # the same without a shell, which starts sooner
            command = [request.python, *request.arguments]
            env = {HASH_SEED: "0", **os.environ, **request.options.env}  # or it would start twice
        pid = sessions.start(request, command, env)
        if (number := checks.priority_number(request.options, self.scale)) is not None:
            try:
                niceness.write(pid, number)
            except SchedulerError:
                sessions.end(request, pid)
                raise
        return str(pid)

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        return sessions.status(request, int(job_id))

    def cancel(self, request: JobRequest, job_id: str) -> None:
        sessions.end(request, int(job_id))

    def placement(self, options: Options) -> Placement:
        from socket import gethostname

        return Placement(gethostname(), 0, (sizing.planned_workers(options),))

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        return niceness.read(int(job_id))

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        niceness.write(int(job_id), number)


def _room(options: Options) -> int:
    room = sizing.workers_for_own_cores(options)
    is_exact = options.workers and options.workers.minimum == options.workers.maximum
    # After a setup line or under another mask, only the workers can count their GPUs.
    has_our_gpus = not options.setup and "CUDA_VISIBLE_DEVICES" not in options.env
    if options.gpus_per_worker and has_our_gpus and not is_exact:
        from pool._gpu import visible_gpus

        return min(room, len(visible_gpus()) // options.gpus_per_worker)
    return room


def _check(options: Options) -> None:
    keys = checks.given(options, NEEDS_A_SCHEDULER)
    if options.nodes == 1:
        keys.remove("nodes")
    if keys:
        raise ConfigError(
            f"Local workers cannot honour {checks.name_flags(keys)}. Leave that out, or use a "
            'scheduler: %pool open cluster, or scheduler = "cluster" in your profile.'
        )
    if (number := checks.priority_number(options, niceness.SCALE)) is not None:
        own = niceness.read(os.getpid())
        if number not in own.allowed:
            raise ConfigError(
                f"Local workers cannot have priority {niceness.SCALE.describe(number)}. "
                f"{own.limit} Leave --priority out, or choose a lower one."
            )
    limit = max(MAX_LOCAL_WORKERS, sizing.usable_cores())
    if options.workers and options.workers.minimum > limit:
        raise ConfigError(
            f"{options.workers.minimum:,} workers are too many for one machine: the limit is "
            f"{limit}. Ask for fewer, or use a scheduler: %pool open cluster {options.workers}."
        )
