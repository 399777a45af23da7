"""From a cell's text to a running loop."""

import ast
import functools
import os
import time
import traceback
from collections.abc import Sequence
from typing import Any

from pool._client.output import say
from pool._client.variables.composite import Composite
from pool._common.cell_names import name_cell
from pool._common.errors import ConfigError, warn
from pool._common.frames import LOOP_PREFIX, Frame, format_frames
from pool._common.ranks import plural, sentence
from pool._gpu.moving import holds_gpu_array
from pool._protocol.work import Failure
from pool._tasks.client import errors
from pool._tasks.client.checkpoint import finished_runs, resume
from pool._tasks.client.errors import brief, loop_error
from pool._tasks.client.items import listed
from pool._tasks.client.loop import Loop
from pool._tasks.client.service import Service
from pool._tasks.identities import missed_lookups
from pool._tasks.packing import SCOPE, IdentityTable, Namespace
from pool._tasks.parfor import aliases, keys
from pool._tasks.parfor.body import ChunkUpdates
from pool._tasks.parfor.classes import Classes, carried_over
from pool._tasks.parfor.rewriting import split_loop
from pool._tasks.parfor.slices import POSITION
from pool._tasks.parfor.syntax import Source, names_in
from pool._tasks.protocol import Seed
from pool._tasks.worker.work import ITEMS, Common, OnError


def run_parfor(
    service: Service,
    text: str,
    namespace: Namespace,
    seed: Seed | None,
    *,
    workers: int,
    progress: bool,
    checkpoint: str | os.PathLike[str] | None = None,
) -> None:
    """Run the text of a `%%parfor` cell, and leave its results in `namespace`."""
    filename = name_cell(LOOP_PREFIX + " {}", text.splitlines(keepends=True))
    source = Source(text, filename)
    classes = Classes(source, namespace)
    classes.refuse_changing_items()
    iterable = eval(compile(ast.Expression(source.loop.iter), filename, "eval"), namespace)
    items = listed(iterable.gather() if isinstance(iterable, Composite) else iterable)
    if not len(items):
        return
    classes.settle(items)
    for name in classes.never_read():
        warn(
            f"`{name}` is a temporary of this loop, so the notebook's `{name}` stays as it is. To "
            "keep a result, put it in a list or use a reduction, as in `found |= x > 0`.",
            "parfor",
        )
    plan = _ParforPlan(
        service, source, classes, namespace, filename, items, seed, checkpoint is not None
    )
    began = time.perf_counter()
    loop = functools.partial(Loop, service, plan, plan.common, workers=workers, progress=progress)
    if checkpoint is not None:
        packer = plan.common[1]
        inputs = packer.reads | {sliced.name for sliced in classes.sliced}
        inputs = inputs.union(*map(names_in, classes.facts)) - classes.outputs
        code = ast.unparse(source.loop)
        opened, runs = resume(
            service, checkpoint, seed, packer, code=code, items=items, inputs=inputs
        )
        # No output changes until all is computed, or running the cell again would add terms twice.
        loop(checkpoint=opened._replace(returns_results=False), saved=runs).run()
        loop = functools.partial(loop, checkpoint=opened, saved=finished_runs(service, opened))
    plan.updates_outputs = True
    loop().run()
    if plan.replay_seconds > max(2, 0.7 * (time.perf_counter() - began)):
        say(
            f"Most of this loop's time went on updating {plan.outputs} in the notebook, which is "
            "not parallel. Collect results in a list, and combine them after the loop."
        )


