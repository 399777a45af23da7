"""The life of a job whose scheduler is driven by commands like qsub."""

import os
import re
import shlex
import time
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from pool._common.errors import ConfigError, SchedulerError
from pool._common.logs import tail
from pool._common.processes import ChildResult
from pool._common.ranks import plural
from pool._config.options import Options
from pool._schedulers import checks, commands, inside, sessions, sizing
from pool._schedulers.base import JobRequest, JobStatus, Placement, Plan, Scheduler
from pool._schedulers.commands import CommandError, UnreadableError, keep_notices, reading
from pool._schedulers.qsub import script
from pool._schedulers.script import environment_path, save_environment, save_script
from pool._schedulers.sizing import settle_among

GPU_MODEL_NAMES = ("gpu_type", "gpu_model", "gputype", "gpu_name")  # as sites name the resource
_CANCEL_SECONDS = 3.0
_LIMITS = ("time", "memory_per_worker", "gpus_per_node")
_ADVICE = {
    "unable to (contact|send)|cannot connect|not responding|is down": (
        "The scheduler is busy or down: try again later."
    ),
    **checks.SITE_ADVICE,
    "priority": "Change --priority, or leave it out.",
    "(unknown|no such) queue|cannot use the queue|queue has been closed": "Check --queue.",
    "account|project": "Check --account.",
    "usage|(invalid|illegal|unknown) option": "Check --scheduler-args.",
    "suitable|limit|too many|resource": (
        "Ask for fewer workers, GPUs or memory, a shorter --time, or another --queue."
    ),
    "": "Change the pool's options, or show this to your cluster's support.",
}


