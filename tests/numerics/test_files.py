"""`p.read` and `p.write`, beside each format's own library."""

import os
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import xarray as xr
import zarr
from hypothesis import given, settings
from numpy.testing import assert_array_equal

import pool
from tests.numerics.arrays import scattered, seeds, values

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
A = np.arange(35.0).reshape(7, 5)
SUFFIXES = [".npy", ".zarr", ".h5", ".nc"]
MATLAB_FILES = Path(scipy.io.matlab.__file__).parent / "tests" / "data"


def name_in(path):
    return None if path.suffix == ".npy" else "run/X"


def load(path):
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".zarr":
        return zarr.open_group(path)["run/X"][...]
    with (h5py.File if path.suffix == ".h5" else netCDF4.Dataset)(path) as file:
        return np.asarray(file["run/X"][...])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=5)
@given(seed=seeds)
def test_round_trip(p, tmp_path, suffix, seed):
    rng, path = np.random.default_rng([seed, len(suffix)]), tmp_path / f"x{suffix}"
    shape = [(1,), (11,), (7, 5), (3, 4, 5), (2, 30_000), (0, 3)][rng.integers(6)]
    array = values(
        rng, shape, rng.choice(["f8", "f4", "i8", "u1", *["c16", "?"] * (suffix != ".nc")])
    )
    p.write(scattered(p, rng, array), path, name_in(path))
    assert_array_equal(load(path), array, strict=True)
    found = p.read(path, name_in(path), axis=rng.integers(len(shape)))
    assert_array_equal(p.gather(found), array, strict=True)
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("axis", [0, 1])
def test_byte_order_fortran_order_and_compression(p, tmp_path, axis):
    big = A.astype(">f8")
    np.save(tmp_path / "big.npy", big)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(A))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", data=big, chunks=(3, 2), compression="gzip")
    zarr.create_array(tmp_path / "x.zarr", data=big, chunks=(3, 2), order="F", zarr_format=2)
    scipy.io.savemat(tmp_path / "x.mat", {"X": A}, do_compression=True)
    for path in tmp_path.iterdir():
        assert_array_equal(p.gather(p.read(path, axis=axis)), A, strict=True)


@pytest.mark.skipif(not MATLAB_FILES.exists(), reason="this SciPy comes without its sample files")
@pytest.mark.parametrize(
    "file",
    [
        "testmatrix_4.2c_SOL2",
        "test3dmatrix_6.1_SOL2",
        "testcomplex_7.4_GLNX86",
        "testsparsecomplex_6.5.1_GLNX86",
        "testhdf5_7.4_GLNX86",
    ],
)
def test_files_that_matlab_wrote(p, file):
    twin = MATLAB_FILES / f"{file.replace('testhdf5', 'testdouble')}.mat"
    [expected] = (v for key, v in scipy.io.loadmat(twin).items() if not key.startswith("__"))
    found = p.gather(p.read(MATLAB_FILES / f"{file}.mat"))
    assert found.dtype in (np.float64, np.complex128)
    assert_array_equal(*(m.toarray() if sp.issparse(m) else m for m in (found, expected)))


def test_the_kinds_of_array_in_version_7_3(p, tmp_path):
    path, columns = tmp_path / "x.mat", sp.csc_array(A)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["Z"] = np.rec.fromarrays([A.T, -A.T], names="real,imag")
        file["L"], file["T"] = (A.T > 9).astype("u1"), np.array([[104], [105]], "u2")
        file["S/data"], file["S/ir"], file["S/jc"] = columns.data, columns.indices, columns.indptr
        file["S"].attrs["MATLAB_sparse"] = 7
        for name, kind in {"Z": "double", "L": "logical", "T": "char", "S": "double"}.items():
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_array_equal(p.gather(p.read(path, "Z")), A - 1j * A, strict=True)
    assert_array_equal(p.gather(p.read(path, "L")), A > 9, strict=True)
    assert_array_equal(p.gather(p.read(path, "S")).toarray(), A, strict=True)
    with pytest.raises(ValueError, match="MATLAB char"):
        p.read(path, "T")


