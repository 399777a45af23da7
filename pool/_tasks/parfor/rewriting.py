"""Splitting a loop into the function that workers run and the one that the notebook replays."""

import ast
import collections
import functools
import re
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from pool._gpu.moving import is_array
from pool._tasks.packing import Namespace
from pool._tasks.parfor import joining, keys
from pool._tasks.parfor.body import Recipe
from pool._tasks.parfor.classes import Classes
from pool._tasks.parfor.slices import POSITION
from pool._tasks.parfor.syntax import Source, is_store, names_in
from pool._tasks.parfor.updates import Update

_HOLDERS = (list, dict, set, collections.deque)
_HOLDING_METHODS = frozenset({"append", "appendleft", "insert", "add", "setdefault"})
_HASHING_METHODS = frozenset({"add", "discard", "remove", "update", "subtract"})
# Each of these makes a new object, which nothing else in the iteration can change.
_FRESH = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.JoinedStr)
_UNKNOWN = object()
_KEYED = (dict, set, frozenset)


class Split(NamedTuple):
    """A loop's two halves: what workers run, and what the notebook replays."""

    recipe: Recipe
    replay: Callable[..., None]  # takes the order and columns of `ChunkUpdates`, and the items
    # Where those hold keys: by update and column, the role. If any, use `keys.make_body`.
    roles: dict[tuple[int, int], str]


def split_loop(
    source: Source, classes: Classes, namespace: Namespace, filename: str, *, is_range: bool
) -> Split:
    """Compile a loop's two halves. Uses up `source`."""
    facts = [eval(ast.unparse(fact), namespace) for fact in classes.facts]
    for sliced in classes.sliced:
        sliced.rewrite()
    swaps: dict[ast.AST, Any] = {
        fact: _name(f"_pool_fact{number}") for number, fact in enumerate(classes.facts)
    }
    _Swap(swaps).generic_visit(source.loop)
    updates = sorted(classes.updates, key=lambda update: update.statement.lineno)
    on_workers = {POSITION, *classes.own, *(f"_pool_fact{n}" for n in range(len(facts)))}
    skips = any(isinstance(node, ast.Return) for node in ast.walk(source.loop))
    once_each = [update.statement in source.loop.body and not skips for update in updates]
    # The notebook can work out a range's numbers, so those need not come back.
    counter = ast.unparse(source.loop.target) if is_range else None
    if counter is not None and any(map(is_store, source.uses[counter])):
        counter = None
    widths, counts = [], []
    roles: dict[tuple[int, int], str] = {}
    for number, update in enumerate(updates):
        hollow = _Hollow(source, update, on_workers, namespace, counter)
        values = hollow.values
        roles |= {(number, place + 1): role for place, role in hollow.roles.items()}
        logged = values if once_each[number] else [_name(POSITION), *values]
        record = logged[0] if len(logged) == 1 else ast.Tuple(logged, ast.Load())
        calls = [_call(f"_pool_log{number}", record), _call("_pool_order", ast.Constant(number))]
        swaps[update.statement] = [
            ast.copy_location(ast.Expr(call), update.statement)
            for call in calls[: 1 + (len(updates) > 1)]
        ]
        widths.append(len(logged))
        counts.append(len(values))
    _Swap(swaps).generic_visit(source.loop)

    parameters = [
        *(f"_pool_log{number}" for number in range(len(updates))),
        *(f"_pool_fact{number}" for number in range(len(facts))),
        *(["_pool_keys"] if roles else []),
        *(sliced.name for sliced in classes.sliced),
    ]
    make_step = _define(_step_maker(source.loop, parameters, namespace), namespace, filename)
    written = frozenset(sliced.name for sliced in classes.sliced if sliced.is_written)
    replayer = _define(_replayer(updates, counts, namespace), namespace, filename)
    replay = functools.partial(replayer, joining.Join())
    return Split(Recipe(make_step, widths, once_each, facts, written), replay, roles)


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_name(function), list(arguments), [])


def _template(text: str, line: int) -> Any:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        if "lineno" in vars(node):
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return statement


class _Swap(ast.NodeTransformer):
    """Replaces some nodes of a tree, each once."""

    def __init__(self, swaps: dict[ast.AST, Any]) -> None:
        self._swaps = swaps

    def visit(self, node: ast.AST) -> Any:
        return self._swaps.pop(node) if node in self._swaps else self.generic_visit(node)


