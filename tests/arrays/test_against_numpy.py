"""Distributed results equal NumPy's."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

from pool import spmd

SHAPES = hnp.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=6)
DTYPES = st.sampled_from(["?", "u1", "i8", ">i4", "f4", "c16", "M8[s]", "U3", "i2,f8"])


def parts(p, array):
    return p.spmd(lambda x: (spmd.local_part(x), spmd.global_indices(x)), array).gather()


def same(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes()


@st.composite
def cuts(draw, shape):
    axis = draw(st.integers(0, len(shape) - 1))
    inner = sorted(draw(st.lists(st.integers(0, shape[axis]), min_size=3, max_size=3)))
    return axis, np.diff([0, *inner, shape[axis]])


def test_matlabs_distribution_example(p, cells):
    matrix = np.arange(1, 41).reshape(10, 4).T
    x = p.distribute(matrix, axis=1)
    views = {
        (78, 222, 228, 292): x,
        (10, 68, 222, 520): p.redistribute(x, sizes=[1, 2, 3, 4]),
        (190, 200, 210, 220): p.redistribute(x, axis=0),
    }
    for sums, cells["d"] in views.items():
        cells("own = spmd.local_part(d).sum(); total = spmd.plus(own)")
        assert cells["own"].gather() == list(sums)
        assert cells["total"].gather() == [820] * 4
        assert_array_equal(p.gather(cells["d"]), matrix)
    cells["d"] = x
    columns = [range(3), range(3, 6), range(6, 8), range(8, 10)]
    assert cells.values("spmd.global_indices(d, 1)") == columns


@settings(max_examples=20)
@given(hnp.arrays(DTYPES, SHAPES), st.integers(-1, 0), st.booleans())
@example(np.array([{"a": 1}, None, "b"]), 0, False)
def test_pieces_are_those_of_array_split(p, array, axis, transpose):
    array = array.T if transpose else array
    x = p.distribute(array, axis)
    check = assert_array_equal if array.dtype.hasobject else same
    for (part, index), piece in zip(parts(p, x), np.array_split(array, 4, axis), strict=True):
        check(part, piece)
        check(array[index], piece)
    check(p.gather(x), array)


@settings(max_examples=15)
@given(SHAPES, st.data())
def test_any_cut_can_become_any_other(p, shape, data):
    array = np.arange(np.prod(shape)).reshape(shape)
    (first, lengths), (second, sizes) = data.draw(cuts(shape)), data.draw(cuts(shape))
    pieces = np.split(array, np.cumsum(lengths)[:-1], first)
    x = p.spmd(lambda: pieces[spmd.rank]).to_dask(first)
    same(x.compute(), array)
    moved = parts(p, p.redistribute(x, second, sizes=sizes))
    assert [part.shape[second] for part, _ in moved] == list(sizes)
    same(np.concatenate([part for part, _ in moved], second), array)


FORMULAS = [
    lambda x: x.T,
    lambda x: x[::-2],
    lambda x: x * x + 1,
    lambda x: x @ x.T,
    lambda x: x - x.mean(axis=0),
    lambda x: x.cumsum(axis=1),
    lambda x: np.concatenate([x, x]),
]
ENDINGS = [lambda x: x, lambda x: x.max(axis=1), lambda x: x[x > 0]]


@settings(max_examples=15)
@given(
    hnp.array_shapes(min_dims=2, max_dims=2, max_side=9),
    st.lists(st.sampled_from(FORMULAS), max_size=2),
    st.sampled_from(ENDINGS),
    st.data(),
)
def test_formulas_agree_in_both_views(p, shape, formulas, ending, data):
    expected = np.random.default_rng(shape).normal(size=shape)
    axis, sizes = data.draw(cuts(shape))
    x = p.distribute(expected, axis, sizes=sizes)
    for formula in [*formulas, ending]:
        x, expected = formula(x), formula(expected)
    assert_allclose(x.compute(), expected, atol=1e-9)
    found = parts(p, x)
    assert sum(part.size for part, _ in found) == expected.size
    for part, index in found:
        assert_allclose(part, expected[index], atol=1e-9)


def test_constructors(p):
    same(p.gather(p.zeros((3, 5), "i2", axis=1)), np.zeros((3, 5), "i2"))
    same(p.ones(7).compute(), np.ones(7))
    same(p.from_function(lambda rank: [rank] * rank).compute(), np.array([1, 2, 2, 3, 3, 3]))
    draws = [p.random(4000, seed=seed).compute() for seed in (1, 1, 2, None, None)]
    same(draws[0], draws[1])
    assert len(np.unique(draws)) == 4 * 4000
    assert abs(np.mean(draws) - 0.5) < 0.02