class _ParforPlan:
    """What a running loop sends with each chunk, and does with each result."""

    name = "parfor"
    errors: OnError | None = None

    def __init__(
        self,
        service: Service,
        source: Source,
        classes: Classes,
        namespace: Namespace,
        filename: str,
        items: Sequence[Any],
        seed: Seed | None,
        has_checkpoint: bool,
    ) -> None:
        self.items = items
        self.updates_outputs = False
        self.namespace = namespace
        self.outputs = ", ".join(f"`{name}`" for name in sorted(classes.outputs))
        self.has_gpu_outputs = any(holds_gpu_array(namespace[name]) for name in classes.outputs)
        self.replay_seconds = 0.0
        self._target = ast.unparse(source.loop.target).strip("()")
        self._stopped_at = 0
        self._temporaries = classes.temporaries
        self._sliced = {sliced.name: sliced for sliced in classes.sliced}
        # As in `for i, m in enumerate(models): m.fit(); models[i] = m`.
        stores_items = bool(names_in(source.loop.iter) & classes.outputs)
        recipe, self._replay, self._roles = split_loop(
            source, classes, namespace, filename, is_range=isinstance(items, range)
        )
        self._roll = IdentityTable()
        self._chunk_rolls: dict[int, IdentityTable] = {}
        body: Any = functools.partial(keys.make_body, recipe, self._roll, has_checkpoint)
        body = body if self._roles else recipe
        common = Common(body, SCOPE, seed, not stores_items, {})
        self.common = service.pack(common, namespace, "Something that the loop uses")
        packer = self.common[1]
        aliases.refuse_hidden_reads(packer, classes.own, classes.outputs, filename)
        self._also_read = {
            name: aliases.is_also_read(name, namespace, self._sliced, packer)
            for name in (classes.outputs | self._sliced.keys()) - classes.by_column
        }
        self._also_read |= {
            name: aliases.is_frame_also_read(name, namespace, self._sliced, packer)
            for name in classes.by_column
        }
        searched = packer.reads - (classes.never_searched - aliases.hidden_reads(packer, filename))
        if problem := missed_lookups(items, {name: namespace.get(name) for name in searched}):
            raise ConfigError(problem)
        for name in classes.changed_in_place():
            if self._also_read.get(name):
                raise aliases.shared_data_error(name, self._also_read[name])

    def slices(self, start: int, stop: int) -> Any:
        parts = {name: sliced.take(start, stop) for name, sliced in self._sliced.items()}
        if not self._roles:
            return parts
        self._chunk_rolls[start] = IdentityTable()
        return parts, self._chunk_rolls[start]

    def use(self, start: int, done: int, results: ChunkUpdates) -> None:
        if not self.updates_outputs:
            self._chunk_rolls.pop(start, None)
            return
        began = time.perf_counter()
        rolls = [self._roll, self._chunk_rolls.pop(start, self._roll)]
        for (update, place), role in self._roles.items():
            columns = results.columns[update]
            columns[place] = keys.restored(columns[place], role, rolls)
        for name, parts in results.slices.items():
            if self._also_read[name]:
                raise aliases.shared_data_error(name, self._also_read[name])
            try:
                self._sliced[name].put(start, start + done, parts)
            except (TypeError, ValueError) as error:
                raise ConfigError(
                    f"The loop changes `{name}`, which cannot be changed ({error}). Use a copy."
                ) from None
        try:
            self._replay(results.order, results.columns, self.items[start : start + done])
        except Exception as error:
            raise self._replay_error(error, start) from None
        self.replay_seconds += time.perf_counter() - began

    def _replay_error(self, error: Exception, start: int) -> Exception:
        assert error.__traceback__ is not None
        inside = error.__traceback__.tb_next
        assert inside is not None
        index = start + inside.tb_frame.f_locals[POSITION]
        frames = [Frame(f.filename, f.lineno or 0, f.name) for f in traceback.extract_tb(inside)]
        frames[0] = frames[0]._replace(function="<module>")
        lines = [
            f"{self.iteration(index)} raised {type(error).__name__}: {error}",
            *format_frames(frames, whole=True),
            "  in the notebook, where the loop's outputs are updated",
        ]
        self._stopped_at = index
        return loop_error(sentence("\n".join(lines)), index, self.items[index], error)

    def iteration(self, index: int) -> str:
        return f"iteration {index} ({self._target} = {brief(self.items[index])})"

    def advice(self, failure: Failure) -> list[str]:
        name = errors.unassigned_name(failure)
        return [carried_over(name)] if name in self._temporaries and name else []

    def lost_change(self, name: str) -> str:
        if name == ITEMS:
            return (
                f"The loop changed the workers' copies of its items (`{self._target}`), and the "
                "notebook's are as they were. To keep them, append them to a list."
            )
        if name.strip("`") in self._sliced:
            bare = name.strip("`")
            return (
                f"The loop changed the workers' copies of parts of {name}, and the notebook's are "
                f"as they were. To keep a part, assign it: `{bare}[i] = part`."
            )
        return (
            f"The loop changed the workers' copies of {name}. The notebook's is as it was, and "
            "each iteration saw only the changes made on its own worker. If that matters, make "
            f"{name} inside the loop and put what you need in a list."
        )

    def kept(self, count: int) -> list[str]:
        if not self.outputs or not self.updates_outputs:
            return []
        count = max(count, self._stopped_at)
        if count == 0:
            return [f"No whole iteration's results were kept in {self.outputs}."]
        return [f"The results of the first {plural(count, 'iteration')} are in {self.outputs}."]
