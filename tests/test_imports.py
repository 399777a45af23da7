"""Imports run one way, even those within functions."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# IPython and Jupyter Server look for these at the top of a package, above what they load.
HOOKS = {"load_ipython_extension", "_load_jupyter_server_extension"}


def imported(node):
    match node:
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module, names):
            yield from (f"{module}.{alias.name}" for alias in names)
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            pass
        case ast.FunctionDef(name) if name in HOOKS:
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from imported(child)


def test_no_module_needs_itself():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in ("pool", "magics")
        for path in (ROOT / package).rglob("*.py")
    }
    needs = {
        module: {
            name if name in files else name.rpartition(".")[0]
            for name in imported(ast.parse(path.read_bytes()))
        }
        for module, path in files.items()
    }
    order = list(graphlib.TopologicalSorter(needs).static_order())  # raises on a cycle
    assert order.index("pool._spmd.current") < order.index("pool._spmd.api")
