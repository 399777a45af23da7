"""A pool as a job of OpenPBS or PBS Professional. Torque speaks another language."""

import math
import re
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

from pool._common.errors import ConfigError, SchedulerError
from pool._config.options import Options
from pool._schedulers import checks
from pool._schedulers.base import JobRequest, JobStatus
from pool._schedulers.commands import (
    CommandError,
    UnreadableError,
    read_json,
    read_seconds,
    reading,
)
from pool._schedulers.priority import Reading, Scale, after_start
from pool._schedulers.qsub.base import GPU_MODEL_NAMES, QueueScheduler, option_flags
from pool._schedulers.qsub.script import scheduler_log
from pool._schedulers.script import script_path
from pool._schedulers.sizing import shape_of

_PRIORITIES = range(-1024, 1024)
_ENDINGS = {-29: "time limit", -28: "time limit (CPU time)", -27: "out of memory"}
_ENDINGS |= {-26: "out of memory", -14: "node failure", -20: "node failure"}


class PbsScheduler(QueueScheduler):
    """Submits and follows a PBS job."""

    name = "pbs"
    title = "PBS"
    scale = Scale("Priority", (-1024, -512, 0, 512, 1023), _PRIORITIES)
    submitter = "qsub"
    submitted = r"^(\d+(?:\.\S+)?)$"
    job_variable = "PBS_JOBID"
    # The file has a line for each of `mpiprocs`. A job without that has one, and NCPUS cores.
    list_grant = (
        """awk -v all="${NCPUS:-1}" '{ host[NR] = $1 } END { for (i = 1; i <= NR; i++) """
        """print host[i], (NR == 1 ? all : 1) }' "$PBS_NODEFILE\""""
    )
    run_on_host = 'pbs_tmrsh "$pool_host" "$@"'  # pbsdsh would hide the exit code
    reserved = r"-[oejkNCSJIrz].*|--.*|.*\bblock=.*"
    competing = {  # noqa: RUF012
        "workers": r"(^|,|^-l)(select|nodes|ncpus|mpiprocs)=",
        "nodes": r"(^|,|^-l)place=",
        "memory_per_worker": r"(^|,|^-l)mem=",
        "gpus_per_node": r"(^|,|^-l)ngpus=",
        "gpus_per_worker": r"(^|,|^-l)ngpus=",
        "time": r"(^|,|^-l)walltime=",
        "queue": "^-q",
        "account": "^-A",
        "priority": "^-p",
    }
    own_advice = {  # noqa: RUF012
        r"select\b.*\b(not (allowed|supported|permitted)|unsupported|disabled)"
        r"|(not|n't) (allow|support|permit|use)\b.*\bselect\b": (
            "Where the site takes only totals for the job, add --scheduler-args='-l select=none'."
        ),
        'cannot be used with "?select': (
            "That resource belongs in each chunk: --scheduler-args='-l select=NAME=VALUE'."
        ),
    }

    def is_present(self) -> bool:
        return "pbs_version" in (self.try_run("qstat", "--version") or "")

    def check(self, options: Options) -> None:
        checks.require_command(self.submitter, self.title)
        self._ask("qstat", "-B", "-f", "-F", "json")

    def own_arguments(self, options: Options) -> list[str]:
        return _take_select(options).arguments

    def _resources(self, options: Options) -> list[str]:
        """The values of -l that size the job."""
        shape, select = shape_of(options), _take_select(options)
        added = select.resources
        if shape.gpus and options.gpu_model:
            added = [f"{self._gpu_model_name(options)}={options.gpu_model}", *added]
        count = shape.chunks if select.is_forbidden else 1
        sizes = [f"mem={shape.mebibytes * count}mb"] if shape.mebibytes else []
        sizes += [f"ngpus={shape.gpus * count}"] if shape.gpus else []
        is_spread = shape.are_nodes and shape.chunks > 1
        if not select.is_forbidden:
            chunk = [f"ncpus={shape.cores}", f"mpiprocs={shape.cores}", *sizes, *added]
            return [f"select={shape.chunks}:{':'.join(chunk)}", *["place=scatter"] * is_spread]
        if is_spread:
            raise ConfigError(
                "With select=none, the site chooses the nodes. Leave out --nodes, and use "
                "--gpus-per-worker for GPUs."
            )
        return [f"ncpus={shape.slots}", *sizes, *added]

    def _gpu_model_name(self, options: Options) -> str:
        """Find the site's own resource for a GPU's model, which its nodes list."""
        with suppress(CommandError):  # some sites do not let users list the nodes
            nodes = self._nodes()
            with reading("pbsnodes", nodes):
                known = {name for node in nodes for name in node.get("resources_available", ())}
            if name := next((name for name in GPU_MODEL_NAMES if name in known), None):
                return name
        raise ConfigError(
            f"PBS lists no resource named {', '.join(GPU_MODEL_NAMES)} on its nodes. Leave out "
            "--gpu-model, find the name in your cluster's guide or with `pbsnodes -a`, and use "
            f"--scheduler-args='-l select=NAME={options.gpu_model}'."
        )

    def arguments(self, request: JobRequest, name: str) -> list[str]:
        options = request.options
        flags = ["-N", name, "-S", "/bin/bash", "-C", "", "-r", "n"]
        flags += [word for resource in self._resources(options) for word in ("-l", resource)]
        flags += ["-j", "oe", "-o", str(scheduler_log(request))]
        flags += option_flags(
            {
                "-l": options.time and f"walltime={_clock(math.ceil(options.time))}",
                "-q": options.queue,
                "-A": options.account,
                "-p": checks.priority_number(options, self.scale),
            }
        )
        return [*flags, *self.own_arguments(options), str(script_path(request))]

    def _ask(self, *command: str) -> dict[str, Any]:
        answer = self.run(*command)
        try:
            return dict(read_json(_repair_json(answer)))
        except (ValueError, TypeError):
            if '"pbs_version"' in answer:
                raise UnreadableError(command[0], answer) from None
            raise SchedulerError(
                f"{command[0]} did not answer as PBS 18 or later does: {answer[:200]!r}. Use the "
                "profile `cluster`, which finds this machine's scheduler."
            ) from None

    def _nodes(self) -> list[dict[str, Any]]:
        answer = self.run("pbsnodes", "-a", "-F", "json")
        with reading("pbsnodes", answer):
            return list(read_json(_repair_json(answer)).get("nodes", {}).values())

    def _attributes(self, job_id: str, *flags: str) -> dict[str, Any]:
        """Read a job's attributes. Empty if PBS does not know the job."""
        try:
            jobs = self._ask("qstat", *flags, "-f", "-F", "json", job_id).get("Jobs", {})
        except CommandError as error:
            # -x at once would print nothing at all where the server keeps no history.
            if "Job has finished" in (error.output or "") and not flags:
                return self._attributes(job_id, "-x")
            if "Unknown Job Id" in (error.output or ""):
                return {}
            raise
        with reading("qstat", jobs):
            return dict(next(iter(jobs.values()), {}))

    def look_up(self, job_id: str) -> JobStatus | None:
        if not (job := self._attributes(job_id)):
            return None
        with reading("qstat", job):
            return _interpret(job)

    def granted_cores(self, job_id: str) -> dict[str, int]:
        # pbs_tmrsh knows a host only as the node file spells it, often with its domain. But that
        # file has one line for a chunk of any size, unless the job asked for mpiprocs.
        listed = super().granted_cores(job_id)
        try:
            chunks = str(self._attributes(job_id).get("exec_host", ""))
        except SchedulerError:  # many sites do not let compute nodes ask
            return listed
        cores: Counter[str] = Counter()
        for host, count in re.findall(r"([^+/]+)/\d+(?:\*(\d+))?", chunks):
            cores[host] += int(count or 1)
        if len(cores) != len(listed):
            return listed
        # Both name the hosts in the order of the chunks.
        return dict(zip(listed, cores.values(), strict=True))

    def delete_named(self, name: str) -> None:
        for job_id in self.run("qselect", "-N", name).split():
            self.delete(job_id)

    def free_cores(self, options: Options) -> list[int]:
        free = []
        for node in self._nodes():
            with reading("pbsnodes", node):
                if node["state"] == "free" and node.get("queue") in (None, options.queue):
                    used = node.get("resources_assigned", {}).get("ncpus", 0)
                    free.append(int(node["resources_available"].get("ncpus", 0)) - int(used))
        return free

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        shown = self._attributes(job_id).get("Priority", 0)
        with reading("qstat", shown):
            number = int(shown)
        if not status.is_waiting:
            return after_start(number)
        return Reading(number, _PRIORITIES, "It counts only where the cluster sorts jobs by it.")