class QueueScheduler(Scheduler):
    """The base of Grid Engine, PBS and LSF, which supply their commands and arguments."""

    can_hold = True
    own_options = ("gpu_model",)
    own_advice: ClassVar[dict[str, str]] = {}  # for refusals, by a pattern of their words
    submitter: ClassVar[str]
    submitted: ClassVar[str]  # finds the job's id in the submitter's output
    job_variable: ClassVar[str]  # holds the id inside a job
    list_grant: ClassVar[str]  # these two are shell code: see script.body
    run_on_host: ClassVar[str]
    reserved: ClassVar[str]  # matches the scheduler_args that the pool cannot allow
    competing: ClassVar[dict[str, str]]  # for each option, matches those that would overrule it

    @abstractmethod
    def arguments(self, request: JobRequest, name: str) -> list[str]:
        """All of the submitter's arguments."""

    @abstractmethod
    def look_up(self, job_id: str) -> JobStatus | None:
        """Ask for a job's status.

        None if it is not listed. An ended job has a reason only if the scheduler ended it.
        """

    @abstractmethod
    def delete_named(self, name: str) -> None: ...

    @abstractmethod
    def free_cores(self, options: Options) -> list[int]:
        """Count the free cores on each working node."""

    def granted_cores(self, job_id: str) -> dict[str, int]:
        """Count the cores on each host of the job around this process, starting with this host."""
        grant: dict[str, int] = {}
        listing = self.run("bash", "-c", self.list_grant)
        with reading(f"The list of {self._job(job_id)}'s hosts", listing):
            for line in listing.splitlines() or [""]:
                host, cores = line.split()[:2]
                grant[host] = grant.get(host, 0) + int(cores)
        return grant

    def own_arguments(self, options: Options) -> list[str]:
        """The `scheduler_args` that go to the submitter as they are."""
        return list(options.scheduler_args)

    # Grid Engine and PBS both have these commands from POSIX. LSF has its own.

    def delete(self, job_id: str) -> None:
        self.run("qdel", job_id)

    def write_priority(self, request: JobRequest, job_id: str, number: int) -> None:
        self.run("qalter", "-p", str(number), job_id)

    def write_hold(self, request: JobRequest, job_id: str, held: bool) -> None:
        self.run("qhold" if held else "qrls", "-h", "u", job_id)

    def run(self, *command: str) -> str:
        return self.ask(*command).output

    def try_run(self, *command: str, excuse: str = "") -> str | None:
        """Run a command. None if it fails and says `excuse`, or with no excuse, if it fails."""
        try:
            return self.run(*command)
        except CommandError as error:
            if excuse not in (error.output or ""):
                raise
            return None

    def ask(self, *command: str) -> ChildResult:
        # bsub would hand this machine's GPU mask to the job.
        env = {name: text for name, text in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        return commands.ask(command, env)

    def surrounding_job(self) -> str | None:
        """Find the job around this process. A variable left over from an ended job is no job."""
        job_id = os.environ.get(self.job_variable, "")
        is_running = job_id[:1].isdecimal() and self._own_job(job_id).state == "running"
        return job_id if is_running else None

    def _own_job(self, job_id: str) -> JobStatus:
        """Ask about this job, which is taken to be running if that fails.

        Many sites do not let compute nodes ask the scheduler.
        """
        try:
            return self.look_up(job_id) or JobStatus("ended")
        except SchedulerError:
            return JobStatus("running")

    def plan(self, options: Options) -> Plan:
        checks.require_command(self.submitter, self.title)
        if job_id := self.surrounding_job():
            checks.refuse_missing_python(options)
            return self._plan_within(job_id, options)
        return self.plan_once(options)

    def plan_once(self, options: Options) -> Plan:
        checks.require_command(self.submitter, self.title)
        checks.refuse_missing_python(options)
        self._check_scheduler_args(options)
        checks.refuse_contradictions(options)
        checks.require_gpu_count(options)
        if sizing.is_range(options):
            try:
                plan = settle_among(options, self.free_cores(options), self.title)
            except UnreadableError as error:
                plan = sizing.settle_uncounted(options, error.seen)
        else:
            plan = sizing.settle(options, sizing.workers_for_own_cores(options), "")
        checks.refuse_contradictions(plan.options)
        return plan

    def _check_scheduler_args(self, options: Options) -> None:
        checks.require_leading_flag(options.scheduler_args, "-FLAG VALUE")
        for word in self.own_arguments(options):
            if re.fullmatch(self.reserved, word):
                raise checks.reserved_argument(word)
            for key in ["workers", *checks.given(options, self.competing)]:
                if re.search(self.competing[key], word):
                    raise checks.competing_argument(word, key)

    def _plan_within(self, job_id: str, options: Options) -> Plan:
        job = self._outer(job_id)
        job.refuse_changes(options, checks.given(options, inside.FIXED_AT_SUBMISSION))
        dropped = checks.given(options, (*inside.FIXED_AT_SUBMISSION, *_LIMITS))
        options = checks.without(options, dropped)
        plan = sizing.settle(options, sum(self._room(job_id, options).values()), f"in {job.name}")
        self._lay_out(job_id, plan.options)
        return Plan(plan.options, [job.note(dropped), *plan.notes])

    def _outer(self, job_id: str) -> inside.OuterJob:
        return inside.OuterJob(self._job(job_id), self.job_variable)

    def _room(self, job_id: str, options: Options) -> dict[str, int]:
        grant = list(self.granted_cores(job_id).items())[: options.nodes]
        return {host: cores // options.cores_per_worker for host, cores in grant}

    def _lay_out(self, job_id: str, options: Options) -> dict[str, int]:
        """The number of workers on each host that gets any."""
        room, workers = self._room(job_id, options), sizing.planned_workers(options)
        counts = sizing.spread(workers, list(room.values()))
        if sum(counts) < workers or not counts[0] or len(room) < (options.nodes or 1):
            raise self._outer(job_id).too_small(
                f"room for {plural(sum(room.values()), 'worker')} on {plural(len(room), 'node')}"
            )
        return {host: count for host, count in zip(room, counts, strict=True) if count}

    def _command(self, request: JobRequest) -> list[str]:
        folder = str(request.folder)
        if not folder.isprintable() or re.search(r"[:,$%\"'\\]", folder):
            raise ConfigError(
                f"{self.title} cannot write to {folder!r}. Set POOL_STATE_DIR to a folder whose "
                "path has only letters, digits, spaces, dots, dashes and underscores."
            )
        return [self.submitter, *self.arguments(request, request.job_name)]

    def script(self, request: JobRequest) -> str:
        if job_id := not request.once and self.surrounding_job():
            cores = request.options.cores_per_worker
            layout = self._lay_out(job_id, request.options).items()
            lines = shlex.join(f"{host} {count * cores}" for host, count in layout)
            header, list_grant = f"Runs in {self._job(job_id)}", f"printf '%s\\n' {lines}"
        else:
            # Not directives: then a line of `setup` or `env` could pass for one too.
            header, list_grant = shlex.join(self._command(request)), self.list_grant
        comment = header.replace("\n", " ")
        return f"#!/bin/bash\n# {comment}\n{script.body(request, list_grant, self.run_on_host)}"

    def submit(self, request: JobRequest) -> str:
        save_script(request, self.script(request))
        save_environment(request, script.NOT_INHERITED)
        if job_id := not request.once and self.surrounding_job():
            inside.start_script(request, os.environ)
            return job_id
        try:
            answer = self.ask(*self._command(request))
            if found := re.search(self.submitted, answer.output, re.MULTILINE):
                keep_notices(request, self.title, answer, self.submitted)
                return found[1]
            raise CommandError(f"{self.submitter} gave no job id, but {answer.text!r}.")
        except BaseException as error:
            environment_path(request).unlink(missing_ok=True)
            if isinstance(error, CommandError) and error.output:
                advice = self.own_advice | _ADVICE
                raise checks.refused_job(self.title, error.output, advice) from None
            with suppress(SchedulerError):  # it may have queued a job whose id never reached us
                self.delete_named(request.job_name)
            raise

    def status(self, request: JobRequest, job_id: str) -> JobStatus:
        pid = inside.script_pid(request)
        if pid and (own := sessions.status(request, pid)).state == "ended":
            return replace(own, reason=script.noted_ending(request) or own.reason)
        # Workers are gone seconds before the scheduler says why. A batch job may still be saving.
        if not request.once and (noted := script.noted_ending(request)):
            return JobStatus("ended", noted)
        listed = self._own_job(job_id) if pid else self.look_up(job_id) or JobStatus("ended")
        if listed.state == "ended" and not listed.reason:
            return replace(listed, reason=script.noted_ending(request) or _guess_ending(request))
        return listed

    def cancel(self, request: JobRequest, job_id: str) -> None:
        try:
            if pid := inside.script_pid(request):
                sessions.end(request, pid)
            elif job_id != os.environ.get(self.job_variable):  # never the notebook's own job
                self._delete_and_wait(job_id)
        finally:
            environment_path(request).unlink(missing_ok=True)

    def _delete_and_wait(self, job_id: str) -> None:
        def is_over() -> bool:
            return (self.look_up(job_id) or JobStatus("ended")).state == "ended"

        try:
            self.delete(job_id)
        except CommandError as error:
            is_ending = re.search("already|does not exist|invalid for state", error.output or "")
            if not is_ending and not is_over():
                raise
        deadline = time.monotonic() + _CANCEL_SECONDS
        with suppress(SchedulerError):
            while not is_over() and time.monotonic() < deadline:
                time.sleep(0.25)

    def placement(self, options: Options) -> Placement:
        return script.placement(options, self.title)


def option_flags(flags: dict[str, object]) -> list[str]:
    """The flags that have a value."""
    return [word for flag, v in flags.items() if v is not None for word in (flag, str(v))]


def _guess_ending(request: JobRequest) -> str:
    if request.log.exists():
        return "it was killed from outside, or its node failed"
    cannot_write = f"its node cannot write to {request.folder}"
    if said := tail(script.scheduler_log(request), 3).strip():
        return f"it could not start ({said}); if {cannot_write}, {checks.STATE_FOLDER_ADVICE}"
    return (
        f"it was cancelled before it started, or {cannot_write}; in that case, "
        f"{checks.STATE_FOLDER_ADVICE}"
    )
