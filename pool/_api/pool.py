"""`Pool`: every public method, each a few lines over the session or one of its features."""

import concurrent.futures
import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Self, TypeVar, overload

from pool._api import saving
from pool._api.job import Job
from pool._api.listings import gpu_count
from pool._arrays.client.feature import ArrayFeature
from pool._client import replacing, reports
from pool._client.blocks.runner import main_namespace
from pool._client.connection import HeadConnection
from pool._client.feature import Feature
from pool._client.launch import PoolRequest
from pool._client.other_release import ReadOnlySession
from pool._client.output import say
from pool._client.session import Ranks, Session
from pool._client.variables.composite import Composite
from pool._common.errors import ConfigError, StartError
from pool._common.frames import release_frames
from pool._common.logs import read_logs
from pool._common.ranks import name_ranks, parse_rank
from pool._common.tables import Table, Text
from pool._config.values import read_integer
from pool._doctor import AnyReport, check_topic, examine
from pool._protocol.control import PoolState
from pool._state.release import own_release
from pool._tasks.client.feature import TaskFeature

if TYPE_CHECKING:
    import distributed
    import ipyparallel
    from dask.array import Array
    from numpy.typing import ArrayLike, DTypeLike

    from pool._client.timeline import Timeline
    from pool._doctor.bench.results import Benchmark
    from pool._doctor.environment import EnvironmentReport
    from pool._doctor.gpu import Report
    from pool._doctor.network.report import NetworkReport
    from pool._tasks.client.queues import Queue
    from pool._tasks.constant import Constant

P = ParamSpec("P")
T = TypeVar("T")
Device = Literal["auto", "gpu", "cpu"]
Shape = int | Sequence[int]
FilePath = str | os.PathLike[str]


def new_pool(head: HeadConnection, request: PoolRequest) -> "Pool":
    """Put a pool together around a connection, and start it."""
    is_other = head.record.keep and head.record.opened_by != own_release()
    session = (ReadOnlySession if is_other else Session)(head, request)
    tasks = TaskFeature(session)
    arrays = ArrayFeature(session, lambda: examine(session.worker_group(), "gpu"))
    session.start([_StartChecks(session), arrays, tasks], arrays)
    return Pool(session, tasks, arrays)


