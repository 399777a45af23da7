"""Code that newer Pythons compile in new ways travels by every route."""

import sys
import textwrap
import warnings

import pytest

lazy_annotations = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")

SLICES = """
import numpy as np
def f(n):
    return "abc"[1:] + str(np.eye(3)[:, n].sum())
"""
FORWARD_REFERENCE = """
def f(n: Missing, scale: float = 1) -> AlsoMissing:
    return "bc1.0"
"""
CLASSES = """
import abc, dataclasses, typing
@dataclasses.dataclass
class Node(abc.ABC):
    text: str
    after: Node | None = None
    other: Missing = None
    def joined(self, other: Node, extra: Missing = None) -> str:
        return self.text + other.text
class Pair(typing.NamedTuple):
    left: Node
    right: Later
class Plain:
    size: Missing
class Sized:
    size: int
def f(n):
    assert [field.name for field in dataclasses.fields(Node)] == ["text", "after", "other"]
    assert Plain() and typing.get_type_hints(Sized) == {"size": int}
    pair = Pair(Node("bc"), Node("1.0"))
    return pair.left.joined(pair.right)
"""
SOURCES = [
    pytest.param(SLICES, id="slices"),
    pytest.param(FORWARD_REFERENCE, id="function", marks=lazy_annotations),
    pytest.param(CLASSES, id="classes", marks=lazy_annotations),
]


@pytest.mark.parametrize("source", SOURCES)
def test_defined_in_the_notebook(cells, source):
    cells.here(source)
    with warnings.catch_warnings(action="error"):
        assert cells.values("f(1)") == ["bc1.0"] * 4
        assert cells.pool.map(cells["f"], range(3)) == ["bc1.0"] * 3
        assert cells.pool.submit(cells["f"], 0).result() == "bc1.0"
        cells.here("out = []")
        cells.pool.parfor("for i in range(2):\n    out.append(f(i)[:2])", cells.namespace)
    assert cells["out"] == ["bc"] * 2


@pytest.mark.parametrize("source", SOURCES)
def test_defined_in_a_block(cells, source):
    cells(textwrap.dedent(source) + "held = [f]\ngot = spmd.broadcast(f)(1)")
    assert cells["got"] == ["bc1.0"] * 4
    assert cells["held"][0][0](1) == "bc1.0"


@pytest.mark.parametrize("source", SOURCES)
def test_unchanged_code_is_not_sent_again(cells, source):
    cells.here(source)
    cells("f.mark = 1; first = id(f)")
    cells.here("kept = [f.__code__.co_consts, *f.__code__.co_consts, f(1)]")
    assert cells.values("id(f) == first and f.mark") == [1] * 4
