"""Large values in tasks: copied once, never stale, and freed."""

import sys

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pool
from pool._transport.mailbox import Mailbox
from tests.support import lent_segments, until

linux = pytest.mark.skipif(sys.platform != "linux", reason="counts shared memory")


@pytest.fixture(params=["this host", "another host"])
def anywhere(request, p, monkeypatch):
    if request.param == "another host":
        monkeypatch.setattr(Mailbox, "shares_memory", lambda self, peer: False)
    return p


def segments():
    return len(lent_segments(psutil.Process()))


@linux
def test_queued_futures_share_one_copy_of_a_list(p, tmp_path):
    until(lambda: not segments(), "earlier tests' values to go")
    gate, numbers = tmp_path / "gate", [float(i) for i in range(100_000)]
    blockers = [p.submit(lambda: until(gate.exists, "the gate")) for _ in range(4)]
    futures = [p.submit(lambda i, values: values[i], i, numbers) for i in range(20)]
    assert segments() == 1
    numbers[3] = -1.0
    changed = p.submit(lambda: numbers[3])
    assert segments() == 2
    gate.touch()
    assert [f.result() for f in futures] == list(range(20)) and changed.result() == -1
    assert all(blocker.result() for blocker in blockers)
    until(lambda: not segments(), "the copies to go")


@linux
def test_an_arrays_copy_is_kept_until_the_array_goes(notebook):
    until(lambda: not segments(), "earlier tests' values to go")
    notebook.here("table = np.ones(10**6); total = 0")
    for _ in range(3):
        notebook.parfor("for i in range(8): total += table[i] + table[-1]")
        assert segments() == 1
    del notebook.namespace["table"]
    until(lambda: not segments(), "the copy to go")


def test_a_change_in_the_notebook_is_seen_and_one_in_a_task_is_not(anywhere):
    table = np.zeros(100_000)

    def spoil(first, second):
        first += 1
        return first[-1], second[-1]

    for value in (0, 0, 5, 5, 0):
        table[-1] = value
        futures = [anywhere.submit(spoil, table, table.copy()) for _ in range(8)]
        assert [future.result() for future in futures] == [(value + 1, value)] * 8
        assert anywhere.map(lambda _: table[-1], range(8)) == [value] * 8


def test_one_changed_number_in_a_large_array_is_reported(anywhere, notebook):
    notebook.here("table = np.zeros(10**6)\ndef poke(): table[777_777] = 1")
    with pytest.warns(pool.PoolWarning, match="`table`"):
        notebook.parfor("for i in range(4): poke()")


def test_many_small_arrays_and_a_large_queue_value(anywhere):
    layers, queue = [np.full(1000, float(i)) for i in range(300)], anywhere.queue()
    anywhere.submit(lambda: queue.put((layers, np.arange(2e6), np.zeros(0)))).result()
    back, large, empty = queue.get(0)
    assert np.array_equal(back, layers) and np.array_equal(large, np.arange(2e6)) and not empty.size


@settings(max_examples=25)
@given(
    st.sampled_from(["''", "b''", "()", "[]"]),
    st.sampled_from(["x += a", "x = x + a", "x = x + a + a", "x += a; x += a * 2", "x = a + x"]),
    st.integers(1, 200),
)
def test_appending_gives_the_serial_result(p, start, update, count):
    part = {"''": "str(i)", "b''": "bytes([i])", "()": "(i,)", "[]": "[i]"}[start]
    source = f"for i in range({count}):\n a = {part}\n {update}"
    serial, parallel = {"x": eval(start)}, {"x": eval(start)}
    exec(source, serial)
    p.parfor(source, parallel)
    assert parallel["x"] == serial["x"]


def test_appending_the_wrong_type_keeps_what_came_before(notebook):
    notebook["text"] = ""
    with pytest.raises(TypeError, match=r"(?s)Iteration 3 .*can only concatenate str"):
        notebook.parfor("for part in ['a', 'b', 'c', 4, 'e']: text += part")
    assert notebook["text"] == "abc"
