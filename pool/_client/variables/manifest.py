"""The names of a kept pool's Composites, left with its head for the next owner."""

import gc
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from pool._client.blocks.runner import Runner
from pool._client.variables.cache import Namespace, unused_name
from pool._client.variables.composite import Composite, CompositeOwner, Entry
from pool._protocol.control import SavedComposite
from pool._protocol.work import Forget, Summary


def is_users_name(name: str) -> bool:
    """False for the names under which IPython keeps displayed values, such as `_3`."""
    return bool(name.strip("_0123456789"))


def describe(runner: Runner, namespace: Namespace) -> dict[str, SavedComposite]:
    return {
        name: SavedComposite(
            value._ranks,
            sorted(value._reads),
            {rank: (e.identity, e.slot, e.summary) for rank, e in value._entries.items()},
        )
        for name, value in list(namespace.items())
        if type(value) is Composite and value._owner is runner and is_users_name(name)
    }


def held_on(runner: Runner, namespace: Namespace, ranks: Collection[int]) -> list[str]:
    """Words for the Composites that have entries on those workers, but for displayed ones."""
    runner.tidy()
    gc.collect()
    entries = set(runner.workers.entries_on({runner.workers.identity(rank) for rank in ranks}))
    unnamed, names = set(entries), []
    for name, value in list(namespace.items()):
        if type(value) is Composite and (own := entries & {*value._entries.values()}):
            unnamed -= own
            names += [f"`{name}`"] * is_users_name(name)
    return sorted(names) + ["a Composite inside some other value"] * bool(unnamed)


def bind(
    owner: CompositeOwner, manifest: dict[str, SavedComposite], namespace: Namespace
) -> dict[str, str]:
    """Make the Composites again, never over a name in use. Returns each one's name, by its old."""
    shared: dict[Any, Entry] = {}  # aliases share entries, and an entry is freed only once
    names = {}
    for name, saved in sorted(manifest.items()):
        entries = {}
        for rank, (identity, (block, label), fields) in saved.entries.items():
            if (key := (identity, block, label)) not in shared:
                summary = Summary(*fields)
                summary = summary._replace(shape=summary.shape and tuple(summary.shape))
                shared[key] = Entry(owner.workers, identity, (block, label), summary)
            entries[rank] = shared[key]
        names[name] = free = unused_name(name, namespace)
        namespace[free] = Composite(owner, saved.ranks, entries, free, frozenset(saved.reads))
    return names


def restore(
    runner: Runner, manifest: dict[str, SavedComposite], namespace: Namespace
) -> dict[str, str]:
    """As `bind`, and the workers free all else that an earlier owner left."""
    workers, slots = runner.workers, defaultdict(list)
    names = bind(runner, manifest, namespace)
    for name in names.values():
        runner.variable_cache.note_composite(name, namespace, namespace[name])
        for entry in namespace[name]._entries.values():
            slots[entry.identity].append(entry.slot)
    for identity in map(workers.identity, workers.peers()):
        workers.forget([identity], Forget(slots=slots[identity], all_else=True))
    return names


def list_names(names: dict[str, str]) -> str:
    return ", ".join(old if new == old else f"{old} (as {new})" for old, new in names.items())
