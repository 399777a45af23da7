"""A pool as steps of the Slurm job that the notebook itself runs in.

Its id is that job's id, but nothing here ever cancels the job: only the pool's own steps.
"""

import os
import time
from dataclasses import replace
from pathlib import Path
from shlex import quote

from pool._common.errors import SchedulerError
from pool._common.ranks import plural
from pool._config.options import Options
from pool._config.values import write_duration, write_memory
from pool._schedulers import checks, inside, sessions, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.commands import CommandError, notices_path
from pool._schedulers.script import save_script
from pool._schedulers.slurm import client, states, supervisors
from pool._schedulers.slurm.capacity import Allocation, SlurmNode, surrounding_allocation
from pool._schedulers.slurm.request import gpu_prefix, time_flags

# Where nothing is fenced or listed, SLURM_STEP_GPUS is empty and says nothing.
_NOTE_MISSING_GPUS = f"""\
pool_got=(${{SLURM_STEP_GPUS//,/ }}) pool_asked=${{{supervisors.STEP_FLAGS}##*[!0-9]}}
if ((${{#pool_got[@]}} && ${{#pool_got[@]}} < pool_asked)); then
    echo "On $SLURMD_NODENAME, Slurm gave the pool ${{#pool_got[@]}} of the $pool_asked GPUs" \\
        "that it asked of this job. Slurm before 26.05.3 can do so when the job's cores are on" \\
        "fewer sockets than its GPUs. Start the job with --gres-flags=enforce-binding, or run" \\
        "%env SLURM_JOB_ID= and open the pool again, as a job of its own." | tee -a NOTICES
fi
"""


class SlurmStepScheduler(Scheduler):
    """Starts and follows steps of the surrounding Slurm job."""

    name = "slurm-step"
    title = "Slurm"
    own_options = ("gpu_model",)

    def plan(self, options: Options) -> Plan:
        return plan_within(_allocation(), options)

    def script(self, request: JobRequest) -> str:
        options, allocation = request.options, _allocation()
        checks.refuse_contradictions(options)
        layout = _lay_out(allocation, options, sizing.planned_workers(options))
        lines = [
            f"export {supervisors.HOSTS}={quote(' '.join(node.name for node in layout))}",
            f"export {supervisors.ROOM}={','.join(map(str, layout.values()))}",
            *_step_lines(allocation, list(layout), options),
        ]
        # Without --overlap, srun would wait forever for the CPUs that the notebook's step holds.
        flags = [f"--jobid={allocation.job_id}", "--overlap", *time_flags(options)]
        steps = "\n".join(lines)
        note = _NOTE_MISSING_GPUS.replace("NOTICES", quote(str(notices_path(request))))
        return f"#!/bin/bash\n{supervisors.script_body(request, steps, *flags, on_node=note)}"

    def submit(self, request: JobRequest) -> str:
        save_script(request, self.script(request))
        inside.start_script(request, client.environment())
        return os.environ["SLURM_JOB_ID"]

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        pid = inside.script_pid(request)
        own = sessions.status(request, pid) if pid else JobStatus("ended", "its process is gone")
        if own.state == "ended":
            return JobStatus("ended", states.logged_ending(request.log) or own.reason)
        job = states.job_status(job_id, request.log)
        if job.state != "running" or not request.options.time:
            return job
        left = request.options.time - (time.time() - inside.script_start_time(request))
        return replace(job, seconds_left=max(0.0, min(left, job.seconds_left or left)))

    def cancel(self, request: JobRequest, job_id: str) -> None:
        pid = inside.script_pid(request)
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
    """Fit a pool into an allocation, or refuse it."""
    job = _outer(allocation)
    decided = [
        key
        for key in checks.given(options, inside.FIXED_AT_SUBMISSION)
        if getattr(options, key) != getattr(allocation, key, None)
    ]
    job.refuse_changes(options, decided)
    options = replace(checks.without(options, decided), scheduler=SlurmStepScheduler.name)
    room = sum(node.room(options) for node in _usable_nodes(allocation, options))
    settled = sizing.settle(options, room, f"in {job.name}")
    _lay_out(allocation, options, sizing.planned_workers(settled.options))
    notes = [job.note(decided), *settled.notes]
    if options.time:
        left = states.job_status(allocation.job_id, Path(os.devnull)).seconds_left
        if left is not None and left < options.time:
            notes.append(
                f"The pool ends with that job, in {write_duration(left // 60 * 60 or left)}."
            )
    return Plan(settled.options, notes)


def _outer(allocation: Allocation) -> inside.OuterJob:
    return inside.OuterJob(f"Slurm job {allocation.job_id}", "SLURM_JOB_ID")


def _allocation() -> Allocation:
    if allocation := surrounding_allocation():
        return allocation
    raise SchedulerError("The surrounding Slurm job has ended. Open the pool again to queue anew.")


def _usable_nodes(allocation: Allocation, options: Options) -> list[SlurmNode]:
    usable = [node for node in allocation.nodes if node.room(options)]
    roomiest = sorted(usable, key=lambda node: -node.room(options))[: options.nodes]
    return [node for node in usable if node in roomiest]


def _lay_out(allocation: Allocation, options: Options, workers: int) -> dict[SlurmNode, int]:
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
        raise _outer(allocation).too_small(
            f"{', '.join(has)} on {plural(len(grant), 'node')}: too little for "
            f"{plural(workers, 'worker')}{f' with this {flags}' if flags else ''}"
        )
    counts = sizing.spread(workers, room)
    return {node: count for node, count in zip(nodes, counts, strict=True) if count}


def _step_lines(allocation: Allocation, nodes: list[SlurmNode], options: Options) -> list[str]:
    gpus_per_node, model = options.gpus_per_node, gpu_prefix(options)
    grants = {node.gpus for node in allocation.nodes}
    is_even = len(grants) == 1
    lines = []
    for group in [nodes] if is_even else [[node] for node in nodes]:
        line = f"pool_step {len(group)} {quote(','.join(node.name for node in group))}"
        if gpus := group[0].gpus if gpus_per_node is None else gpus_per_node:
            if not is_even:
                others = ",".join(node.name for node in allocation.nodes if node not in group)
                line += f" --exclude={quote(others)}"
            line += " " + quote(f"--gres=gpu:{model}{gpus}" if is_even else f"--gpus={model}{gpus}")
        elif any(grants):
            line += " --gres=none"
        lines.append(line)
    return lines


def _steps(request: JobRequest, job_id: str) -> list[str]:
    listing = client.run_about_job("squeue", "--steps", "--noheader", "-j", job_id, "-o", "%i|%j|")
    return [row[0] for row in client.rows(listing, 2) if row[1:] == [request.job_name]]
