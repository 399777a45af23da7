"""A pool as its owner holds it, from its start to its end. `Pool` is the public face of this."""

import contextlib
import functools
import operator
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pool._client import reports
from pool._client.blocks.runner import Runner, main_namespace
from pool._client.connection import HeadConnection
from pool._client.control import Control
from pool._client.feature import Feature
from pool._client.files import FileShipper
from pool._client.launch import RUN_VARIABLE, PoolRequest
from pool._client.output import LiveLine, running_shell, say
from pool._client.variables import manifest
from pool._client.variables.composite import DaskArrays
from pool._client.waiting import await_job
from pool._client.worker_group import WorkerGroup
from pool._common.errors import ConfigError, PoolWarning, StartError, interruption
from pool._common.frames import release_frames
from pool._common.ranks import parse_ranks, plural
from pool._config import from_plain
from pool._protocol.control import Busy, Leave, PoolState, SaveManifest
from pool._schedulers import get_scheduler
from pool._schedulers.commands import read_notices
from pool._state.jobs import job_request
from pool._state.runs import read_run
from pool._transport.sockets import use_ports

if TYPE_CHECKING:
    import ipyparallel

Ranks = str | int | Iterable[int] | None

# How long workers that the head knows may take to answer, before they count as stuck.
_FIRST_ANSWER_SECONDS = 10


