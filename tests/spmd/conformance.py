"""Every collective beside its serial meaning, for any pool of seven workers."""

import functools
import operator

import numpy as np
from hypothesis import strategies as st

from pool import spmd

LAYOUTS = ["plain", "empty", "strided", "fortran", "object", "scalar", "swapped"]
# The last two straddle the sizes at which shared memory and reduce-scatter take over.
LENGTHS = [1, 5, 6_000, 50_000]

cases = st.fixed_dictionaries(
    {
        "size": st.integers(1, 7),
        "root": st.none() | st.integers(0, 6),
        "layout": st.sampled_from(LAYOUTS),
        "length": st.sampled_from(LENGTHS),
        "dtype": st.sampled_from(["i8", "f8", "c16", "u1"]),
        "seed": st.integers(0, 1000),
    }
)


def make(rank, layout, length, dtype, seed, **_):
    """Small whole numbers, so that sums are exact in any order."""
    rows = {"empty": 0, "object": min(length, 5)}.get(layout, length)
    array = np.random.default_rng([seed, rank]).integers(0, 9, (rows * 2, 3)).astype(dtype)
    return {
        "strided": lambda: array[::-2],
        "fortran": lambda: np.asfortranarray(array[:rows]),
        "object": lambda: array[:rows].astype(object),
        "scalar": lambda: array[0, 0],
        "swapped": lambda: array[:rows].astype(array.dtype.newbyteorder()),
    }.get(layout, lambda: array[:rows])()


def in_order(left, right):
    return left + right


def run(case):
    size, root, value = spmd.size, case["root"], make(spmd.rank, **case)
    one, axis = root or 0, 0 if case["layout"] == "scalar" else case["seed"] % 2
    everyone = [make(rank, **case) for rank in range(size)]
    mine = root in (None, spmd.rank)
    checks = {
        "plus": (
            spmd.plus(value, root),
            functools.reduce(operator.add, everyone) if mine else None,
        ),
        "reduce": (spmd.reduce(in_order, [value], root), everyone if mine else None),
        "gather": (spmd.gather(value, root), everyone if mine else None),
        "cat": (
            spmd.cat(value, axis, root),
            np.concatenate([np.atleast_1d(v) for v in everyone], axis) if mine else None,
        ),
        "barrier": (spmd.barrier(), None),
        "broadcast": (spmd.broadcast(value if spmd.rank == one else None, one), everyone[one]),
        "scatter": (
            spmd.scatter(everyone[::-1] if spmd.rank == one else None, one),
            everyone[::-1][spmd.rank],
        ),
        "all_to_all": (
            spmd.all_to_all([[value, np.array(dest)] for dest in range(size)]),
            [[theirs, np.array(spmd.rank)] for theirs in everyone],
        ),
    }
    wrong = [name for name, (got, expected) in checks.items() if not same(got, expected)]
    # Results are the caller's own: writing to them touches neither its operand nor other ranks.
    for got, _ in checks.values():
        scribble(got)
    spmd.barrier()
    return wrong + ["operand changed"] * (not same(value, everyone[spmd.rank]))


def same(got, expected):
    if isinstance(expected, list):
        return type(got) is list and len(got) == len(expected) and all(map(same, got, expected))
    if expected is None:
        return got is None
    return (
        type(got) is type(expected)
        and got.dtype == expected.dtype
        and np.array_equal(got, expected)
    )


def scribble(value):
    if isinstance(value, list):
        for item in value:
            scribble(item)
    elif isinstance(value, np.ndarray):
        value[...] = 99


def check(pool, case):
    case = {**case, "root": None if case["root"] is None else case["root"] % case["size"]}
    assert pool.spmd(run, case, workers=case["size"]).gather() == [[]] * case["size"]