class _StartChecks(Feature):
    """Asks the doctors about a pool that has just started."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def after_start(self) -> None:
        session, options = self._session, self._session.options
        may_differ = session.is_remote or options.python or options.setup or options.env
        if session.is_first_owner and may_differ:
            from pool._doctor import environment

            environment.check_at_open(session.worker_group())
        workers, needed = session.head.status.workers, options.require_gpus or 0
        if short := [r for r, own in workers.items() if own.identity and len(own.gpus) < needed]:
            raise StartError(
                f"--require-gpus {needed} is not met on {name_ranks(short)}, so the pool was "
                f"closed.\n{examine(session.worker_group(), 'gpu')}"
            )
        if gap := reports.gpu_gap(workers):
            say(gap)


class Pool:
    """A set of workers. `pool.open` or `pool.attach` makes one, and `with` closes it at the end.

    Loops and futures     map, submit, parfor, constant, queue, joblib
    Every worker at once  spmd, run_cell
    Distributed arrays    distribute, zeros, random, read, write, gather, dask
    Long runs             save, restore, resize, time_left
    Trouble               logs, stacks, doctor, timeline, repair
    """

    __module__ = "pool"

    def __init__(self, session: Session, tasks: TaskFeature, arrays: ArrayFeature) -> None:
        self._session = session
        self._tasks = tasks
        self._arrays = arrays
        self.job: Job = Job(session.control)

    # State

    @property
    def name(self) -> str:
        """The name by which `attach` and the `pool` command know it."""
        return self._session.record.name

    @property
    def size(self) -> int:
        """How many workers the pool has, or will have once its job starts. 0 when closed."""
        return 0 if self._session.head.status.ending else self._session.size

    @property
    def state(self) -> str:
        """queued, starting, open, degraded (some workers need `repair`) or closed."""
        status = self._session.head.status
        if status.ending:
            return "closed"
        is_degraded = status.state is PoolState.OPEN and self._session.needing_repair()
        return "degraded" if is_degraded else status.state.value

    @property
    def time_left(self) -> float | None:
        """The seconds until a time limit stops running code, or None if there is none."""
        ends = self._session.head.status.deadline
        return None if ends is None else max(0.0, ends - time.time())

    def _table(self) -> Table:
        session = self._session
        return reports.status_table(session.head, self.size, session.is_remote, session.stuck())

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()

    def __reduce__(self) -> Any:
        raise TypeError("a Pool belongs to its notebook; on a worker, use `spmd`")

    # Beginning and end

    def wait(self) -> Self:
        """Wait until the workers are ready. An interrupt cancels a job that has not started."""
        self._session.wait()
        return self

    def close(self) -> None:
        """End the workers and the job. Safe to repeat."""
        self._session.close()

    def detach(self) -> None:
        """Let go of a pool opened with `keep`, and leave it running."""
        if not self._session.record.keep:
            raise ConfigError("Only a pool opened with --keep can be left running. Use close().")
        self._session.tidy()
        self._arrays.warn_of_formulas()
        self._session.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def repair(self) -> list[int]:
        """Replace workers that are lost or stuck, or whose GPU has failed, and return their ranks.

        The rest keep their variables. Where a node is gone, it queues a new job and waits.
        """
        return replacing.repair(self._session)

    def restart(self) -> None:
        """Replace every worker, inside the same job. Their variables and futures are lost."""
        replacing.restart(self._session)

    def resize(self, workers: int, *, wait: bool = True) -> None:
        """Grow the pool by a further job, or drop its last ranks. The rest keep their variables.

        It refuses to drop workers that hold part of a Composite or an array. With `wait=False` it
        returns once the job is queued, and loops use the new workers as they arrive.
        """
        try:
            size = read_integer(workers)
        except ValueError as error:
            raise ConfigError(f"The pool's size {workers!r} {error}") from None
        replacing.resize(self._session, size, waits=wait)

    # Looking at the workers

    def logs(self, rank: int | str | None = None, lines: int = 50) -> str:
        """The last lines of one worker's log, or of all the pool's logs. Works after closing."""
        if lines < 1:
            raise ConfigError(f"Ask for 1 or more lines of each log, not {lines}.")
        rank = None if rank is None else parse_rank(rank, self._session.size)
        self._session.head.refresh_logs()
        return Text(read_logs(self._session.record.folder, rank, lines) or "The logs are empty.")

    def stacks(self) -> str:
        """Where each worker is right now, even inside compiled code."""
        return self._session.control.stacks()

    def gpus(self) -> Table:
        """Which GPUs each worker was given."""
        self.wait()
        return reports.gpu_table(self._session.head.status.workers, gpu_count())

    @overload
    def doctor(self, topic: Literal["gpu"] = "gpu", *, deep: bool = False) -> "Report": ...
    @overload
    def doctor(self, topic: Literal["env"], target: str | None = None) -> "EnvironmentReport": ...
    @overload
    def doctor(self, topic: Literal["network"]) -> "NetworkReport": ...
    @overload
    def doctor(self, topic: str, target: str | None = None, *, deep: bool = False) -> AnyReport: ...
    def doctor(
        self, topic: str = "gpu", target: str | None = None, *, deep: bool = False
    ) -> AnyReport:
        """A report on the workers.

        "gpu" accounts for each GPU that a worker cannot use; `deep` also makes a CUDA context.
        "env" shows how the workers differ from the notebook, or tries the module or program
        `target` on each host. "network" shows what carries the workers' messages.
        """
        check_topic(topic, target, deep)
        return examine(self._session.worker_group(), topic, target, deep)

    def bench(self, largest: int | str = "4MiB") -> "Benchmark":
        """Time ping-pong and allreduce between the workers, for messages up to `largest` bytes."""
        from pool._doctor import network

        return network.bench(self._session.worker_group(), largest)

    def timeline(self) -> "Timeline":
        """When each rank computed, communicated and waited in the last block."""
        from pool._client import timeline

        return timeline.of_last_block(self._session.runner)

    # Blocks

    def spmd(
        self,
        fn: Callable[..., Any],
        /,
        *args: Any,
        workers: int | None = None,
        ranks: Ranks = None,
        **kwargs: Any,
    ) -> Composite:
        """Call `fn(*args, **kwargs)` on every worker at once. Returns a Composite of the results.

            p.spmd(lambda: spmd.rank).gather()  # [0, 1, 2, 3]

        `workers=2` uses the first two, and `ranks=[0, 3]` those. A Composite among the arguments
        arrives as that worker's entry. One worker's error stops them all, and raises `SpmdError`.
        """
        if not callable(fn):
            raise TypeError(f"spmd() runs a function, not {fn!r}. For source text, use run_cell().")
        call = functools.partial(fn, *args, **kwargs)
        chosen = self._session.choose_ranks(workers, ranks)
        try:
            with self._session.runner.turn(), self._session.users_block():
                return self._session.runner.call(call, chosen)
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
        self._session.namespace = main_namespace() if namespace is None else namespace
        chosen = self._session.choose_ranks(workers, ranks)
        try:
            with self._session.runner.turn(), self._session.users_block():
                self._session.runner.run_cell(source, self._session.namespace, chosen)
        except BaseException as error:
            release_frames(error)
            raise
        finally:
            self._session.tidy()

    @property
    def client(self) -> "ipyparallel.Client":
        """An ipyparallel client on the same workers. Its engine ids are their ranks."""
        self._session.prepare_for_work()
        return self._session.ipyparallel_client()

    # Checkpoints

    def save(self, folder: str | os.PathLike[str], values: Mapping[str, Any] | None = None) -> None:
        """Have the workers write Composites and distributed arrays to a folder that they share.

        `values` has them by name. The default is all of the notebook's. The functions and classes
        that blocks have defined are saved too.
        """
        if not isinstance(values, Mapping | None) or any(type(n) is not str for n in values or ()):
            raise TypeError('save() takes its values by name, as in p.save(folder, {"x": x}).')
        saving.save(self._session, self._arrays, os.fspath(folder), values)

    def restore(self, folder: str | os.PathLike[str]) -> dict[str, Any]:
        """What `save` wrote there, by name. It runs pickles, so restore only your own."""
        return saving.restore(self._session, self._arrays, os.fspath(folder))

    # Loops and futures

    def parfor(
        self,
        source: str,
        namespace: dict[str, Any] | None = None,
        *,
        workers: int | None = None,
        seed: int | None = None,
        progress: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        """Run the `for` loop in `source` as `%%parfor` does, on at most `workers` at a time.

        Its variables are those of `namespace`: by default the notebook's, or the main script's.
        With a `checkpoint` folder, running it again does only what had not finished.
        """
        from pool._tasks.parfor import run_parfor

        most, chosen = self._tasks.loop_options(workers, seed)
        variables = main_namespace() if namespace is None else namespace
        run_parfor(
            self._tasks.service(),
            source,
            variables,
            chosen,
            workers=most,
            progress=progress,
            checkpoint=checkpoint,
        )

    @overload
    def map(
        self,
        fn: Callable[..., T],
        /,
        *iterables: Iterable[Any],
        workers: int | None = None,
        seed: int | None = None,
        progress: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        errors: Literal["raise"] = "raise",
    ) -> list[T]: ...
    @overload
    def map(
        self,
        fn: Callable[..., T],
        /,
        *iterables: Iterable[Any],
        workers: int | None = None,
        seed: int | None = None,
        progress: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        errors: Literal["return"],
    ) -> list[T | Exception]: ...
    def map(
        self,
        fn: Callable[..., Any],
        /,
        *iterables: Iterable[Any],
        workers: int | None = None,
        seed: int | None = None,
        progress: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        errors: Literal["raise", "return"] = "raise",
    ) -> list[Any]:
        """`list(map(fn, *iterables))`, computed on at most `workers` at a time.

        With `errors="return"`, an exception takes its item's place in the list. Otherwise it stops
        the loop. An error or interrupt that stops it has what had finished in `.results`, by index.
        With a `checkpoint` folder, calling it again does only the items that had not finished.
        A `seed` makes `spmd.rng` repeat, on a pool of any size. `progress=False` hides the bar.
        """
        from pool._tasks.client.mapping import run_map

        _require_function(fn, "map(fn, items)")
        most, chosen = self._tasks.loop_options(workers, seed)
        service = self._tasks.service()
        return run_map(
            service,
            fn,
            iterables,
            chosen,
            workers=most,
            progress=progress,
            errors=errors,
            checkpoint=checkpoint,
        )

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """Start `fn(*args, **kwargs)` on some worker, and return a standard `Future` at once.

        Its `result()` waits for the value, and its `cancel()` also stops a call that is running.
        The arguments are copied now. For many small calls, `map` is much cheaper.
        """
        _require_function(fn, "submit(fn, x), not submit(fn(x))")
        return self._tasks.service().submit(functools.partial(fn, *args, **kwargs))

    def futures(self) -> list[concurrent.futures.Future[Any]]:
        """The futures that are unfinished or still referred to, in the order of their submission.

        After `attach`, those include the ones that earlier owners of a kept pool have left.
        """
        return list(self._tasks.service().futures())

    @property
    def executor(self) -> concurrent.futures.Executor:
        """A standard executor on the workers. Shutting it down leaves the pool open."""
        return self._tasks.executor()

    @overload
    def constant(self, source: Composite) -> "Constant[Any]": ...
    @overload
    def constant(self, source: Callable[[], T]) -> "Constant[T]": ...
    def constant(self, source: Composite | Callable[[], Any]) -> "Constant[Any]":
        """A value that stays on each worker, where tasks and blocks read it as `.value`.

            model = p.constant(load_model)
            p.map(lambda batch: model.value(batch), batches)

        It is what the function `source` returns, called once there, or a Composite's own entry.
        """
        from pool._tasks.constant import CompositeConstant, FunctionConstant

        if isinstance(source, Composite):
            return CompositeConstant(self._tasks.service(), source)
        return FunctionConstant(self._tasks.service(), source)

    def queue(self, callback: Callable[[Any], object] | None = None) -> "Queue":
        """A queue that workers `put` values in. The notebook `get`s them, or `callback` does."""
        from pool._tasks.client.queues import Queue

        service = self._tasks.service()
        if callback is None:
            return Queue(service, None)
        _require_function(callback, "queue(print)")
        service.callback_queues.append(made := Queue(service, callback))
        return made

    def joblib(self) -> contextlib.AbstractContextManager[object]:
        """Inside `with p.joblib():`, joblib and scikit-learn's `n_jobs` use the pool."""
        return self._tasks.joblib()

    # Dask and distributed arrays

    def dask(self) -> "distributed.Client":
        """A Dask client on the pool's own workers, and Dask's default until the pool closes."""
        return self._arrays.cluster().client

    def distribute(
        self,
        array: "ArrayLike",
        axis: int = 0,
        device: Device = "auto",
        *,
        sizes: Sequence[int] | None = None,
    ) -> Any:
        """A copy of `array`, cut along `axis` into one piece for each worker, as a Dask array.

        `device` is "cpu", "gpu", or "auto" for the GPU where a worker has one and CuPy. `sizes` are
        the pieces' lengths; the default is that of `numpy.array_split`. A sparse matrix is cut by
        rows, and supports `@`.
        """
        return self._arrays.arrays().distribute(array, axis, device, sizes)

    def redistribute(
        self, array: "Array", axis: int | None = None, *, sizes: Sequence[int] | None = None
    ) -> "Array":
        """The same values on the same kind of device, cut along another axis or to other sizes."""
        return self._arrays.arrays().redistribute(array, axis, sizes)

    def gather(self, array: "Array") -> Any:
        """The whole array as NumPy. Unlike with `compute()`, no worker ever holds all of it."""
        return self._arrays.arrays().gather(array)

    def zeros(
        self, shape: Shape, dtype: "DTypeLike" = float, *, axis: int = 0, device: Device = "auto"
    ) -> "Array":
        """A distributed array of zeros, made on the workers.

        `axis` and `device` are as in `distribute`.
        """
        from pool._arrays.worker.making import zeros

        return self._arrays.arrays().make(zeros, shape, dtype, axis, device)

    def ones(
        self, shape: Shape, dtype: "DTypeLike" = float, *, axis: int = 0, device: Device = "auto"
    ) -> "Array":
        """A distributed array of ones, made on the workers.

        `axis` and `device` are as in `distribute`.
        """
        from pool._arrays.worker.making import ones

        return self._arrays.arrays().make(ones, shape, dtype, axis, device)

    def random(
        self,
        shape: Shape,
        dtype: "DTypeLike" = float,
        *,
        axis: int = 0,
        device: Device = "auto",
        seed: int | None = None,
    ) -> "Array":
        """A distributed array, uniform on [0, 1). Without `seed`, it draws on `spmd.rng`.

        `axis` and `device` are as in `distribute`.
        """
        return self._arrays.arrays().random(shape, dtype, axis, device, seed)

    def from_function(
        self, function: Callable[[int], Any], *, axis: int = 0, device: Device = "auto"
    ) -> Any:
        """A distributed array whose pieces are `function(rank)`, each made on its worker."""
        return self._arrays.arrays().from_function(function, axis, device, self.spmd)

    def read(
        self, path: FilePath, name: str | None = None, *, axis: int = 0, device: Device = "auto"
    ) -> Any:
        """A distributed array from a .npy, .zarr, .h5, .nc or .mat file, cut along `axis`.

        `name` is the array's name in the file, and is needed if there are several. Each worker
        reads its own piece, so `path` must be in a folder that they all share.
        """
        from pool._numerics.client.files import read

        return read(self._arrays.arrays(), path, name, axis, device)

    def write(self, array: "ArrayLike", path: FilePath, name: str | None = None) -> None:
        """Write an array to a .npy, .zarr, .h5 or .nc file in a folder that the workers share.

        It replaces the array called `name`, and leaves the rest of the file. A failure leaves the
        file as it was.
        """
        from pool._numerics.client.files import write

        write(self._arrays.arrays(), array, path, name)


def _require_function(value: object, usage: str) -> None:
    if not callable(value):
        raise TypeError(f"This needs a function, as in {usage}, but got {type(value).__name__}.")
