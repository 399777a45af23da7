"""The names of a kept pool's Composites, left with its head for the next owner."""

import itertools
from collections import defaultdict
from typing import Any

from pool._blocks.composite import Composite, Entry
from pool._blocks.holdings import Namespace
from pool._blocks.runner import Runner
from pool._protocol import Forget, Summary


def describe(runner: Runner, namespace: Namespace) -> dict[str, Any]:
    return {
        name: {
            "ranks": value._ranks,
            "reads": sorted(value._reads),
            "entries": {r: [e.identity, e.slot, e.summary] for r, e in value._entries.items()},
        }
        for name, value in list(namespace.items())
        # IPython keeps displayed values under names such as _3.
        if type(value) is Composite and value._holder is runner and name.strip("_0123456789")
    }


def restore(runner: Runner, manifest: dict[str, Any], namespace: Namespace) -> list[str]:
    """Bind the Composites again, and return their names. A name in use is never overwritten."""
    workers = runner.workers
    shared: dict[Any, Entry] = {}  # aliases share entries, and an entry is freed only once
    slots, names = defaultdict(list), []
    for name, saved in sorted(manifest.items()):
        entries = {}
        for rank, (identity, (block, label), fields) in saved["entries"].items():
            if (key := (identity, block, label)) not in shared:
                summary = Summary(*fields)
                summary = summary._replace(shape=summary.shape and tuple(summary.shape))
                shared[key] = Entry(workers, identity, (block, label), summary)
                slots[identity].append((block, label))
            entries[rank] = shared[key]
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        free = next(n for n in candidates if n not in namespace or _is_dead(namespace[n]))
        namespace[free] = Composite(
            runner, saved["ranks"], entries, free, frozenset(saved["reads"])
        )
        runner.holdings.note_composite(free, namespace, namespace[free])
        names.append(name if free == name else f"{name} (as {free})")
    for identity in map(workers.identity, workers.peers()):
        workers.forget([identity], Forget([], slots[identity], all_other_slots=True))
    return names


def _is_dead(value: object) -> bool:
    return type(value) is Composite and value._holder.workers.link.is_closed
