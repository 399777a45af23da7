"""A pool inside the job that its notebook runs in, which cannot be asked for anything more."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pool._common.errors import ConfigError
from pool._config.options import Options
from pool._schedulers import checks, sessions
from pool._schedulers.base import JobRequest
from pool._schedulers.script import script_path

FIXED_AT_SUBMISSION = ("queue", "account", "priority", "scheduler_args", "gpu_model", "renew")


class OuterJob(NamedTuple):
    """The job around this process, as notes and errors name it."""

    name: str  # as in "Slurm job 17"
    variable: str  # by which this process knows of it

    def refuse_changes(self, options: Options, keys: Sequence[str]) -> None:
        """Refuse options that the job cannot meet.

        `cluster` means whatever is here, but a scheduler's name means these very options.
        """
        if keys and options.scheduler != "cluster":
            raise self._refusal(
                f"cannot change to suit {checks.name_flags(keys)}. "
                "Leave that out, or add --scheduler cluster."
            )

    def too_small(self, what_it_has: str) -> ConfigError:
        return self._refusal(f"has {what_it_has}. Ask for less.")

    def _refusal(self, text: str) -> ConfigError:
        return ConfigError(
            f"This process runs inside {self.name}, which {text} "
            f"To queue a separate job instead, first run: %env {self.variable}="
        )

    def note(self, dropped: Sequence[str]) -> str:
        return checks.note_dropped(f"Using {self.name}, which this process runs in", dropped)


# Such a pool has the outer job's id, so only the process that runs its script stands for it.


def start_script(request: JobRequest, env: Mapping[str, str]) -> None:
    """Start the pool's script on this machine, and record its pid."""
    pid = sessions.start(request, ["bash", str(script_path(request))], env)
    _pid_file(request).write_text(str(pid))


def script_pid(request: JobRequest) -> int | None:
    """Read the pid that `start_script` recorded. None if it was not called."""
    try:
        return int(_pid_file(request).read_text())
    except FileNotFoundError:
        return None


def script_start_time(request: JobRequest) -> float:
    return _pid_file(request).stat().st_mtime


def _pid_file(request: JobRequest) -> Path:
    return request.folder / "steps.pid"
