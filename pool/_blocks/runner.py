"""Running cells and functions on a pool's workers."""

import contextlib
import itertools
import linecache
import marshal
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from pool._blocks import deadlock, failures
from pool._blocks.analysis import Names, analyse, compile_cell, to_python
from pool._blocks.composite import Composite, Entry
from pool._blocks.context import ContextWatch
from pool._blocks.exchange import Exchange
from pool._blocks.variables import Holdings, Namespace, Shipment
from pool._blocks.workers import Workers
from pool._comm.mailbox import Payload
from pool._comm.pickling import unpack
from pool._errors import (
    DeadlockError,
    PoolError,
    PoolWarning,
    TransferError,
    WorkerLostError,
    interruption,
)
from pool._frames import CELL_PREFIX
from pool._link import Link
from pool._output import BetweenBlocks, new_output, say
from pool._protocol import RESULT, Block, Cell, Forget
from pool._ranks import name_ranks

if TYPE_CHECKING:
    import dask.array

# A worker left behind by the last block gets this long before the next one gives up on it.
STRAGGLER_SECONDS = 3.0
_cell_numbers = itertools.count(1)


def _same(value: object) -> object:
    return value


def main_namespace() -> Namespace:
    return vars(sys.modules["__main__"])


class Runner:
    """Runs one block at a time. Ranks here are the pool's."""

    def __init__(self, link: Link) -> None:
        self._between_blocks = BetweenBlocks(link.record.folder)
        self.workers = Workers(link, self._between_blocks)
        self.holdings = Holdings(self)
        self.as_dask_array: Callable[[Composite, int], dask.array.Array]
        self.reduce_dask_array: Callable[[Any, list[int]], Any]
        # Called with a block's workers, before anything is sent to them.
        self.before_block: list[Callable[[list[int]], None]] = []
        self._was_used = False
        self.is_running = False
        self._link = link
        self.context = ContextWatch(self.workers)
        self._blocks = itertools.count(1)
        self._lock = threading.RLock()
        link.on_tick.append(self._between_blocks.flush)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        if self._link.is_inherited:
            raise PoolError("A forked process cannot use its parent's pool. Open its own.")
        with self._lock:
            was_running, self.is_running = self.is_running, True
            try:
                yield
            finally:
                self.is_running, self._was_used = was_running, True

    def was_used(self) -> bool:
        """Since the last call."""
        used, self._was_used = self._was_used, False
        return used or self.is_running

    def tidy(self) -> None:
        """Free on the workers what the notebook has let go of."""
        if self._lock.acquire(blocking=False):
            try:
                while self.workers.late_answers:
                    identity, done = self.workers.late_answers.popleft()
                    changed = {*done.loaded, *done.rebound, *done.deleted, *done.defined}
                    for name in changed | done.kept.keys():
                        self.holdings.release(name, identity)
                    slots = [(done.block, name) for name in done.kept]
                    self.workers.forget([identity], Forget(sorted(changed), slots))
                self.holdings.drop_stale()
            finally:
                self._lock.release()

    def run_cell(self, source: str, namespace: Namespace, ranks: list[int]) -> None:
        filename = f"{CELL_PREFIX} {next(_cell_numbers)}>"
        lines = source.splitlines(keepends=True)
        linecache.cache[filename] = (0, None, lines, filename)
        python = to_python(source)
        code = marshal.dumps(compile_cell(python, filename))
        names = analyse(python)
        assigns, defines = frozenset(names.assigns), frozenset(names.defines)
        cell = Cell(filename, lines, code, assigns, defines, names.imports_all)
        with self.turn():
            shipment = self._prepare(namespace, ranks)
            # Composites cost nothing to bind, and a cell that fails early then keeps their values.
            rebound = {name for name in assigns if isinstance(namespace.get(name), Composite)}
            shipment.add_names(names.needs, names.wants | rebound, names.mentions)
            with self._run(shipment, ranks, cell=cell) as exchange:
                self._bind(exchange, shipment, names, namespace)

    def call(self, call: Callable[[], Any], ranks: list[int]) -> Composite:
        with self.turn():
            shipment = self._prepare(main_namespace(), ranks)
            shipment.add_call(call, "The function or one of its arguments")
            with self._run(shipment, ranks) as exchange:
                entries = self._entries(exchange, RESULT)
        return Composite(self, ranks, entries, reads=frozenset(shipment.reads))

    def gather(self, call: Callable[[], Any], ranks: list[int]) -> list[Any]:
        """Like `call`, but the results come back and are not kept."""
        with self.turn():
            shipment = self._prepare(main_namespace(), ranks)
            shipment.add_call(call, "The value", follow=False)
            with self._run(shipment, ranks, fetch=True) as exchange:
                payloads = exchange.payloads
        try:
            return [unpack(payloads.pop(rank)) for rank in ranks]
        except Exception as error:
            raise TransferError(
                f"The workers' value cannot be loaded in the notebook ({type(error).__name__}: "
                f"{error}). Use it in a %%spmd cell, and fetch only the data that you need."
            ) from None

    def fetch(self, composite: Composite, ranks: list[int]) -> list[Any]:
        return self.gather(partial(_same, composite), ranks)

    def store(self, value: object, rank: int) -> Entry:
        return self.call(partial(_same, value), [rank])._entries[rank]

    def _prepare(self, namespace: Namespace, ranks: list[int]) -> Shipment:
        for hook in self.before_block:
            hook(ranks)
        self.require_free(ranks)
        self.tidy()
        identities = {rank: self.workers.identity(rank) for rank in ranks}
        return Shipment(self.holdings, namespace, identities)

    def require_free(self, ranks: Sequence[int]) -> None:
        link, workers = self._link, self.workers

        def lost() -> dict[int, str]:
            facts = link.state["workers"]
            return {
                r: facts[r]["reason"] for r in ranks if facts[r]["state"] in ("lost", "stopped")
            }

        link.wait_until(lambda: lost() or all(map(workers.is_free, ranks)), STRAGGLER_SECONDS)
        if link.state["ending"]:
            raise failures.ended_error(link.state, link.record.line)
        if reasons := lost():
            raise failures.lost_error(reasons, link.state["workers"])
        if stuck := [rank for rank in ranks if not workers.is_free(rank)]:
            reasons = dict.fromkeys(stuck, "it is still running an earlier block")
            raise WorkerLostError(f"Nothing was run. {failures.left_behind_note(stuck)}", reasons)

    @contextlib.contextmanager
    def _run(
        self, shipment: Shipment, ranks: list[int], *, cell: Cell | None = None, fetch: bool = False
    ) -> Iterator[Exchange]:
        """Yields whatever the outcome, so that what was assigned is kept; then raises."""
        assert self._link.greeting is not None
        # The epoch keeps the ids of an owner that attaches above those of the last one.
        block = (self._link.greeting["epoch"] << 32) + next(self._blocks)
        imports = shipment.imports()
        requests = {rank: Block(block, ranks, cell, fetch, imports=imports) for rank in ranks}
        for name, composite in shipment.composites.items():
            slots, definition = composite._slots(), self.holdings.definitions.get(name)
            for rank in ranks:
                if definition is None or self.workers.identity(rank) not in definition.workers:
                    requests[rank].composites[name] = slots.get(rank)
        large = self._route(shipment, requests)
        self.context.attach(requests)

        output = new_output(self._link.record.folder, len(ranks))
        exchange = Exchange(self.workers, block, ranks, output)
        try:
            exchange.run(requests, large)
        finally:
            large.clear()
            shipment.parcels.clear()
            for rank, done in exchange.done.items():
                self.context.confirm(exchange.identities[rank], requests[rank])
                for name in done.loaded:
                    self.holdings.held[name].workers.add(exchange.identities[rank])
            yield exchange
            output.finish()
        self._raise_trouble(exchange, shipment)

    def _route(
        self, shipment: Shipment, requests: Mapping[int, Block]
    ) -> list[tuple[list[int], str, Payload]]:
        """A large value goes to each other host once, where one worker shares it with the rest."""
        large = []
        for ranks, parcel, payload in shipment.parcels:
            forwards: dict[int, list[int]] = {}
            if parcel.content is None:
                peers, hosts = self.workers.peers(), defaultdict(list)
                for rank in ranks:
                    near = self.workers.mailbox.shares_memory(peers[rank])
                    hosts[rank if near else peers[rank].domain or rank].append(rank)
                forwards = {first: rest for first, *rest in hosts.values()}
                large.append((list(forwards), parcel.name, payload))
            for rank in ranks:
                requests[rank].parcels.append(parcel._replace(forward=forwards.get(rank, [])))
        return large

    def _entries(self, exchange: Exchange, name: str) -> dict[int, Entry]:
        return {
            rank: Entry(
                self.workers, exchange.identities[rank], (done.block, name), done.kept[name]
            )
            for rank, done in exchange.done.items()
            if name in done.kept
        }

    def _bind(
        self, exchange: Exchange, shipment: Shipment, names: Names, namespace: Namespace
    ) -> None:
        answers = exchange.done.values()
        reads = frozenset(shipment.reads | names.deferred)
        deleted = set()
        for rank, done in exchange.done.items():
            deleted |= done.deleted
            for name in done.deleted:
                self.holdings.release(name, exchange.identities[rank])
            for name in done.defined:
                self.holdings.define(name, namespace, exchange.identities[rank], reads)
        assigned = {name for done in answers for name in done.kept}
        if len(answers) == len(exchange.ranks) and not any(
            d.failure or d.interrupted for d in answers
        ):
            # A name that no worker assigned must not go on showing an older value.
            assigned |= {
                name
                for name in names.assigns - deleted - names.defines
                if name.strip("_")
                and name not in self.holdings.held
                and name not in self.holdings.definitions
            }
        for name in (assigned | (deleted & shipment.composites.keys())) - {"spmd"}:
            ranks, entries = exchange.ranks, self._entries(exchange, name)
            old = shipment.composites.get(name)
            if old is not None and (name in names.needs or name in names.wants):
                # An update, not a new variable: workers outside the block keep their entries.
                ranks = sorted({*ranks, *old._ranks})
                entries = {
                    r: e for r, e in old._entries.items() if r not in exchange.done
                } | entries
            if not entries and name in deleted:
                namespace.pop(name, None)
                continue
            inert = all(
                e.summary.literal or e.summary.dtype not in ("", "object") for e in entries.values()
            )
            composite = Composite(self, ranks, entries, name, frozenset() if inert else reads)
            self.holdings.bind(name, namespace, composite)

    def _raise_trouble(self, exchange: Exchange, shipment: Shipment) -> None:
        state, ranks = self._link.state, exchange.ranks
        notes = defaultdict(list)
        for rank, done in exchange.done.items():
            for note in done.notes:
                notes[note].append(rank)
        for note, members in notes.items():
            _warn(f"{failures.sentence(name_ranks(members))} {note}.")
        behind = [failures.left_behind_note(r)] if (r := exchange.left_behind) else []
        if exchange.interrupted:
            for note in behind:
                say(note, error=True)
            raise interruption("The block was stopped. What it had assigned so far is kept.")
        if exchange.error is not None:
            raise exchange.error
        if exchange.lost:
            if state["ending"]:
                raise failures.ended_error(state, self._link.record.line)
            error = failures.lost_error(exchange.lost, state["workers"])
            raise WorkerLostError("\n".join([str(error), *behind]), error.reasons)
        if failed := {rank: done.failure for rank, done in exchange.done.items() if done.failure}:
            hints = shipment.unsent | {
                name: f"`{name}` is a Composite with no entry on {name_ranks(missing)}: it was "
                "never assigned there, or that worker has been replaced since."
                for name, composite in shipment.composites.items()
                if (missing := set(ranks) - composite._slots().keys())
            }
            raise failures.failure_error(failed, ranks, hints, behind)
        if exchange.deadlock:
            raise DeadlockError("\n".join([exchange.deadlock, *behind]))
        if any(done.interrupted for done in exchange.done.values()):
            raise failures.ended_error(state, "") if state["ending"] else KeyboardInterrupt
        left = {ranks.index(rank): done.ledger for rank, done in exchange.done.items()}
        if mismatch := deadlock.explain_mismatch(left, ranks):
            raise DeadlockError(mismatch)
        if unreceived := deadlock.explain_unreceived(left):
            _warn(unreceived)


def _warn(text: str) -> None:
    # With no registry it shows each time, and with this file name it shows no line of ours.
    warnings.warn_explicit(text, PoolWarning, "spmd", 0)
