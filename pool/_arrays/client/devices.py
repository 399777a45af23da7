"""Choosing between the CPU and the workers' GPUs, and saying so."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np

from pool._arrays import dask_internals
from pool._arrays.client.cluster import Cluster
from pool._arrays.worker import fallback, gpu
from pool._arrays.worker.pieces import is_dask_array
from pool._client.blocks.runner import Runner
from pool._client.output import say
from pool._common.errors import ConfigError, PoolError
from pool._common.ranks import group_ranks, name_ranks
from pool._gpu.moving import fits


class Devices:
    """Knows which workers can compute on a GPU."""

    def __init__(self, cluster: Cluster, runner: Runner, doctor: Callable[[], object]) -> None:
        self._cluster = cluster
        self._runner = runner
        self._doctor = doctor
        self._able: set[str] = set()  # the engines' identities
        self._said: set[str] = set()

    def choose(
        self, device: str, dtype: np.dtype[Any] | None, ranks: list[int]
    ) -> tuple[bool, list[int]]:
        """Whether an array goes to GPUs, and which of `ranks` get pieces."""
        if not isinstance(device, str) or device not in ("auto", "gpu", "cpu"):
            raise ConfigError(f'device must be "auto", "gpu" or "cpu", not {device!r}.')
        if device == "cpu":
            return False, ranks
        obstacles = self._survey(ranks)
        able = [rank for rank in ranks if not obstacles[rank]]
        why = _explain(obstacles)
        if not able:
            if device == "gpu":
                raise PoolError(
                    f'device="gpu" needs a GPU that CuPy can use, but {why}. To compute without '
                    f'one, pass device="cpu".\n{self._doctor()}'
                )
            self._say_once(f"Arrays are on the CPU: {why}.{self._pointer(ranks)}")
            return False, ranks
        if dtype is not None and not fits(dtype):
            if device == "gpu":
                raise ConfigError(
                    f'A GPU cannot hold {dtype} values. Convert them, or pass device="cpu".'
                )
            self.note_type(dtype)
            return False, ranks
        if why:
            self._say_once(f"GPU arrays and their work are on {name_ranks(able)} only: {why}.")
        self._mention_idle_gpus(able)
        return True, able

    def note_type(self, dtype: np.dtype[Any]) -> None:
        self._say_once(f"Arrays of {dtype} are on the CPU: a GPU cannot hold that type.")

    def _mention_idle_gpus(self, ranks: list[int]) -> None:
        """Say so if workers have GPUs that arrays will not use.

        A piece is one array, so it is on one GPU.
        """
        shares = [self._runner.workers.info(rank).gpus for rank in ranks]
        used = {share[0].uuid for share in shares if share}
        if len(used) < (total := len({gpu.uuid for share in shares for gpu in share})):
            self._say_once(
                f"Arrays use {len(used)} of the pool's {total} GPUs, since a worker's piece is on "
                "its own GPU alone. To use them all, open a pool with a worker for each GPU."
            )

    def _survey(self, ranks: list[int]) -> dict[int, str]:
        """What keeps each worker from computing on a GPU. Empty where nothing does."""
        workers = self._runner.workers
        obstacles = dict.fromkeys(ranks, "")
        # Those that failed are asked again: the user may have installed CuPy since.
        if asked := [rank for rank in ranks if workers.identity(rank) not in self._able]:
            obstacles.update(zip(asked, self._runner.gather(gpu.obstacle, asked), strict=True))
        if able := {rank for rank, obstacle in obstacles.items() if not obstacle}:
            if not self._able:
                # Dask's other way moves chunks through host memory and disk, on any worker.
                self._cluster.undo.enter_context(dask.config.set({"array.rechunk.method": "tasks"}))
                self._cluster.undo.enter_context(dask_internals.inferring_dtypes(self._infer_dtype))
            self._able |= set(map(workers.identity, able))
            self._cluster.scheduler.gpu_ranks |= able
        return obstacles

    def _infer_dtype(self, function: Any, args: Any, *rest: Any, **options: Any) -> Any:
        """Learn a function's dtype, on a GPU worker if need be.

        Dask tries a function on NumPy samples, which one that is written for CuPy refuses.
        """
        try:
            return dask_internals.infer_dtype(function, args, *rest, **options)
        except ValueError as error:
            if not any(is_dask_array(arg) and self._cluster.is_on_gpu(arg) for arg in args):
                raise
            refusal = error
        samples = [np.zeros((1,) * a.ndim, a.dtype) if is_dask_array(a) else a for a in args]
        call = partial(fallback.infer_dtype, function, samples, *rest, **options)
        ranks = sorted(self._cluster.scheduler.gpu_ranks)
        try:
            return self._cluster.client.submit(call, workers=ranks, pure=False).result()
        except ValueError:
            raise refusal from None

    def _pointer(self, ranks: list[int]) -> str:
        hosts_have_some = any(self._runner.workers.info(rank).physical for rank in ranks)
        return " %pool doctor says more." if hosts_have_some else ""

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)


def _explain(obstacles: dict[int, str]) -> str:
    groups = group_ranks(filter(obstacles.get, obstacles), obstacles.__getitem__)
    return "; ".join(
        f"{name_ranks(ranks)} {'has' if len(ranks) == 1 else 'have'} {obstacle}"
        for obstacle, ranks in groups.items()
    )
