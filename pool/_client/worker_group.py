"""An open pool's workers, as the doctors and the benchmark need them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from pool._config import Options
from pool._protocol.control import WorkerInfo


class WorkerGroup(NamedTuple):
    """What is known of the workers, and ways to ask them more."""

    # call(fn, args, ranks) runs one block on those ranks, and returns their results in order.
    call: Callable[[Callable[..., Any], Iterable[Any], Iterable[int]], list[Any]]
    facts: Mapping[int, WorkerInfo]  # by rank
    options: Options
    # The `%pool open` line for this pool, with the given options changed.
    open_line: Callable[..., str]

    @property
    def hosts(self) -> dict[int, str]:
        return {rank: facts.host for rank, facts in self.facts.items()}
