"""Loops that both read and write a data frame.

Workers read the frame as it was before the loop. That is what the serial loop reads too, if no
column is read after something has written it, and no row is added.
"""

import ast
import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pool._tasks.parfor.slices import NotSliced, Slicer
from pool._tasks.parfor.syntax import Source
from pool._tasks.parfor.updates import Update

_LOOPS = (ast.For, ast.While)


def is_pandas(value: object, *kinds: str) -> bool:
    """Whether a value is of one of these pandas classes, without importing pandas."""
    return any(isinstance(value, getattr(sys.modules.get("pandas"), kind, ())) for kind in kinds)


class _Access(NamedTuple):
    """One use of a frame, with the column and row that it reaches."""

    use: ast.Name
    labels: Sequence[Any]  # its column in each iteration, or the one that it always has
    row: ast.expr | None


class Columns:
    """Checks that no iteration reads what another writes to a frame."""

    def __init__(self, source: Source, frame: Any, slicer: Slicer) -> None:
        self._source = source
        self._frame = frame
        self._slicer = slicer

    def require_independence(self, uses: list[ast.Name], updates: list[Update]) -> None:
        reads = [self._access(use) for use in uses]
        for update in updates:
            write = self._access(update.root)
            self._require_same_rows(write, reads)
            written = set(write.labels)
            for read in reads:
                both = written.intersection(read.labels)
                if both and not self._reads_own_column_first(read, write, update):
                    label = min(map(str, both))
                    raise NotSliced(f"column {label!r} may be read after it has been written")

    def _access(self, use: ast.Name) -> _Access:
        outer = self._source.parents[use]
        match outer, self._source.parents[outer]:
            case ast.Attribute(_, "loc" | "at"), ast.Subscript(_, ast.Tuple([row, label])):
                labels, index = self._labels(label), self._frame.index
                # There, df.loc[a, b] is a whole row.
                if index.nlevels == 1 or not any(name in index.levels[1] for name in labels):
                    return _Access(use, labels, row)
            case ast.Subscript(value, label), _ if value is use:
                return _Access(use, self._labels(label), None)
            case ast.Attribute(_, name, ast.Load()), _ if not hasattr(type(self._frame), name):
                if name in self._frame.columns and name not in vars(self._frame):
                    return _Access(use, [name], None)
        raise NotSliced

    def _labels(self, node: ast.expr) -> Sequence[Any]:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return [node.value]
        # In an index of dates or intervals, different labels can find the same column.
        if type(self._frame.columns).__name__ not in ("Index", "RangeIndex", "MultiIndex"):
            raise NotSliced
        labels = self._slicer.foresee(node)
        kinds = set(map(type, labels))
        if bool in kinds or not all(issubclass(kind, str | int | np.integer) for kind in kinds):
            raise NotSliced
        return labels

    def _require_same_rows(self, write: _Access, reads: list[_Access]) -> None:
        index = self._frame.index
        if write.row is None:
            is_same = len(index) > 0  # an empty frame takes the rows of its first column
        elif all(self._is_item(access.row) for access in (write, *reads)):
            return
        else:
            rows = self._slicer.foresee(write.row)
            # A mask, a list or a slice adds none.
            is_same = all(row in index for row in rows if _is_label(row))
        if not is_same:
            raise NotSliced("the loop may add rows")

    def _is_item(self, row: ast.expr | None) -> bool:
        return isinstance(row, ast.Name) and row.id in self._source.targets

    def _reads_own_column_first(self, read: _Access, write: _Access, update: Update) -> bool:
        replaces = len(update.path) == 2 and isinstance(update.statement, ast.Assign)
        writer = {label: place for place, label in enumerate(write.labels)}
        is_own = len(writer) == len(write.labels) == len(read.labels) == self._slicer.count and all(
            writer.get(label, place) == place for place, label in enumerate(read.labels)
        )
        return replaces and is_own and self._comes_first(read.use, update.statement)

    def _comes_first(self, read: ast.Name, write: ast.stmt) -> bool:
        source = self._source
        around_read, around_write = (source.path_up(n, source.loop)[1:-1] for n in (read, write))
        if any(isinstance(node, _LOOPS) and node in around_read for node in around_write):
            return False
        statement = source.statement_of(read)
        if statement is write:
            return True
        # A function or a generator may be run later than it is written.
        starts = [(node.lineno, node.col_offset) for node in (statement, write)]
        return read not in source.in_inner_scope and starts[0] < starts[1]


def _is_label(row: object) -> bool:
    if isinstance(row, tuple):
        return all(map(_is_label, row))
    return isinstance(row, Hashable) and not isinstance(row, slice)


def keeps_items(source: Source, use: ast.Name, frame: Any, updates: list[Update]) -> bool:
    """Whether a loop over something of `frame` has the same items, whatever `updates` write."""
    loop = source.loop
    match loop.iter, source.parents[use]:
        # An index never changes: the frame gets a new one.
        case (ast.Attribute(_, "columns" | "index"), _) | (
            _,
            ast.Attribute(_, "columns" | "index"),
        ):
            return True
        case ast.Call(ast.Attribute(rows, "itertuples"), [], []), _ if rows is use:
            own = f"{ast.unparse(loop.target)}.Index"
            is_kept = isinstance(loop.target, ast.Name) and not source.is_rebound(loop.target.id)
            return is_kept and frame.index.is_unique and all(_row(u) == own for u in updates)
    return loop.iter is use


def _row(update: Update) -> str:
    match update.path:
        case [_, ast.Attribute(_, "loc" | "at"), ast.Subscript(_, ast.Tuple([row, _]))]:
            return ast.unparse(row)
    return ""


def advice(name: str) -> str:
    """Say how to mend a loop that was refused over this frame."""
    return (
        f"If iterations should read `{name}` as it was before the loop, write the results to a "
        f"copy of it, made beforehand with `{name}.copy()`. Otherwise keep this loop serial."
    )