def _step_maker(loop: ast.For, parameters: list[str], namespace: Namespace) -> ast.FunctionDef:
    # pandas looks these up by their text, as in df.query("x > @limit").
    texts = [n.value for n in ast.walk(loop) if isinstance(n, ast.Constant)]
    quoted = {w for t in texts if isinstance(t, str) for w in re.findall(r"@([^\W\d]\w*)", t)}
    is_plain = isinstance(loop.target, ast.Name)
    maker: ast.FunctionDef = _template(
        f"def maker(_pool_keep, _pool_order, {', '.join(parameters)}):\n"
        f" def step({POSITION}, {ast.unparse(loop.target) if is_plain else '_pool_item'}):\n"
        f"  {'pass' if is_plain else f'{ast.unparse(loop.target)} = _pool_item'}\n"
        f" lambda: [{', '.join(sorted(quoted & namespace.keys()))}]\n"
        " return step",
        loop.lineno,
    )
    step: Any = maker.body[0]
    step.name = "<module>"  # so that a traceback shows the line as the cell's own
    step.body += loop.body
    maker.body[-1] = ast.Return(_name(step.name))
    return maker


def _replayer(updates: list[Update], widths: list[int], namespace: Namespace) -> ast.FunctionDef:
    line = updates[0].statement.lineno if updates else 1
    replay: ast.FunctionDef = _template(
        "def replay(_pool_join, _pool_order, _pool_columns, _pool_items):\n"
        " _pool_rows = [zip(*columns) for columns in _pool_columns]",
        line,
    )
    if names := sorted({update.root.id for update in updates}):
        replay.body.insert(0, ast.Global(names))
    joined = joining.joined_names(updates, namespace)
    statements = [_deferred(u) if u.root.id in joined else u.statement for u in updates]
    rows = [", ".join([POSITION, *(f"_pool_{n}" for n in range(width))]) for width in widths]
    if len(updates) == 1:
        loop = _template(f"for {rows[0]}, in _pool_rows[0]: pass", line)
        loop.body = statements
    else:
        loop = _template("for _pool_number in _pool_order: pass", line)
        for number, statement in enumerate(statements):
            branch = _template(
                f"if _pool_number == {number}: {rows[number]}, = _pool_rows[{number}].__next__()",
                line,
            )
            branch.body += [statement, ast.Continue()]
            loop.body.append(branch)
    for name in joined:
        replay.body.append(_template(f"_pool_parts_{name} = []", line))
        inner, loop = loop, _template(f"try: pass\nfinally: {_flush(name)}", line)
        loop.body = [inner]
    replay.body.append(loop)
    return replay


def _flush(name: str) -> str:
    return f"{name} = _pool_join({name}, _pool_parts_{name})"


def _deferred(update: Update) -> ast.stmt:
    """The update, but what it appends is only collected for as long as the types agree."""
    name, parts = update.root.id, [f"({ast.unparse(part)})" for part in joining.appended(update)]
    kinds = " is ".join(f"{value}.__class__" for value in (name, *parts))
    choice: ast.If = _template(
        f"if {kinds} in _pool_join.kinds: _pool_parts_{name} += {', '.join(parts)},\n"
        f"else: {_flush(name)}",
        update.statement.lineno,
    )
    choice.orelse.append(update.statement)
    return choice


def _define(definition: ast.FunctionDef, namespace: Namespace, filename: str) -> Any:
    module = ast.fix_missing_locations(ast.Module([definition], []))
    code = compile(module, filename, "exec", dont_inherit=True)
    own = next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return types.FunctionType(own, namespace)


