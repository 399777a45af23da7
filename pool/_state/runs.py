"""Runs on disk: one private folder each.

The submitter, the runner and onlookers may be on three hosts, so each writes files of its own.
Records outlive releases: a field that is added needs a default, and none may change its meaning.
"""

import contextlib
import json
import re
import secrets
import socket
import time
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from pool._common.errors import ConfigError, PoolError
from pool._state.pools import pools_folder, write_private

FORMAT = 1
ENDED = ("finished", "failed", "cancelled")
T = TypeVar("T", "Run", "RunProgress")


def runs_folder() -> Path:
    return pools_folder().with_name("runs")


@dataclass(frozen=True)
class RunProgress:
    """How far a run has come."""

    state: str  # queued, running, or one of ENDED
    detail: str = ""  # why it waits, which cell runs, or how it ended
    error: str = ""  # the failing cell's traceback
    format: int = FORMAT

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED


@dataclass
class Run:
    """One batch run of a notebook, and the files in its folder."""

    name: str
    input: str
    output: str
    cwd: str
    kernel: str
    parameters: dict[str, str] = field(default_factory=dict)  # values as Python source
    profile: str | None = None  # this and `flags` override the notebook's open line
    flags: dict[str, Any] = field(default_factory=dict)
    sweep: str | None = None  # the name that it shares with the other runs of its sweep
    after: list[str] = field(default_factory=list)  # runs that must end before it starts
    options: dict[str, Any] | None = None  # its job's; None if it runs in a terminal
    python: str = ""
    job_id: str | None = None
    host: str = field(default_factory=socket.gethostname)
    pid: int = 0  # of the command that made it
    created: float = field(default_factory=time.time)
    format: int = FORMAT
    saves: list[str] = field(default_factory=list)  # the variables that are its results
    renewals: int = 0  # how many jobs it has had before that of `job_id`

    @property
    def folder(self) -> Path:
        return runs_folder() / self.name

    @property
    def job_folder(self) -> Path:
        return self.folder / f"job-{self.renewals + 1}" if self.renewals else self.folder

    @property
    def renewals_left(self) -> int:
        allowed: int = self.options.get("renew", 0) if self.options else 0
        return allowed - self.renewals

    @property
    def environment(self) -> Path:
        """The submitter's variables, for further jobs. Deleted at the end: they may hold tokens."""
        return self.folder / "environment.json"

    @property
    def notebook(self) -> Path:
        """A copy with the parameters in it, so that later edits cannot change a queued run."""
        return self.folder / "notebook.ipynb"

    @property
    def console(self) -> Path:
        return self.folder / "console.log"

    @property
    def kernel_log(self) -> Path:
        """Made once the output has been saved for the first time."""
        return self.folder / "kernel.log"

    @property
    def results(self) -> Path:
        """A folder with a checkpoint's part for each variable that was saved."""
        return self.folder / "results"

    @property
    def cancel_mark(self) -> Path:
        return self.folder / "cancel"

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.parameters.items())

    def create_folder(self) -> None:
        runs_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700)

    def save(self) -> None:
        write_private(self.folder / "run.json", asdict(self))

    def latest(self) -> "Run":
        """The run as it is now, which may be in a later job."""
        return read_run(self.folder) if self.renewals_left else self

    def logs(self) -> dict[str, Path]:
        """Its jobs' logs and its console, by the label of their lines."""
        logs = {"[job] ": self.folder / "job.log"}
        for number in range(1, self.renewals + 1):
            logs[f"[job {number + 1}] "] = replace(self, renewals=number).job_folder / "job.log"
        return logs | {"": self.console}

    def progress(self) -> RunProgress | None:
        """What this job's runner last wrote. None until it starts."""
        return _read_progress(self.job_folder / "progress.json")

    def report(self, progress: RunProgress) -> None:
        # An ending holds for all of its jobs.
        folder = self.folder if progress.has_ended else self.job_folder
        write_private(folder / "progress.json", asdict(progress))
        if progress.has_ended:
            self.environment.unlink(missing_ok=True)

    def ending(self) -> RunProgress | None:
        """How it ended: by the runner's word, or by a verdict if it did not live to give one."""
        if (own := _read_progress(self.folder / "progress.json")) and own.has_ended:
            return own
        return _read_progress(self.folder / "verdict.json")

    def ended_at(self) -> float:
        """When the last word on it was written."""
        for name in ("verdict.json", "progress.json"):
            with contextlib.suppress(OSError):
                return (self.folder / name).stat().st_mtime
        return self.created

    def give_verdict(self, progress: RunProgress) -> None:
        write_private(self.folder / "verdict.json", asdict(progress))
        self.environment.unlink(missing_ok=True)

    def note_pool(self, name: str, log_sizes: dict[int, int]) -> None:
        """Note a pool that the run uses.

        Called in the kernel. What the workers' logs hold already is not this run's.
        """
        write_private(self.folder / f"pool-{name}.json", log_sizes)

    def pools(self) -> dict[str, dict[int, int]]:
        """The pools that the notebook has used so far, oldest first, as `note_pool` got them."""
        paths = sorted(self.folder.glob("pool-*.json"), key=lambda path: path.stat().st_mtime)
        return {
            path.stem.removeprefix("pool-"): {
                int(rank): size for rank, size in json.loads(path.read_text()).items()
            }
            for path in paths
        }


def _read(kind: type[T], path: Path) -> T:
    try:
        content = json.loads(path.read_text())
        if content["format"] > FORMAT:
            raise PoolError(
                f"The run {path.parent.name} was made by a newer jupyter-pool. Upgrade this one."
            )
        return kind(**{f.name: content[f.name] for f in fields(kind) if f.name in content})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PoolError(f"{path} is damaged ({error!r}). Delete its folder.") from None


def _read_progress(path: Path) -> RunProgress | None:
    return _read(RunProgress, path) if path.exists() else None


def choose_name(notebook: Path) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", notebook.stem).strip("-_")[:24]
    return f"{stem or 'run'}-{secrets.token_hex(3)}"


def read_run(folder: Path) -> Run:
    return _read(Run, folder / "run.json")


def all_runs() -> list[Run]:
    """Every readable run, oldest first."""
    runs = []
    for path in runs_folder().glob("*/run.json"):
        try:
            runs.append(read_run(path.parent))
        except PoolError:
            continue
    return sorted(runs, key=lambda run: run.created)


def runs_by_pool() -> dict[str, tuple[str, float]]:
    """By a pool's name: the last run that used a pool of that name, and when it began to."""
    uses = []
    for path in runs_folder().glob("*/pool-*.json"):
        with contextlib.suppress(OSError):
            uses.append((path.stat().st_mtime, path.stem.removeprefix("pool-"), path.parent.name))
    return {pool: (run, since) for since, pool, run in sorted(uses)}


def runs_named(name: str) -> list[Run]:
    """That run, or the runs of that sweep."""
    if re.fullmatch(r"[\w-]{1,64}", name) and (runs_folder() / name / "run.json").exists():
        return [read_run(runs_folder() / name)]
    return [run for run in all_runs() if run.sweep == name]


def find_runs(names: list[str]) -> list[Run]:
    found: dict[str, Run] = {}
    for name in names:
        if not (runs := runs_named(name)):
            raise ConfigError(f"There is no run named {name}. `pool jobs` shows yours.")
        found |= {run.name: run for run in runs}
    return list(found.values())