def _interpret(job: dict[str, Any]) -> JobStatus:
    state, comment = job["job_state"], str(job.get("comment", ""))
    if state in "FXE":
        cancelled = "cancelled" if "terminated" in comment else ""
        return JobStatus("ended", _ENDINGS.get(job.get("Exit_status", 0), cancelled))
    if state in "SU":
        return JobStatus("suspended", "PBS has paused it")
    if state in "RB":
        limit = read_seconds(job.get("Resource_List", {}).get("walltime", ""))
        used = read_seconds(job.get("resources_used", {}).get("walltime", "")) or 0
        return JobStatus("running", seconds_left=limit and max(0.0, limit - used))
    if "too many failed attempts" in comment:
        return JobStatus("held", f"{comment}; ask your cluster's support", hopeless=True)
    if state == "H":
        who = "it is released" if job.get("Hold_Types") == "u" else "PBS or its staff free it"
        return JobStatus("held", f"on hold until {who}")
    if comment.startswith("Can Never Run"):
        reason = f"{comment.partition(': ')[2]}; ask for less or change --queue"
        return JobStatus("queued", reason, hopeless=True)
    cause = comment.removeprefix("Not Running: ")
    return JobStatus("queued", f"waiting ({cause})" if cause else "waiting for PBS to look")


