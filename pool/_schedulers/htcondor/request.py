"""A pool's options as a submit description.

It names files relative to the pool's folder, where condor_submit runs, since the language has no
quoting that keeps a path as text.
"""

import math
import re

from pool._common.errors import ConfigError
from pool._config.options import Options
from pool._schedulers import checks, sizing
from pool._schedulers.base import JobRequest
from pool._schedulers.htcondor import slots
from pool._schedulers.priority import Scale
from pool._schedulers.script import environment_path, script_path

SCALE = Scale("job priority", (-20, -10, 0, 10, 20), range(-(2**31) + 1, 2**31))
TIME_LIMIT = "time limit"
EVENTS = "events.log"

_REPLACED_BY = {"request_cpus": "cores_per_worker", "request_gpus": "gpus_per_node"}
_SAME_AS = {
    "request_memory": "memory_per_worker",
    "allowed_execute_duration": "time",
    "periodic_hold": "time",
    "accounting_group": "account",
    "priority": "priority",
}
_JOINED_BY = {"requirements": "&&", "require_gpus": "&&", "periodic_remove": "||"}
_RESERVED = (
    "executable|arguments|input|output|error|log|log_xml|initial_?dir|queue|batch_name|"
    "transfer_input_files|should_transfer_files|transfer_executable|max_retries|on_exit_remove"
)
# What describes the submitting process and its machine, or what HTCondor sets for each job.
NOT_INHERITED = (
    r"_.*|.*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|TMP|TEMP|TMPDIR|(OLD)?PWD|SHLVL|HOSTNAME|"
    r"XDG_RUNTIME_DIR|SLURM.*|PBS_.*|LSB_.*|JOB_ID|SHELLOPTS|BASH.*|E?UID|PPID"
)


def check_options(options: Options) -> None:
    advice = "It has no queues: choose machines with --scheduler-args=requirements=EXPRESSION."
    checks.refuse(options, "HTCondor", {"queue": advice})
    checks.refuse_contradictions(options)
    checks.require_gpu_count(options)
    if options.account and not re.fullmatch(r"[\w.@-]+", options.account):
        raise ConfigError(
            f"{options.account!r} is not an accounting group. Use letters, digits, dots and dashes."
        )
    _extra_commands(options)


def _extra_commands(options: Options) -> dict[str, str]:
    repeated = {name: key for name, key in _SAME_AS.items() if checks.given(options, [key])}
    commands = {}
    for argument in options.scheduler_args:
        found = re.fullmatch(r"(\+?[A-Za-z][\w.]*) *= *(.*[^\\])", argument)
        if not found:
            raise ConfigError(
                f"{argument!r} in scheduler_args is not a submit command. Write each as one word, "
                """like --scheduler-args="request_disk=2G 'rank = Memory'"."""
            )
        name = found[1].lower()
        if key := (_REPLACED_BY | repeated).get(name):
            raise checks.competing_argument(name, key)
        if re.fullmatch(_RESERVED, name):
            raise checks.reserved_argument(name)
        commands[found[1] if "+" in name or "." in name else name] = found[2]
    return commands


def description(request: JobRequest) -> list[str]:
    """Write the lines of the submit description."""
    options = request.options
    check_options(options)
    count = options.nodes or 1
    slot = slots.slot_for(options, math.ceil(sizing.planned_workers(options) / count))
    inputs = [environment_path(request), *([] if request.once else [request.ticket])]
    commands = {
        "batch_name": request.job_name,
        "executable": script_path(request).name,
        "arguments": "$(Process)",
        "request_cpus": slot.cpus,
        "request_memory": f"{slot.megabytes}M",
        "request_disk": "100M",
        "request_gpus": slot.gpus or None,
        **(_gpu_model(options.gpu_model) if slot.gpus and options.gpu_model else {}),
        **(_time_limit(options.time) if options.time else {}),
        "accounting_group": options.account,
        "priority": checks.priority_number(options, SCALE),
        "should_transfer_files": "YES",
        "transfer_input_files": ", ".join(path.name for path in inputs),
        "encrypt_input_files": "*",
        "transfer_output_files": '""',
        # Jobs that stream into one file overwrite each other.
        "output": request.log.name if count == 1 else "slot-$(Process).out",
        "stream_output": "true",
        "log": EVENTS,
        # A second run would have lost the workers' data, and a job held for a fault stays for ever.
        "requirements": "NumJobStarts == 0",
        "periodic_remove": "(JobStatus == 1 && NumJobStarts > 0) || "
        "(JobStatus == 5 && (NumJobStarts > 0 || !member(HoldReasonCode, {1, 15})))",
    }
    for name, value in _extra_commands(options).items():
        joiner = _JOINED_BY.get(name) if name in commands else None
        commands[name] = f"({commands[name]}) {joiner} ({value})" if joiner else value
    lines = [f"{name} = {value}" for name, value in commands.items() if value is not None]
    return [*lines, f"queue {count}"]


def _gpu_model(model: str) -> dict[str, object]:
    return {"require_gpus": f'regexp("{slots.model_pattern(model)}", DeviceName, "i")'}


def _time_limit(seconds: float) -> dict[str, object]:
    # Not allowed_execute_duration: HTCondor 23.9 accepts that, and lets these jobs run past it.
    return {
        "+PoolSeconds": math.ceil(seconds),
        "periodic_hold": "JobStatus == 2 && time() - JobCurrentStartDate > PoolSeconds",
        "periodic_hold_reason": f'"{TIME_LIMIT}"',
    }
