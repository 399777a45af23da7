"""`spmd.checkpoint`, `spmd.restore` and `spmd.stream`."""

import os
import time

import pytest

import pool
from tests.support import Cells

SIMULATION = """
    state = spmd.restore(folder) or {"u": 0.0, "step": 0}
    while state["step"] < 20:
        state["u"] += spmd.plus(spmd.rng.random())
        state["step"] += 1
        assert state["step"] != fails_at
        spmd.checkpoint(folder, state, every=0 if state["step"] % 5 == 0 else "1h")
"""


def test_a_resumed_block_gives_the_uninterrupted_result(no_pool, tmp_path, capsys):
    def run(folder, fails_at, workers=2):
        with pool.open("local", workers, seed=3) as p:
            (cells := Cells(p)).namespace |= {"folder": tmp_path / folder, "fails_at": fails_at}
            cells(SIMULATION)
            return cells["state"].gather()

    with pytest.raises(pool.SpmdError):
        run("a", 13)
    with pytest.raises(pool.SpmdError, match="block of 2 workers, and this one has 1"):
        run("a", None, workers=1)
    assert run("a", 7) == run("b", None)
    assert capsys.readouterr().out.count("Resumed from the checkpoint of 20") == 1


def test_it_writes_when_due_and_once_as_the_limit_nears(cells, tmp_path):
    def calls():
        from pool._spmd.current import process

        written = [pool.spmd.checkpoint(tmp_path, 1, every="1h") for _ in range(2)]
        process.ends = time.time() + 5 if pool.spmd.rank == 2 else None
        written += [pool.spmd.checkpoint(tmp_path, 2, every="1h") for _ in range(2)]
        process.ends = None
        return written, pool.spmd.restore(tmp_path), pool.spmd.time_left

    assert cells.pool.spmd(calls) == [([False, False, True, False], 2, None)] * 4
    assert cells.pool.time_left is None


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("spmd.checkpoint(folder, {'f': open(os.devnull)})", "`f` cannot be saved"),
        ("spmd.checkpoint(folder / str(spmd.rank), 1)", "must name the same folder"),
        ("spmd.checkpoint(folder, 1, every='soon')", "every='soon'"),
        ("spmd.checkpoint('/proc/x', 1)", "Cannot write to /proc/x"),
    ],
)
def test_a_mistake_shows_at_the_first_call(cells, tmp_path, call, said):
    cells.namespace |= {"folder": tmp_path, "os": os}
    with pytest.raises(pool.SpmdError, match=said):
        cells(call)


def test_a_full_disk_leaves_the_last_checkpoint(no_pool, tmp_path):
    with pool.open("local", 2) as p:
        (cells := Cells(p))["folder"] = tmp_path
        cells("""
            import resource
            spmd.checkpoint(folder, "first", every=0)
            if spmd.rank:
                resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
        """)
        with pytest.raises(pool.SpmdError, match=r"Cannot write.*before is whole"):
            cells("spmd.checkpoint(folder, bytes(10**6), every=0)")
        assert cells.values("spmd.restore(folder)") == ["first"] * 2
        assert len(list(tmp_path.glob("parts-*"))) == 1


def test_a_stream_depends_on_the_seed_and_the_key_alone(p):
    def draw(key):
        return pool.spmd.stream(key).random()

    keys = [0, 1, "1", (1, "a")]
    whole = p.map(draw, keys, seed=5)
    assert len(set(whole)) == 4 and p.map(draw, keys[2:], seed=5) == whole[2:]
    assert not set(whole) & set(p.map(draw, keys, seed=6))
    with pytest.raises(pool.LoopError, match="needs a seed"):
        p.map(draw, keys)
