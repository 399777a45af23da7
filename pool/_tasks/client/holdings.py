"""What a task uses of the things that blocks have left on the workers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pool._client.blocks.runner import Runner
from pool._client.variables.cache import VariableCache
from pool._client.variables.composite import Composite
from pool._client.variables.upload import Upload
from pool._common.errors import WorkerLostError
from pool._protocol.work import Inputs
from pool._tasks.client.snapshots import Snapshot, Snapshots
from pool._tasks.packing import TaskPacker


class Holdings(NamedTuple):
    """Which workers can run a task, and what their code from blocks reads of the notebook."""

    eligible: frozenset[str] | None = None
    names: Sequence[str] = ()  # of what only those workers hold
    inputs: Sequence[tuple[list[int], Inputs]] = ()  # by ranks
    snapshots: Sequence[Snapshot] = ()
    constants: Sequence[object] = ()  # which the workers free once nothing refers to them

    def lost_error(self) -> WorkerLostError:
        return WorkerLostError(
            f"This needs {' and '.join(self.names)} from a %%spmd cell, which no worker that can "
            "run it holds. Run that cell again (after %pool repair, if workers were lost)."
        )


NO_HOLDINGS = Holdings()


class _EmptyCache(VariableCache):
    """Has an `Upload` send everything: a queued task cannot know what a worker will have."""

    def drop(self, names: Iterable[str]) -> None:
        pass


def find_holdings(runner: Runner, snapshots: Snapshots, *packers: TaskPacker) -> Holdings:
    names = {name for packer in packers for name in packer.from_blocks}
    composites: list[Composite] = [c for packer in packers for c in packer.composites]
    constants = [constant for packer in packers for constant in packer.constants]
    if not names and not composites:
        return Holdings(constants=constants) if constants else NO_HOLDINGS
    workers, cache = runner.workers, _EmptyCache(runner)
    cache.definitions = dict(runner.variable_cache.definitions)
    holders = {}
    for name in sorted(names & cache.definitions.keys()):
        definition = cache.definitions[name]
        replayed = map(workers.identity, definition.ranks if definition.imports else ())
        holders[f"`{name}`"] = {*definition.workers, *replayed}
    for composite in composites:
        name = f"`{composite._name}`" if composite._name else "a Composite"
        own = {entry.identity for entry in composite._entries.values()}
        holders[name] = own & holders.get(name, own)
    identities = {
        rank: info.identity
        for rank, info in workers.head.status.workers.items()
        if not info.is_down and all(info.identity in own for own in holders.values())
    }
    holdings = Holdings(frozenset(identities.values()), list(holders))
    if not identities:
        raise holdings.lost_error()

    upload = Upload(cache, packers[0].namespace, identities)
    upload.add_names((), names.union(*(composite._reads for composite in composites)), set())
    frozen = [snapshots.freeze(parcel, data, uses="many") for _, parcel, data in upload.parcels]
    return holdings._replace(
        inputs=upload.inputs(),
        snapshots=[snapshot for shipment in frozen for snapshot in shipment.snapshots],
        constants=[constants, *upload.composites.values()],
    )
