"""A pool as a job of IBM Spectrum LSF 10.1."""

import math
import re
import shlex
from contextlib import suppress
from functools import cached_property

from pool._common.errors import ConfigError
from pool._config.options import Options
from pool._schedulers import checks
from pool._schedulers.base import JobRequest, JobStatus
from pool._schedulers.commands import CommandError, read_json, reading
from pool._schedulers.priority import Reading, Scale, after_start
from pool._schedulers.qsub.base import QueueScheduler, option_flags
from pool._schedulers.qsub.script import scheduler_log
from pool._schedulers.script import script_path
from pool._schedulers.sizing import shape_of

_FIELDS = "stat pend_reason exit_reason time_left job_priority"
_ENDINGS = {
    "TERM_(RUNLIMIT|CPULIMIT|DEADLINE)": "time limit",
    "TERM_(MEMLIMIT|SWAP)": "out of memory",
    "TERM_(FORCE_)?(OWNER|ADMIN)": "cancelled",
    "TERM_PREEMPT": "cancelled to make room for a more urgent job",
}


class LsfScheduler(QueueScheduler):
    """Submits and follows an LSF job."""

    name = "lsf"
    title = "LSF"
    submitter = "bsub"
    submitted = r"^Job <(\d+)> is submitted"
    job_variable = "LSB_JOBID"
    list_grant = 'printf "%s %s\\n" $LSB_MCPU_HOSTS'
    run_on_host = 'blaunch -no-shell "$pool_host" "$@"'
    reserved = r"-(oo?|eo?|is?|J|K|I\w*|r|cwd|h|V|pack)"
    competing = {  # noqa: RUF012
        "workers": r"^-(n|nnodes)$",
        "nodes": r"span\[",
        "memory_per_worker": r"rusage\[.*\bmem=",
        "time": "^-W$",
        "queue": "^-q$",
        "account": "^-P$",
        "priority": "^-sp$",
    }
    own_advice = {  # noqa: RUF012
        "memlimit|memory limit": (
            "The pool gives -M the memory of all its workers. Lower --memory-per-worker or, where "
            "the limit counts for each process, give your own: --scheduler-args='-M 4GB'."
        )
    }

    @cached_property
    def _top_priority(self) -> int | None:
        """The site's highest priority. None where users cannot set priorities."""
        found = re.search(r"MAX_USER_PRIORITY\s*=\s*([1-9]\d*)", self.run("bparams", "-a"))
        return int(found[1]) if found else None

    @property
    def scale(self) -> Scale:  # type: ignore[override]
        top = 100
        with suppress(CommandError):  # whatever needs LSF next says that it is missing or down
            top = self._top_priority or top
        low, normal, high = (max(1, top * quarters // 4) for quarters in (1, 2, 3))
        return Scale("priority", (1, low, normal, high, top), range(1, top + 1))

    def is_present(self) -> bool:
        return self.try_run("bsub", "-V") is not None

    def check(self, options: Options) -> None:
        checks.require_command(self.submitter, self.title)
        self.run("bparams", "-a")

    def own_arguments(self, options: Options) -> list[str]:
        if options.gpus_per_node is None and options.gpus_per_worker is None:
            return list(options.scheduler_args)
        return _take_gpu(options)[0]

    def arguments(self, request: JobRequest, name: str) -> list[str]:
        options, shape = request.options, shape_of(request.options)
        flags = ["-J", name, "-n", str(shape.slots), "-rn", "-cwd", "/"]
        flags += ["-o", str(scheduler_log(request))]
        # LSF counts GPUs for each host or each core, so a larger worker needs a host of its own.
        by_host = shape.are_nodes or (shape.gpus and shape.cores > 1)
        needs = []
        if by_host or shape.cores > 1:
            needs.append(f"span[{'ptile' if by_host else 'block'}={shape.cores}]")
        if shape.mebibytes:
            needs.append(f"rusage[mem={math.ceil(shape.mebibytes / shape.cores)}MB/task]")
        gpus = f"num={shape.gpus}/{'host' if by_host else 'task'}"
        # rusage only reserves, and the queue's own limit would still kill the workers. A site may
        # count -M for each process, host or job, and only the job's total is enough for all three.
        has_limit = any(re.fullmatch(r"-M(\d.*)?", word) for word in options.scheduler_args)
        limit = 0 if has_limit else shape.mebibytes * shape.chunks
        flags += option_flags(
            {
                "-R": " ".join(needs) or None,
                "-M": f"{limit}MB" if limit else None,
                "-gpu": ":".join([gpus, *_take_gpu(options)[1]]) if shape.gpus else None,
                "-W": options.time and math.ceil(options.time / 60),
                "-q": options.queue,
                "-P": options.account,
                "-sp": checks.priority_number(options, self.scale),
            }
        )
        command = shlex.join(["exec", "/bin/bash", str(script_path(request))])
        return [*flags, *self.own_arguments(options), command]

    def _record(self, job_id: str) -> dict[str, str]:
        """Read a job's record. Empty if LSF does not know the job."""
        unknown = f"Job <{job_id}> is not found"
        answer = self.try_run("bjobs", "-json", "-o", _FIELDS, job_id, excuse=unknown)
        if answer is None:
            return {}
        with reading("bjobs", answer):
            record = read_json(answer)["RECORDS"][0]
            if "is not found" in record.get("ERROR", ""):
                return {}
            fields = {name: str(record.get(name, "")) for name in _FIELDS.upper().split()}
            return fields | {"STAT": record["STAT"]}

    def look_up(self, job_id: str) -> JobStatus | None:
        if not (job := self._record(job_id)):
            return None
        match job["STAT"]:
            case "DONE" | "EXIT" | "ZOMBI":
                said = job["EXIT_REASON"]
                known = (words for sign, words in _ENDINGS.items() if re.match(sign, said))
                return JobStatus("ended", next(known, said))
            case "USUSP" | "SSUSP":
                return JobStatus("suspended", f"LSF has paused it ({job['STAT']})")
            case "PSUSP":
                return JobStatus("held", "on hold until it is released")
            case "RUN" | "UNKWN":
                left = re.match(r"(\d+):(\d+)", job["TIME_LEFT"])  # hours and whole minutes
                seconds = (int(left[1]) * 60 + int(left[2])) * 60.0 if left else None
                return JobStatus("running", seconds_left=seconds)
        cause = job["PEND_REASON"].strip(" ;")
        if "never satisfied" in cause:
            return JobStatus("queued", f"{cause}; change --scheduler-args", hopeless=True)
        return JobStatus("queued", f"waiting ({cause})" if cause else "waiting for LSF to look")

    def delete(self, job_id: str) -> None:
        self.run("bkill", job_id)

    def delete_named(self, name: str) -> None:
        self.run("bkill", "-J", name)

    def free_cores(self, options: Options) -> list[int]:
        # HOST_NAME STATUS JL/U MAX NJOBS ...
        listing = self.run("bhosts", "-w")
        with reading("bhosts", listing):
            rows = map(str.split, listing[listing.index("HOST_NAME") :].splitlines())
            return [int(r[3]) - int(r[4]) for r in rows if r[1:2] == ["ok"] and r[3].isdecimal()]

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        shown = self._record(job_id).get("JOB_PRIORITY", "")
        number = int(shown) if shown.isdecimal() else self.scale.number("normal")
        if self._top_priority is None:
            limit = "This cluster's administrators have not set MAX_USER_PRIORITY, so it is fixed."
            return Reading(number, range(0), limit)
        if not status.is_waiting:
            return after_start(number)
        return Reading(number, self.scale.numbers)

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        self.run("bmod", "-sp", str(number), job_id)

    def write_hold(self, request: JobRequest, job_id: str, held: bool) -> None:
        self.run("bstop" if held else "bresume", job_id)
        # bstop pauses a job that started a moment ago, which must not be left frozen.
        if held and self._record(job_id).get("STAT") in ("RUN", "USUSP"):
            self.run("bresume", job_id)


def _take_gpu(options: Options) -> tuple[list[str], list[str]]:
    """The `scheduler_args` without -gpu, and what follows the number in the pool's own -gpu."""
    rest, added, words = [], [], iter(options.scheduler_args)
    for word in words:
        if word != "-gpu":
            rest.append(word)
        elif (value := next(words, None)) is None:
            raise ConfigError("-gpu in scheduler_args needs a value. Add one, or remove it.")
        else:
            added += [item for item in value.split(":") if item not in ("", "-")]
    for item in added:
        if item.startswith("num="):
            key = "gpus_per_worker" if options.gpus_per_worker else "gpus_per_node"
            more = "The other settings of -gpu can stay."
            raise checks.competing_argument(f"-gpu {item}", key, more)
        if item.startswith("gmodel=") and options.gpu_model:
            raise checks.competing_argument(f"-gpu {item}", "gpu_model")
    return rest, [f"gmodel={options.gpu_model}", *added] if options.gpu_model else added
