"""Trying a profile, stage by stage, with a small pool of its own."""

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from textwrap import indent
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pool._client import reports
from pool._client.launch import PoolRequest, WorkerCount, draft_record, new_head
from pool._client.output import LiveLine, in_notebook
from pool._client.via import mirror
from pool._common.errors import ConfigError, PoolError, StartError, interruption
from pool._common.logs import tail
from pool._common.ranks import name_ranks, plural
from pool._common.tables import Table
from pool._config import Size
from pool._config.values import read_duration, write_duration
from pool._protocol.control import PoolState, PoolStatus
from pool._schedulers import check
from pool._transport.addresses import UNREACHABLE

if TYPE_CHECKING:
    from pool._api.pool import Pool
    from pool._client.session import Session


class Stage(NamedTuple):
    """The outcome of one stage."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    seconds: float
    detail: str  # what was found, or the cause of the failure


@dataclass(frozen=True, repr=False)
class Validation:
    """The result of `pool.validate`. It is true if no stage failed.

    Each of `stages` has a `name`, a `status` (passed, failed or skipped), `seconds` and `detail`.
    """

    __module__ = "pool"

    profile: str
    stages: tuple[Stage, ...]

    @property
    def ok(self) -> bool:
        """Whether no stage failed."""
        return all(stage.status != "failed" for stage in self.stages)

    def __bool__(self) -> bool:
        return self.ok

    def _table(self) -> Table:
        rows = [
            [name, status, f"{seconds:.1f} s" if status != "skipped" else "", detail]
            for name, status, seconds, detail in self.stages
        ]
        causes = []
        for row in rows:
            if row[1] == "failed":  # a cause can be many lines long
                causes.append(f"Failed: {row[0]}.\n{indent(row[3], '    ')}")
                row[3] = "see below"
        alerts = [place for place, stage in enumerate(self.stages) if stage.status == "failed"]
        title = f"The profile {self.profile} {'works' if self.ok else 'does not work'}."
        return Table(title, ["stage", "result", "time", "detail"], rows, "\n".join(causes), alerts)

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()


def validate(
    profile: str | None = None,
    workers: WorkerCount = None,
    *,
    timeout: str | float = "10m",
    **options: Any,
) -> Validation:
    """Open a small pool with `profile`, try it, and close it. An open pool is left alone.

    The arguments are those of `open`. `timeout` is how long the job may take to start.
    """
    try:
        seconds = read_duration(timeout)
    except ValueError as error:
        raise ConfigError(f"timeout = {timeout!r} {error}") from None
    trial = _Trial(_small(profile, workers, options), seconds)
    try:
        return trial.run()
    except KeyboardInterrupt:
        raise interruption("The validation was stopped, and its job is cancelled.") from None


def _small(profile: str | None, workers: WorkerCount, options: Mapping[str, object]) -> PoolRequest:
    """Shrink the request.

    Two workers can show that messages pass, and cost little. Each node needs one.
    """
    request = PoolRequest.read(profile, workers, None, False, options)
    if "workers" in request.given:
        return request
    most = min(2, request.options.workers.maximum) if request.options.workers else 2
    fewest = 1 if request.options.gpus_per_worker else most
    machines = request.options.nodes or len(request.options.hosts)
    size = Size(max(fewest, machines), max(most, machines))
    return replace(request, options=replace(request.options, workers=size))


def _exchange() -> tuple[int, int]:
    from pool import spmd

    after, before = (spmd.rank + 1) % spmd.size, (spmd.rank - 1) % spmd.size
    return spmd.send_receive(spmd.rank, after, before), spmd.plus(spmd.rank + 1)


class _Skipped(Exception):
    """Raised by a stage that does not apply to this profile."""


class _Trial:
    """The stages, one method each, and the pool that they share."""

    def __init__(self, request: PoolRequest, seconds: float) -> None:
        self._request = request
        self._seconds = seconds
        self._line = LiveLine()
        self._stages: list[Stage] = []
        self._pool: Pool | None = None
        self._links = contextlib.ExitStack()

    def run(self) -> Validation:
        try:
            for name, attempt in {
                "the scheduler answers": self._answers,
                "it accepts a job": self._accepts,
                "the job starts": self._starts,
                "a worker can reach the notebook": self._reaches,
                "all workers start": self._workers_start,
                "spmd works": self._spmd,
                "GPUs work": self._gpus,
            }.items():
                if any(stage.status == "failed" for stage in self._stages):
                    self._stages.append(Stage(name, "skipped", 0.0, ""))
                else:
                    self._stage(name, attempt)
        finally:
            self._stage("the pool closes", self._closes)
            self._line.erase()
            self._links.close()
        return Validation(self._request.options.profile, tuple(self._stages))

    def _stage(self, name: str, attempt: Callable[[], str]) -> None:
        began = time.monotonic()
        if in_notebook():
            self._line.show(f"Checking that {name}", "interrupt to cancel")
        status: Literal["passed", "failed", "skipped"]
        try:
            status, detail = "passed", attempt()
        except _Skipped as reason:
            status, detail = "skipped", str(reason)
        except PoolError as error:
            status, detail = "failed", str(error)
        self._stages.append(Stage(name, status, time.monotonic() - began, detail))

    @property
    def _opened(self) -> "Pool":
        assert self._pool is not None
        return self._pool

    @property
    def _session(self) -> "Session":
        return self._opened._session

    def _await(self, condition: Callable[[PoolStatus], object]) -> None:
        """Wait for `condition`, or until the pool ends."""
        head, deadline = self._session.head, time.monotonic() + self._seconds
        while not head.wait_until(lambda: head.status.ending or condition(head.status), 0.25):
            progress = reports.progress(head.status, self._opened.size)
            if time.monotonic() > deadline:
                raise StartError(
                    f"Gave up after {write_duration(self._seconds)}. {progress}. "
                    "Try again later, or wait longer with --timeout."
                )
            if self._session.is_remote:
                self._line.show(progress, "interrupt to cancel")

    def _answers(self) -> str:
        if not (options := self._request.options).via:
            return check(options)
        self._link = self._links.enter_context(mirror.linked(options.via, options.python))
        self._link.require_same_release()
        return str(self._link.call("check", mirror.for_bridge(options)))

    def _accepts(self) -> str:
        from pool._api.pool import new_pool

        if self._request.options.via:
            notes, _ = mirror.draft(self._link, self._request)
            self._pool = new_pool(head := mirror.start(self._link, self._request), self._request)
        else:
            record, notes, _ = draft_record(self._request)
            with new_head(record) as head:
                self._pool = new_pool(head, self._request)
        self._await(lambda status: status.job.id)
        if not head.status.job.id:
            self._session.control.raise_if_ended()
        notes += self._session.new_notices()
        return " ".join([f"{head.status.job.title}.", *notes]).removesuffix(".")

    def _starts(self) -> str:
        # That a scheduler says "running" does not show that the setup lines and Python work.
        self._await(lambda status: status.workers)
        if not self._session.head.status.workers and not self._unreachable():
            self._session.control.raise_if_ended()
        return ""

    def _unreachable(self) -> str:
        log = tail(self._session.head.record.folder / "job.log", 200)
        return next((line for line in log.splitlines() if UNREACHABLE in line), "")

    def _reaches(self) -> str:
        workers = self._session.head.status.workers
        if not workers:
            raise StartError(self._unreachable())
        return f"from {next(iter(workers.values())).host}"

    def _workers_start(self) -> str:
        pool = self._opened
        self._await(lambda status: status.state is PoolState.OPEN)
        # Not `wait`, which would also judge the GPUs.
        self._session.await_workers()
        hosts = {info.host for info in self._session.head.status.workers.values()}
        return f"{plural(pool.size, 'worker')} on {', '.join(sorted(hosts))}"

    def _spmd(self) -> str:
        size = self._opened.size
        results = self._opened.spmd(_exchange).gather()
        expected = [((rank - 1) % size, size * (size + 1) // 2) for rank in range(size)]
        if results != expected:
            raise PoolError(f"The workers computed {results}, not {expected}. Please report this.")
        return "messages and a sum" if size > 1 else "on one worker; messages need two"

    def _gpus(self) -> str:
        options, workers = self._request.options, self._session.head.status.workers
        counts = {rank: len(info.gpus) for rank, info in workers.items()}
        asked = options.gpus_per_worker or options.gpus_per_node or 0
        needed = max(asked, options.require_gpus or 0)
        if not needed and not any(counts.values()):
            has_any = any(info.physical for info in workers.values())
            raise _Skipped("none was asked for" if has_any else "there are none")
        report = self._opened.doctor(deep=True)
        if short := [rank for rank, count in counts.items() if count < needed]:
            raise PoolError(
                f"The profile asks for {plural(needed, 'GPU')}, but {name_ranks(short)} got "
                f"fewer.\n{report}"
            )
        for entry in report.to_dict()["workers"]:
            own = {gpu.pci.lower() for gpu in workers[entry["rank"]].gpus}
            if any(f["costs_gpu"] and own.intersection(f["gpus"]) for f in entry["findings"]):
                raise PoolError(f"Worker {entry['rank']} has a GPU that it cannot use.\n{report}")
        found = " or ".join(map(str, sorted(set(counts.values()))))
        return f"{found} for each worker"

    def _closes(self) -> str:
        if self._pool is None:
            raise _Skipped
        self._pool.close()
        if (ending := self._session.head.status.ending) and ending.leftover:
            raise PoolError(ending.leftover)
        return ""
