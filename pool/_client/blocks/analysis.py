"""Compiling a cell, and finding which names it takes from the notebook and which it assigns."""

import ast
import contextlib
import copy
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType

from pool._serialization.definitions import names_in

FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

_WORD = re.compile(r"[^\W\d]\w*")
# These look names up by their text, as in df.query("x > @limit").
_BY_TEXT = frozenset({"eval", "exec", "globals", "locals", "vars", "query", "evaluate"})
_MAGIC_CALLS = frozenset({"run_line_magic", "run_cell_magic", "system", "getoutput"})
_RUN_THEIR_CODE = frozenset({"time", "capture", "prun"})
_EXPRESSION_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class CellNames:
    """The names that a cell reads, assigns, defines and imports."""

    needs: set[str] = field(default_factory=set)
    # Perhaps needed: the cell assigns them on some paths only, or mentions them in text.
    wants: set[str] = field(default_factory=set)
    # Read by functions and classes that the cell defines, so whenever those are used later.
    deferred: set[str] = field(default_factory=set)
    mentions: set[str] = field(default_factory=set)
    assigns: set[str] = field(default_factory=set)
    defines: set[str] = field(default_factory=set)
    # The statements behind each name that only imports define. "*" stands for unknown names.
    imports: dict[str, list[str]] = field(default_factory=dict)


def to_python(source: str) -> str:
    """Turn magics into calls. Line numbers are kept."""
    with contextlib.suppress(SyntaxError):
        ast.parse(source)
        return source
    from IPython.core.inputtransformer2 import TransformerManager

    blank = re.match(r"([ \t]*\r?\n)*", source)
    assert blank is not None
    return blank[0] + str(TransformerManager().transform_cell(source[blank.end() :]))


@functools.lru_cache(maxsize=256)
def analyse(python: str) -> CellNames:
    """Find how a cell uses each name."""
    tree = ast.parse(python)
    walk = _Walk()
    certain = walk.block(tree.body, set())
    names = walk.names
    names.wants |= (names.assigns - certain) | (walk.read_later & walk.bound)
    names.needs |= walk.read_later - walk.bound
    names.mentions = {
        node.attr if isinstance(node, ast.Attribute) else node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute | ast.Name)
    }
    if names.mentions & _BY_TEXT:
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.wants.update(_WORD.findall(node.value))
    names.wants = {name for name in names.wants if name.strip("_")}  # `_` is IPython's last output
    return names


def compile_cell(python: str, filename: str) -> tuple[CodeType, CodeType | None]:
    """Compile the body, and apart from it a last expression, whose value is shown."""
    tree = ast.parse(python, filename)
    last = None
    if tree.body and isinstance(final := tree.body[-1], ast.Expr):
        rest = python.split("\n")[(final.end_lineno or 1) - 1].encode()[final.end_col_offset :]
        if not rest.lstrip().startswith(b";"):
            tree.body.pop()
            last = compile(ast.Expression(final.value), filename, "eval", FLAGS, dont_inherit=True)
    return compile(tree, filename, "exec", FLAGS, dont_inherit=True), last


def _globals_read(node: ast.stmt | ast.expr) -> frozenset[str]:
    statement = node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
    module = ast.Module([statement], [])
    return names_in(compile(module, "", "exec", FLAGS, dont_inherit=True))[0]


class _Walk:
    """Goes through the statements in order. `certain` holds the names assigned on every path."""

    def __init__(self) -> None:
        self.names = CellNames()
        self.bound: set[str] = set()  # on any path so far
        self.read_later: set[str] = set()

    def block(self, nodes: Iterable[ast.AST | None], certain: set[str]) -> set[str]:
        """Walk `nodes`, and return the names that are certain after them."""
        certain = set(certain)
        for node in nodes:
            if node is not None:
                self._visit(node, certain)
        return certain

    def _read(self, name: str, certain: set[str]) -> None:
        if name not in certain:
            (self.names.wants if name in self.bound else self.names.needs).add(name)

    def _bind(self, name: str, certain: set[str], kind: set[str]) -> None:
        for names in (kind, certain, self.bound):
            names.add(name)

    def _visit(self, node: ast.AST, certain: set[str]) -> None:
        names = self.names
        match node:
            case ast.Name(name, ast.Store()):
                self._bind(name, certain, names.assigns)
            case ast.Name(name):
                self._read(name, certain)
            case ast.Subscript() | ast.Attribute() if not isinstance(node.ctx, ast.Load):
                base: ast.expr = node
                while isinstance(base, ast.Subscript | ast.Attribute):
                    base = base.value
                if isinstance(base, ast.Name):
                    names.assigns.add(base.id)
                self.block(ast.iter_child_nodes(node), certain)
            case ast.Assign(targets, value):
                certain |= self.block([value, *targets], certain)
            case ast.AugAssign(target, _, value):
                if isinstance(target, ast.Name):
                    self._read(target.id, certain)
                certain |= self.block([value, target], certain)
            case ast.AnnAssign(target, annotation, value):
                certain |= self.block([annotation, value, target if value else None], certain)
            case ast.NamedExpr(target, value):
                self.block([value, target], certain)
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                for alias in aliases:
                    name, single = alias.asname or alias.name.partition(".")[0], copy.copy(node)
                    single.names = [alias]
                    names.imports.setdefault(name, []).append(ast.unparse(single))
                    if name != "*":
                        self._bind(name, certain, names.defines)
            case ast.If(test, body, orelse):
                self._visit(test, certain)
                certain |= self.block(body, certain) & self.block(orelse, certain)
            case ast.For() | ast.AsyncFor() | ast.While():
                head = [node.test] if isinstance(node, ast.While) else [node.iter, node.target]
                self.block([*head, *node.body], certain)
                self.block(node.orelse, certain)
            case ast.Try() | ast.TryStar():
                self.block([*node.body, *node.orelse], certain)
                for handler in node.handlers:
                    self.block([handler.type, *handler.body], certain | {handler.name or ""})
                certain |= self.block(node.finalbody, certain)
            case (
                ast.MatchAs(_, str(name))
                | ast.MatchStar(str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                self._bind(name, set(), names.assigns)
                self.block(ast.iter_child_nodes(node), certain)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    certain |= self.block([item.context_expr, item.optional_vars], certain)
                self.block(body, certain)
            case _ if isinstance(node, _DEFINITIONS):
                self._defer(node, certain)
                self._bind(node.name, certain, names.defines)
                names.imports.pop(node.name, None)
            case _ if isinstance(node, _EXPRESSION_SCOPES):
                if isinstance(node, ast.Lambda | ast.GeneratorExp):
                    self._defer(node, certain)
                for name in _globals_read(node):
                    self._read(name, certain)
            case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), call), arguments) if (
                call in _MAGIC_CALLS
            ):
                self._magic(
                    [str(a.value) for a in arguments if isinstance(a, ast.Constant)], certain
                )
                self.block(arguments, certain)
            case _:
                self.block(ast.iter_child_nodes(node), certain)

    def _defer(self, node: ast.stmt | ast.expr, certain: set[str]) -> None:
        reads = _globals_read(node)
        self.names.deferred |= reads
        self.read_later |= reads - certain

    def _magic(self, texts: list[str], certain: set[str]) -> None:
        if texts and texts[0] in _RUN_THEIR_CODE:
            with contextlib.suppress(SyntaxError):
                self.block(ast.parse(to_python(texts[-1].strip("\n"))).body, certain)
                return
        self.names.wants.update(set(_WORD.findall(" ".join(texts))) - certain)
