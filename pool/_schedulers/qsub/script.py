"""The job script, and what it leaves in the pool's folder.

The script runs twice over: on the first host to start a step on each, and on each host with the
argument `node`. It writes its own log, which PBS and LSF would only deliver at the end, and notes
how it ended, which Grid Engine and PBS may forget at once.
"""

import os
from pathlib import Path
from shlex import quote

from pool._common.errors import StartError
from pool._config.options import Options
from pool._schedulers import sizing
from pool._schedulers.base import JobRequest, Placement
from pool._schedulers.script import environment_path, launch_lines, script_path

_NODE, _LAYOUT = "POOL_NODE", "POOL_LAYOUT"  # like 1 and `a:4,b:4`, counting cores
# Variables that describe this host, this shell or a surrounding job, and so must not travel.
NOT_INHERITED = (
    r"(SGE|JOB|LSB|LSF|LS|PBS(?!_CONF_FILE|_SERVER|_DEFAULT)|POOL_(JOB|GPUS|HPCPACK)|BASH)_.*"
    r"|.*_VISIBLE_DEVICES.*|GPU_DEVICE_ORDINAL|N(SLOTS|HOSTS|QUEUES|CPUS)|PE(_HOSTFILE)?|QUEUE"
    r"|HOST(NAME)?|TE?MP(DIR)?|XDG_RUNTIME_DIR|KRB5CCNAME|(OLD)?PWD|SHLVL|_|(BASH|SHELL)OPTS"
    rf"|E?UID|PPID|SECONDS|{_NODE}|{_LAYOUT}"
)
# The script's clock starts a moment after the scheduler's.
_CLOCK_SLACK_SECONDS = 5


def scheduler_log(request: JobRequest) -> Path:
    """The file of what the job prints before it has opened its own log."""
    return request.folder / "scheduler.txt"


def _ending_path(request: JobRequest) -> Path:
    return request.folder / "ending.txt"


def body(request: JobRequest, list_grant: str, run_on_host: str) -> str:
    """Write the script that starts a supervisor on each host.

    `list_grant` prints lines of `HOST CORES`. `run_on_host` runs "$@" on $pool_host.
    """
    launch = "\n".join(launch_lines(request))  # not indented: values may span lines
    hosts = "${pool_layout%%,*}" if request.once else "${pool_layout//,/ }"
    return f"""\
trap '' USR1  # Grid Engine's warning before it pauses a job
if [ "${{1-}}" = node ]; then
trap '' USR2  # the first host turns this warning into SIGTERM
source {quote(str(environment_path(request)))} || exit
export {_NODE}=$2 {_LAYOUT}=$3
{launch}
fi

exec </dev/null >>{quote(str(request.log))} 2>&1 || exit
source {quote(str(environment_path(request)))} || exit
pool_end() {{
    trap '' INT TERM USR2
    echo "$1 $SECONDS" >{quote(str(_ending_path(request)))}
    rm -f {quote(str(environment_path(request)))}
    kill $(jobs -p) 2>/dev/null
    wait $pool_first 2>/dev/null
    exit "$1"
}}
trap 'pool_end 143' INT TERM USR2
pool_layout=$({list_grant} | awk '!($1 in cores) {{ host[++n] = $1 }} {{ cores[$1] += $2 }}
    END {{ for (i = 1; i <= n; i++) print host[i] ":" cores[host[i]] }}' | paste -sd, -)
pool_steps=0
for pool_host in {hosts}; do
    pool_host=${{pool_host%:*}}
    set -- /bin/bash {quote(str(script_path(request)))} node $pool_steps "$pool_layout"
    if ((pool_steps++)); then
        {run_on_host} &
    else
        (trap - INT QUIT; exec "$@") &
        pool_first=$!
    fi
done
((pool_steps)) || {{ echo "pool: the scheduler named no hosts for this job"; pool_end 1; }}
while ((pool_steps--)); do wait -n || pool_end $?; done
pool_end 0
"""


def noted_ending(request: JobRequest) -> str:
    """Read why the script ended. Empty unless it has said."""
    try:
        code, seconds = map(int, _ending_path(request).read_text().split())
    except (OSError, ValueError):
        return ""
    if code not in (130, 140, 143):  # SIGINT, SIGUSR2, SIGTERM
        return "killed by SIGKILL" if code == 137 else f"exit code {code}"
    limit = request.options.time
    if limit and seconds >= limit - _CLOCK_SLACK_SECONDS:
        return "time limit"
    return "cancelled, by a person or by one of the queue's limits"


def placement(options: Options, title: str) -> Placement:
    """Read this supervisor's place from the variables that the script set."""
    if not os.environ.get(_LAYOUT) or _NODE not in os.environ:
        raise StartError(
            f"This process cannot tell which {title} node it is on. "
            f"Remove any setup line that unsets {_NODE} or {_LAYOUT}."
        )
    grant = [entry.rpartition(":") for entry in os.environ[_LAYOUT].split(",")]
    room = [int(cores) // options.cores_per_worker for _, _, cores in grant]
    workers, node = sizing.planned_workers(options), int(os.environ[_NODE])
    counts = sizing.spread(workers, room)
    if sum(counts) < workers or not all(counts):
        raise StartError(
            f"{title} granted these cores: {os.environ[_LAYOUT]}, which does not suit a pool of "
            f"{workers}. Add --nodes, and remove any --scheduler-args that change the job's size."
        )
    return Placement(grant[node][0], node, counts)
