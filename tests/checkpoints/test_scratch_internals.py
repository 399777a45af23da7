"""Fingerprints of objects that change inside when they are only read."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, spatial
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import BallTree, KNeighborsRegressor

from pool._checkpoints.digests import Digests
from pool._serialization.fingerprints import fingerprint
from pool._serialization.pickling import pack, unpack

POINTS = np.random.default_rng(0).random((50, 3))
DAYS = pd.date_range("2020", periods=50)
# How to make one of some points, and how to read it.
CASES = {
    "dates": (lambda x: pd.DataFrame({"t": DAYS + pd.Timedelta(x[0, 0], "D"), "x": 1.0}), None),
    "an index of dates": (lambda x: pd.DataFrame(x, DAYS), None),
    "nullable": (lambda x: pd.DataFrame({"n": pd.array(x[:, 0], "Float64"), "x": 1}), None),
    "sparse": (sparse.csr_array, lambda own: (own.max(), own + own)),
    "a k-d tree": (spatial.KDTree, lambda own: own.query(POINTS)),
    "a compiled k-d tree": (spatial.cKDTree, lambda own: own.query(POINTS)),
    "a triangulation": (spatial.Delaunay, lambda own: own.find_simplex(POINTS)),
    "a ball tree": (BallTree, lambda own: own.query(POINTS)),
    "neighbours": (lambda x: KNeighborsRegressor().fit(x, DAYS.day), lambda m: m.predict(POINTS)),
    "words": (lambda x: TfidfVectorizer().fit([str(x[0])]), lambda own: own.transform(["aa"])),
}


@pytest.mark.parametrize("take", [fingerprint, lambda value: Digests().of(value)])
@pytest.mark.parametrize("case", CASES)
def test_only_other_data_gives_another_fingerprint(case, take):
    make, read = CASES[case]
    value, other = (unpack(pack(make(x), None)) for x in (POINTS, POINTS / 2))
    before = take(value)
    (read or (lambda frame: (frame.iloc[1], repr(frame))))(value)
    assert take(value) == before != take(other)


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_knows_one_that_is_built_again(case):
    first, second = (CASES[case][0](POINTS.copy()) for _ in range(2))
    assert Digests().of(first) == Digests().of(second)
