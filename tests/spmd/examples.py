"""MATLAB's worked spmd examples, for four workers on any kind of pool. There k counts from 1."""

import numpy as np
import pytest

import pool


def pi_by_quadrature(cells):
    source = """
        import numpy as np
        from math import atan
        low, high = spmd.rank / spmd.size, (spmd.rank + 1) / spmd.size
        part = 4 * (atan(high) - atan(low))
        total = spmd.plus(part)
        middles = np.array_split((np.arange(1000) + 0.5) / 1000, spmd.size)[spmd.rank]
        rule = spmd.plus((4 / (1 + middles**2)).sum() / 1000)
    """
    for workers, parts in [
        (4, [0.9799146525, 0.8746757835, 0.7194139992, 0.5675882184]),
        (2, [1.8545904360, 1.2870022176]),
    ]:
        cells(source, workers=workers)
        assert list(cells["part"]) == pytest.approx(parts, abs=1e-10)
        assert list(cells["total"]) == pytest.approx([3.1415926536] * workers, abs=1e-10)
        assert list(cells["rule"]) == pytest.approx([3.1415927369] * workers, abs=1e-10)


def ring_shift(cells):
    shift = "v = spmd.send_receive(v, (spmd.rank + 1) % 4, (spmd.rank - 1) % 4)"
    cells("v = 2 * (spmd.rank + 1)")
    cells(shift)
    assert cells["v"] == [8, 2, 4, 6]
    for _ in range(3):
        cells(shift)
    assert cells["v"] == [2, 4, 6, 8]
    cells("""
        right = spmd.rank + 1 if spmd.rank < 3 else None
        v = spmd.send_receive(v, right, spmd.rank - 1 if spmd.rank else None)
    """)
    assert cells["v"] == [None, 2, 4, 6]


def magic(n):
    row, column = np.mgrid[1 : n + 1, 1 : n + 1]
    if n % 2:
        return n * ((row + column - (n + 3) // 2) % n) + (row + 2 * column - 2) % n + 1
    if n % 4 == 0:
        square = np.arange(1, n * n + 1).reshape(n, n)
        return np.where(row % 4 // 2 == column % 4 // 2, n * n + 1 - square, square)
    half, quarter = n // 2, magic(n // 2)
    square = np.block(
        [[quarter, quarter + 2 * half**2], [quarter + 3 * half**2, quarter + half**2]]
    )
    for top in range(half):  # enough for order 6: swap one cell of each row between the halves
        place = int(top == half // 2)
        square[[top, top + half], place] = square[[top + half, top], place]
    return square


def magic_squares(cells):
    cells["magic"] = magic
    cells("""
        square = magic(spmd.rank + 3)
        rows, total = set(square.sum(axis=1)), square.sum()
        grand = spmd.plus(total)
    """)
    assert cells["rows"] == [{15}, {34}, {65}, {111}]
    assert cells["total"] == [45, 136, 325, 666]
    assert cells["grand"] == [1172] * 4
    assert cells["square"][0].tolist() == [[8, 1, 6], [3, 5, 7], [4, 9, 2]]


def collectives(cells):
    cells("import numpy as np\nv = np.array([spmd.rank + 2, spmd.rank + 3])")
    for call, answer in [
        ("plus(v)", [14, 18]),
        ("reduce(np.multiply, v)", [120, 360]),
        ("reduce(np.maximum, v)", [5, 6]),
        ("cat(v)", [2, 3, 3, 4, 4, 5, 5, 6]),
    ]:
        assert cells.values(f"spmd.{call}.tolist()") == [answer] * 4
    first, *others = cells.values("spmd.plus(v, root=0)")
    assert (first.tolist(), others) == ([14, 18], [None] * 3)


def persistence(cells):
    cells("a = spmd.rank + 1")
    cells("a = a * 2")
    assert cells["a"] == [2, 4, 6, 8]
    cells["a"][2] = 100
    assert cells.values("spmd.plus(a)") == [114] * 4
    cells.here("del a")
    with pytest.raises(pool.SpmdError, match="name 'a' is not defined"):
        cells("a")


def gaps_and_subsets(cells):
    cells("if spmd.rank > 0: h = spmd.rank")
    assert len(cells["h"]) == 4
    assert repr(cells["h"]).splitlines()[3].split() == ["0", "no", "data"]
    with pytest.raises(pool.MissingEntryError, match="`h` has no value on worker 0"):
        cells["h"][0]
    assert cells.values("spmd.size, spmd.plus(spmd.rank + 1)", workers=2) == [(2, 3)] * 2
    with pytest.raises(pool.PoolError, match="asks for 5 workers, but the pool has 4"):
        cells("1", workers=5)


def failures_end(cells):
    with pytest.raises(pool.SpmdError, match="Worker 1 raised ValueError: no") as caught:
        cells("if spmd.rank == 1: raise ValueError('no')\nspmd.barrier()")
    assert list(caught.value.errors) == [1]
    assert cells.values("spmd.plus(spmd.rank + 1)") == [10] * 4
    with pytest.raises(pool.DeadlockError, match=r"rank 0 waits .* for rank 3"):
        cells("if spmd.rank in (0, 3): spmd.receive(3 - spmd.rank)")
    assert cells.values("spmd.plus(spmd.rank + 1)") == [10] * 4


EXAMPLES = [
    pi_by_quadrature,
    ring_shift,
    magic_squares,
    collectives,
    persistence,
    gaps_and_subsets,
    failures_end,
]