def test_the_rest_of_an_hdf5_file_stays(p, tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w", userblock_size=1024) as file:
        file["run/X"], file["run/other"], file.attrs["title"] = np.ones(3), A, "test"
    path.chmod(0o640)
    (link := tmp_path / "link.h5").symlink_to(path)
    p.write(A + 1, link, "run/X")
    assert_array_equal(load(path), A + 1)
    with h5py.File(path) as file:
        assert_array_equal(file["run/other"], A)
        assert file.attrs["title"] == "test"
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC", 2, 3])
def test_the_rest_of_what_xarray_wrote_stays(p, tmp_path, form):
    gaps = np.where(A == 3, np.nan, A / 2)
    variables = {"X": (("y", "x"), A), "packed": (("y", "x"), gaps, {"units": "K"}), "one": 1.5}
    dataset = xr.Dataset(
        variables, {"x": list("abcde") if form == "NETCDF4" else range(5)}, {"title": "test"}
    )
    if form in (2, 3):
        dataset.to_zarr(path := tmp_path / "x.zarr", zarr_format=form)
    else:
        packing = {"packed": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
        dataset.to_netcdf(
            path := tmp_path / "x.nc", format=form, encoding=packing, unlimited_dims=["y"]
        )
    expected = xr.load_dataset(path).assign(X=dataset.X * 0, new=("axis0_3", np.arange(3.0)))
    assert_array_equal(p.gather(p.read(path, "packed")), gaps)
    p.write(A * 0, path, "X")
    p.write(np.arange(3.0), path, "new")
    xr.testing.assert_identical(xr.load_dataset(path), expected)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_write_changes_nothing(p, tmp_path, suffix):
    resource = pytest.importorskip("resource")
    path, x = tmp_path / f"x{suffix}", p.random((400, 100), seed=0)
    p.write(A, path, name_in(path))
    before, usual = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    p.spmd(resource.setrlimit, resource.RLIMIT_FSIZE, (50_000, usual[1]), ranks=[2])
    try:
        with pytest.raises((OSError, pool.PoolError), match=r"Worker 2 .* is as it was"):
            p.write(x, path, name_in(path))
    finally:
        p.spmd(resource.setrlimit, resource.RLIMIT_FSIZE, usual, ranks=[2])
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_worker_that_dies_in_a_write_changes_nothing(no_pool, tmp_path):
    def die_in_writing():
        from pool._numerics.worker.formats import raw

        raw.write = lambda *_: os._exit(1)

    with pool.open("local", 2) as p:
        p.write(A, path := tmp_path / "x.h5", "X")
        before, rows = contents(tmp_path), p.distribute(sp.csr_array(A))
        p.spmd(die_in_writing, ranks=[0])
        with pytest.raises(pool.WorkerLostError):
            p.write(A + 1, path, "X")
        assert contents(tmp_path) == before
        p.repair()
        with pytest.raises(pool.WorkerLostError, match="Compute it again"):
            rows @ np.ones(5)


def test_a_missing_library_is_named(p, tmp_path):
    h5py.File(tmp_path / "x.h5", "w").close()
    p.spmd(lambda: sys.modules.update(hidden=__import__("h5py"), h5py=None))
    try:
        with pytest.raises(pool.PoolError, match="pip install h5py"):
            p.read(tmp_path / "x.h5", "X")
    finally:
        p.spmd(lambda: sys.modules.update(h5py=sys.modules.pop("hidden")))


def test_refusals(p, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in "x.h5", "x.zarr", "x.nc":
        p.write(A, file, "run/X")
    np.save("cut.npy", A)
    os.truncate("cut.npy", 200)
    Path("notes.zarr").mkdir()
    Path("notes.zarr/thesis.txt").write_text("precious")
    before = contents(tmp_path)
    for call, advice in [
        (lambda: p.read("x.csv"), r"none of \.npy"),
        (lambda: p.read("none.npy"), "no .*none.npy for worker"),
        (lambda: p.read("cut.npy"), "cannot read .* is whole"),
        (lambda: p.read("x.h5", "Y"), "no array 'Y'.*'run/X'"),
        (lambda: p.write("x.npy", A), r"p\.write\(x, "),
        (lambda: p.write(A, "x.h5"), "by name"),
        (lambda: p.write(A, "x.mat", "X"), "only read"),
        (lambda: p.write(A, "none/x.npy"), "There is no"),
        (lambda: p.write(A * 1j, "x.nc", "Z"), "complex128 values cannot"),
        (lambda: p.write(A, "x.h5", "run"), "is a group"),
        (lambda: p.write(A, "x.nc", "run"), "is a group"),
        (lambda: p.write(A, "x.zarr"), "is a group"),
        (lambda: p.write(A, "x.zarr", "../notes.zarr"), "not a name"),
        (lambda: p.write(A, "notes.zarr"), "not a Zarr array"),
    ]:
        with pytest.raises((pool.PoolError, OSError, TypeError), match=advice):
            call()
    assert contents(tmp_path) == before
