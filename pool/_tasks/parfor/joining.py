"""Updates such as `text += line`, which copy all of `text` each time unless they are joined."""

import ast
import itertools
from typing import Any

from pool._tasks.packing import Namespace
from pool._tasks.parfor.updates import Update


class Join:
    """Appends the collected parts to a value, and empties their list."""

    kinds = (str, bytes, tuple, list)

    def __call__(self, value: Any, parts: list[Any]) -> Any:
        if parts:
            kind, whole = type(value), [value, *parts]
            value = kind().join(whole) if kind in (str, bytes) else kind(itertools.chain(*whole))
            parts.clear()
        return value


def appended(update: Update) -> list[ast.expr]:
    """What `x += a` or `x = x + a + b` appends. Nothing for any other update."""
    match update.statement:
        case ast.AugAssign(ast.Name(), ast.Add(), value):
            return [value]
        case ast.Assign([ast.Name()], value):
            parts: list[ast.expr] = []
            while isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
                parts.insert(0, value.right)
                value = value.left
            return parts if value is update.echo else []
    return []


def joined_names(updates: list[Update], namespace: Namespace) -> list[str]:
    """The variables that a loop only appends to, by making a new value each time."""

    def copies(update: Update) -> bool:
        kind = type(namespace[update.root.id])
        in_place = kind is list and isinstance(update.statement, ast.AugAssign)
        return kind in Join.kinds and not in_place and bool(appended(update))

    names = {update.root.id for update in updates}
    return sorted(names - {update.root.id for update in updates if not copies(update)})
