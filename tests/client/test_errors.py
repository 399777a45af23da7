import json
import pickle

import pytest

import pool


def test_the_text_has_ranks_type_message_and_the_cells_line(cells):
    with pytest.raises(pool.SpmdError) as caught:
        cells("x = 1\nif spmd.rank % 2:\n    {}['key']\nspmd.barrier()")
    first, place, source = str(caught.value).splitlines()
    assert first == "Workers 1,3 raised KeyError: 'key'"
    assert place.startswith("  line 3 of spmd cell")
    assert source.strip() == "{}['key']"
    assert {rank: type(e) for rank, e in caught.value.errors.items()} == {1: KeyError, 3: KeyError}


def test_the_original_type_catches_it(cells):
    cells.here("class Mine(Exception): pass")
    with pytest.raises(cells["Mine"]) as caught:
        cells("raise Mine(spmd.rank)", ranks="2-3")
    assert "Worker 3 (rank 1 of this block) raised Mine: 1" in str(caught.value)
    assert caught.value.errors[1].args == (1,)
    with pytest.raises(json.JSONDecodeError) as caught:
        cells("import json; json.loads('[1, ?]')")
    assert caught.value.pos == 4
    with pytest.raises(FileNotFoundError) as caught:
        cells("open('/no/such/file')")
    assert pickle.loads(pickle.dumps(caught.value)).filename == "/no/such/file"


def test_an_exception_that_cannot_be_pickled_is_still_reported(cells):
    with pytest.raises(pool.SpmdError, match="Odd: two"):
        cells("""
            class Odd(Exception):
                def __init__(self, a, b): super().__init__(b)
            raise Odd(1, 'two')
        """)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("input()", "no keyboard"),
        ("breakpoint()", "no keyboard"),
        ("import sys; sys.exit(3)", r"exit\(3\), which ends this block but not the worker"),
        ("raise KeyboardInterrupt", "raised KeyboardInterrupt"),
        ("def f(): f()\nf()", "(?s)RecursionError.*more frames"),
        ("%time 1 / 0", "ZeroDivisionError"),
        ("%%time\nx = 1\n1 / 0", "ZeroDivisionError"),
        ("%%capture\n1 / 0", "ZeroDivisionError"),
        ("def add(a, b): return a / 0\nspmd.reduce(add, 1)", "line 1 of spmd cell .*, in add"),
        ("%nonesuch", "nonesuch"),
        ("import asyncio\nawait asyncio.sleep(0)\n1 / 0", "line 3 of spmd cell"),
        ("try: 1 / 0\nexcept Exception: int('x')", "after ZeroDivisionError"),
    ],
)
def test_every_way_out_of_a_cell_is_an_error_that_the_pool_survives(cells, source, message):
    with pytest.raises(pool.SpmdError, match=message):
        cells(source)
    assert cells.values("spmd.rank") == [0, 1, 2, 3]


def test_a_syntax_error_is_found_in_the_notebook(cells):
    with pytest.raises(SyntaxError) as caught:
        cells("x = 1\ny = (")
    assert caught.value.lineno == 2
    assert not isinstance(caught.value, pool.SpmdError)


def test_magics_and_await_take_and_give_variables(cells, capsys):
    cells["n"] = 3
    cells("""
        import asyncio
        %time timed = n * spmd.rank
        said = !echo {n}
        waited = await asyncio.sleep(0, n)
    """)
    assert cells["timed"] == [0, 3, 6, 9]
    assert (cells["said"][0], cells["waited"][0]) == (["3"], 3)
    assert "Wall time" in capsys.readouterr().out
