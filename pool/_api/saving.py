"""`Pool.save` and `Pool.restore`. Only names and sizes pass through the notebook."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pool._arrays.client.feature import ArrayFeature
from pool._arrays.worker.pieces import is_dask_array
from pool._client.blocks.runner import Runner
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


def _on_workers(session: Session) -> dict[str, Any]:
    """The notebook's Composites and Dask arrays."""
    return {
        name: value
        for name, value in list(session.namespace.items())
        if is_users_name(name)
        and (
            (is_dask_array(value) and value.ndim)
            or (type(value) is Composite and value._owner is session.runner)
        )
    }


def save(
    session: Session, arrays: ArrayFeature, folder: str, values: Mapping[str, Any] | None
) -> None:
    ranks, runner = session.choose_ranks(None, None), session.runner
    runner.tidy()
    if not (values := _on_workers(session) if values is None else values):
        raise ConfigError("There is no Composite or distributed array to save.")
    facts: dict[str, Any] = {"composites": {}, "arrays": [], "definitions": {}}
    slots, pieces = {}, []
    for name, value in values.items():
        if is_dask_array(value) and value.ndim:
            own, described = arrays.describe_for_saving(value)
            pieces.append(own)
            facts["arrays"].append({"name": name, **described})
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
    for name, definition in runner.variable_cache.definitions.items():
        facts["definitions"][name] = {
            "ranks": [r for r in ranks if runner.workers.identity(r) in definition.workers],
            "reads": sorted(definition.reads),
            "imports": definition.imports,
        }
    facts["size"] = len(ranks)
    path = _ask(runner, ranks, saved.save, folder, slots, [own._slots() for own in pieces], facts)
    say(f"Saved in {path}: {', '.join(sorted(values))}.")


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
