"""Numbers and their arrays, which `pack` sends by a short cut, and what it must not lose."""

import math
import pickle
import weakref

import numpy as np
import pytest

from pool._serialization import definitions
from pool._serialization.pickling import pack, unpack

NUMBERS = [np.dtype(code) for code in "?bhilqBHILQefdgFDG"]
OTHERS = [
    np.dtype("f8", metadata={"unit": "m"}),
    np.dtype(("i4", [("low", "i2"), ("high", "i2")])),
    np.dtype([("x", "f4"), ("y", "i1")]),
    *map(np.dtype, ["M8[ms]", "m8[D]", "U3", "S2", "O"]),
]


@pytest.mark.parametrize("dtype", NUMBERS + [d.newbyteorder() for d in NUMBERS] + OTHERS, ids=str)
def test_an_array_keeps_its_type_shape_and_order(dtype):
    whole = np.arange(24).reshape(4, 6).astype(dtype)
    for array in (whole, whole.T, whole[::2, ::-3], whole[1, 1, ...]):
        got = unpack([memoryview(bytearray(buffer)) for buffer in pack(array, None)])
        assert (type(got), got.shape, got.dtype) == (np.ndarray, array.shape, dtype)
        # NumPy 1 unpickles a datetime type with empty metadata.
        assert (got.dtype.metadata or None, got.dtype.names) == (dtype.metadata, dtype.names)
        assert np.array_equal(got, array)
        assert np.isfortran(got) == np.isfortran(array)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_a_number_keeps_its_type_and_every_digit(dtype):
    number = np.true_divide(100, 3, dtype=np.longdouble).astype(dtype)
    got = unpack(pack(number, None))
    assert (isinstance(got, np.generic), got.dtype, got) == (True, dtype, number)


def test_the_shared_nans_stay_themselves_and_others_stay_apart():
    # Long enough that frames end at every place in a NaN's opcodes.
    value = [np.nan, math.nan, float("nan"), "x"] * 100_000
    payload = pack(value, None)
    got = pickle.loads(payload[0])
    assert got[::4] == [np.nan] * 100_000 and got[1::4] == [math.nan] * 100_000
    assert len(set(got[2:400:4]) - {np.nan, math.nan}) == 100
    assert b"pool" not in bytes(payload[0])  # older workers can load it
    assert unpack(pack(np.nan, None)) is np.nan


def test_bytes_that_look_like_a_nan_are_left_alone():
    inner = pickle.dumps(np.nan)
    value = [inner, inner * 10_000, bytearray(inner * 10_000), np.nan]
    assert unpack(pack(value, None)) == value


def test_odd_globals_do_not_stop_a_class_from_travelling(monkeypatch):
    class Local:
        pass

    odd = {"dead": weakref.proxy(Local()), 1: int, "named": str}
    monkeypatch.setattr(definitions, "worker_namespace", odd)
    assert type(unpack(pack(Local(), None))) is Local
