"""The part of `Pool` that the rest builds on: its life and its blocks."""

import contextlib
import functools
import operator
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

from pool._api.job import Job
from pool._client import reports
from pool._client.blocks.failures import ended_error
from pool._client.blocks.runner import Runner, main_namespace
from pool._client.connection import HeadConnection
from pool._client.files import FileShipper
from pool._client.launch import PoolRequest
from pool._client.output import LiveLine, running_shell, say
from pool._client.reminders import Reminders
from pool._client.variables import manifest
from pool._client.variables.composite import Composite
from pool._client.worker_group import WorkerGroup
from pool._common.errors import ConfigError, PoolWarning, StartError, interruption
from pool._common.frames import release_frames
from pool._common.ranks import name_ranks, parse_ranks, plural
from pool._common.tables import Table
from pool._config import from_plain
from pool._doctor import examine
from pool._schedulers import get_scheduler

if TYPE_CHECKING:
    import ipyparallel

Ranks = str | int | Iterable[int] | None

# How long workers that the controller knows may take to answer, before they count as stuck.
_FIRST_ANSWER_SECONDS = 10


class BasePool:
    def __init__(self, head: HeadConnection, request: PoolRequest) -> None:
        self._head = head
        self._request = request
        self._options = from_plain(head.record.options)
        assert self._options.workers is not None
        self._workers_asked = self._options.workers.minimum
        self._is_remote = get_scheduler(self._options.scheduler).remote
        self._reminders = Reminders(head)
        self._namespace = main_namespace()
        self._has_started = False
        self._was_closed_here = False
        self._client: ipyparallel.Client | None = None
        # Undone on closing, last first.
        self._cleanups = contextlib.ExitStack()
        # Called with the ranks of workers that were replaced.
        self._after_replacement: list[Callable[[list[int]], None]] = []
        # Entered for each of the user's own blocks.
        self._around_block: Callable[[], contextlib.AbstractContextManager[object]] = (
            contextlib.nullcontext
        )
        self.job: Job = Job(head)
        self._connect_workers()
        head.start()

    def _connect_workers(self) -> None:
        head = self._head
        self._runner = Runner(head)
        self._reminders.signs_of_use.append(self._runner.was_used)
        self._files = FileShipper(head, self._options.files if self._is_remote else ())
        self._runner.before_block.append(self._files.ship_changes)
        if shell := running_shell():
            for event, hook in ("pre_run_cell", self._tidy), ("post_run_cell", self._after_cell):
                shell.events.register(event, hook)
                self._cleanups.callback(shell.events.unregister, event, hook)
        head.on_tick.append(lambda: head.declare(stuck=self._stuck()))

    # State

    @property
    def name(self) -> str:
        return self._head.record.name

    @property
    def size(self) -> int:
        """How many workers the pool has, or will have once its job starts. 0 when closed."""
        return 0 if self.state == "closed" else self._workers_asked

    @property
    def state(self) -> str:
        """queued, starting, open, degraded (some workers need `repair`) or closed."""
        state = self._head.state
        if state["ending"]:
            return "closed"
        return "degraded" if state["state"] == "open" and self._hurt() else str(state["state"])

    def _stuck(self) -> list[int]:
        if self._runner.is_running or not self._has_started:
            return []
        workers = self._head.state["workers"]
        ready = (rank for rank, facts in workers.items() if facts["state"] == "ready")
        return [rank for rank in ready if not self._runner.workers.is_free(rank)]

    def _hurt(self) -> list[int]:
        workers = self._head.state["workers"]
        down = [rank for rank, facts in workers.items() if reports.needs_repair(facts)]
        return sorted({*down, *self._stuck()})

    def _table(self) -> Table:
        return reports.status_table(self._head, self.size, self._is_remote, self._stuck())

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()

    def __reduce__(self) -> Any:
        raise TypeError("a Pool belongs to its notebook; on a worker, use `spmd`")

    # Beginning and end

    def wait(self) -> Self:
        """Wait until the workers are ready. An interrupt cancels a job that has not started."""
        if not self._has_started:
            try:
                self._await_start()
                self._prepare_workers()
            except BaseException as error:
                interrupted = isinstance(error, KeyboardInterrupt)
                is_kept = self._head.record.keep and self._head.state["state"] == "open"
                # An earlier owner may have left days of work on the workers.
                is_spared = interrupted or not (self._is_new or isinstance(error, StartError))
                if is_kept and is_spared:
                    raise
                self.close()
                if interrupted:
                    raise interruption(
                        "The pool was not opened, and its job is cancelled."
                    ) from None
                raise
        self._raise_if_ended()
        return self

    def _await_open(self) -> None:
        head, line, began = self._head, LiveLine(), time.monotonic()
        try:
            while not head.wait_until(lambda: head.state["state"] == "open", 0.25):
                self._say_notices(line)
                self._raise_if_ended()
                if self._is_remote and head.state["job"]["id"]:
                    clock = f"{time.monotonic() - began:.0f} s; interrupt to cancel"
                    line.show(reports.progress(head.state, self.size), clock)
        finally:
            line.erase()
        self._say_notices(line)

    def _await_start(self) -> None:
        self._await_open()
        workers, ranks = self._runner.workers, range(self.size)
        self._head.wait_until(
            lambda: all(workers.is_free(r) or workers.facts(r)["state"] != "ready" for r in ranks),
            _FIRST_ANSWER_SECONDS,
        )
        self._has_started = True

    def _prepare_workers(self) -> None:
        self._files.ship_changes()
        self._check_environment()
        self._check_gpus()

    def _say_notices(self, line: LiveLine) -> None:
        if self._is_remote and self._is_new and (notices := self.job._new_notices()):
            line.erase()
            say("\n".join(notices))

    @property
    def _is_new(self) -> bool:
        """Whether this is its first owner."""
        return self._head.greeting is not None and self._head.greeting["epoch"] == 1

    def _check_environment(self) -> None:
        options = self._options
        if self._is_new and (self._is_remote or options.python or options.setup or options.env):
            from pool._doctor import environment

            environment.check_at_open(self._worker_group())

    def _check_gpus(self) -> None:
        workers, needed = self._head.state["workers"], self._options.require_gpus or 0
        counts = {rank: len(facts["gpus"]) for rank, facts in workers.items() if "gpus" in facts}
        if short := [rank for rank, count in counts.items() if count < needed]:
            raise StartError(
                f"--require-gpus {needed} is not met on {name_ranks(short)}, so the pool was "
                f"closed.\n{examine(self._worker_group(), 'gpu')}"
            )
        if gap := reports.gpu_gap(workers):
            say(gap)

    def _raise_if_ended(self) -> None:
        if self._head.state["ending"]:
            self._head.wait_until(lambda: False)  # until its job is gone
            raise ended_error(self._head.state, self._head.record.line)

    def _raise_if_ended_by_itself(self) -> None:
        if not self._was_closed_here:
            self._raise_if_ended()

    def close(self) -> None:
        """End the workers and the job. Safe to repeat."""
        if self._head.is_inherited:
            return
        first, self._was_closed_here = not self._was_closed_here, True
        try:
            self._cleanups.close()
        finally:
            self._head.tell("close")
            self._head.join()
        if first and (leftover := self._head.state["ending"].get("leftover")):
            say(f"{PoolWarning.__name__}: {leftover}", error=True)

    def detach(self) -> None:
        """Let go of a pool opened with `keep`, and leave it running."""
        if not self._head.record.keep:
            raise ConfigError("Only a pool opened with --keep can be left running. Use close().")
        self._tidy()
        self._let_go()

    def _let_go(self) -> None:
        self._was_closed_here = True
        self._cleanups.close()
        self._head.ask("leave")
        self._head.hang_up(f"this process detached from it; `%pool attach {self.name}` finds it")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _after_cell(self, result: Any) -> None:
        release_frames(getattr(result, "error_in_exec", None))  # IPython keeps the last error
        self._tidy()

    def _tidy(self, _: object = None) -> None:
        self._runner.tidy()
        if self._head.record.keep and self._has_started and not self._head.is_closed:
            self._head.tell("manifest", variables=manifest.describe(self._runner, self._namespace))
            self._head.later(self._runner.workers.send_releases)

    def _restore(self) -> None:
        self.wait()
        assert self._head.greeting is not None
        if names := manifest.restore(
            self._runner, self._head.greeting["manifest"], self._namespace
        ):
            say(f"Composites are back: {manifest.list_names(names)}.")

    # Blocks

    def _choose(self, workers: int | None, ranks: Ranks) -> list[int]:
        self.wait()
        self._reminders.before_block()
        chosen = list(range(self.size)) if ranks is None else parse_ranks(ranks, self.size)
        if workers is None:
            return chosen
        if isinstance(workers, bool) or not hasattr(workers, "__index__") or workers < 1:
            raise ConfigError(
                f"A block needs a whole number of workers, 1 or more, not {workers!r}."
            )
        if workers > self.size:
            raise ConfigError(
                f"This block asks for {workers} workers, but the pool has {self.size}. Ask for "
                f"fewer, or %pool close, then {self._request.line(workers=workers)}"
            )
        if ranks is not None and workers != len(chosen):
            raise ConfigError(
                f"This block asks for {plural(workers, 'worker')} but names {len(chosen)}. "
                "Give a number or ranks, not both."
            )
        return chosen[: operator.index(workers)]

    def spmd(
        self,
        fn: Callable[..., Any],
        /,
        *args: Any,
        workers: int | None = None,
        ranks: Ranks = None,
        **kwargs: Any,
    ) -> Composite:
        """Call `fn` on every worker, or on the first `workers`, or on `ranks`.

        A Composite among the arguments arrives as that worker's entry.
        """
        if not callable(fn):
            raise TypeError(f"spmd() runs a function, not {fn!r}. For source text, use run_cell().")
        call = functools.partial(fn, *args, **kwargs)
        chosen = self._choose(workers, ranks)
        try:
            with self._runner.turn(), self._around_block():
                return self._runner.call(call, chosen)
        except BaseException as error:
            del fn, args, kwargs, call
            release_frames(error)
            raise

    def run_cell(
        self,
        source: str,
        namespace: dict[str, Any] | None = None,
        *,
        workers: int | None = None,
        ranks: Ranks = None,
    ) -> None:
        """Run `source` as `%%spmd` does. Variables come from `namespace`, and Composites go there.

        The default namespace is the notebook's, or the main script's.
        """
        self._namespace = main_namespace() if namespace is None else namespace
        chosen = self._choose(workers, ranks)
        try:
            with self._runner.turn(), self._around_block():
                self._runner.run_cell(source, self._namespace, chosen)
        except BaseException as error:
            release_frames(error)
            raise
        finally:
            self._tidy()

    def _worker_group(self) -> WorkerGroup:
        def call(fn: Callable[..., Any], args: Iterable[Any], ranks: Iterable[int]) -> list[Any]:
            return self._runner.gather(functools.partial(fn, *args), sorted(ranks))

        self.wait()
        self._runner.require_free(range(self.size))
        facts = dict(sorted(self._head.state["workers"].items()))
        return WorkerGroup(call, facts, self._options, self._request.line)

    @property
    def client(self) -> "ipyparallel.Client":
        """An ipyparallel client on the same workers. Engine ids are the workers' ranks."""
        return self._connect_client()

    def _connect_client(self) -> "ipyparallel.Client":
        self.wait()
        if self._client is None:
            from pool._ipyparallel.client import connect_client

            assert self._head.greeting is not None
            self._client = connect_client(self._head.greeting["client_info"])
            self._cleanups.callback(self._client.close)
        return self._client
