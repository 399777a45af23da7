"""Giving each of a loop's variables its class, or refusing the loop."""

import ast
import types
from collections.abc import Iterator, Sequence
from typing import Any

from pool._client.variables.composite import Composite
from pool._gpu.moving import is_array
from pool._tasks.identities import USE_A_NAME
from pool._tasks.packing import Namespace
from pool._tasks.parfor import frames
from pool._tasks.parfor.aliases import overlap
from pool._tasks.parfor.body import CONTAINERS
from pool._tasks.parfor.slices import IdentityKeys, NotSliced, Sliced, Slicer, can_slice
from pool._tasks.parfor.syntax import Source, is_store, refusal
from pool._tasks.parfor.updates import METHODS, Update, find_update

_IN_PLACE = METHODS | {"pop", "popleft", "popitem", "clear", "sort", "reverse", "rotate"}
_ARRAY_IN_PLACE = frozenset({"fill", "sort", "put", "resize", "partition"})
_ARRAY_FACTS = frozenset({"shape", "ndim", "size", "dtype"})
_EAGER = frozenset({"range", "len", "list", "tuple", "sorted"})


class Classes:
    """A loop's variables, sorted by how it uses them. Whatever is in none of these is broadcast."""

    def __init__(self, source: Source, namespace: Namespace) -> None:
        self._source = source
        self._namespace = namespace
        self.updates: list[Update] = []
        self.sliced: list[Sliced] = []
        # Such as `out.shape`, which the notebook works out so that `out` need not travel.
        self.facts: list[ast.expr] = []
        # Data frames whose columns are never read after they are written.
        self.by_column: set[str] = set()
        # Inputs that the body only measures or takes the values of, and so looks nothing up in.
        self.never_searched: set[str] = set()
        self.temporaries = source.defined - source.targets
        self._written: dict[str, list[Update]] = {}
        for name, uses in list(source.uses.items()):
            if name not in source.targets and name not in source.defined:
                self._sort(name, uses)
        for name in sorted(self.temporaries & source.read_first):
            raise refusal(min(source.uses[name], key=is_store), carried_over(name))
        self.own = self.temporaries | source.targets
        self.outputs = set(self._written)

    def _sort(self, name: str, uses: list[ast.Name]) -> None:
        updates = [update for use in uses if (update := find_update(self._source, use))]
        roots = {update.root for update in updates}
        if any(is_store(use) and use not in roots for use in uses):
            self.temporaries.add(name)
        elif updates and name not in self._namespace:
            raise refusal(
                updates[0].statement,
                f"`{name}` does not exist yet. Give it its starting value in an earlier cell.",
            )
        elif updates and isinstance(self._namespace[name], Composite):
            raise refusal(
                updates[0].statement,
                f"`{name}` is a Composite, left by a %%spmd cell. Give it a starting value first.",
            )
        elif updates and not isinstance(self._namespace[name], types.ModuleType):
            self._written[name] = updates

    def settle(self, items: Sequence[Any]) -> None:
        """Finish the sorting, once the items are known: what can be sliced depends on them too."""
        source, namespace = self._source, self._namespace
        outer = [n for n, uses in source.uses.items() if uses and n in namespace.keys() - self.own]
        slicer = Slicer(source, namespace, items, set(outer) - self.outputs)
        for name in outer:
            facts = {use: fact for use in source.uses[name] if (fact := self._fact(use))}
            uses = [use for use in source.uses[name] if use not in facts]
            if name in self._written:
                self._settle_output(name, uses, slicer)
            else:
                self._refuse_lost_changes(name, uses)
                if all(map(self._is_only_listed, uses)):
                    self.never_searched.add(name)
                try:
                    self.sliced += [slicer.slice(name, uses)] if uses else []
                except NotSliced:
                    continue
            self.facts += facts.values()

    def _is_only_listed(self, use: ast.Name) -> bool:
        match self._source.parents[use]:
            case ast.Call(ast.Name("len")) | ast.Attribute(_, "values"):
                return True
        return False

    def _fact(self, use: ast.Name) -> ast.expr | None:
        value = self._namespace[use.id]
        keeps_length = all(
            len(update.path) > 1 and ":" not in ast.unparse(update.path[1])
            for update in self._written.get(use.id, [])
        )
        match self._source.parents[use]:
            case ast.Attribute(_, attribute, ast.Load()) as fact if attribute in _ARRAY_FACTS:
                return fact if is_array(value) and keeps_length else None
            case ast.Call(ast.Name("len"), [only]) as fact if only is use:
                is_sized = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
                is_plain = isinstance(value, list | tuple) or is_array(value)
                is_builtin = "len" not in self.own
                return fact if is_plain and is_builtin and is_sized and keeps_length else None
        return None

    def _settle_output(self, name: str, uses: list[ast.Name], slicer: Slicer) -> None:
        updates = self._written[name]
        roots = {update.root for update in updates}
        echoes = {update.echo for update in updates if update.echo}
        reads = [use for use in uses if use not in roots and use not in echoes]
        replaces = [u for u in updates if len(u.path) == 2 and isinstance(u.statement, ast.Assign)]
        why = NotSliced()
        # A part that the iteration first makes and then fills is best built on the worker.
        if reads or echoes or 0 < len(replaces) < len(updates):
            try:
                sliced = slicer.slice(name, uses)
                in_place = [u for u in updates if u not in replaces]
                if in_place and not replaces:
                    sliced.require_separate_parts()
            except NotSliced as error:
                why = error
            else:
                self._refuse_deletions(uses)
                sliced.is_written, sliced.replaces_parts = True, bool(replaces)
                self.sliced.append(sliced)
                return
        if reads and frames.is_pandas(self._namespace[name], "DataFrame"):
            columns = frames.Columns(self._source, self._namespace[name], slicer)
            try:
                columns.require_independence(reads, updates)
            except NotSliced as error:
                raise refusal(
                    reads[0], self._dependence(name, reads[0], updates[0], error)
                ) from None
            self.by_column.add(name)
        elif reads:
            raise refusal(reads[0], self._dependence(name, reads[0], updates[0], why))
        whole = [u for u in updates if len(u.path) == 1 and not isinstance(u.statement, ast.Expr)]
        for update in whole:
            if update.operation != whole[0].operation:
                raise refusal(
                    update.statement,
                    f"`{name}` is updated with one operation here and another on line "
                    f"{whole[0].statement.lineno}, so each iteration depends on those before it. "
                    "Collect the terms in a list, and combine them after the loop.",
                )
        self.updates += updates

    def _dependence(self, name: str, read: ast.Name, update: Update, why: NotSliced) -> str:
        if isinstance(why, IdentityKeys):
            return (
                f"`{name}` is read and changed, and has keys that compare by identity, which a "
                f"worker's copies of them would not match. {USE_A_NAME}."
            )
        written = self._source.quote(update.root)
        text = (
            f"{self._source.quote(read)} is read, and line {update.statement.lineno} changes "
            f"{written}. So through `{name}`, an iteration may depend on another"
            f"{f': {why}' if str(why) else ''}. "
        )
        if len(update.path) == 1:
            return text + f"Use `{name}` only after the loop, or keep this loop serial."
        if frames.is_pandas(self._namespace[name], "DataFrame", "Series"):
            return text + frames.advice(name)
        text += (
            f"Write the results to another variable; or, if `{name}` is scratch space, make it in "
            "the loop"
        )
        if can_slice(self._namespace[name]) and not str(why):
            text += f"; or use only `{name}[i]`, where `i` is the loop's own variable"
        return text + ". Otherwise keep this loop serial."

    def _refuse_deletions(self, uses: list[ast.Name]) -> None:
        for use in uses:
            outer = self._source.parents[use]
            if isinstance(outer, ast.Subscript | ast.Attribute) and isinstance(outer.ctx, ast.Del):
                raise refusal(use, _lost(use.id, f"`del {ast.unparse(outer)}`"))

    def _refuse_lost_changes(self, name: str, uses: list[ast.Name]) -> None:
        value = self._namespace[name]
        if isinstance(value, types.ModuleType):
            return
        self._refuse_deletions(uses)
        methods = _IN_PLACE if isinstance(value, CONTAINERS) else frozenset()
        methods = _ARRAY_IN_PLACE if is_array(value) else methods
        for use in uses:
            match self._source.parents[use]:
                case ast.Attribute(_, method) as outer if method in methods:
                    raise refusal(use, _lost(name, f"`{ast.unparse(outer)}`"))
                case ast.Call(ast.Name("next")) if isinstance(value, Iterator):
                    raise refusal(
                        use,
                        f"`next({name})` depends on the iterations before it. Loop over "
                        f"zip(..., {name}) instead.",
                    )

    def changed_in_place(self) -> list[str]:
        """The outputs whose objects change. The others are only rebound, as by `x = x + 1`."""
        return sorted(
            name
            for name, updates in self._written.items()
            if any(len(u.path) > 1 or not isinstance(u.statement, ast.Assign) for u in updates)
        )

    def refuse_changing_items(self) -> None:
        """Refuse a loop that changes what it loops over.

        The items are all taken before the first iteration, which a serial loop does not do.
        """
        loop, namespace = self._source.loop, self._namespace
        for use in (node for node in ast.walk(loop.iter) if isinstance(node, ast.Name)):
            for name in self.changed_in_place():
                is_changed = overlap(namespace[name], namespace.get(use.id))
                if is_changed and not self._sees_no_change(use, name):
                    raise refusal(
                        self._written[name][0].statement,
                        f"this changes `{use.id}`, which the loop runs over. Write the results to "
                        f"another variable, or loop over a copy of `{use.id}`.",
                    )

    def _sees_no_change(self, use: ast.Name, name: str) -> bool:
        """Whether the loop's items are fixed at its start, or each is changed only by itself."""
        loop, value = self._source.loop, self._namespace[name]
        above = self._source.path_up(use, loop.iter)
        calls = [ast.unparse(step.func) for step in above if isinstance(step, ast.Call)]
        if any(call in _EAGER or call.endswith((".copy", ".tolist", ".ndindex")) for call in calls):
            return True
        is_frame = frames.is_pandas(value, "DataFrame") and value is self._namespace[use.id]
        if is_frame and frames.keeps_items(self._source, use, value, self._written[name]):
            return True
        is_numbered = (
            calls in (["enumerate"], ["zip", "enumerate"])
            and len(above) == len(calls) + 1
            and len(list(ast.iter_child_nodes(loop.iter))) == 2  # so it counts from 0
        )
        is_keyed = isinstance(value, dict) or hasattr(value, "loc")
        keys = [
            next(
                (_first(step.slice) for step in update.path if isinstance(step, ast.Subscript)), ""
            )
            for update in self._written[name]
        ]
        is_own = set(keys) == {_first(loop.target)}
        return is_own and (is_numbered or is_keyed) and value is self._namespace[use.id]

    def never_read(self) -> list[str]:
        """Temporaries that were plainly meant to change the notebook's variable of that name."""
        return sorted(
            name
            for name in self.temporaries & self._namespace.keys() - self._source.defined
            if name.strip("_")
            and all(
                is_store(use) and isinstance(self._source.parents[use], ast.Assign)
                for use in self._source.uses[name]
            )
        )


def _first(node: ast.expr) -> str:
    return ast.unparse(node.elts[0] if isinstance(node, ast.Tuple) and node.elts else node)


def carried_over(name: str) -> str:
    """Explain a variable whose value would come from an earlier iteration."""
    return (
        f"`{name}` is read before this iteration has assigned it, so it would come from an earlier "
        f"one. Assign `{name}` at the top of the loop; or make it a reduction, as in "
        f"`{name} += x` or `{name} = max({name}, x)`; or keep this loop serial."
    )


def _lost(name: str, what: str) -> str:
    return (
        f"{what} would change only a worker's copy of `{name}`. Do that before or after the loop, "
        f"or work on a copy that the iteration makes."
    )
