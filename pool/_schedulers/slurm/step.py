"""A pool as steps of the Slurm job that the notebook itself runs in.

Its id is that job's id, but nothing here ever cancels the job: only the pool's own steps.
"""

import os
import time
from dataclasses import replace
from pathlib import Path
from shlex import quote

from pool._config.options import Options
from pool._config.values import write_duration, write_memory
from pool._errors import ConfigError, SchedulerError
from pool._ranks import plural
from pool._schedulers import checks, sessions, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.commands import CommandError
from pool._schedulers.launch import save_script
from pool._schedulers.slurm import client, states, supervisors
from pool._schedulers.slurm.capacity import Allocation, Node, surrounding_allocation
from pool._schedulers.slurm.request import time_flags

_SEPARATE_JOB = "To queue a separate job instead, first run: %env SLURM_JOB_ID="


class SlurmStepScheduler(Scheduler):
    name = "slurm-step"
    title = "Slurm"

    def plan(self, options: Options) -> Plan:
        return plan_within(_allocation(), options)

    def script(self, request: JobRequest) -> str:
        options, allocation = request.options, _allocation()
        checks.refuse_contradictions(options)
        layout = _lay_out(allocation, options, sizing.planned_workers(options))
        lines = [
            f"export {supervisors.HOSTS}={quote(' '.join(node.name for node in layout))}",
            f"export {supervisors.ROOM}={','.join(map(str, layout.values()))}",
            *_step_lines(allocation, list(layout), options.gpus_per_node),
        ]
        # Without --overlap, srun would wait forever for the CPUs that the notebook's step holds.
        flags = [f"--jobid={allocation.job_id}", "--overlap", *time_flags(options)]
        steps = "\n".join(lines)
        return f"#!/bin/bash\n{supervisors.script_body(request, steps, *flags)}"

    def submit(self, request: JobRequest) -> str:
        script = save_script(request, self.script(request))
        pid = sessions.start(request, ["bash", str(script)], client.environment())
        _pid_file(request).write_text(str(pid))
        return os.environ["SLURM_JOB_ID"]

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        pid = _launcher(request)
        own = sessions.status(request, pid) if pid else JobStatus("ended", "its process is gone")
        if own.state == "ended":
            return JobStatus("ended", states.logged_ending(request.log) or own.reason)
        job = states.job_status(job_id, request.log)
        if job.state != "running" or not request.options.time:
            return job
        left = request.options.time - (time.time() - _pid_file(request).stat().st_mtime)
        return replace(job, seconds_left=max(0.0, min(left, job.seconds_left or left)))

    def cancel(self, request: JobRequest, job_id: str) -> None:
        pid = _launcher(request)
        try:
            # Ending srun, like a plain scancel of a step, would kill the supervisors outright.
            if steps := _steps(request, job_id):
                client.run_about_job("scancel", "--quiet", "--signal=TERM", *steps)
                if not (pid and sessions.wait_until_empty(pid, sessions.GRACE_SECONDS)):
                    client.run_about_job("scancel", "--quiet", *steps)
        except CommandError:
            # scancel fails on a step that is already ending, alone or with its job.
            if _steps(request, job_id) and states.job_status(job_id, request.log).state != "ended":
                raise
        finally:
            if pid:
                sessions.end(request, pid)

    def placement(self, options: Options) -> Placement:
        return supervisors.placement(options)


def plan_within(allocation: Allocation, options: Options) -> Plan:
    where = f"Slurm job {allocation.job_id}"
    decided = [
        key
        for key in checks.given(options, ("queue", "account", "priority", "scheduler_args"))
        if getattr(options, key) != getattr(allocation, key, None)
    ]
    # `cluster` means whatever is here; `slurm` means these very options.
    if decided and options.scheduler != "cluster":
        raise ConfigError(
            f"This process runs inside {where}, which cannot change to suit "
            f"{checks.name_flags(decided)}. Leave that out, or add --scheduler cluster. "
            f"{_SEPARATE_JOB}"
        )
    options = replace(checks.without(options, decided), scheduler=SlurmStepScheduler.name)
    room = sum(node.room(options) for node in _usable_nodes(allocation, options))
    settled = sizing.settle(options, room, f"in {where}")
    _lay_out(allocation, options, sizing.planned_workers(settled.options))
    note = f"Using {where}, which this process runs in"
    note += f"; not applied: {checks.name_flags(decided)}." if decided else "."
    notes = [note, *settled.notes]
    if options.time:
        left = states.job_status(allocation.job_id, Path(os.devnull)).seconds_left
        if left is not None and left < options.time:
            notes.append(
                f"The pool ends with that job, in {write_duration(left // 60 * 60 or left)}."
            )
    return Plan(settled.options, notes)


def _allocation() -> Allocation:
    if allocation := surrounding_allocation():
        return allocation
    raise SchedulerError("The surrounding Slurm job has ended. Open the pool again to queue anew.")


def _usable_nodes(allocation: Allocation, options: Options) -> list[Node]:
    usable = [node for node in allocation.nodes if node.room(options)]
    roomiest = sorted(usable, key=lambda node: -node.room(options))[: options.nodes]
    return [node for node in usable if node in roomiest]


def _lay_out(allocation: Allocation, options: Options, workers: int) -> dict[Node, int]:
    """The number of workers on each node that gets any."""
    nodes = _usable_nodes(allocation, options)
    room = [node.room(options) for node in nodes]
    if workers > sum(room) or len(nodes) < (options.nodes or 1):
        grant = allocation.nodes
        has = [plural(sum(node.cpus for node in grant), "CPU")]
        has.append(plural(sum(node.gpus for node in grant), "GPU"))
        if options.memory_per_worker:
            has.append(f"{write_memory(sum(node.memory or 0 for node in grant))} of memory")
        needs = ("nodes", "cores_per_worker", "memory_per_worker", "gpus_per_node")
        flags = checks.name_flags(checks.given(options, (*needs, "gpus_per_worker")))
        raise ConfigError(
            f"This process runs inside Slurm job {allocation.job_id}, which has {', '.join(has)} "
            f"on {plural(len(grant), 'node')}: too little for {plural(workers, 'worker')}"
            f"{f' with this {flags}' if flags else ''}. Ask for less. {_SEPARATE_JOB}"
        )
    counts = sizing.spread(workers, room)
    return {node: count for node, count in zip(nodes, counts, strict=True) if count}


def _step_lines(allocation: Allocation, nodes: list[Node], gpus_per_node: int | None) -> list[str]:
    grants = {node.gpus for node in allocation.nodes}
    is_even = len(grants) == 1
    lines = []
    for group in [nodes] if is_even else [[node] for node in nodes]:
        line = f"pool_step {len(group)} {quote(','.join(node.name for node in group))}"
        if gpus := group[0].gpus if gpus_per_node is None else gpus_per_node:
            line += f" --gres=gpu:{gpus}" if is_even else f" --gpus={gpus}"
        elif any(grants):
            line += " --gres=none"
        lines.append(line)
    return lines


def _pid_file(request: JobRequest) -> Path:
    return request.folder / "steps.pid"


def _launcher(request: JobRequest) -> int | None:
    """The pid of the script that runs srun."""
    try:
        return int(_pid_file(request).read_text())
    except FileNotFoundError:
        return None


def _steps(request: JobRequest, job_id: str) -> list[str]:
    listing = client.run_about_job("squeue", "--steps", "--noheader", "-j", job_id, "-o", "%i|%j|")
    return [row[0] for row in client.rows(listing) if row[1:] == [client.job_name(request)]]
