"""What a notebook's variables hold, as far as can be told without running it."""

import ast
from collections.abc import Mapping

UNKNOWN = object()
# The names inside these are their own, and not the notebook's.
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SEQUENCES = (ast.Tuple, ast.List)


class KnownValues:
    """The values of variables, followed statement by statement."""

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
        bound: dict[ast.expr, object] = {}
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                bound |= self._bind(target, statement.value)
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            bound = self._bind(statement.target, statement.value)
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.values[node.id] = bound.get(node, UNKNOWN)
            elif isinstance(node, ast.arg):
                self.values[node.arg] = UNKNOWN
            elif isinstance(node, ast.alias):
                self.values[node.asname or node.name.partition(".")[0]] = UNKNOWN

    def _bind(self, target: ast.expr, source: ast.expr) -> dict[ast.expr, object]:
        if not isinstance(target, _SEQUENCES) or not isinstance(source, _SEQUENCES):
            return {target: self.value_of(source)}
        has_star = any(isinstance(part, ast.Starred) for part in (*target.elts, *source.elts))
        pairs = [] if has_star else zip(target.elts, source.elts, strict=False)
        return {node: value for pair in pairs for node, value in self._bind(*pair).items()}
