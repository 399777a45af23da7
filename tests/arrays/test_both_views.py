"""One array, two views."""

import time

import dask.array as da
import distributed
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pool
from pool import spmd
from tests.support import until


def address(array):
    return array.__array_interface__["data"][0]


def addresses(client, array):
    def held(dask_worker):
        own = [address(v) for key, v in dask_worker.data.items() if key[0] == name]
        return dask_worker.name, own

    name = array.name
    return [own for _, own in sorted(client.run(held).values())]


def test_to_dask_and_local_part_share_memory(p):
    own = p.spmd(lambda: np.ones((spmd.rank + 1, 3)))
    x = own.to_dask()
    assert x.chunks == ((1, 2, 3, 4), (3,))
    places = p.spmd(address, own).gather()
    assert addresses(p.dask(), x) == [[place] for place in places]
    assert p.spmd(lambda x: address(spmd.local_part(x)), x).gather() == places


def test_distribute_takes_a_snapshot(p):
    array = np.zeros(400_000)
    x = p.distribute(array)
    array += 1
    p.spmd(lambda x: spmd.local_part(x).fill(2), x)
    assert (x.min().compute(), array.max()) == (2, 1)


def test_a_write_reaches_dask_despite_its_copies_and_results(p, cells):
    x = cells["x"] = p.ones((8, 2))
    p.dask().replicate(distributed.futures_of(x))
    total = x.sum().persist()
    cells("part = spmd.local_part(x); part *= spmd.rank")
    assert (total.compute(), x.sum().compute()) == (16, 24)
    for rank in range(4):
        assert p.dask().compute(x.sum() + rank, workers=[rank]).result() == 24 + rank
    cells("row = part[0]; del part")
    cells("row += 100")  # in a cell that does not name the array
    assert x.sum().compute() == 824


def test_a_write_to_a_composite_reaches_its_dask_array(p, cells):
    cells("import numpy as np; u = np.zeros(2)")
    x = cells["u"].to_dask()
    total = x.sum().persist()
    with pytest.raises(ZeroDivisionError):
        cells("u += 1; spmd.barrier(); 1 / spmd.rank")
    assert (total.compute(), x.sum().compute()) == (0, 8)
    cells("u = u * 5")  # another array
    assert x.sum().compute() == 8


def test_what_needs_overwritten_values_fails_and_the_rest_keeps_them(p, cells):
    x = cells["x"] = p.ones((8, 2))
    lazy, view, computed, copy = x + 1, x.T.persist(), (x + 2).persist(), p.distribute(x)
    cells("spmd.local_part(x)[...] = 0")
    for stale in lazy, view:
        with pytest.raises(pool.PoolError, match="changed in place"):
            stale.compute()
    assert (computed.sum().compute(), copy.sum().compute()) == (48, 16)


