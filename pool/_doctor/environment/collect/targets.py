"""Decide whether the user named a module, a library or a program.

The decision is made once for all hosts, from what any of them has. Otherwise a host that lacks
the module `ffmpeg` would pass by having the program.
"""

import importlib
import importlib.util
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable

from pool._common.errors import ConfigError
from pool._doctor.environment.facts import Target

_LONGEST = 4000
_LIBRARY = re.compile(r".+\.(so(\.\d+)*|dylib|dll|pyd)", re.IGNORECASE)


def readings(text: object) -> list[Target]:
    """What `text` may mean, the likeliest first."""
    given = os.fspath(text) if isinstance(text, os.PathLike) else text
    if not isinstance(given, str) or not given.strip().isprintable() or not given.strip():
        raise ConfigError("Name one module or program, as in `%pool doctor env numpy`.")
    if len(given) > _LONGEST:
        raise ConfigError(f"A module or command can have at most {_LONGEST:,} characters.")
    name = given.strip()
    if _LIBRARY.fullmatch(name) and " -" not in name:
        return [Target("library", name)]
    found = [Target("program", name)]
    if all(part.isidentifier() for part in name.split(".")) and not name.endswith(".exe"):
        found.insert(0, Target("module", name.removesuffix(".py")))
    if " " in name:
        words = shlex.shlex(name, posix=True)
        words.whitespace_split, words.commenters, words.escape = True, "", ""  # as in C:\tools
        try:
            program, *arguments = words
        except ValueError:  # an apostrophe in a path
            return found
        found.append(Target("program", program, tuple(arguments)))
    return found


def which_exist(targets: Iterable[Target]) -> list[Target]:
    """Keep the targets that this process can find. Runs none of their code."""
    importlib.invalidate_caches()
    return [target for target in targets if _exists(target)]


def choose(targets: list[Target], existing: Collection[Target]) -> Target:
    """Pick the first reading that exists, or else the one that was most likely meant."""
    if found := next((target for target in targets if target in existing), None):
        return found
    has_flags = any(word.startswith("-") for word in targets[-1].arguments)
    return targets[-1] if has_flags else targets[0]


def find_program(name: str) -> str | None:
    """Find a program's file.

    One that may not be run, or is in the working folder, counts too, since a shell hides why.
    """
    path = os.path.expanduser(name)
    found = shutil.which(path) or (path if os.path.isfile(path) else None)
    return found and os.path.abspath(found)


def _exists(target: Target) -> bool:
    if target.kind != "module":
        return find_program(target.name) is not None
    try:
        spec = importlib.util.find_spec(target.name.partition(".")[0])
    except (ImportError, ValueError):
        return False
    if spec is None:
        return False
    # Any folder can be imported, and solve.sh is not the part `sh` of the module `solve`.
    is_doubtful = spec.origin is None or "." in target.name
    return not (is_doubtful and find_program(target.name))
