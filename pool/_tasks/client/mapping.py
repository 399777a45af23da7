"""`Pool.map`, as a loop."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from pool._common.errors import ConfigError, warn
from pool._protocol.work import Failure
from pool._tasks.client.checkpoint import resume
from pool._tasks.client.errors import brief, name_of
from pool._tasks.client.items import listed
from pool._tasks.client.loop import REPEATED_NUMBERS, Loop
from pool._tasks.client.service import Service, namespace_of
from pool._tasks.identities import missed_lookups
from pool._tasks.packing import SCOPE, compact, holds_generator
from pool._tasks.protocol import Seed
from pool._tasks.worker.work import Common, OnError

_CARRIED = "what it carries with it"


class _MapBody:
    """Calls the function on each item of a chunk, on a worker."""

    def __init__(self, function: Callable[..., Any], spreads: bool, _: None) -> None:
        self._results: list[Any] = []
        keep = self._results.append
        self.step: Callable[[int, Any], object]
        if spreads:
            self.step = lambda _, row: keep(function(*row))
        else:
            self.step = lambda _, item: keep(function(item))

    def results(self, done: int) -> tuple[Sequence[Any], list[str]]:
        return compact(self._results), []


class _MapPlan:
    """Collects the chunks' results."""

    name = "map"
    has_gpu_outputs = False

    def __init__(self, function: Callable[..., Any], items: Sequence[Any], errors: OnError) -> None:
        self.items = items
        self.namespace = namespace_of(function)
        self.errors: OnError | None = errors
        self.chunks: dict[int, Sequence[Any]] = {}  # by the index of the first item
        self._function = name_of(function)
        self._callable = function

    def slices(self, start: int, stop: int) -> None:
        return None

    def use(self, start: int, done: int, results: Any) -> None:
        self.chunks[start] = results

    def iteration(self, index: int) -> str:
        return f"item {index} ({brief(self.items[index])})"

    def advice(self, failure: Failure) -> list[str]:
        return []

    def lost_change(self, name: str) -> str:
        return (
            f"`{self._function}` changed the workers' copies of {name}, and the notebook's is as "
            "it was. Return what you need."
        ) + (REPEATED_NUMBERS if name == _CARRIED and holds_generator(self._callable) else "")

    def kept(self, count: int) -> list[str]:
        if not (finished := sum(map(len, self.chunks.values()))):
            return []
        return [
            f"{finished:,} of {len(self.items):,} items had finished, and the error's `.results` "
            "has them by index. In a notebook, run this next to keep them:",
            "    import sys; results = sys.last_value.results",
        ]


def run_map(
    service: Service,
    function: Callable[..., Any],
    iterables: Sequence[Iterable[Any]],
    seed: Seed | None,
    *,
    workers: int,
    progress: bool,
    errors: OnError,
    checkpoint: str | os.PathLike[str] | None = None,
) -> list[Any]:
    if not iterables:
        raise ConfigError("map() needs the items too, as in p.map(fn, items).")
    if not isinstance(errors, str) or errors not in ("raise", "return"):
        raise ConfigError(f'errors must be "raise" or "return", not {errors!r}.')
    spreads = len(iterables) > 1
    items = listed(zip(*iterables, strict=False) if spreads else iterables[0])
    plan = _MapPlan(function, items, errors)
    common = Common(
        partial(_MapBody, function, spreads),
        SCOPE,
        seed,
        watches_items=True,
        watched={_CARRIED: function},
        errors=errors,
    )
    payload, packer = service.pack(common, plan.namespace, "The function")
    # Not refused, since the function may only list them.
    if problem := missed_lookups(plan.items, {n: plan.namespace.get(n) for n in packer.reads}):
        warn(problem, "map")
    loop = partial(Loop, service, plan, (payload, packer), workers=workers, progress=progress)
    if checkpoint is not None:
        opened, runs = resume(
            service, checkpoint, seed, packer, code=function, items=items, inputs=packer.reads
        )
        loop = partial(loop, checkpoint=opened, saved=runs)
    try:
        loop().run()
    except BaseException as error:
        chunks = sorted(plan.chunks.items())
        vars(error)["results"] = {i: r for start, own in chunks for i, r in enumerate(own, start)}
        raise
    return list(chain.from_iterable(plan.chunks.values()))
