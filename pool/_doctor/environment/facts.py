"""What is known about a process, and about a trial in it. Plain values only.

They hold no arrays and no code, so they arrive whichever NumPy or cloudpickle a worker has.
"""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["module", "library", "program"]
Outcome = Literal["works", "raised", "exited", "crashed", "hung", "untried"]


@dataclass(frozen=True)
class Environment:
    """One process's Python, packages, folder, threads and limits."""

    python: str  # the version
    executable: str
    system: str  # like "Linux x86_64"
    glibc: str  # empty where there is none
    packages: dict[str, str]  # as installed
    loaded: dict[str, str]  # core packages that are imported, and the version that runs
    imported: tuple[str, ...]  # packages known to be in use
    from_source: tuple[str, ...]  # packages that came from a folder or a URL, not from an index
    folder: str  # empty if it was deleted
    writable: bool
    absent_files: tuple[str, ...]  # of those that the notebook sees in its own folder
    threads: dict[str, str]
    cpus: tuple[int, ...]  # that this process may run on
    host_cpus: int
    limits: dict[str, int | None]  # None is unlimited
    encoding: str
    utc_offset: int  # seconds
    search_paths: dict[str, tuple[str, ...]]
    late_library_path: bool  # LD_LIBRARY_PATH changed after the loader had read it


@dataclass(frozen=True)
class Target:
    """A module, library or program to try."""

    kind: Kind
    name: str
    arguments: tuple[str, ...] = ()  # only those that the user gave


@dataclass(frozen=True)
class Need:
    """Something that the system's loader looked for in vain."""

    name: str  # a library, a symbol version, a symbol or a side-by-side assembly
    needed_by: str = ""
    library: str = ""  # the file that should have provided a symbol version


@dataclass(frozen=True)
class Unmet:
    """All that the system's loader could not find for a target."""

    libraries: tuple[Need, ...] = ()
    any_of: bool = False  # they are one library's names, which the target tried in turn
    versions: tuple[Need, ...] = ()
    symbols: tuple[Need, ...] = ()
    assemblies: tuple[Need, ...] = ()
    interpreter: str = ""  # of a script, as its first line names it
    code: int | None = None  # Windows' error number for a manifest that cannot be met


@dataclass(frozen=True)
class Trial:
    """One attempt to import a module, load a library or start a program."""

    outcome: Outcome
    python: str = ""
    windows: bool = False
    glibc: str = ""
    file: str = ""  # where the target was found
    version: str = ""
    error: str = ""  # the exception's type
    message: str = ""
    place: str = ""  # the last line of the target's own code that ran
    missing_module: str = ""
    errno: int | None = None
    winerror: int | None = None
    status: int | None = None  # negative for a signal
    seconds: float = 0  # how long it was given
    loading: str = ""  # the last compiled file that it began to load
    output: str = ""  # the end of what it printed
    unmet: Unmet = Unmet()
    libraries: tuple[str, ...] = ()  # the files that it did load
    library_path: tuple[str, ...] = ()
    late_library_path: bool = False
    # For modules that other hosts lack, what to ask pip for, such as "scikit-learn==1.5.0".
    requirements: dict[str, str] = field(default_factory=dict)
    # For each missing library, a folder on the same host that has it and is not searched.
    nearby: dict[str, str] = field(default_factory=dict)
