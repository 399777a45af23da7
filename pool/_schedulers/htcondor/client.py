"""Calling HTCondor's commands, and reading its ClassAds."""

import os
import re
from pathlib import Path
from typing import Any

from pool._schedulers import commands

Ad = dict[str, Any]


def run(*command: str) -> str:
    return commands.run(command, os.environ)


def ads(*command: str, attributes: str) -> list[Ad]:
    """Run a query, and read these attributes of each ad.

    An ad lacks the attributes that are undefined.
    """
    output = run(*command, "-json", "-attributes", ",".join(attributes.split()))
    with commands.reading(command[0], output):
        # No match prints nothing at all.
        return [dict(ad) for ad in commands.read_json(output.strip() or "[]")]


def own_ad(variable: str) -> dict[str, str]:
    """The ad that HTCondor left for the job around this process, by lower-case name."""
    try:
        text = Path(os.environ.get(variable, "")).read_text(errors="replace")
    except OSError:
        return {}
    return {name.lower(): value for name, value in re.findall(r'(?m)^(\w+) = "?(.*?)"?$', text)}
