"""Keep the environment's values out of what a target printed. Reports are saved and sent on."""

import os
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE|JWT", re.IGNORECASE)
# These are part of paths and messages, which would become unreadable.
_HARMLESS = re.compile(
    r"USER(NAME)?|LOGNAME|(HOST|COMPUTER)NAME|LANG|LC_\w+|CONDA_DEFAULT_ENV|SLURM_JOB_(NAME|USER)"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s]+(?=@)")
_SHORTEST_SECRET, _SHORTEST_OTHER = 4, 8


def redact(text: str, env: Mapping[str, str]) -> str:
    """Replace variables' values with their names, and drop passwords from URLs.

    A variable's name need not give it away, so any long value goes, unless it is a real path.
    """
    names = {
        piece: name
        for name, value in env.items()
        for piece in (value, *value.splitlines())
        if piece in text and _may_be_secret(name, piece)
    }
    if names:
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        text = re.sub(pattern, lambda match: f"${names[match[0]]}", text)
    return _URL_PASSWORD.sub("...", text)


def _may_be_secret(name: str, value: str) -> bool:
    if len(value) < (_SHORTEST_SECRET if _SECRET_NAME.search(name) else _SHORTEST_OTHER):
        return False
    is_path = any(os.path.isabs(p) and os.path.exists(p) for p in value.split(os.pathsep))
    return not (is_path or _HARMLESS.fullmatch(name))
