"""Reading a cell's loop, and finding where its body uses each name."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pool._client.blocks.analysis import analyse, to_python
from pool._common.errors import ConfigError

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, *_COMPREHENSIONS)


def refusal(node: ast.AST, text: str) -> ConfigError:
    """Make the error that refuses a loop, at the line of `node`."""
    return ConfigError(f"This loop cannot run in parallel. Line {vars(node)['lineno']}: {text}")


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


class Source:
    """The loop, with `continue` made `return` and one target in each assignment to a part."""

    def __init__(self, text: str, filename: str) -> None:
        python = to_python(text)
        compile(python, filename, "exec", dont_inherit=True)  # for Python's own syntax errors
        self.loop = loop = _only_loop(ast.parse(python, filename))
        self.targets = names_in(loop.target)
        _Simplify().generic_visit(loop)
        ast.fix_missing_locations(loop)
        self.parents = {c: node for node in ast.walk(loop) for c in ast.iter_child_nodes(node)}
        # Not counting names that an inner function or comprehension has for itself.
        self.uses: dict[str, list[ast.Name]] = defaultdict(list)
        self.in_inner_scope: set[ast.Name] = set()
        for statement in loop.body:
            self._find_uses(statement, frozenset(), False)
        alone = ast.For(loop.target, ast.Constant(None), loop.body, [], lineno=1)
        names = analyse(ast.unparse(alone))
        self.read_first = names.needs
        self.defined = names.defines | {
            name
            for node in _in_scope(loop.body)
            if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar | ast.MatchMapping)
            and (name := node.rest if isinstance(node, ast.MatchMapping) else node.name)
        }

    def _find_uses(self, node: ast.AST, hidden: frozenset[str], is_inner: bool) -> None:
        if isinstance(node, ast.Name) and node.id not in hidden:
            self.uses[node.id].append(node)
            if is_inner:
                self.in_inner_scope.add(node)
        if isinstance(node, _COMPREHENSIONS):
            own = {name for part in node.generators for name in names_in(part.target)}
            first = node.generators[0]
            self._find_uses(first.iter, hidden, is_inner)
            for part in [*ast.iter_child_nodes(node), first.target, *first.ifs]:
                if part is not first:
                    self._find_uses(part, hidden | own, True)
        elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            body: list[Any] = node.body if isinstance(node.body, list) else [node.body]
            own = {n.id for n in _in_scope(body) if isinstance(n, ast.Name) and is_store(n)}
            if isinstance(node, _FUNCTIONS):
                own |= {part.arg for part in _in_scope([node.args]) if isinstance(part, ast.arg)}
            for part in ast.iter_child_nodes(node):
                is_inside = part in body
                self._find_uses(part, hidden | own if is_inside else hidden, is_inner or is_inside)
        else:
            for part in ast.iter_child_nodes(node):
                self._find_uses(part, hidden, is_inner)

    def is_rebound(self, name: str) -> bool:
        return name in self.defined or any(map(is_store, self.uses.get(name, ())))

    def path_up(self, node: ast.AST, top: ast.AST) -> list[ast.AST]:
        """`node` and each node around it, up to and including `top`."""
        path = [node]
        while path[-1] is not top:
            path.append(self.parents[path[-1]])
        return path

    def statement_of(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self.parents[node]
        return node

    def quote(self, node: ast.AST) -> str:
        """The use of a name, with what is done to it, as in `a[i - 1]`."""
        while isinstance(outer := self.parents[node], ast.Subscript | ast.Attribute) and (
            outer.value is node
        ):
            node = outer
        return f"`{ast.unparse(node)}`"


def is_store(node: ast.Name | ast.Subscript | ast.Attribute) -> bool:
    return not isinstance(node.ctx, ast.Load)


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _in_scope(ast.iter_child_nodes(node))


def _only_loop(module: ast.Module) -> ast.For:
    loops = [node for node in module.body if isinstance(node, ast.For)]
    if not loops:
        raise ConfigError("%%parfor needs one `for` loop, as in `for i in range(10):`.")
    loop = loops[0]
    if others := [node for node in module.body if node is not loop]:
        raise ConfigError(
            f"%%parfor takes one `for` loop and nothing else. Move line {others[0].lineno} to a "
            f"cell {'before' if others[0].lineno < loop.lineno else 'after'} this one."
        )
    if loop.orelse:
        raise refusal(loop.orelse[0], "move the loop's `else` part to the next cell.")
    for node in ast.walk(loop):
        if isinstance(node, ast.Global):
            raise refusal(node, f"`global {node.names[0]}` would reach only a worker's copy.")
    if any(isinstance(n, ast.Subscript | ast.Attribute) for n in ast.walk(loop.target)):
        raise refusal(loop, f"use a plain name in place of `{ast.unparse(loop.target)}`.")
    return loop


class _Simplify(ast.NodeTransformer):
    """Rewrites a loop's body into the form that `Source` promises."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, _SCOPES) else super().visit(node)

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        """Leave an inner loop its own `break` and `continue`."""
        jumps = [n for n in _in_scope(node.body) if isinstance(n, ast.Break | ast.Continue)]
        for jump in jumps:
            vars(jump)["is_inner"] = True
        return self.generic_visit(node)

    visit_While = visit_For

    def visit_Continue(self, node: ast.Continue) -> ast.AST:
        return node if "is_inner" in vars(node) else ast.copy_location(ast.Return(None), node)

    def visit_Break(self, node: ast.Break) -> ast.AST:
        if "is_inner" in vars(node):
            return node
        raise refusal(
            node,
            "`break` makes later iterations depend on this one. Use `continue`, or p.submit() "
            "and cancel the futures that you no longer need.",
        )

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        plain = ast.Pass() if node.value is None else ast.Assign([node.target], node.value)
        return ast.copy_location(plain, node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        """Turn `a[i], b[i] = f(i)` into `x, y = f(i)`, then `a[i] = x` and `b[i] = y`."""
        later: list[ast.stmt] = []

        def divert(target: ast.expr) -> ast.expr:
            if isinstance(target, ast.Tuple | ast.List):
                return ast.Tuple([divert(part) for part in target.elts], ast.Store())
            if isinstance(target, ast.Starred):
                return ast.Starred(divert(target.value), ast.Store())
            name = f"_pool_part{next(self._numbers)}"
            later.append(ast.copy_location(ast.Assign([target], ast.Name(name, ast.Load())), node))
            return ast.Name(name, ast.Store())

        parts = (part for target in node.targets for part in ast.walk(target))
        is_simple = len(node.targets) == 1 and not isinstance(node.targets[0], ast.Tuple | ast.List)
        if is_simple or not any(isinstance(p, ast.Subscript | ast.Attribute) for p in parts):
            return node
        node.targets = [divert(target) for target in node.targets]
        return [node, *later]
