"""DataFrames and xarray objects, between Dask and blocks."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal, assert_series_equal

import pool
from pool import spmd

FRAME = pd.DataFrame(
    {
        "count": pd.array([1, None, 3, 4, 5, 6], "Int64"),
        "thing": [1, "a", (2,), None, 2.5, b"b"],
        "kind": pd.Categorical(list("abcabc"), list("cba"), ordered=True),
        "when": pd.date_range("2020", periods=6, tz="UTC"),
        "size": np.arange(6, dtype="f4"),
    },
    pd.Index([9, 3, 3, 7, 1, 0], name="id"),
)
ROWS = [slice(0, 2), slice(2, 2), slice(2, 5), slice(5, 6)]


def test_a_composite_of_frames_goes_to_dask_and_back(p):
    entries = p.spmd(lambda whole, rows: whole.iloc[rows[spmd.rank]].copy(), FRAME, ROWS)
    frame = entries.to_dask()
    p.spmd(lambda own: own.drop(columns="size", inplace=True), entries)
    assert_frame_equal(frame.compute(), FRAME)
    for part, rows in zip(p.spmd(spmd.local_part, frame), ROWS, strict=True):
        assert_frame_equal(part, FRAME.iloc[rows])
    assert_series_equal(p.spmd(spmd.local_part, frame["size"], workers=1)[0], FRAME["size"])


def test_workers_may_have_their_own_categories_or_guess_the_types_of_no_rows(p):
    def own():
        return pd.Series([f"w{spmd.rank}"], dtype="category") if spmd.rank else pd.Series([])

    series = p.spmd(own).to_dask()
    assert list(series.compute()) == ["w1", "w2", "w3"]
    assert series.value_counts().compute().to_dict() == {"w1": 1, "w2": 1, "w3": 1}


@pytest.mark.parametrize("partitions", [2, 6])
@pytest.mark.parametrize("is_held", [False, True])
def test_each_row_reaches_one_worker(p, cells, partitions, is_held):
    p.dask()
    whole = FRAME.drop(columns="thing").reset_index()
    frame = dd.from_pandas(whole, partitions)
    cells["frame"] = frame.persist() if is_held else frame
    cells("part = spmd.local_part(frame); part['size'] += 1")
    assert_frame_equal(pd.concat(cells.values("spmd.local_part(frame)")), whole)
    cells["frame"]["size"] = 7
    assert set(pd.concat(cells.values("spmd.local_part(frame)"))["size"]) == {7}


def test_refusals(p):
    with pytest.raises(ValueError, match=r"'a' \(float64\)\] on worker 0.*int64.*astype"):
        p.spmd(lambda: pd.DataFrame({"a": [spmd.rank or 0.5], "b": 1})).to_dask()
    frame = p.spmd(lambda: pd.DataFrame({"a": [1]})).to_dask()
    with pytest.raises(AttributeError, match=r"spmd\.local_part"):
        p.spmd(lambda frame: frame.a, frame)
    with pytest.raises(pool.TransferError, match=r"fails to compute \(ZeroDivisionError"):
        p.spmd(spmd.local_part, frame.map_partitions(lambda _: 1 / 0, meta={"a": int}))
    with pytest.raises(TypeError, match=r"chunk\(\)"):
        p.spmd(spmd.local_part, xr.DataArray([1, 2]))


def test_parts_of_xarray_objects_keep_their_labels(p):
    whole = xr.Dataset(
        {
            "heat": (("x", "time"), np.arange(18, dtype="f4").reshape(3, 6), {"units": "K"}),
            "land": ("x", [True, False, True]),
            "flux": (("time", "x"), np.arange(18).reshape(6, 3)),
        },
        {"time": pd.date_range("2020", periods=6), "hour": ("time", np.arange(6)), "run": 3},
        {"title": "test"},
    )
    for chunked, expected in [(whole.chunk(time=2), whole), (whole.heat.chunk(time=2), whole.heat)]:
        for part, rows in zip(
            p.spmd(spmd.local_part, chunked), [[0, 1], [2, 3], [4], [5]], strict=True
        ):
            xr.testing.assert_identical(part, expected.isel(time=rows))


def test_cat_of_polars_frames(p):
    def own():
        whole = pl.DataFrame({"a": pl.Series([0, 1, 2, 3], dtype=pl.UInt8), "b": list("wxyz")})
        part = whole[spmd.rank] if spmd.rank else pl.DataFrame({"a": [], "b": []})
        return spmd.cat(part).equals(whole[1:]), spmd.cat(part).schema == whole.schema

    assert p.spmd(own).gather() == [(True, True)] * 4


def test_global_indices_of_a_shape_are_those_of_a_new_array(p, cells):
    cells["x"] = p.zeros((6, 3))
    assert cells.values("spmd.global_indices((6, 3))") == cells.values("spmd.global_indices(x)")
    assert cells.values("spmd.global_indices(5, 0)", workers=2) == [range(3), range(3, 5)]
    assert spmd.global_indices((2, 3)) == (slice(0, 2), slice(0, 3))
