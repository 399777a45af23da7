"""`Pool.save` and `Pool.restore`. Only names and sizes pass through the notebook."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pool._arrays.client.feature import AXIS, ArrayFeature
from pool._arrays.worker.pieces import is_dask_array
from pool._client.blocks.runner import Runner
from pool._client.other_release import ReadOnlySession
from pool._client.output import say
from pool._client.session import Session
from pool._client.variables.composite import Composite
from pool._client.variables.manifest import is_users_name
from pool._common.errors import ConfigError, PoolError
from pool._common.ranks import plural
from pool._spmd import saved


def _ask(runner: Runner, ranks: list[int], step: Callable[..., Any], *arguments: Any) -> Any:
    """The first rank's answer."""
    answers = runner.gather(partial(saved.attempt, partial(step, *arguments)), ranks)
    for answer in answers:
        if isinstance(answer, PoolError):
            raise answer
    return answers[0]


def _load(runner: Runner, ranks: list[int], step: Callable[..., Any], *arguments: Any) -> Composite:
    loaded = runner.call(partial(saved.attempt, partial(step, *arguments)), ranks, is_users=False)
    _ask(runner, ranks, saved.error_in, loaded)
    return loaded


def _on_workers(namespace: dict[str, Any], owner: object) -> dict[str, Any]:
    """The notebook's Composites and Dask arrays."""
    return {
        name: value
        for name, value in list(namespace.items())
        if is_users_name(name)
        if (is_dask_array(value) and value.ndim)
        or (type(value) is Composite and value._owner is owner)
    }


def save(
    session: Session, arrays: ArrayFeature, folder: str, values: Mapping[str, Any] | None
) -> None:
    if isinstance(session, ReadOnlySession):
        values = _on_workers(session.namespace, session.reader) if values is None else values
        slots, pieces, facts = _describe(values, arrays, session.size)
        path = session.save(folder, slots, [own._slots() for own in pieces], facts)
    else:
        ranks, runner = session.choose_ranks(None, None), session.runner
        runner.tidy()
        values = _on_workers(session.namespace, runner) if values is None else values
        slots, pieces, facts = _describe(values, arrays, len(ranks))
        for name, definition in runner.variable_cache.definitions.items():
            facts["definitions"][name] = {
                "ranks": [r for r in ranks if runner.workers.identity(r) in definition.workers],
                "reads": sorted(definition.reads),
                "imports": definition.imports,
            }
        array_slots = [own._slots() for own in pieces]
        path = _ask(runner, ranks, saved.save, folder, slots, array_slots, facts)
    say(f"Saved in {path}: {', '.join(sorted(name.partition(AXIS)[0] for name in values))}.")


def _describe(
    values: Mapping[str, Any], arrays: ArrayFeature, size: int
) -> tuple[dict[str, saved.Slots], list[Composite], dict[str, Any]]:
    """The Composites' slots, the arrays' pieces, and the checkpoint's facts.

    The workers hold the pieces only for as long as the caller does.
    """
    if not values:
        raise ConfigError("There is no Composite or distributed array to save.")
    facts: dict[str, Any] = {"composites": {}, "arrays": [], "definitions": {}, "size": size}
    slots, pieces = {}, []
    for name, value in values.items():
        array, is_kept_array, axis = name.partition(AXIS)  # as another release's pool gives one
        if is_kept_array or (is_dask_array(value) and value.ndim):
            own, along = (value, int(axis)) if is_kept_array else arrays.pieces_to_save(value)
            own._require(own.ranks, on_workers=True)
            pieces.append(own)
            parts = [own._entries[rank].summary for rank in sorted(own._entries)]
            sizes = [(part.shape or ())[along] for part in parts]
            on_gpu = any(part.device.startswith("gpu") for part in parts)
            facts["arrays"].append({"name": array, "axis": along, "sizes": sizes, "on_gpu": on_gpu})
        elif type(value) is Composite:
            value._require(list(value._entries), on_workers=True)
            slots[name] = value._slots()
            described = {"ranks": value._ranks, "held": sorted(slots[name])}
            facts["composites"][name] = described | {"reads": sorted(value._reads)}
        else:
            raise ConfigError(
                f"`{name}` is not a Composite or a distributed array with an axis, so nothing was "
                "saved. Leave it out, and save it from the notebook, as with np.save."
            )
    return slots, pieces, facts


def restore(session: Session, arrays: ArrayFeature, folder: str) -> dict[str, Any]:
    ranks, runner, namespace = session.choose_ranks(None, None), session.runner, session.namespace
    parts, manifest = _ask(runner, ranks[:1], saved.find, folder)
    facts = manifest.facts
    restored: dict[str, Any] = {}
    for name, own in facts["composites"].items():
        if (needed := max(own["ranks"]) + 1) > len(ranks):
            raise ConfigError(
                f"The Composite `{name}` in {folder} needs {plural(needed, 'worker')}, and this "
                f"pool has {len(ranks)}, so nothing was restored. Open a pool of that size."
            )
    writers = ranks[: facts["size"]]
    # Instances take the notebook's present class of their name, if the workers have it.
    classes = {n for n in facts["classes"] if isinstance(namespace.get(n), type)}
    runner.run_hidden("", namespace, classes, writers)
    loaded = _load(runner, writers, saved.load_own, parts)
    for number, own in enumerate(facts["arrays"]):
        pieces = _load(runner, ranks, saved.load_piece, parts, number, own)
        restored[own["name"]] = arrays.arrays().from_composite(pieces, own["axis"], shared=False)
    for name, own in facts["composites"].items():
        take = partial(saved.value_named, loaded, name)
        entries = runner.call(take, own["held"], is_users=False)._entries if own["held"] else {}
        restored[name] = Composite(runner, own["ranks"], entries, name, frozenset(own["reads"]))
    _define(session, loaded, facts["definitions"])
    return restored


def _define(session: Session, loaded: Composite, facts: dict[str, Any]) -> None:
    """Bring back the blocks' functions, classes and imports, but never over a name in use."""
    runner, namespace = session.runner, session.namespace
    known = runner.variable_cache.definitions
    names = sorted(facts.keys() - known.keys() - namespace.keys())
    source = f"globals().update(d for d in __saved['definitions'].items() if d[0] in {names})"
    variables = {"__saved": loaded}
    runner.run_hidden(source, variables, {*variables}, loaded.ranks, names, namespace)
    for name in known.keys() & names:
        known[name].reads = frozenset(facts[name]["reads"])
        known[name].imports = tuple(facts[name]["imports"])
