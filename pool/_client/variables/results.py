"""Bringing what a block assigned into the notebook, as each worker's answer comes.

Most answers are there when the block ends. One from a worker that was left behind comes later, and
still counts for the names that nothing has rebound since.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from pool._client.blocks.analysis import CellNames
from pool._client.blocks.execution import BlockExecution
from pool._client.variables.cache import ABSENT, Namespace, VariableCache, unused_name
from pool._client.variables.composite import Composite, Entry
from pool._client.variables.upload import Upload
from pool._common.ranks import name_ranks
from pool._protocol.work import RESULT, Done, Forget, replaced_slot


def _may_hold_functions(entries: Mapping[int, Entry]) -> bool:
    summaries = (entry.summary for entry in entries.values())
    return any(not s.literal and s.dtype in ("", "object") for s in summaries)


class BlockResults:
    """Turns one block's answers into Composites and definitions."""

    def __init__(
        self,
        variable_cache: VariableCache,
        execution: BlockExecution,
        upload: Upload,
        names: CellNames,
        namespace: Namespace,
    ) -> None:
        # By name, then by rank. Those that no Composite takes up are freed with this object.
        self.entries: dict[str, dict[int, Entry]] = defaultdict(dict)
        self.reads = frozenset(upload.reads | names.deferred)
        self._variable_cache = variable_cache
        self._execution = execution
        self._upload = upload
        self._names = names
        self._namespace = namespace
        self.warnings: list[str] = []
        self._taken: set[int] = set()
        self._made: set[str] = set()
        # What each name that the block may bind must still be, for the block to bind it.
        self._expected = {name: namespace.get(name, ABSENT) for name in names.assigns}

    @property
    def is_complete(self) -> bool:
        holds, identities = self._variable_cache.owner.workers.holds, self._execution.identities
        return not any(holds(r, identities[r]) for r in identities.keys() - self._taken)

    def take_answers(self) -> None:
        answers = dict(self._execution.done)
        fresh = {rank: done for rank, done in answers.items() if rank not in self._taken}
        if not fresh:
            return
        for rank, done in fresh.items():
            self._note(rank, done)
        deleted = {name for done in answers.values() for name in done.deleted}
        changed = {name for done in fresh.values() for name in done.assigned | self._made}
        changed |= deleted & self._upload.composites.keys()
        if len(answers) == len(self._execution.ranks) and all(
            d.succeeded for d in answers.values()
        ):
            # A name that no worker assigned must not go on showing an older value.
            others = self._variable_cache.held.keys() | self._variable_cache.definitions.keys()
            changed |= {name for name in self._names.assigns - deleted - others if name.strip("_")}
        for name in changed - {"spmd"}:
            now = self._namespace.get(name, ABSENT)
            if now is self._expected.get(name, now):
                ran = {
                    r for r, d in answers.items() if d.succeeded or name in {*d.kept, *d.deleted}
                }
                self._bind(name, ran, was_deleted=name in deleted)
            else:
                self._discard(name, fresh)
        self._spread_reads()
        self._keep_replaced(fresh)
        self._taken |= fresh.keys()

    def _note(self, rank: int, done: Done) -> None:
        variable_cache, identity = self._variable_cache, self._execution.identities[rank]
        for name in done.loaded:
            if variable_cache.held.get(name) is (held := self._upload.variables[name]):
                held.workers.add(identity)
            else:  # the notebook has moved on while this worker was still loading
                variable_cache.owner.workers.forget([identity], Forget([name]))
        for name in done.deleted:
            variable_cache.release(name, identity)
        for name in done.defined:
            imports = self._names.imports.get(name) or self._names.imports.get("*", [])
            is_code = name in self._names.defines - self._names.imports.keys()
            variable_cache.define(
                name, self._namespace, rank, self.reads, [] if is_code else imports
            )
        for name, summary in done.kept.items():
            if rank not in self.entries[name]:
                workers = variable_cache.owner.workers
                self.entries[name][rank] = Entry(workers, identity, (done.id, name), summary)

    def _bind(self, name: str, answered: set[int], *, was_deleted: bool) -> None:
        ranks, entries = self._execution.ranks, self.entries[name]
        old = self._upload.composites.get(name)
        if old is not None and (name in self._names.needs or name in self._names.wants):
            # An update, not a new variable: workers outside the block keep their entries.
            ranks = sorted({*ranks, *old._ranks})
            entries = {r: e for r, e in old._entries.items() if r not in answered} | entries
        if was_deleted and not entries:
            self._namespace.pop(name, None)
        elif name in self._made:
            self._namespace[name]._entries = dict(entries)
        else:
            reads = self.reads if _may_hold_functions(entries) else frozenset()
            composite = Composite(self._variable_cache.owner, ranks, entries, name, reads)
            self._variable_cache.bind(name, self._namespace, composite)
            self._made.add(name)
        self._expected[name] = self._namespace.get(name, ABSENT)

    def _discard(self, name: str, answers: Mapping[int, Done]) -> None:
        identities = [self._execution.identities[rank] for rank in answers]
        for identity in identities:
            self._variable_cache.release(name, identity)
        self._variable_cache.owner.workers.forget(identities, Forget([name]))

    def _keep_replaced(self, answers: Mapping[int, Done]) -> None:
        """Make a Composite of the workers' changed copies of a variable that was sent again."""
        owner = self._variable_cache.owner
        for name in sorted({name for done in answers.values() for name in done.replaced}):
            found = {
                rank: done.replaced[name] for rank, done in answers.items() if name in done.replaced
            }
            slot, identities = (
                replaced_slot(self._execution.block, name),
                self._execution.identities,
            )
            entries = {
                r: Entry(owner.workers, identities[r], slot, s) for r, (s, _) in found.items()
            }
            if changed := [rank for rank, (_, has_changed) in found.items() if has_changed]:
                free = unused_name(f"{name}_workers", self._namespace)
                composite = Composite(owner, self._execution.ranks, entries, free, self.reads)
                self._variable_cache.bind(free, self._namespace, composite)
                self.warnings.append(
                    f"`{name}` was changed in the notebook, so this block got the notebook's. But "
                    f"{name_ranks(changed)} had changed it too. The workers' copies are kept as "
                    f"the Composite `{free}`. To go on with those, run: {name} = {free}"
                )

    def _spread_reads(self) -> None:
        """Note the names that the cell's functions read.

        The cell may have put one of its functions into any container that it used.
        """
        if deferred := frozenset(self._names.deferred):
            for held in self._upload.variables.values():
                if held.parts and not isinstance(held.value, np.ndarray):
                    held.reads |= deferred
            for composite in self._upload.composites.values():
                if _may_hold_functions(composite._entries):
                    composite._reads |= deferred

    def result(self) -> Composite:
        owner = self._variable_cache.owner
        return Composite(owner, self._execution.ranks, self.entries[RESULT], reads=self.reads)
