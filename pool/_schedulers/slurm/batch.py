"""A pool as a Slurm job of its own."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import replace
from shutil import which

from pool._config.options import Options
from pool._errors import SchedulerError
from pool._schedulers import checks, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.commands import CommandError
from pool._schedulers.launch import launch_lines, save_script
from pool._schedulers.priority import Reading, after_start
from pool._schedulers.slurm import capacity, client, states, step, supervisors
from pool._schedulers.slurm.request import (
    SCALE,
    check_scheduler_args,
    gpus_follow_tasks,
    sbatch_arguments,
)

_READ_LAYOUT = f"""\
pool_hosts=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
export {supervisors.HOSTS}="${{pool_hosts[*]}}" {supervisors.ROOM}="$SLURM_TASKS_PER_NODE"
# These describe one worker, and srun would cut the supervisor down to them.
unset ${{!SLURM_NTASKS@}} ${{!SLURM_MEM_PER_@}} SLURM_NPROCS SLURM_{{CPUS,GPUS,TRES}}_PER_TASK
"""
_ONE_STEP = 'pool_step "$SLURM_JOB_NUM_NODES" "$SLURM_JOB_NODELIST"'
_STEPS_FOR_GPUS_PER_TASK = f"""\
pool_node=0
for pool_run in ${{SLURM_TASKS_PER_NODE//,/ }}; do  # like 2(x3),1
    [[ $pool_run =~ ([0-9]+)(.x([0-9]+))? ]]
    pool_gpus=$((BASH_REMATCH[1] * %d)) pool_count=${{BASH_REMATCH[3]:-1}}
    if [ "$pool_run" = "$SLURM_TASKS_PER_NODE" ]; then
        {_ONE_STEP} --gres=gpu:$pool_gpus
    else
        while ((pool_count--)); do
            pool_step 1 "${{pool_hosts[pool_node++]}}" --gpus=$pool_gpus
        done
    fi
done"""

_ADVICE = {
    "(unrecognized|invalid) option|is ambiguous|unable to open file|script is empty": (
        "Check --scheduler-args."
    ),
    "invalid --nice": "Only an administrator may go above normal: lower --priority.",
    "partition": "Check --queue: `sinfo -s` lists the queues.",
    "account|qos": "Check --account, and that your limits allow a job of this size.",
    "time limit": "Change --time: `sinfo -s` shows each queue's limit.",
    "node configuration|gres|satisfied|more processors": (
        "Ask for fewer GPUs, cores or memory, or another --queue: "
        "`sinfo -o '%P %c %m %G'` shows what the nodes have."
    ),
    "contact slurm controller|timed out": "Slurm is busy or down: try again later.",
    "configuration source": "Start the notebook on the cluster, or use the profile `local`.",
    "": "Change the pool's options, or show this to your cluster's support.",
}


class SlurmScheduler(Scheduler):
    name = "slurm"
    title = "Slurm"
    scale = SCALE
    can_hold = True

    def is_present(self) -> bool:
        if not which("sbatch"):
            return False
        try:
            # Reads the configuration, but does not need the controller to be up.
            client.run("scontrol", "show", "hostnames", "node")
        except CommandError as error:
            return "Could not establish a configuration source" not in (error.output or "")
        return True

    def check(self, options: Options) -> None:
        checks.require_command("sbatch", self.title)
        try:
            client.run("sinfo", "--summarize", "--noheader")
        except CommandError as error:
            raise SchedulerError(f"{error}\n{_advise(error.output or 'timed out')}") from None

    def plan(self, options: Options) -> Plan:
        return self._plan(options, may_join=True)

    def plan_once(self, options: Options) -> Plan:
        return self._plan(options, may_join=False)

    def _plan(self, options: Options, *, may_join: bool) -> Plan:
        checks.refuse_contradictions(options)
        checks.refuse_missing_python(options)
        checks.require_command("sbatch", self.title)
        if may_join and (allocation := capacity.surrounding_allocation()):
            return step.plan_within(allocation, options)
        check_scheduler_args(options)
        options = replace(options, scheduler=self.name)
        if sizing.is_range(options):
            room = _room_now(options)
        else:
            room = sizing.workers_for_own_cores(options)
        plan = sizing.settle(options, room, "on Slurm's free nodes")
        checks.refuse_contradictions(plan.options)
        return plan

    def script(self, request: JobRequest) -> str:
        options = request.options
        lines = [shlex.quote(argument) for argument in sbatch_arguments(request)]
        if options.scheduler_args:
            lines.append(shlex.join(options.scheduler_args))
        header = "".join(f"#SBATCH {line}\n" for line in lines)
        if request.once:
            return "\n".join([f"#!/bin/bash\n{header}", *launch_lines(request), ""])
        if gpus_follow_tasks(options):
            steps = _STEPS_FOR_GPUS_PER_TASK % (options.gpus_per_worker or 0)
        else:
            steps = _ONE_STEP
        return f"#!/bin/bash\n{header}\n{supervisors.script_body(request, _READ_LAYOUT + steps)}"

    def submit(self, request: JobRequest) -> str:
        script = save_script(request, self.script(request))
        # The script's own #SBATCH lines again, since SBATCH_* variables would override those.
        arguments = [*sbatch_arguments(request), *request.options.scheduler_args]
        try:
            answer = client.run("sbatch", "--parsable", *arguments, str(script))
        except KeyboardInterrupt:
            _withdraw(request)
            raise
        except CommandError as error:
            if error.output is None or "timed out" in error.output:
                _withdraw(request)
            if not error.output:
                raise
            advice = _advise(error.output)
            raise SchedulerError(f"Slurm refused the job:\n{error.output}\n{advice}") from None
        # A site's wrapper may print more than the id.
        if found := re.search(r"(?m)^(?:Submitted batch job )?(\d+)(?:;\S+)?$", answer):
            return found[1]
        _withdraw(request)
        raise SchedulerError(f"sbatch gave no job id, but {answer!r}. Check --scheduler-args.")

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        return states.job_status(job_id, request.log)

    def cancel(self, request: JobRequest, job_id: str) -> None:
        client.run_about_job("scancel", "--quiet", job_id)

    def placement(self, options: Options) -> Placement:
        return supervisors.placement(options)

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        rows = client.rows(
            client.run("squeue", "--noheader", "--states=all", "-j", job_id, client.columns("Nice"))
        )
        nice = int(rows[0][0])
        if not status.is_waiting:
            return after_start(nice)
        if os.getuid() == 0:
            return Reading(nice, SCALE.numbers)
        why = "Only an administrator may go above normal. To put this job first, lower your others."
        return Reading(nice, range(SCALE.numbers.stop), why)

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        client.run("scontrol", "update", f"JobId={job_id}", f"Nice={number}")

    def write_hold(self, request: JobRequest, job_id: str, held: bool) -> None:
        client.run("scontrol", "uhold" if held else "release", job_id)


def _advise(output: str) -> str:
    return next(advice for sign, advice in _ADVICE.items() if re.search(sign, output, re.I))


def _room_now(options: Options) -> int:
    rooms = sorted(
        (node.room(options) for node in capacity.free_nodes(options.queue)), reverse=True
    )
    if not options.nodes:
        return sum(rooms)
    return options.nodes * rooms[options.nodes - 1] if len(rooms) >= options.nodes else 0


def _withdraw(request: JobRequest) -> None:
    """Slurm may have queued a job whose id never reached us."""
    with suppress(CommandError):
        client.run("scancel", f"--user={os.getuid()}", f"--name={request.job_name}")
