"""What a site says about a job that it accepts, such as the time limit that it chose.

Another process than the user's submits the job, so the words wait in the job's folder.
"""

import re
from contextlib import suppress
from pathlib import Path

from pool._common.processes import ChildResult
from pool._schedulers.base import JobRequest


def notices_path(request: JobRequest) -> Path:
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
