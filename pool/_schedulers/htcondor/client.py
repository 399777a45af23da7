"""Calling HTCondor's commands, and reading its ClassAds."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pool._errors import SchedulerError
from pool._schedulers import commands

Ad = dict[str, Any]


def run(*command: str, cwd: Path | None = None) -> str:
    return commands.run(command, os.environ, cwd)


def ads(*command: str, attributes: str) -> list[Ad]:
    """An ad lacks the attributes that are undefined."""
    output = run(*command, "-json", "-attributes", ",".join(attributes.split()))
    try:
        found: list[Ad] = json.loads(output.strip() or "[]")  # no match prints nothing at all
    except ValueError:
        raise SchedulerError(
            f"{command[0]} printed {output[:200]!r}, which is not JSON. Try again later."
        ) from None
    return found


def own_ad(variable: str) -> dict[str, str]:
    """The ad that HTCondor left for the job around this process, by lower-case name."""
    try:
        text = Path(os.environ.get(variable, "")).read_text(errors="replace")
    except OSError:
        return {}
    return {name.lower(): value for name, value in re.findall(r'(?m)^(\w+) = "?(.*?)"?$', text)}
