"""Running a scheduler's commands, none of which may hang, and reading what they print."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pool._common.errors import SchedulerError
from pool._common.processes import ChildResult, run_child
from pool._schedulers.base import JobRequest

TIMEOUT_SECONDS = 30.0


class CommandError(SchedulerError):
    """A command failed. `output` is what it printed, or None if it never answered."""

    def __init__(self, message: str, output: str | None = None) -> None:
        super().__init__(message)
        self.output = output


class UnreadableError(SchedulerError):
    """A scheduler answered in a form that the pool does not know."""

    def __init__(self, source: str, answer: object) -> None:
        self.seen = f"{source} answered {str(answer).strip()[:300]!r}, which the pool cannot read"
        super().__init__(
            f"{self.seen}. Try again later. If it stays, report it with the scheduler's version."
        )


@contextmanager
def reading(source: str, answer: object) -> Iterator[None]:
    """Around code that takes `answer` apart: what it trips over becomes an UnreadableError."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableError(source, answer) from error


def read_json(text: str) -> Any:
    """The first list or object that begins a line. Sites and busy servers print around it."""
    start = re.search(r'(?m)^ *(?=\{\s*["}]|\[\s*[\]{])', text)
    return json.JSONDecoder(strict=False).raw_decode(text, start.end() if start else 0)[0]


def run(command: Sequence[str], env: Mapping[str, str]) -> str:
    """The command's standard output."""
    return ask(command, env).output


def ask(command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> ChildResult:
    """Both streams of the command. Raises CommandError if it fails or stays silent."""
    try:
        result = run_child(command, TIMEOUT_SECONDS, env=env, cwd=cwd)
    except OSError as error:
        raise CommandError(
            f"Cannot run {command[0]}: {error.strerror}. Start the notebook on the cluster, "
            "or use the profile `local`.",
            "",
        ) from None
    if result.code is None:
        raise CommandError(
            f"{command[0]} gave no answer in {TIMEOUT_SECONDS:g} s. "
            "The scheduler is busy or down: try again later."
        )
    if result.code:
        output = result.text.strip()
        raise CommandError(
            f"`{shlex.join(command)}` failed with exit code {result.code}:\n{output}", output
        )
    return result


def read_seconds(clock: str) -> float | None:
    """`[[days-]hours:]minutes:seconds`, or None for UNLIMITED and its like."""
    match = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", clock)
    if not match:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def notices_path(request: JobRequest) -> Path:
    """The file of what a site says about a job that it accepts, such as the time limit it chose.

    Another process than the user's submits the job, so the words wait in the job's folder.
    """
    return request.folder / "notices.txt"


def keep_notices(request: JobRequest, title: str, answer: ChildResult, id_line: str) -> None:
    """Save all that the submitting command printed, apart from lines that match `id_line`."""
    lines = f"{answer.errors}\n{answer.output}".splitlines()
    said = [line.rstrip() for line in lines if line.strip() and not re.search(id_line, line)]
    if said:
        with suppress(OSError):  # the job is queued, and its id must not be lost over this
            text = "".join(f"{title} says: {line}\n" for line in said)
            with notices_path(request).open("a", encoding="utf-8") as file:
                file.write(text)


def read_notices(request: JobRequest) -> list[str]:
    try:
        return notices_path(request).read_text("utf-8", "replace").splitlines()
    except OSError:
        return []
