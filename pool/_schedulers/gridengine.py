"""A pool as a Grid Engine job: Sun's, Son of Grid Engine, Open Cluster Scheduler or Altair's."""

import math
import os
import re
import time
from datetime import datetime
from xml.etree import ElementTree

from pool._common.errors import ConfigError, SchedulerError
from pool._config.options import Options
from pool._schedulers import checks
from pool._schedulers.base import JobRequest, JobStatus, Plan
from pool._schedulers.commands import CommandError, reading
from pool._schedulers.priority import Reading, Scale, after_start
from pool._schedulers.qsub.base import GPU_MODEL_NAMES, QueueScheduler, option_flags
from pool._schedulers.qsub.script import scheduler_log
from pool._schedulers.script import script_path
from pool._schedulers.sizing import Shape, shape_of

# Sites name their own resources. h_vmem comes last: CUDA reserves far more than it uses.
_MEMORY_NAMES = ("m_mem_free", "mem_free", "h_rss", "virtual_free", "h_data", "h_vmem")
_GPU_NAMES = ("gpu", "gpus", "ngpus", "gpu_card", "cuda")
_ONE_HOST = "$pe_slots"


class GridEngineScheduler(QueueScheduler):
    """Submits and follows a Grid Engine job."""

    name = "gridengine"
    title = "Grid Engine"
    scale = Scale("priority", (-1023, -512, 0, 512, 1024), range(-1023, 1025))
    submitter = "qsub"
    submitted = r"^(\d+)$"
    job_variable = "JOB_ID"
    list_grant = '{ [ -n "${PE_HOSTFILE-}" ] && cat "$PE_HOSTFILE" || echo "$HOSTNAME 1"; }'
    run_on_host = 'qrsh -inherit -nostdin "$pool_host" "$(printf "%q " "$@")"'
    reserved = r"-([oeijNCSbtr]|cwd|wd|sync|verify|help|clear)"
    competing = {  # noqa: RUF012
        "workers": "^-masterq$",
        "time": "(^|,)h_rt=",
        "queue": "^-q$",
        "account": "^-P$",
        "priority": "^-p$",
    }

    def is_present(self) -> bool:
        return "-explain" in (self.try_run("qstat", "-help") or "")  # PBS and Slurm have qstat

    def check(self, options: Options) -> None:
        checks.require_command(self.submitter, self.title)
        self._qstat()

    def surrounding_job(self) -> str | None:
        # JOB_ID is a name that anyone might use.
        return super().surrounding_job() if "SGE_JOB_SPOOL_DIR" in os.environ else None

    def plan_once(self, options: Options) -> Plan:
        plan = super().plan_once(options)
        if options.gpus_per_node or options.gpus_per_worker:
            plan.notes.append(
                "Grid Engine counts GPUs but may not say which are yours. Unless the cluster "
                "hides the others, the workers see them all."
            )
        return plan

    def arguments(self, request: JobRequest, name: str) -> list[str]:
        options, shape = request.options, shape_of(request.options)
        extra, wanted = _take_environment(list(options.scheduler_args))
        fixed = ["-terse", "-N", name, "-S", "/bin/bash", "-C", "", "-wd", "/", "-r", "n"]
        # -notify lets the script note its ending.
        fixed += ["-j", "y", "-o", str(scheduler_log(request)), "-notify"]
        fixed += option_flags(
            {
                "-l": options.time and f"h_rt={math.ceil(options.time)}",
                "-q": options.queue,
                "-P": options.account,
                "-p": checks.priority_number(options, self.scale),
            }
        )
        if shape.gpus and options.gpu_model:
            fixed += ["-l", f"{self._gpu_model_name()}={options.gpu_model}"]
        choices = [
            [*fixed, *environment, *self._resources(shape, cores_on_host), *extra]
            for environment, cores_on_host in self._environments(shape, wanted)
        ]
        if not choices:
            raise ConfigError(
                f"Grid Engine has no parallel environment {f'{wanted} ' if wanted else ''}that "
                f"gives {shape.chunks} times {shape.cores} slots. Leave out --nodes and "
                "--gpus-per-node, or ask for fewer workers. `qconf -spl` lists the environments."
            )
        suitable = (c for c in choices if len(choices) == 1 or self._could_run(c))
        # `-w e` refuses a job that could never start, but also any that asks for a measured value.
        verify = "n" if shape.mebibytes or "-l" in extra else "e"
        return ["-w", verify, *next(suitable, choices[0]), str(script_path(request))]

    def _environments(self, shape: Shape, wanted: str | None) -> list[tuple[list[str], int]]:
        """Ways to get the slots, one host first. With each, the slots per host or else 0."""
        if shape.slots == 1 and not wanted:
            return [([], 1)]
        names = (self.try_run("qconf", "-spl", excuse="no parallel environment") or "").split()
        found = []
        for name in [name for name in names if wanted in (None, name)]:
            facts = dict(re.findall(r"(?m)^(\w+)\s+(\S+)", self.run("qconf", "-sp", name)))
            rule = facts.get("allocation_rule", "")
            cores = shape.slots if rule == _ONE_HOST else int(rule) if rule.isdecimal() else 0
            if shape.are_nodes:
                fits = cores == shape.cores
            elif cores:
                fits = shape.slots % cores == 0 and cores % shape.cores == 0
            else:
                fits = shape.cores == 1  # any other worker could be split between two hosts
            # Without control_slaves, qrsh may not start anything on the other hosts.
            if fits and (cores == shape.slots or facts.get("control_slaves") == "TRUE"):
                found.append((["-pe", name, str(shape.slots)], cores))
        return sorted(found, key=lambda way: (way[1] != shape.slots, way[1] != 0))

    def _could_run(self, arguments: list[str]) -> bool:
        """Whether the job could run in an empty cluster, or right now.

        An empty cluster has no measured values like mem_free.
        """
        for mode in "vp":
            try:
                self.run("qsub", *arguments, "-w", mode, "-b", "y", "true")
                return True
            except CommandError as error:
                if not error.output:
                    raise
        return False

    def _requestable(self) -> dict[str, str]:
        """The resources that a job may ask for, each with how it is consumed."""
        rows = map(str.split, self.run("qconf", "-sc").splitlines())
        return {row[0]: row[5] for row in rows if len(row) > 5 and row[4] != "NO"}

    def _gpu_model_name(self) -> str:
        known = self._requestable()
        if name := next((name for name in GPU_MODEL_NAMES if name in known), None):
            return name
        raise ConfigError(
            f"This Grid Engine has no resource named {', '.join(GPU_MODEL_NAMES)}. Leave out "
            "--gpu-model, find the name with `qconf -sc`, and use --scheduler-args='-l NAME=MODEL'."
        )

    def _resources(self, shape: Shape, cores_on_host: int) -> list[str]:
        if not shape.gpus and not shape.mebibytes:
            return []
        counted = self._requestable()

        def request(names: tuple[str, ...], per_chunk: int, unit: str, flag: str) -> list[str]:
            known = [name for name in names if name in counted]
            if not known:
                raise ConfigError(
                    f"This Grid Engine has no resource named {', '.join(names)}. Leave out "
                    f"{flag}, find the name with `qconf -sc`, and use --scheduler-args='-l NAME=N'."
                )
            name = min(known, key=lambda name: counted[name] == "NO")
            # A consumable counts once for each slot, unless it says JOB or HOST.
            slots = {"YES": 1, "JOB": shape.slots}.get(counted[name], cores_on_host or 1)
            amount = math.floor(per_chunk * slots / shape.cores * 1e6) / 1e6
            return ["-l", f"{name}={amount:.10g}{unit}"]

        flags = request(_GPU_NAMES, shape.gpus, "", "the GPU options") if shape.gpus else []
        if shape.mebibytes:
            flags += request(_MEMORY_NAMES, shape.mebibytes, "M", "--memory-per-worker")
        return flags

    def _qstat(self, *arguments: str) -> ElementTree.Element:
        answer = self.run("qstat", "-xml", *arguments)
        try:
            # A site's wrapper may print around the document.
            document = re.search(r"(?s)<job_info\b.*</job_info>", answer)
            listing = ElementTree.fromstring(document[0] if document else answer)
        except ElementTree.ParseError:
            listing = None
        if listing is None or listing.tag != "job_info":
            raise SchedulerError(
                f"qstat did not answer as Grid Engine's does: {answer[:200]!r}. Try again later, "
                "or use the profile `cluster`, which finds this machine's scheduler."
            )
        return listing

    def _details(self, job_id: str, key: str) -> list[str]:
        """The lines of one entry of `qstat -j`."""
        answer = self.try_run("qstat", "-j", job_id, excuse="do not exist") or ""
        entry = re.search(rf"(?m)^{key}[ \d]*:(.*(?:\n\s+.*)*)", answer)
        return [line.strip() for line in entry[1].splitlines()] if entry else []

    def look_up(self, job_id: str) -> JobStatus | None:
        listing = self._qstat("-r", "-s", "prs", "-u", _user_name())
        jobs = (job for job in listing.iter("job_list") if job.findtext("JB_job_number") == job_id)
        if (job := next(jobs, None)) is None:
            return None
        state = job.findtext("state", "")
        if "E" in state:
            cause = "; ".join(self._details(job_id, "error reason"))
            advice = f"if it could not open a file, {checks.STATE_FOLDER_ADVICE}"
            return JobStatus("queued", f"it failed on its node ({cause}); {advice}", hopeless=True)
        if set(state) & set("sST"):
            return JobStatus("suspended", f"Grid Engine has paused it ({state})")
        if set(state) & set("rt"):
            return JobStatus("running", seconds_left=_seconds_left(job))
        if "h" in state:
            return JobStatus("held", "on hold until it is released")
        causes = [c for c in self._details(job_id, "scheduling info") if "cannot run" in c]
        return JobStatus("queued", f"waiting: it {causes[0]}" if causes else "waiting for slots")

    def delete_named(self, name: str) -> None:
        self.run("qdel", name)

    def free_cores(self, options: Options) -> list[int]:
        free: dict[str, int] = {}
        for queue in self._qstat("-f", *option_flags({"-q": options.queue})).iter("Queue-List"):
            if not queue.findtext("state"):
                host = queue.findtext("name", "").partition("@")[2]
                slots = [queue.findtext(f"slots_{key}", "0") for key in ("total", "used")]
                with reading("qstat", slots):
                    total, used = map(int, slots)
                free[host] = max(free.get(host, 0), total - used)
        return list(free.values())

    def read_priority(self, request: JobRequest, job_id: str, status: JobStatus) -> Reading:
        shown = next(iter(self._details(job_id, "priority")), "0")  # 0 is not shown
        with reading("qstat", shown):
            number = int(shown)
        if not status.is_waiting:
            return after_start(number)
        if self._is_operator():
            return Reading(number, range(-1023, 1025))
        limit = "Grid Engine lets only its operators raise a priority, even back to what it was."
        return Reading(number, range(-1023, number + 1), limit)

    def _is_operator(self) -> bool:
        # qconf fails where there are none.
        listings = (self.try_run("qconf", flag) or "" for flag in ("-sm", "-so"))
        return any(_user_name() in listing.split() for listing in listings)


def _user_name() -> str:
    import pwd

    return pwd.getpwuid(os.getuid()).pw_name


def _take_environment(arguments: list[str]) -> tuple[list[str], str | None]:
    """The arguments without `-pe NAME`, and that name."""
    if "-pe" not in arguments:
        return arguments, None
    at = arguments.index("-pe")
    rest = arguments[at + 2 :]
    if len(arguments) == at + 1 or (rest and not rest[0].startswith("-")):
        raise ConfigError(
            "Give -pe only a name, like --scheduler-args='-pe smp'. The pool counts the slots."
        )
    return arguments[:at] + rest, arguments[at + 1]


def _seconds_left(job: ElementTree.Element) -> float | None:
    limit, start = job.findtext("hard_request[@name='h_rt']", ""), job.findtext("JAT_start_time")
    if not limit.isdecimal() or not start:
        return None
    try:
        began = datetime.fromisoformat(start).timestamp()
    except ValueError:  # that the job runs matters more than for how long
        return None
    return max(0.0, began + int(limit) - time.time())
