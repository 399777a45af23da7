"""Point-to-point messages, and waits that can never end."""

import re

import numpy as np
import pytest

import pool


def test_order_tags_and_probe(cells):
    cells("""
        if spmd.rank == 0:
            for n, tag in enumerate([1, 'two', 1]):
                spmd.send(n, [1, 2, 3], tag)
            got = spmd.probe()
        else:
            got = [spmd.receive(0, 'two'), spmd.probe(tag=1), spmd.probe(tag=7), spmd.receive()]
            got.append(spmd.receive(0))
    """)
    assert cells["got"] == [False, *[[1, True, False, 0, 2]] * 3]


@pytest.mark.parametrize("length", [4, 500_000])
@pytest.mark.parametrize("step", [0, 1])
def test_send_takes_a_snapshot_and_never_blocks(cells, length, step):
    cells["start"], cells["step"] = np.zeros(length), step
    cells("""
        mine = start.copy()
        for _ in range(5):
            spmd.send(mine, (spmd.rank + step) % 4)
            mine += 1
        got = [spmd.receive().mean() for _ in range(5)]
    """)
    assert cells["got"] == [[0, 1, 2, 3, 4]] * 4


def test_more_large_messages_in_flight_than_segments(cells):
    cells(
        """
        import numpy as np
        if spmd.rank == 0:
            for n in range(400):
                spmd.send(np.full(20_000, n), 1)
        else:
            in_order = all(spmd.receive(0)[-1] == n for n in range(400))
    """,
        workers=2,
    )
    assert cells["in_order"][1]


def test_operands_that_differ_in_shape_or_kind(cells):
    cells("import numpy as np, pandas as pd")
    assert cells.values("spmd.plus(np.ones(200_000) if spmd.rank else 1).mean()") == [4] * 4
    assert cells.values("spmd.plus(str(spmd.rank))") == ["0123"] * 4
    assert cells.values("spmd.cat(pd.Series([spmd.rank])).tolist()") == [[0, 1, 2, 3]] * 4
    with pytest.raises(ValueError, match="broadcast"):
        cells("spmd.plus(np.ones(200_000 + spmd.rank))")


def test_a_message_never_reaches_a_later_block(cells):
    with pytest.raises(pool.SpmdError):
        cells("spmd.send('stale', 1); spmd.barrier(); 1 / 0")
    with pytest.warns(pool.PoolWarning, match="4 messages were sent but never received.*tag 5"):
        cells("spmd.send('stale', 1, 5)")
    cells("spmd.rank or spmd.send('fresh', 1)\ngot = spmd.rank == 1 and spmd.receive()")
    assert cells["got"][1] == "fresh"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("send(1, 4)", "dest=4 is not a rank"),
        ("send(1, -1)", "dest=-1 is not a rank"),
        ("send(1, 'a')", "dest must be a rank"),
        ("receive(1.5)", "source must be a rank"),
        ("send(1, 0, [1])", "tag must be"),
        ("broadcast(1, root=9)", "root=9"),
        ("scatter([1])", "one value for each of the 4 ranks, but got 1"),
        ("all_to_all(None)", "needs a list"),
        ("cat({'a': 1})", "cannot join dict"),
        ("reduce(1, max)", "function first"),
        ("send(__import__('threading').Lock(), 1 - spmd.rank % 2)", "cannot pickle"),
    ],
)
def test_misuse_is_explained(cells, call, message):
    with pytest.raises(pool.SpmdError, match=message):
        cells(f"spmd.{call}")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "x = 1\nspmd.receive((spmd.rank + 1) % 4)",
            ["rank 3 waits in spmd.receive() for rank 0, at line 2", "`spmd.receive((spmd.rank"],
        ),
        ("spmd.rank == 2 and spmd.receive(0)", ["rank 2 waits", "rank 0 had already left"]),
        ("spmd.receive()", ["ranks 0-3 wait in spmd.receive() for any rank"]),
        ("spmd.rank or spmd.receive(0)", ["rank 0 waits in spmd.receive() for rank 0"]),
        (
            "spmd.send(1, spmd.rank ^ 1, 1); spmd.receive(spmd.rank ^ 1, 2)",
            ["receive(tag=2) for rank 1"],
        ),
        ("spmd.rank < 3 and spmd.barrier()", ["ranks 0-2 wait in spmd.barrier() for rank 3"]),
        (
            "spmd.plus(1) if spmd.rank else spmd.gather(1)",
            ["rank 0 waits in spmd.gather() for ranks 1-3", "spmd.plus() for rank 0"],
        ),
        (
            "spmd.broadcast(1, root=spmd.rank)",
            ["rank 0 called spmd.broadcast(root=0)", "rank 3 called spmd.broadcast(root=3)"],
        ),
        (
            "spmd.rank or spmd.broadcast(1)",
            ["rank 0 called spmd.broadcast", "ranks 1-3 left the block"],
        ),
    ],
)
def test_deadlocks_say_who_waits_for_whom(cells, source, expected):
    with pytest.raises(pool.DeadlockError) as caught:
        cells(source)
    for text in expected:
        assert text in str(caught.value)
    assert cells.values("spmd.plus(1)") == [4] * 4