def test_a_write_to_a_derived_array_changes_only_that_array(p, cells):
    x = p.ones(8)
    for cells["y"] in x[::-1], x.copy(), da.ones(8, chunks=3):
        cells("spmd.local_part(y)[:] = spmd.rank")
        assert_array_equal(cells["y"], np.arange(8) // 2)
    assert x.sum().compute() == 8


def test_a_block_waits_for_tasks_that_read_what_it_may_write(p, cells):
    def slowly(chunk):
        time.sleep(0.2)
        return chunk + 0

    cells["x"] = p.ones(4)
    copied = cells["x"].map_blocks(slowly, dtype=float, meta=np.empty(0)).persist()
    cells("spmd.local_part(x)[:] = 0")
    assert copied.sum().compute() == 4


def test_reading_changes_nothing_and_computes_once(p, cells, tmp_path):
    def noted(chunk):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        return chunk

    y = cells["y"] = p.ones(8).map_blocks(noted, meta=np.empty(0))
    name = y.name
    for _ in range(2):
        assert cells.values("spmd.local_part(y).sum()") == [2] * 4
    assert (y.name, (tmp_path / "calls").read_text()) == (name, "....")
    y[0] = 5
    assert cells.values("spmd.local_part(y).sum()") == [6, 2, 2, 2]


def test_parts_of_related_arrays_line_up(p, cells):
    x = p.distribute(np.arange(6), sizes=[3, 0, 2, 1])
    cells.namespace.update(arrays={"x": x, "y": 2 * x}, total=x.sum())
    difference = "list(spmd.local_part(arrays['y']) - spmd.local_part(arrays['x']) + total)"
    assert cells.values(difference) == [[15, 16, 17], [], [18, 19], [20]]


def test_a_smaller_block_shares_out_the_whole_array(p, cells):
    cells["x"] = p.distribute(np.arange(8))
    assert cells.values("list(spmd.local_part(x))", ranks="1,3") == [[0, 1, 2, 3], [4, 5, 6, 7]]
    cells("spmd.local_part(x)[0] = -1", ranks="1,3")
    assert cells.values("spmd.plus(spmd.local_part(x).sum())") == [22] * 4


def test_parts_that_no_longer_belong_to_their_array_are_reported(p, cells):
    cells["x"] = p.ones(8)
    cells("part = spmd.local_part(x)")
    with pytest.warns(pool.PoolWarning, match="now copies"):
        cells("spmd.local_part(x)[:] = 0", workers=2)


def test_from_function_does_not_share_a_variable(p, cells):
    cells("import numpy as np; own = np.ones(2)")
    own = cells["own"]
    x = p.from_function(lambda _: own)
    p.spmd(lambda x: spmd.local_part(x).fill(0), x)
    assert (x.sum().compute(), np.sum(own.gather())) == (0, 8)


def test_spare_copies_are_dropped_and_pieces_stay(p):
    client, x = p.dask(), p.ones(8, device="cpu")
    home = addresses(client, x)
    client.replicate(distributed.futures_of(x))
    client.amm.run_once()
    until(lambda: addresses(client, x) == home, "the copies to go")


def test_workers_free_what_the_notebook_drops(p, cells):
    cells["x"] = p.ones(8) + 1
    cells("spmd.local_part(x)[:] += 1")
    name = cells["x"].name
    cells.clear()

    def holds(dask_worker):
        return any(key[0] == name for key in dask_worker.data)

    p.spmd(int)
    until(lambda: not any(p.dask().run(holds).values()), "the pieces to go")


def test_outside_a_block_the_part_is_the_whole(p):
    x = p.distribute(np.arange(6).reshape(2, 3))
    assert_array_equal(spmd.local_part(x), x)
    assert spmd.global_indices(x) == (slice(0, 2), slice(0, 3))
    assert spmd.global_indices(x, -1) == range(3)
    with pytest.raises(ValueError, match="read-only"):
        spmd.local_part(x)[0] = 1


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("x + 1", r"spmd\.local_part"),
        ("x[0] = 1", r"spmd\.local_part"),
        ("x.sum()", r"spmd\.local_part"),
        ("spmd.local_part(plain)", r"not this ndarray.*distribute"),
    ],
)
def test_mistakes_in_a_cell(p, cells, source, advice):
    cells.namespace.update(x=p.ones(4), plain=np.ones(4))
    with pytest.raises(pool.SpmdError, match=advice):
        cells(source)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda p: p.distribute(np.ones(3), axis=1), "from -1 to 0"),
        (lambda p: p.distribute(np.ones(3), device="cuda"), '"auto", "gpu" or "cpu"'),
        (lambda p: p.distribute(np.ones(3), sizes=[1, 2]), "4 whole numbers.*add up to 3"),
        (lambda p: p.distribute(5), "no axis"),
        (lambda p: p.distribute({"a": 1}), "not this dict"),
        (lambda p: p.distribute(np.ma.masked_less([1, 2], 2)), "lose its mask"),
        (lambda p: p.distribute(p.spmd(np.ones, 2)), "to_dask"),
        (lambda p: p.distribute(p.ones(8).map_blocks(lambda c: c[:1])), "right chunks="),
        (lambda p: p.spmd(len, p.ones(4).map_blocks(ord, dtype=int)), "fails to compute"),
        (lambda p: p.gather(da.ma.masked_less(p.ones(4), 2)), r"da.ma.filled\(array, np.nan\)"),
        (
            lambda p: p.spmd(np.ma.ones, 2).to_dask(),
            r"MaskedArray on workers 0-3. Take its .filled",
        ),
        (lambda p: p.redistribute(np.ones(3)), r"Use distribute\(\)"),
        (lambda p: p.zeros((2, -1)), "not a shape"),
        (lambda p: p.random(3, int), "float32 or float64"),
        (lambda p: p.spmd(int).to_dask(), "int on workers 0-3.*atleast_1d"),
        (lambda p: p.from_function(lambda r: np.ones((1, r // 3))), r"\(1, 1\) on worker 3"),
        (lambda p: p.from_function(lambda r: [r or 0.5]), "float64 on worker 0, int64 on"),
    ],
)
def test_mistakes_in_the_notebook(p, mistake, advice):
    with pytest.raises((TypeError, pool.PoolError, ValueError), match=advice):
        mistake(p)


@pytest.mark.skipif("pool.gpu_count()", reason="this host has a GPU")
def test_without_a_gpu_auto_says_why_and_gpu_refuses(p, capsys):
    p._arrays.arrays()._devices._said.clear()
    p.ones(4, device="cpu")
    assert capsys.readouterr().out == ""
    p.ones(4)
    assert "on the CPU: workers 0-3 have no GPU" in capsys.readouterr().out
    with pytest.raises(pool.PoolError, match='pass device="cpu"') as caught:
        p.ones(4, device="gpu")
    assert str(p.doctor()) in str(caught.value)


def test_an_array_that_declares_the_wrong_type_can_be_converted_as_advised(p):
    halves = p.distribute(np.arange(4)).map_blocks(lambda chunk: chunk / 2, dtype=int)
    with pytest.raises(pool.TransferError, match=r"pieces of a Dask array.*astype\('float64'\)\.$"):
        p.spmd(len, halves)
    assert p.spmd(spmd.local_part, halves.astype("float64"))[1] == [0.5]


def test_a_copy_of_an_array_of_objects_shares_none_of_them(p, cells):
    cells["x"] = x = p.distribute(np.array([{}, {}, {}, {}]))
    old = p.distribute(x)
    cells("spmd.local_part(x)[0]['seen'] = True")
    assert (p.gather(old).tolist(), p.gather(x).tolist()) == ([{}] * 4, [{"seen": True}] * 4)
