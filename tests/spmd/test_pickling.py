"""Numbers and their arrays, which `pack` sends by a short cut."""

import numpy as np
import pytest

from pool._comm.pickling import pack, unpack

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
        assert (got.dtype.metadata, got.dtype.names) == (dtype.metadata, dtype.names)
        assert np.array_equal(got, array)
        assert np.isfortran(got) == np.isfortran(array)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_a_number_keeps_its_type_and_every_digit(dtype):
    number = np.true_divide(100, 3, dtype=np.longdouble).astype(dtype)
    got = unpack(pack(number, None))
    assert (isinstance(got, np.generic), got.dtype, got) == (True, dtype, number)
