"""A pool as a job of OpenPBS or PBS Professional. Torque speaks another language."""

import json
import math
import re
from typing import Any

from pool._config.options import Options
from pool._errors import SchedulerError
from pool._schedulers import checks
from pool._schedulers.base import JobRequest, JobStatus
from pool._schedulers.commands import CommandError, read_seconds
from pool._schedulers.launch import script_path
from pool._schedulers.priority import Reading, Scale, after_start
from pool._schedulers.queues.base import QueueScheduler, option_flags
from pool._schedulers.queues.script import scheduler_log
from pool._schedulers.shape import shape_of

_PRIORITIES = range(-1024, 1024)
_ENDINGS = {-29: "time limit", -28: "time limit (CPU time)", -27: "out of memory"}
_ENDINGS |= {-26: "out of memory", -14: "node failure", -20: "node failure"}


class PbsScheduler(QueueScheduler):
    name = "pbs"
    title = "PBS"
    scale = Scale("Priority", (-1024, -512, 0, 512, 1023), _PRIORITIES)
    submitter = "qsub"
    submitted = r"^(\d+(?:\.\S+)?)$"
    job_variable = "PBS_JOBID"
    list_grant = """sed 's/$/ 1/' "$PBS_NODEFILE\""""  # a line for each of `mpiprocs`
    run_on_host = 'pbs_tmrsh "$pool_host" "$@"'  # pbsdsh would hide the exit code
    reserved = r"-[oejkNCSJIrz].*|--.*|.*\bblock=.*"
    competing = {  # noqa: RUF012
        "workers": r"(^|,|^-l)(select|nodes|ncpus|mpiprocs)=",
        "nodes": r"(^|,|^-l)place=",
        "time": r"(^|,|^-l)walltime=",
        "queue": "^-q",
        "account": "^-A",
        "priority": "^-p",
    }

    def is_present(self) -> bool:
        try:
            return "pbs_version" in self.run("qstat", "--version")
        except CommandError:
            return False

    def check(self, options: Options) -> None:
        checks.require_command(self.submitter, self.title)
        self._ask("qstat", "-B", "-f", "-F", "json")

    def arguments(self, request: JobRequest, name: str) -> list[str]:
        options, shape = request.options, shape_of(request.options)
        select = f"select={shape.chunks}:ncpus={shape.cores}:mpiprocs={shape.cores}"
        select += f":mem={shape.mebibytes}mb" if shape.mebibytes else ""
        select += f":ngpus={shape.gpus}" if shape.gpus else ""
        flags = ["-N", name, "-S", "/bin/bash", "-C", "", "-r", "n", "-l", select]
        flags += ["-j", "oe", "-o", str(scheduler_log(request))]
        if shape.are_nodes and shape.chunks > 1:
            flags += ["-l", "place=scatter"]
        flags += option_flags(
            {
                "-l": options.time and f"walltime={_clock(math.ceil(options.time))}",
                "-q": options.queue,
                "-A": options.account,
                "-p": checks.priority_number(options, self.scale),
            }
        )
        return [*flags, *options.scheduler_args, str(script_path(request))]

    def _ask(self, *command: str) -> dict[str, Any]:
        answer = self.run(*command)
        try:
            # PBS leaves control characters, and some backslashes, unescaped.
            escaped = re.sub(r'\\(["\\/bfnrtu])?', lambda m: m[0] if m[1] else "\\\\", answer)
            return dict(json.loads(escaped, strict=False))
        except (ValueError, TypeError):
            raise SchedulerError(
                f"{command[0]} did not answer as PBS 18 or later does: {answer[:200]!r}. Use the "
                "profile `cluster`, which finds this machine's scheduler."
            ) from None

    def _attributes(self, job_id: str, *flags: str) -> dict[str, Any]:
        """Empty if PBS does not know the job."""
        try:
            jobs = self._ask("qstat", *flags, "-f", "-F", "json", job_id).get("Jobs", {})
        except CommandError as error:
            # -x at once would print nothing at all where the server keeps no history.
            if "Job has finished" in (error.output or "") and not flags:
                return self._attributes(job_id, "-x")
            if "Unknown Job Id" in (error.output or ""):
                return {}
            raise
        return next(iter(jobs.values()), {})

    def look_up(self, job_id: str) -> JobStatus | None:
        if not (job := self._attributes(job_id)):
            return None
        state, comment = job["job_state"], job.get("comment", "")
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

    def granted_cores(self, job_id: str) -> dict[str, int]:
        # The node file has one line for a chunk of any size, unless the job asked for mpiprocs.
        grant: dict[str, int] = {}
        for chunk in self._attributes(job_id).get("exec_host", "").split("+"):
            host, cores = chunk.partition("/")[0], chunk.partition("*")[2]
            grant[host] = grant.get(host, 0) + int(cores or 1)
        return grant

    def delete(self, job_id: str) -> None:
        self.run("qdel", job_id)

    def delete_named(self, name: str) -> None:
        for job_id in self.run("qselect", "-N", name).split():
            self.delete(job_id)

    def free_cores(self, options: Options) -> list[int]:
        return [
            node["resources_available"].get("ncpus", 0) - node["resources_assigned"].get("ncpus", 0)
            for node in self._ask("pbsnodes", "-a", "-F", "json").get("nodes", {}).values()
            if node["state"] == "free" and node.get("queue") in (None, options.queue)
        ]

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        number = int(self._attributes(job_id).get("Priority", 0))
        if not status.is_waiting:
            return after_start(number)
        return Reading(number, _PRIORITIES, "It counts only where the cluster sorts jobs by it.")

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        self.run("qalter", "-p", str(number), job_id)

    def write_hold(self, request: JobRequest, job_id: str, held: bool) -> None:
        self.run("qhold" if held else "qrls", "-h", "u", job_id)


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
