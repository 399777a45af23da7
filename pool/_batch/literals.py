"""What a notebook's variables hold, as far as can be told without running it."""

import ast
from collections.abc import Mapping

UNKNOWN = object()
# The names inside these are their own, and not the notebook's.
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Names:
    def __init__(self, values: Mapping[str, object] | None = None) -> None:
        self.values = dict(values or {})

    def value_of(self, node: ast.expr) -> object:
        if isinstance(node, ast.Name):
            return self.values.get(node.id, UNKNOWN)
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            return UNKNOWN

    def follow(self, statement: ast.stmt) -> None:
        """Take a top-level statement into account."""
        targets: list[ast.expr] = []
        value = UNKNOWN
        if isinstance(statement, ast.Assign):
            targets, value = statement.targets, self.value_of(statement.value)
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            targets, value = [statement.target], self.value_of(statement.value)
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.values[node.id] = value if node in targets else UNKNOWN
            elif isinstance(node, ast.arg):
                self.values[node.arg] = UNKNOWN
            elif isinstance(node, ast.alias):
                self.values[node.asname or node.name.partition(".")[0]] = UNKNOWN
