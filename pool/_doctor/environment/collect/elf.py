"""What Linux's loader could not find, from its own words and from `ldd`."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping

from pool._common.processes import run_child
from pool._doctor.environment.facts import Need, Unmet

_LIBRARY = (
    r"([^\s:'\"]+): cannot open shared object file: No such file"
    r"|Error loading shared library (\S+): No such file"  # musl
)
_VERSION = r"([^:\n]+): version [`']([^']+)' not found \(required by (.+)\)"
_SYMBOL = r"([^:\n]+): undefined symbol: ([^\s,]+)"
# After `env -S`, variables may come before the interpreter. With other flags, env is the answer.
_FIRST_LINE = rb"#![ \t]*(?:\S*/env[ \t]+(?:-S[ \t]*(?:\w+=\S*[ \t]+)*)?(?![-\s]))?([^ \t\n]+)"
_LDD_SECONDS = 10


def read_complaints(text: str, file: str = "") -> Unmet:
    libraries = dict.fromkeys(map("".join, re.findall(_LIBRARY, text)))
    return Unmet(
        libraries=tuple(Need(name, "" if name == file else file) for name in libraries),
        versions=tuple(
            Need(version, user, library.strip())
            for library, version, user in dict.fromkeys(re.findall(_VERSION, text))
        ),
        symbols=tuple(Need(name, user.strip()) for user, name in re.findall(_SYMBOL, text)),
    )


def alternatives(text: str, opened: Collection[str]) -> Unmet | None:
    """A package such as mpi4py opens several names of one library, and reports every failure."""
    paths = [need.name for need in read_complaints(text).libraries]
    names = dict.fromkeys(map(os.path.basename, paths))
    stems = {name.partition(".so")[0] for name in names}
    if paths[1:] and len(stems) == 1 and all(path in opened for path in paths):
        return Unmet(libraries=tuple(map(Need, names)), any_of=len(names) > 1)
    return None


def unmet(text: str, file: str, loaded: Iterable[str], env: Mapping[str, str]) -> Unmet:
    """The loader stops at the first thing that `file` lacks. `ldd` names the rest."""
    said = read_complaints(text, file)
    if not (said.libraries or said.versions):
        return said
    listing = ldd(file, env)
    # ldd does not know what the process had loaded already, nor Python's own library folder.
    present = [os.path.basename(path) for path in loaded]
    named = {need.name for need in said.libraries}
    more = [
        Need(name, file)
        for name in dict.fromkeys(re.findall(r"^\s*(\S+) => not found", listing, re.MULTILINE))
        if name not in named
        and not any(other.startswith(name) for other in present)
        and not (present and os.path.exists(os.path.join(sys.base_prefix, "lib", name)))
    ]
    glibc = [need for need in read_complaints(listing).versions if need.name.startswith("GLIBC_")]
    versions = tuple(dict.fromkeys([*said.versions, *glibc]))
    return Unmet(libraries=(*said.libraries, *more), versions=versions, symbols=said.symbols)


def linked_libraries(file: str, env: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(re.findall(r"=> (/.+) \(0x", ldd(file, env)))


def ldd(file: str, env: Mapping[str, str]) -> str:
    if not os.path.isfile(file):
        return ""
    try:
        command = ["ldd", os.path.abspath(file)]
        return run_child(command, _LDD_SECONDS, merged=True, env={**env, "LC_ALL": "C"}).output
    except OSError:
        return ""


def interpreter_of(script: str) -> str:
    """With a Windows line ending, the carriage return is part of the name that Linux looks for."""
    try:
        with open(script, "rb") as file:
            match = re.match(_FIRST_LINE, file.readline(1000))
    except OSError:
        return ""
    return os.fsdecode(match[1]) if match else ""