class _Hollow:
    """Takes out of an update what a worker must compute, and leaves numbered names in its place."""

    def __init__(
        self,
        source: Source,
        update: Update,
        own: set[str],
        namespace: Namespace,
        counter: str | None,
    ) -> None:
        self._counter = counter
        self.values: list[ast.expr] = []
        self.roles: dict[int, str] = {}  # of the values that are keys, or hold them
        self._own = own
        self._targets = source.targets
        self._spine: set[ast.AST] = set()
        for start in filter(None, (update.root, update.echo)):
            self._spine.update(source.path_up(start, update.statement)[:-1])
        self._roles = _roles(update, self._spine, namespace)
        container = _example(update.path[:-1] if update.sets_item else update.path, namespace)
        statement = update.statement
        self._is_deep = update.sets_item and is_array(container)
        self._holds = _holds_reference(update, container)
        if isinstance(statement, ast.Assign):  # Python evaluates its value first
            statement.value = self._hollow(statement.value, is_key=False)
            self._hollow(statement.targets[0], is_key=False)
        else:
            self._hollow_children(statement, is_key=False)

    def _hollow_children(self, node: ast.AST, *, is_key: bool) -> None:
        for field, content in ast.iter_fields(node):
            stays = field == "func" or getattr(node, "arg", "") == "key"
            key = is_key or field == "slice"
            if isinstance(content, list):
                content[:] = [self._hollow(part, is_key=key) for part in content]
            elif isinstance(content, ast.expr) and not (
                stays and content not in self._spine and not names_in(content) & self._own
            ):
                setattr(node, field, self._hollow(content, is_key=key))

    def _hollow(self, node: Any, *, is_key: bool) -> Any:
        if isinstance(node, ast.Constant):
            return node
        if isinstance(node, ast.Name) and node.id == self._counter:
            return ast.Subscript(_name("_pool_items"), _name(POSITION), ast.Load())
        is_frame = is_key and isinstance(node, ast.Tuple | ast.Slice)
        if node in self._spine or is_frame or isinstance(node, ast.keyword | ast.Starred):
            self._hollow_children(node, is_key=is_key)
            return node
        is_item = is_key and isinstance(node, ast.Name) and node.id in self._targets
        role = None if isinstance(node, ast.JoinedStr) else self._roles.get(node)
        value = node
        is_safe = is_item or isinstance(node, _FRESH) or (self._holds and not is_key)
        if not is_safe and role != keys.KEY:
            value = _call("_pool_keep", node, ast.Constant(self._is_deep))
        if role:
            self.roles[len(self.values)] = role
            value = _call("_pool_keys", value, ast.Constant(role))
        self.values.append(value)
        return ast.copy_location(_name(f"_pool_{len(self.values) - 1}"), node)


def _roles(update: Update, spine: set[ast.AST], namespace: Namespace) -> dict[ast.AST, str]:
    """The parts of an update that a dict or a set may hash."""
    if is_array(root := namespace[update.root.id]):
        return {}
    roles: dict[ast.AST, str] = {}
    target = _example(update.path, namespace)
    for node in spine:
        match node:
            case ast.Subscript(box, key) if box in spine:
                if not (isinstance(box, ast.Name) and isinstance(root, list)):
                    roles |= dict.fromkeys(_entries(key), keys.KEY)
            case ast.Call(ast.Attribute(box, "get" | "setdefault"), [key, *_]) if box in spine:
                roles[key] = keys.KEY
    if not (update.operation and (target is _UNKNOWN or isinstance(target, _KEYED))):
        return roles
    is_mapping = isinstance(target, dict) and not isinstance(target, collections.Counter)
    role = keys.PAIRS if is_mapping else keys.MEMBERS
    if update.operation in ("add", "discard", "remove"):
        role = keys.KEY
    elif target is _UNKNOWN and update.operation not in ("update", "subtract"):
        role = keys.TABLE
    if isinstance(update.statement, ast.Expr) and update.operation not in _HASHING_METHODS:
        return roles
    for node in (update.statement, *spine):
        operands: list[ast.expr] = []
        match node:
            case ast.AugAssign(value=value):
                operands = [value]
            case ast.BinOp(left, _, right):
                operands = [left, right]
            case ast.Call(args=arguments):
                operands = arguments
        roles = dict.fromkeys(operands, role) | roles
    return roles


def _entries(key: ast.expr) -> list[ast.expr]:
    if isinstance(key, ast.Tuple):
        return [entry for part in key.elts for entry in _entries(part)]
    return [key]


def _example(path: list[ast.expr], namespace: Namespace) -> Any:
    """An object like the one that `path` leads to, found without knowing the indexes."""
    found = namespace[vars(path[0])["id"]]
    for step in path[1:]:
        if isinstance(step, ast.Attribute):
            found = getattr(found, "__dict__", {}).get(step.attr, _UNKNOWN)
        elif isinstance(found, dict):
            label = getattr(vars(step).get("slice"), "value", None)
            is_known = isinstance(label, str) and label in found
            found = found[label] if is_known else next(iter(found.values()), _UNKNOWN)
        elif isinstance(found, list | tuple):
            found = next(iter(found), _UNKNOWN)
        elif not is_array(found):
            found = _UNKNOWN
    return found


def _holds_reference(update: Update, container: Any) -> bool:
    """Whether the serial loop would store the very object, and so see what happens to it later."""
    if isinstance(update.statement, ast.Expr):
        is_holder = container is _UNKNOWN or isinstance(container, _HOLDERS)
        return is_holder and update.operation in _HOLDING_METHODS
    if update.operation:
        return False
    target = update.path[-1]
    if isinstance(target, ast.Attribute):
        return True
    return isinstance(container, _HOLDERS) and not isinstance(vars(target)["slice"], ast.Slice)
