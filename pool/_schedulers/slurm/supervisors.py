"""One supervisor on each node of an allocation, holding all that the job has there.

The job script runs twice over: once to start the steps, and on each node with the argument `node`.
A step gets the same number of GPUs on each of its nodes (left to itself, one task's worth). So a
job whose nodes have different grants gets one step for each node, sized with --gpus: there, Slurm
22.05 refuses a --gres that some of the job's nodes could not meet, even for a step that avoids
them. Such a step also excludes the other nodes, without which Slurm 24.11 may never start it.
"""

import os
from shlex import quote

from pool._common.errors import StartError
from pool._config.options import Options
from pool._schedulers import sizing
from pool._schedulers.base import JobRequest, Placement
from pool._schedulers.script import launch_lines, script_path
from pool._schedulers.slurm import client

HOSTS = "POOL_SLURM_HOSTS"  # the nodes' names, separated by spaces
ROOM = "POOL_SLURM_ROOM"  # how many workers fit on each, as Slurm writes counts
STEP_FLAGS = "POOL_SLURM_STEP_FLAGS"  # how this node's step asked for its GPUs
_MPI_TYPE = "POOL_SLURM_MPI_TYPE"  # carries SLURM_MPI_TYPE past --mpi=none, which removes it


def script_body(request: JobRequest, start_steps: str, *srun_flags: str, on_node: str = "") -> str:
    """Write the script that runs the supervisors as steps.

    `start_steps` exports HOSTS and ROOM, and calls `pool_step COUNT NAMES [FLAG...]` for each.

    The lines `on_node` run in each step, before its supervisor.
    """
    launch = "\n".join(launch_lines(request))  # not indented: values may span lines
    return f"""\
if [ "${{1-}}" = node ]; then
[ -z "${_MPI_TYPE}" ] || export SLURM_MPI_TYPE=${_MPI_TYPE}
{on_node}{launch}
fi

export {_MPI_TYPE}=${{SLURM_MPI_TYPE-}}
pool_steps=0
pool_step() {{
    export {STEP_FLAGS}="${{*:3}}"
    srun --nodes="$1" --ntasks="$1" --ntasks-per-node=1 --nodelist="$2" "${{@:3}}" \\
        --whole --mem=0 --cpu-bind=none --mpi=none --export=ALL --kill-on-bad-exit=1 \\
        {" ".join([f"--job-name={request.job_name}", *srun_flags])} \\
        bash {quote(str(script_path(request)))} node </dev/null &
    pool_steps=$((pool_steps + 1))
}}
{start_steps}
while ((pool_steps--)); do
    wait -n || {{ pool_status=$?; kill $(jobs -p) 2>/dev/null; exit $pool_status; }}
done
"""


def placement(options: Options) -> Placement:
    """Read this supervisor's place from the variables that the script set."""
    hosts = os.environ.get(HOSTS, "").split()
    host = os.environ.get("SLURMD_NODENAME", "")
    if host not in hosts:
        raise StartError(
            "This process cannot tell which Slurm node it is on. "
            f"Remove any setup line that unsets SLURMD_NODENAME or {HOSTS}."
        )
    workers = sizing.planned_workers(options)
    room = client.expand_counts(os.environ[ROOM])
    if not len(hosts) == len(room) <= workers <= sum(room):
        raise StartError(
            f"Slurm granted room for {sum(room)} workers on {len(hosts)} nodes, which does not "
            f"suit a pool of {workers}. Remove any --scheduler-args that change the job's size."
        )
    return Placement(host, hosts.index(host), sizing.spread(workers, room))
