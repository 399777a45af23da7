"""Workers on the machines in `hosts`. The job is a process here that holds the connections."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from shlex import join
from shutil import which

from pool._common.errors import ConfigError, SchedulerError
from pool._common.ranks import plural
from pool._config.options import Options, Size
from pool._config.values import MAX_WORKERS
from pool._schedulers import checks, commands, sessions, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.script import launch_apart, save_private, save_script
from pool._schedulers.ssh import connections

_BASH = "exec bash -s"
_CORES = "getconf _NPROCESSORS_ONLN"
_NO_SCHEDULER = "Leave it out: no scheduler shares out these machines."
_REFUSED = {
    "memory_per_worker": _NO_SCHEDULER,
    "gpus_per_node": "Workers get all of their host's GPUs; --gpus-per-worker divides them.",
    "time": "Use --idle-timeout, or close the pool.",
    "renew": "These workers have no time limit.",
    "queue": _NO_SCHEDULER,
    "poll": _NO_SCHEDULER,
    "account": "To log in as another user, write --hosts USER@HOST.",
}
# The script arrives on stdin, followed by the host's place in the pool and the ticket, so none of
# them is in a command line. sshd signals nothing when a connection ends, but it does close stdin.
_PROLOGUE = f"""\
{{
IFS= read -r {connections.NODE} && IFS= read -r pool_ticket || exit
export {connections.NODE}
exec 3< <(printf '%s\\n' "$pool_ticket") 4<&0 </dev/null
unset pool_ticket
( (
    trap '' TERM
    while read -r -u 4; do :; done
    kill -TERM -- -$$ || kill -TERM $$
    for _ in {{1..20}}; do kill -0 $$ && sleep 0.1 || break; done
    kill -KILL -- -$$
) >/dev/null 2>&1 3<&- & )
exec 4<&-"""


class SshScheduler(Scheduler):
    """Starts a supervisor on each host, through ssh."""

    name = "ssh"
    title = "SSH"
    own_options = ("hosts",)

    def check(self, options: Options) -> None:
        _ask_each(options, list(_hosts(options)), "true")

    def plan(self, options: Options) -> Plan:
        hosts = dict(list(_hosts(options).items())[: options.nodes])
        size = options.workers
        if not size or size.minimum < size.maximum:
            unknown = [host for host, count in hosts.items() if count is None]
            for host, answer in zip(unknown, _ask_each(options, unknown, _CORES), strict=True):
                hosts[host] = max(1, _read_cores(host, answer) // options.cores_per_worker)
        room = [count or MAX_WORKERS for count in hosts.values()]
        settled = sizing.settle(options, sum(room), "on these hosts")
        workers = sizing.planned_workers(settled.options)
        if workers > sum(room):  # counts that were given are limits, but cores are not
            room = [_hosts(options)[host] or MAX_WORKERS for host in hosts]
        if workers > sum(room):
            raise ConfigError(
                f"--hosts has room for {plural(sum(room), 'worker')}, not {workers}. "
                "Ask for fewer, or raise the numbers after the hosts' names."
            )
        counts = zip(hosts, sizing.spread(workers, room), strict=True)
        layout = tuple(f"{host}:{count}" for host, count in counts if count)
        planned = replace(options, workers=Size(workers, workers), hosts=layout, nodes=None)
        return Plan(planned, settled.notes)

    def script(self, request: JobRequest) -> str:
        options = request.options
        header = [f"# {join(_ssh(options, host, _BASH))}" for host in _hosts(options)]
        return "\n".join([*header, _PROLOGUE, *launch_apart(request), "}", ""])

    def submit(self, request: JobRequest) -> str:
        options = request.options
        script = save_script(request, self.script(request))
        lines = {host: _ssh(options, host, _BASH) for host in _hosts(options)}
        save_private(request.folder / connections.COMMANDS, json.dumps(lines))
        holder = [sys.executable, "-P", "-m", connections.__name__]
        return str(sessions.start(request, [*holder, str(script), str(request.ticket)], os.environ))

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        status = sessions.status(request, int(job_id))
        ending = request.folder / connections.ENDING
        if status.state == "ended" and ending.exists():
            return JobStatus("ended", ending.read_text())
        return status

    def cancel(self, request: JobRequest, job_id: str) -> None:
        sessions.end(request, int(job_id))

    def placement(self, options: Options) -> Placement:
        hosts = [entry.rpartition(":") for entry in options.hosts]
        node = int(os.environ[connections.NODE])
        names = [host.rpartition("@")[2] for host, _, _ in hosts]
        return Placement(names[node], node, tuple(int(count) for _, _, count in hosts))


def _hosts(options: Options) -> dict[str, int | None]:
    """Each host, with the most workers that it may get. Checks the options on the way."""
    checks.refuse(options, "SSH", _REFUSED)
    checks.refuse_contradictions(options)
    if not options.hosts:
        raise ConfigError("Name the machines to run on, like: %pool open ssh --hosts gpu1,gpu2")
    hosts: dict[str, int | None] = {}
    for entry in options.hosts:
        found = re.fullmatch(r"((?:\w[\w.@-]*@)?(\w[\w.-]*))(?::([1-9]\d{0,4}))?", entry)
        if not found:
            raise ConfigError(
                f"{entry!r} is not a host. Write HOST, USER@HOST or HOST:WORKERS; "
                "a port or an IPv6 address goes in ~/.ssh/config."
            )
        if any(host.rpartition("@")[2] == found[2] for host in hosts):
            raise ConfigError(
                f"{found[2]} is in --hosts twice. For two workers, write {found[2]}:2."
            )
        hosts[found[1]] = int(found[3]) if found[3] else None
    if (options.nodes or 0) > len(hosts):
        raise ConfigError(
            f"--nodes is {options.nodes}, but --hosts names {len(hosts)}. Leave --nodes out."
        )
    for word in options.scheduler_args:
        if re.match(r"-[46AaCgKkqvXxYy]*[fNnt]", word):
            raise ConfigError(
                f"{word} in scheduler_args would keep the pool from its workers. Remove it."
            )
    if not which("ssh"):
        raise SchedulerError("ssh is not on this machine's PATH. Install the OpenSSH client.")
    return hosts


def _ssh(options: Options, host: str, command: str) -> list[str]:
    # ssh keeps the first value of each setting. A prompt would hang, and a terminal echo the keys.
    fixed = ["-T", "-oBatchMode=yes", "-oRemoteCommand=none"]
    defaults = ["-oConnectTimeout=15", "-oServerAliveInterval=15"]
    defaults.append(f"-oServerAliveCountMax={round(options.patience / 15) + 3}")
    return ["ssh", *fixed, *options.scheduler_args, *defaults, "--", host, command]


def _ask_each(options: Options, hosts: list[str], command: str) -> list[str]:
    def ask(host: str) -> str:
        try:
            return commands.run(_ssh(options, host, command), os.environ)
        except commands.CommandError as error:
            raise SchedulerError(
                f"{connections.cannot_log_in(host)}.\n{error.output or 'It gave no answer.'}"
            ) from None

    with ThreadPoolExecutor(16) as asking:
        return list(asking.map(ask, hosts))


def _read_cores(host: str, answer: str) -> int:
    # The user's start-up files may print too.
    if found := re.findall(r"(?m)^\d+$", answer):
        return int(found[-1])
    raise SchedulerError(f"{host} did not tell its number of cores. Write {host}:WORKERS.")