class Session:
    """The owner's state. Nothing happens until `start`."""

    def __init__(self, head: HeadConnection, request: PoolRequest) -> None:
        self.head = head
        self.record = head.record
        self.request = request
        self.control = Control(head.record, head)
        self.options = from_plain(head.record.options)
        self.is_remote = get_scheduler(self.options.scheduler).remote
        self.namespace = main_namespace()  # of the last cell
        self.was_closed_here = self.is_leaving = False
        self._has_started = False
        self.features: Sequence[Feature] = ()
        self._files = FileShipper(head, self.options.files if self.is_remote or head.is_far else ())
        self._silence = reports.SilenceNotice(head)
        self._time_limit = reports.TimeLimitWarning(head)
        run = os.environ.get(RUN_VARIABLE)
        self._warns_of_limit = not (run and read_run(Path(run)).renewals_left)
        self._notices_given = 0
        self._client: ipyparallel.Client | None = None
        self._cleanups = contextlib.ExitStack()

    def start(self, features: Sequence[Feature], arrays: DaskArrays) -> None:
        self.features = features
        use_ports(self.options.ports)
        self._runner = Runner(self.head, self._before_block, self.stuck, arrays)
        for feature in features:
            self._cleanups.callback(feature.close)
        if shell := running_shell():
            for event, hook in ("pre_run_cell", self.tidy), ("post_run_cell", self._after_cell):
                shell.events.register(event, hook)
                self._cleanups.callback(shell.events.unregister, event, hook)
        self._runner.workers.on_event["notice"] = lambda _, text: reports.notify(text)
        self.head.on_tick.append(self._tick)
        self.head.start()

    @property
    def size(self) -> int:
        return self.record.workers

    @property
    def runner(self) -> Runner:
        """What all code goes through on its way to the workers."""
        return self._runner

    def _tick(self) -> None:
        # Each is asked, since asking also resets it.
        uses = [self._runner.was_used(), *(feature.was_used() for feature in self.features)]
        if any(uses) and not self.head.is_silent:
            self.head.send(Busy())
        self._silence.tick(any(uses) or self.head.has_waiters)
        if self._warns_of_limit:
            self._time_limit.tick()
        self.head.set_owner_status(stuck=tuple(self.stuck()))

    def stuck(self) -> list[int]:
        """The ranks that are ready, but still run code that was meant to stop."""
        ready = {rank for rank, worker in self.head.status.workers.items() if worker.is_ready}
        stuck = {rank for feature in self.features for rank in feature.stuck()}
        if self._has_started and not self._runner.is_running:
            stuck |= set(filter(self._runner.workers.is_occupied, ready))
        return sorted(stuck & ready)

    def needing_repair(self) -> list[int]:
        return self.head.status.needing_repair(self.stuck())

    # Beginning and end

    @property
    def is_first_owner(self) -> bool:
        return self.head.welcome is not None and self.head.welcome.epoch == 1

    def wait(self) -> None:
        """Wait until the workers are ready. If they never are, close the pool and say why."""
        if not self._has_started:
            try:
                self.await_workers()
                self._prepare_workers()
            except BaseException as error:
                interrupted = isinstance(error, KeyboardInterrupt)
                is_kept = self.record.keep and self.head.status.state is PoolState.OPEN
                # An earlier owner may have left days of work on the workers.
                is_spared = interrupted or not (
                    self.is_first_owner or isinstance(error, StartError)
                )
                if is_kept and is_spared:
                    raise
                self.close("its opening was interrupted" if interrupted else "")
                if interrupted:
                    raise interruption(
                        "The pool was not opened, and its job is cancelled."
                    ) from None
                raise
        self.control.raise_if_ended()

    def await_workers(self) -> None:
        """Wait until the workers answer, showing the job's progress."""
        head, line, began = self.head, LiveLine(), time.monotonic()
        try:
            while not head.wait_until(lambda: head.status.state is PoolState.OPEN, 0.25):
                self._say_notices(line)
                self.control.raise_if_ended()
                if self.is_remote and head.status.job.id:
                    clock = f"{time.monotonic() - began:.0f} s; interrupt to cancel"
                    line.show(reports.progress(head.status, self.size), clock)
        finally:
            line.erase()
        self._say_notices(line)
        if not self._has_started and not self.is_first_owner:
            for feature in self.features:
                feature.after_attach()
        self.await_answers()
        self._has_started = True

    def await_answers(self) -> None:
        """Give each new worker time for its first answer."""
        self.head.wait_until(self._have_all_answered, _FIRST_ANSWER_SECONDS)

    def _have_all_answered(self) -> bool:
        workers = self._runner.workers
        return all(workers.is_free(r) or not workers.info(r).is_ready for r in range(self.size))

    def _prepare_workers(self) -> None:
        self._files.ship_changes()
        for feature in self.features:
            feature.after_start()

    def new_notices(self) -> list[str]:
        """What the site has said about the job since the last call."""
        fresh = read_notices(job_request(self.record))[self._notices_given :]
        self._notices_given += len(fresh)
        return fresh

    def _say_notices(self, line: LiveLine) -> None:
        if self.is_remote and self.is_first_owner and (notices := self.new_notices()):
            line.erase()
            say("\n".join(notices))

    def restore_composites(self) -> None:
        """Bind the Composites that an earlier owner left."""
        assert self.head.welcome is not None
        names = manifest.restore(self._runner, self.head.welcome.manifest, self.namespace)
        if own := {old: new for old, new in names.items() if old.isidentifier()}:
            say(f"Composites are back: {manifest.list_names(own)}.")
        for feature in self.features:
            feature.after_restore(names)

    def close(self, reason: str = "") -> None:
        if self.head.is_inherited:
            return
        first, self.was_closed_here = not self.was_closed_here, True
        try:
            self._cleanups.close()
        finally:
            leftover = self.control.close(reason)
        self.tidy()
        if first and leftover:
            say(f"{PoolWarning.__name__}: {leftover}", error=True)

    def leave(self) -> None:
        """Give up a kept pool, without saving the names of its Composites first."""
        self.was_closed_here = self.is_leaving = True
        self._cleanups.close()
        replies = self.head.ask(Leave())
        self.head.wait_until(lambda: replies or self.head.is_silent)
        name = self.record.name
        if not replies and self.head.is_far:
            say(
                "The cluster does not answer. Futures that had not reached it are lost.", error=True
            )
        self.head.hang_up(f"this process detached from it; `%pool attach {name}` finds it")
        self._runner.tidy()

    def _after_cell(self, result: Any) -> None:
        release_frames(getattr(result, "error_in_exec", None))  # IPython keeps the last error
        self.tidy()

    def tidy(self, _: object = None) -> None:
        """Free what the notebook has let go of, and save a kept pool's Composites' names."""
        self._runner.tidy()
        if self.record.keep and self._has_started and not self.head.is_closed:
            values = dict(self.namespace)
            for feature in self.features:
                feature.tidy()
                values |= feature.kept(self.namespace)
            self.head.send(SaveManifest(manifest.describe(self._runner, values)))
            self.head.call_soon(self._runner.workers.send_releases)

    # Running code

    def prepare_for_work(self) -> Runner:
        """Wait for the workers, and repeat a warning of the time limit."""
        self.wait()
        self._time_limit.repeat()
        self.ship_modules()
        return self.runner

    def ship_modules(self) -> None:
        """Give a far pool's nodes the local modules that the notebook has imported."""
        if self.record.is_mirror:
            self._files.ship_modules()

    def choose_ranks(self, workers: int | None, ranks: Ranks) -> list[int]:
        """The ranks of a block that asks for so many `workers`, or for those `ranks`."""
        self.prepare_for_work()
        if self.head.status.awaits_job():
            await_job(self.head, ())
            self.control.raise_if_ended()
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
                f"fewer, or {self._advise_size(workers)}"
            )
        if ranks is not None and workers != len(chosen):
            raise ConfigError(
                f"This block asks for {plural(workers, 'worker')} but names {len(chosen)}. "
                "Give a number or ranks, not both."
            )
        return chosen[: operator.index(workers)]

    def _advise_size(self, size: int) -> str:
        if self.options.mpi:
            return f"%pool close, then {self.request.line(workers=size)}"
        return f"first run: %pool resize {size}"

    @contextlib.contextmanager
    def users_block(self) -> Iterator[None]:
        """Around each of the user's own blocks, inside the runner's turn."""
        with contextlib.ExitStack() as stack:
            for feature in self.features:
                stack.enter_context(feature.around_users_block())
            yield

    def _before_block(self, ranks: list[int]) -> None:
        self._files.ship_changes()
        for feature in self.features:
            feature.before_block(ranks)

    def worker_group(self) -> WorkerGroup:
        """All the workers, once they are free, for a doctor or the benchmark."""

        def call(fn: Callable[..., Any], args: Iterable[Any], ranks: Iterable[int]) -> list[Any]:
            return self.runner.gather(functools.partial(fn, *args), sorted(ranks))

        self.wait()
        self.runner.require_free(range(self.size))
        workers = dict(sorted(self.head.status.workers.items()))
        return WorkerGroup(call, workers, self.options, self.request.line)

    def ipyparallel_client(self) -> "ipyparallel.Client":
        self.wait()
        if self.head.is_far:
            raise ConfigError(
                "p.client needs ipyparallel's own connections, which do not lead to a pool on "
                "another host. Use %%spmd, p.map or p.submit, or run the notebook there."
            )
        if self._client is None:
            from pool._ipyparallel.client import connect_client

            assert self.head.welcome is not None
            self._client = connect_client(self.head.welcome.client_info)
            self._cleanups.callback(self._client.close)
        return self._client
