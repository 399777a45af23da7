"""A joblib backend, so that scikit-learn's `n_jobs` uses the pool."""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import joblib

Future = concurrent.futures.Future[Any]

# joblib doubles or halves its batches to bring each to about this long.
_BATCH_SECONDS = 0.2


def _after(initialized: Any, batch: Callable[[], Any]) -> Any:
    _ = initialized.value
    return batch()


class Backend(joblib.ParallelBackendBase):
    """Runs joblib's batches as the pool's futures."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_sharedmem = False
    uses_threads = False

    def __init__(
        self,
        submit: Callable[[Callable[[], Any]], Future],
        once_on_each: Callable[[Callable[[], Any]], Any],
        size: int,
    ) -> None:
        super().__init__(nesting_level=0)
        self._submit = submit
        self._once_on_each = once_on_each
        self._initialized: Any = None
        self._size = size
        self._batch_size = 1
        self._pending: set[Future] = set()

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        options = self.backend_kwargs | options
        self._initialized = None
        if initializer := options.get("initializer"):
            call = functools.partial(initializer, *options.get("initargs", ()))
            self._initialized = self._once_on_each(lambda: call())
        return int(super().configure(n_jobs, parallel))

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning. For the whole pool, use -1.")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # With 1, joblib would run everything in the notebook, even for a pool of one large node.
        return (
            max(2, self._size) if n_jobs in (None, -1) else max(1, self._size + 1 + (n_jobs or 0))
        )

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future:
        try:
            if self._initialized is not None:
                func = functools.partial(_after, self._initialized, func)
            future = self._submit(func)
        except Exception as error:  # raised in a callback, joblib would never hear of it
            future = concurrent.futures.Future()
            future.set_exception(error)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future) -> Any:
        return out.result()

    def start_call(self) -> None:
        self._batch_size = 1

    def compute_batch_size(self) -> int:
        return self._batch_size

    def batch_completed(self, batch_size: int, duration: float) -> None:
        if batch_size == self._batch_size and duration < _BATCH_SECONDS:
            self._batch_size *= 2
        elif batch_size == self._batch_size and duration > 10 * _BATCH_SECONDS:
            self._batch_size = max(1, batch_size // 2)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._pending):
            future.cancel()
