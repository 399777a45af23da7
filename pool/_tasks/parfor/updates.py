"""Recognising the statements that update a variable without needing its value on a worker."""

import ast
from dataclasses import dataclass
from typing import TypeGuard

from pool._tasks.parfor.syntax import Source

# Called for their effect alone, on a list, set, dict, deque, file or the like.
METHODS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "add", "discard", "remove"}
    | {"update", "subtract", "setdefault", "write", "writelines", "writerow", "writerows"}
)
_EXTREMES = frozenset({"min", "max", "minimum", "maximum", "fmin", "fmax"})


@dataclass(eq=False)
class Update:
    """A statement that the notebook can replay, such as `total += x` or `out[i] = x`."""

    statement: ast.stmt
    # What is assigned, or whose method is called, from the variable's name outwards.
    path: list[ast.expr]
    # Where it takes the old value, as the second `x` in `x = x + 1`.
    echo: ast.Name | None = None
    operation: str = ""

    @property
    def root(self) -> ast.Name:
        assert isinstance(self.path[0], ast.Name)
        return self.path[0]

    @property
    def sets_item(self) -> bool:
        return isinstance(self.path[-1], ast.Subscript) and not isinstance(self.statement, ast.Expr)


def find_update(source: Source, use: ast.Name) -> Update | None:
    """The update of which `use` is the target, if it is one."""
    if use in source.in_inner_scope:
        return None
    path: list[ast.expr] = [use]
    while _extends(outer := source.parents[path[-1]], path[-1]):
        path.append(outer)
    statement = source.statement_of(use)
    match statement:
        case ast.AugAssign(target, operator) if target is path[-1]:
            return Update(statement, path, operation=_family(operator))
        case ast.Assign([target], value) if target is path[-1]:
            within = set(ast.walk(value))
            echoes = [other for other in source.uses[use.id] if other in within]
            if len(echoes) == 1 and (operation := _operation(source, echoes[0], target, value)):
                return Update(statement, path, echoes[0], operation)
            return Update(statement, path) if len(path) > 1 else None
        case ast.Expr(ast.Call(ast.Attribute(receiver, method)) as call) if method in METHODS:
            if receiver in path and path[-1] in (call, call.func):
                return Update(statement, path[: path.index(receiver) + 1], operation=method)
    return None


def _extends(outer: ast.AST, inner: ast.expr) -> TypeGuard[ast.expr]:
    match outer:
        case ast.Subscript(value) | ast.Attribute(value):
            return value is inner
        case ast.Call(ast.Attribute(attr="setdefault") as method):
            return method is inner
    return False


def _family(operator: ast.AST) -> str:
    return "Add" if isinstance(operator, ast.Sub) else type(operator).__name__


def _is_old_value(node: ast.AST, target: ast.expr) -> bool:
    """Whether `node` is `target` itself, or `d.get(k, 0)` where the target is `d[k]`."""
    match node, target:
        case ast.Call(ast.Attribute(box, "get"), [key, *_]), ast.Subscript(value, index):
            return (ast.unparse(box), ast.unparse(key)) == (ast.unparse(value), ast.unparse(index))
    return ast.unparse(node) == ast.unparse(target)


def _operation(source: Source, echo: ast.Name, target: ast.expr, value: ast.expr) -> str:
    """The one operation by which `value` combines the old value with something else."""
    node: ast.AST = echo
    while not _is_old_value(node, target):
        if node is value or echo in source.in_inner_scope:
            return ""
        node = source.parents[node]
    above = source.path_up(node, value)[1:]
    if above and all(isinstance(step, ast.BinOp | ast.BoolOp) for step in above):
        families = {_family(vars(step)["op"]) for step in above}
        return families.pop() if len(families) == 1 else ""
    match above:
        case [ast.Call() as call] | [ast.Attribute(), ast.Call() as call]:
            operands = call.args
        case [ast.List(elts) | ast.Tuple(elts), ast.Call() as call]:
            operands = elts
        case _:
            return ""
    function = ast.unparse(call.func)
    others = [o for o in operands if not isinstance(o, ast.Constant) and echo not in ast.walk(o)]
    # `a[k] = f(a[k], x)` is more likely the loop's real work, which the notebook should not do.
    is_cheap = isinstance(target, ast.Name) or function.rpartition(".")[2] in _EXTREMES
    return function if others and is_cheap and echo is not call.func else ""