def test_a_deadlock_is_found_while_others_compute_and_they_are_not_accused(cells):
    with pytest.raises(pool.DeadlockError) as caught:
        cells("spmd.receive(1 - spmd.rank) if spmd.rank < 2 else __import__('time').sleep(100)")
    assert "rank 2" not in str(caught.value)


def test_slow_ranks_are_no_deadlock_and_waiting_takes_no_cpu(cells):
    # Each rank reports a wait that is out of date by the time its partner reports one.
    cells("""
        import time
        began = time.process_time()
        for turn in range(4):
            if spmd.rank == turn:
                time.sleep(0.35)
                spmd.send(turn, range(4))
            spmd.receive()
        used = time.process_time() - began
    """)
    assert max(cells["used"]) < 0.2  # of 1.4 s


def test_outside_a_block_a_receive_cannot_hang():
    pool.spmd.send("note", 0)
    assert pool.spmd.receive() == "note"
    with pytest.raises(pool.DeadlockError, match="only one worker"):
        pool.spmd.receive()


def test_without_shared_memory_nothing_is_lost(no_pool):
    # A limit on file size makes the system refuse every segment.
    def exchange():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        return pool.spmd.plus(np.arange(3_000_000.0))

    with pool.open("local", 2) as p:
        assert np.array_equal(p.spmd(exchange)[1], np.arange(3_000_000.0) * 2)


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("spmd.cat(np.ma.masked_equal([1.0, -999], -999)).mean()", 1),
        ("spmd.cat(np.array([spmd.rank]) if spmd.rank else []).dtype.kind", "i"),
        ("type(spmd.cat(pd.Series([1]) if spmd.rank else [])).__name__", "Series"),
        ("spmd.cat(sparse.eye(2, format='csr'), axis=1).shape", (2, 8)),
        ("spmd.plus(np.float64(spmd.rank) > 0)", 3),
        ("spmd.plus(np.arange(3) < spmd.rank).tolist()", [3, 2, 1]),
        ("spmd.plus(pd.Series([True, None], dtype='boolean')).fillna(-1).tolist()", [4, -1]),
        ("spmd.plus(pd.DataFrame([[True, 0.5]], columns=['dtype'] * 2)).values.tolist()", [[4, 2]]),
        ("spmd.plus(xr.Dataset({'wet': ('x', [True])})).wet.item()", 4),
        ("spmd.plus(pd.Series(['ab'[spmd.rank > 0]]).value_counts()).to_dict()", {"a": 1, "b": 3}),
        (
            "spmd.plus(pd.crosstab([spmd.rank % 2], [spmd.rank > 0])).values.tolist()",
            [[1, 1], [0, 2]],
        ),
        ("spmd.plus(pd.Series([np.nan, 1], ['x', 'abcd'[spmd.rank]])).count()", 4),
        ("spmd.plus(xr.DataArray([1], {'x': [spmd.rank > 0]})).values.tolist()", [1, 3]),
        ("spmd.cat(pd.Index([spmd.rank], name='n')).to_frame().n.tolist()", [0, 1, 2, 3]),
        ("spmd.cat(pd.array([spmd.rank or None], 'Int64')).isna().tolist()", [1, 0, 0, 0]),
    ],
)
def test_joining_and_adding_keep_the_values_meaning(cells, expression, answer):
    cells("import numpy as np, pandas as pd, xarray as xr\nfrom scipy import sparse")
    assert cells.values(expression) == [answer] * 4


def test_a_data_frame_is_not_scattered_as_its_column_names(cells):
    cells("import numpy as np, pandas as pd; frame = pd.DataFrame(np.eye(4))")
    with pytest.raises(TypeError, match="not a data frame") as caught:
        cells("spmd.scatter(frame)")
    advice = re.search(r"pass (\[.*\])\.", str(caught.value))[1]
    assert cells.values(f"spmd.scatter({advice}).index.tolist()") == [[0], [1], [2], [3]]


def test_a_rank_that_is_named_twice_gets_two_messages_from_itself_too():
    pool.spmd.send([], [0, 0])
    first, second = pool.spmd.receive(), pool.spmd.receive()
    assert first == second == []
    assert first is not second
