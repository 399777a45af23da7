"""Shift+Tab has something to say about every public name."""

import inspect

import pool
from magics.cells import CellMagics
from magics.verbs import VERBS, PoolMagic


def public_things():
    yield from {"%pool": PoolMagic.pool, "%%spmd": CellMagics.spmd}.items()
    yield "%%parfor", CellMagics.parfor
    for name in set(pool.__all__) - {"__version__"}:
        yield name, (thing := getattr(pool, name))
        if inspect.ismodule(thing):
            yield from ((f"{name}.{member}", getattr(thing, member)) for member in thing.__all__)
        kind = type(thing) if thing is pool.spmd else thing
        if inspect.isclass(kind):
            for member, value in inspect.getmembers(kind):
                is_code = inspect.isroutine(value) or isinstance(value, property)
                if is_code and not member.startswith("_"):
                    yield f"{name}.{member}", value


def has_docstring(name, thing):
    text = (thing.__doc__ or "").strip()
    return bool(text) and not text.startswith(f"{name}(")  # which a dataclass makes up


def test_every_public_name_has_a_docstring():
    things = dict(public_things())
    assert {"open", "Pool.size", "spmd.plus", "linalg.solve", "fft.fft2"} <= set(things)
    assert sorted(name for name, thing in things.items() if not has_docstring(name, thing)) == []


def test_every_verb_has_a_summary():
    assert [name for name, verb in VERBS.items() if not verb.summary] == []
