"""A pool as a Slurm job of its own."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import replace
from shutil import which

from pool._common.errors import SchedulerError
from pool._config.options import Options
from pool._schedulers import checks, commands, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.commands import CommandError, UnreadableError, keep_notices, reading
from pool._schedulers.priority import Reading, after_start
from pool._schedulers.script import launch_lines, save_script
from pool._schedulers.slurm import capacity, client, clusters, states, step, supervisors
from pool._schedulers.slurm.request import (
    SCALE,
    check_scheduler_args,
    gpu_prefix,
    gpus_follow_tasks,
    sbatch_arguments,
)

_READ_LAYOUT = f"""\
pool_hosts=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
export {supervisors.HOSTS}="${{pool_hosts[*]}}" {supervisors.ROOM}="$SLURM_TASKS_PER_NODE"
# These describe one worker, and srun would cut the supervisor down to them.
unset ${{!SLURM_NTASKS@}} ${{!SLURM_MEM_PER_@}} SLURM_NPROCS SLURM_{{CPUS,GPUS,TRES}}_PER_TASK
unset SLURM_{{GPU,TRES}}_BIND
"""
_ONE_STEP = 'pool_step "$SLURM_JOB_NUM_NODES" "$SLURM_JOB_NODELIST"'
_STEPS_FOR_GPUS_PER_TASK = f"""\
pool_node=0
for pool_run in ${{SLURM_TASKS_PER_NODE//,/ }}; do  # like 2(x3),1
    [[ $pool_run =~ ([0-9]+)(.x([0-9]+))? ]]
    pool_gpus=$((BASH_REMATCH[1] * %(each)d)) pool_count=${{BASH_REMATCH[3]:-1}}
    if [ "$pool_run" = "$SLURM_TASKS_PER_NODE" ]; then
        {_ONE_STEP} --gres=gpu:%(model)s$pool_gpus
    else
        while ((pool_count--)); do
            pool_others="${{pool_hosts[*]:0:pool_node}} ${{pool_hosts[*]:pool_node+1}}"
            pool_step 1 "${{pool_hosts[pool_node++]}}" \\
                --exclude="$(echo $pool_others | tr ' ' ,)" --gpus=%(model)s$pool_gpus
        done
    fi
done"""

# A site's wrapper may print more than the id, or drop --parsable.
_SUBMITTED = r"(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))? *$"
_ADVICE = {
    **checks.SITE_ADVICE,
    "--cluster|(specify|select|invalid|no) (a |the )?cluster": (
        "Name the cluster with --scheduler-args='-M NAME': `sacctmgr list clusters` shows them."
    ),
    "(unrecognized|invalid) option|is ambiguous|unable to open file|script is empty": (
        "Check --scheduler-args."
    ),
    "invalid --nice": "Only an administrator may go above normal: lower --priority.",
    "partition": "Check --queue: `sinfo -s` lists the queues.",
    "account|qos": "Check --account, and that your limits allow a job of this size.",
    "time limit": "Change --time: `sinfo -s` shows each queue's limit.",
    "node configuration|gres|satisfied|more processors": (
        "Ask for fewer GPUs, cores or memory, or another --queue or --gpu-model: "
        "`sinfo -o '%P %c %m %G'` shows what the nodes have."
    ),
    "contact slurm controller|timed out": "Slurm is busy or down: try again later.",
    "configuration source": "Start the notebook on the cluster, or use the profile `local`.",
    "": "Change the pool's options, or show this to your cluster's support.",
}


class SlurmScheduler(Scheduler):
    """Submits and follows a Slurm job."""

    name = "slurm"
    title = "Slurm"
    own_options = ("gpu_model",)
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
        cluster = clusters.asked(clusters.with_variable(options))
        try:
            client.run("sinfo", "--summarize", "--noheader", cluster=cluster)
        except CommandError as error:
            advice = checks.advise(error.output or "timed out", _ADVICE)
            raise SchedulerError(f"{error}\n{advice}") from None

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
        checks.require_gpu_count(options)
        plan = _settle(replace(clusters.with_variable(options), scheduler=self.name))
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
            model = shlex.quote(gpu_prefix(options)) if options.gpu_model else ""
            steps = _STEPS_FOR_GPUS_PER_TASK % {"each": options.gpus_per_worker, "model": model}
        else:
            steps = _ONE_STEP
        return f"#!/bin/bash\n{header}\n{supervisors.script_body(request, _READ_LAYOUT + steps)}"

    def submit(self, request: JobRequest) -> str:
        script = save_script(request, self.script(request))
        # The script's own #SBATCH lines again, since SBATCH_* variables would override those.
        arguments = [*sbatch_arguments(request), *request.options.scheduler_args]
        try:
            answer = commands.ask(
                ["sbatch", "--parsable", *arguments, str(script)],
                client.environment(request.environment),
            )
        except KeyboardInterrupt:
            _withdraw(request)
            raise
        except CommandError as error:
            if error.output is None or "timed out" in error.output:
                _withdraw(request)
            if not error.output:
                raise
            raise checks.refused_job(self.title, error.output, _ADVICE) from None
        if found := re.search(_SUBMITTED, answer.output):
            if found[2]:
                clusters.remember(request, found[2])
            keep_notices(request, self.title, answer, _SUBMITTED)
            return found[1]
        _withdraw(request)
        said = answer.text
        raise SchedulerError(f"sbatch gave no job id, but {said!r}. Check --scheduler-args.")

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        return states.job_status(job_id, request.log, clusters.of_job(request))

    def cancel(self, request: JobRequest, job_id: str) -> None:
        client.run_about_job("scancel", "--quiet", job_id, cluster=clusters.of_job(request))

    def placement(self, options: Options) -> Placement:
        return supervisors.placement(options)

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        flags = ("--noheader", "--states=all", "-j", job_id, client.columns("Nice"))
        listing = client.run("squeue", *flags, cluster=clusters.of_job(request))
        with reading("squeue", listing):
            nice = int(client.rows(listing, 1)[-1][0])
        if not status.is_waiting:
            return after_start(nice)
        if os.getuid() == 0:
            return Reading(nice, SCALE.numbers)
        why = "Only an administrator may go above normal. To put this job first, lower your others."
        return Reading(nice, range(SCALE.numbers.stop), why)

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        change = (f"JobId={job_id}", f"Nice={number}")
        client.run("scontrol", "update", *change, cluster=clusters.of_job(request))

    def write_hold(self, request: JobRequest, job_id: str, held: bool) -> None:
        verb = "uhold" if held else "release"
        client.run("scontrol", verb, job_id, cluster=clusters.of_job(request))


def _settle(options: Options) -> Plan:
    if not sizing.is_range(options):
        return sizing.settle(options, sizing.workers_for_own_cores(options), "")
    cluster = clusters.asked(options)
    if clusters.is_several(cluster):
        return sizing.settle_uncounted(options, "Slurm has yet to choose the job's cluster")
    try:
        rooms = [node.room(options) for node in capacity.free_nodes(options, cluster)]
    except UnreadableError as error:
        return sizing.settle_uncounted(options, error.seen)
    return sizing.settle(options, sizing.room_on(rooms, options.nodes), "on Slurm's free nodes")


def _withdraw(request: JobRequest) -> None:
    """Cancel the request's job by name. Slurm may have queued a job whose id never reached us."""
    with suppress(CommandError):
        ours = (f"--user={os.getuid()}", f"--name={request.job_name}")
        client.run("scancel", *ours, cluster=clusters.asked(request.options))