class _Select(NamedTuple):
    """What `scheduler_args` says about the pool's `select`."""

    resources: list[str]  # to add to each chunk
    is_forbidden: bool  # the site takes only totals for the whole job
    arguments: list[str]  # all the others


def _take_select(options: Options) -> _Select:
    added, rest, words = [], [], iter(options.scheduler_args)
    for word in words:
        if not word.startswith("-l"):
            rest.append(word)
            continue
        # A comma inside quotes belongs to a resource's value.
        items = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", word[2:] or next(words, ""))
        if not items:
            raise ConfigError("-l in scheduler_args needs a value. Add one, or remove it.")
        for item in items:
            if item.startswith("select="):
                added += item.removeprefix("select=").split(":")
            else:
                rest += ["-l", item]
    resources = [resource for resource in added if resource != "none"]
    repeated = {"mem": "memory_per_worker"} if options.memory_per_worker else {}
    if options.gpus_per_node or options.gpus_per_worker:
        repeated["ngpus"] = "gpus_per_worker" if options.gpus_per_worker else "gpus_per_node"
    repeated |= dict.fromkeys(GPU_MODEL_NAMES if options.gpu_model else (), "gpu_model")
    for resource in resources:
        name, equals, _ = resource.partition("=")
        sizes_the_job = not equals or "+" in resource or name in ("ncpus", "mpiprocs")
        if key := "workers" if sizes_the_job else repeated.get(name):
            more = "Give select only what the pool does not set, like '-l select=cpu_type=rome'."
            raise checks.competing_argument(f"select={resource}", key, more)
    return _Select(resources, "none" in added, rest)


def _repair_json(text: str) -> str:
    """Make PBS's output valid JSON.

    PBS prints text that looks like a number, such as 00, bare, and escapes only some of it.
    """

    def quote_unless_valid(found: re.Match[str]) -> str:
        is_valid = re.fullmatch(r"true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", found[2])
        return found[0] if is_valid else f'{found[1]}"{found[2]}"'

    # The job's variables may hold anything, tokens too, and nothing here needs them.
    text = re.sub(r'(?ms)^( *)("Variable_List": *)\{$.*?^\1\}', r"\1\2{}", text)
    text = re.sub(r'(?m)^( *"[^"\n]*": *)([\w.+-]+)(?=,?$)', quote_unless_valid, text)
    return re.sub(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?', lambda m: m[0] if m[1] else "\\\\", text)


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
