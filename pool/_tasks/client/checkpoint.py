"""Tying a loop to its checkpoint."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from pool._checkpoints.digests import Digests
from pool._client.output import say
from pool._common.errors import ConfigError, PoolError
from pool._spmd.saved import attempt
from pool._tasks.client.service import Service
from pool._tasks.packing import TaskPacker
from pool._tasks.protocol import Seed
from pool._tasks.worker.checkpoint import LoopCheckpoint, open_checkpoint

Runs = list[tuple[int, int]]


def _on_a_worker(service: Service, call: partial[Any]) -> Any:
    answer = service.submit(partial(attempt, call), "the loop's checkpoint").result()
    if isinstance(answer, PoolError):
        raise answer
    return answer


def finished_runs(service: Service, checkpoint: LoopCheckpoint) -> Runs:
    runs: Runs = _on_a_worker(service, partial(checkpoint.finished))
    return runs


def resume(
    service: Service,
    folder: str | os.PathLike[str],
    seed: Seed | None,
    packer: TaskPacker,
    *,
    code: object,
    items: Sequence[Any],
    inputs: Collection[str],
) -> tuple[LoopCheckpoint, Runs]:
    """Open a loop's checkpoint, and say how far it had got. `inputs` are the names it reads."""
    if packer.from_blocks:
        raise ConfigError(
            f"`{min(packer.from_blocks)}` comes from a %%spmd cell, so a checkpoint could not tell "
            "whether it has changed. Define or import it in an ordinary cell."
        )
    tied = {"the code": code, "the items": items, "the seed": seed and seed.value}
    tied |= {f"`{n}`": packer.namespace[n] for n in sorted(inputs) if n in packer.namespace}
    digests, digest_of = {}, Digests().hex_of
    for name, value in tied.items():
        try:
            digests[name] = digest_of(value)
        except Exception as error:
            raise ConfigError(
                f"A checkpoint could not tell whether {name} has changed ({error}). Make it "
                "inside the loop, or in the function of a p.constant."
            ) from None
    checkpoint = _on_a_worker(service, partial(open_checkpoint, os.fspath(folder), digests, seed))
    if runs := finished_runs(service, checkpoint):
        done = sum(stop - start for start, stop in runs)
        say(f"Resumed: {done:,} of {len(items):,} iterations are in {checkpoint.folder}.")
    return checkpoint, runs
