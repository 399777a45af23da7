"""The doctor with the real CuPy: on a GPU, or on the stand-ins of testbed/with-cupy.sh."""

import contextlib
import os
import shutil

import pytest

import pool
from pool._gpu.probes.cupy_internals import compiler_options
from tests.doctor.gpu.hosts import findings, only
from tests.doctor.gpu.running import examine, verdicts

pytestmark = pytest.mark.usefixtures("needs_gpu")


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Describe the stand-in GPUs that child processes will find."""
    if "FAKEGPU_MACHINE" not in os.environ:
        pytest.skip("needs the stand-in GPUs")
    monkeypatch.setenv("FAKEGPU_MACHINE", str(tmp_path / "machine.txt"))

    def describe(*lines):
        settings = f"driver cuda=13000 state={tmp_path} trace={tmp_path}/calls"
        (tmp_path / "machine.txt").write_text("\n".join([settings, *lines]))

    describe("gpu", "gpu")
    return describe


def test_a_cupy_that_computes_is_healthy():
    assert not {"array-library-broken", "probe-crashed"} & set(dict(verdicts(examine())))


def test_cupy_names_the_folders_of_its_headers_and_the_toolkits():
    import cupy

    folders = [option[2:] for option in compiler_options(cupy) if option.startswith("-I")]
    for header in ("cupy/carray.cuh", "cuda_fp16.h"):
        assert any(os.path.exists(f"{folder}/{header}") for folder in folders), header


def test_the_plain_doctor_compiles_without_a_context(stand_ins, tmp_path):
    stand_ins("gpu mode=exclusive", "gpu cc=9.0")
    report = pool.doctor()
    assert str(report).endswith("can use 2 of 2 GPUs.")
    builds = report._snapshot.workers[0].survey.compiler.builds
    assert [(build.capability, build.error) for build in builds] == [(80, None), (90, None)]
    assert "Ctx" not in (tmp_path / "calls").read_text()


@pytest.mark.parametrize(
    ("absent", "words"), [("include", "Failed to find CUDA headers"), ("libnvrtc*", "libnvrtc")]
)
def test_a_host_with_only_a_driver_is_not_healthy(stand_ins, tmp_path, absent, words):
    toolkit, partial = os.environ["CUDA_PATH"], tmp_path / "cuda"
    shutil.copytree(toolkit, partial, ignore=shutil.ignore_patterns(absent, "cache", "*.gch"))
    names = ("CUDA_PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "CUPY_CACHE_DIR")
    env = {name: os.environ[name].replace(toolkit, str(partial)) for name in names}
    for arguments in ([], ["--deep"]):
        entry = examine(*arguments, **env)
        assert verdicts(entry) == [("array-library-broken", "confirmed")]
        assert entry["usable"] == 0
        [found] = entry["findings"]
        assert words in found["evidence"][0]
        assert found["fix"].endswith('pip install "cupy-cuda13x[ctk]>=14"`')


def test_only_the_worker_with_a_v100_is_told_that_it_is_too_old(stand_ins, no_pool):
    stand_ins("gpu", 'gpu name="Tesla V100" cc=7.0')
    report = pool.open("local", 2, gpus_per_worker=1).doctor()
    assert [entry["usable"] for entry in report.to_dict()["workers"]] == [1, 0]
    assert findings(report, 1)[-1]["cause"] == "gpu-too-old"
    assert 'uninstall -y cupy-cuda13x\n%pip install "cupy-cuda12x[ctk]>=14"' in str(report)


def test_a_worker_whose_context_is_dead_is_not_healthy(stand_ins, no_pool):
    def compute():
        import cupy

        ones = cupy.ones(1, "i1")
        if pool.spmd.rank == 1:
            with pytest.raises(Exception, match=r"(?i)illegal"):
                cupy.ElementwiseKernel("", "int8 y", "y = *(volatile char *)8")(ones).get()

    p = pool.open("local", 2)
    with contextlib.suppress(pool.SpmdError):  # the block may report the error too
        p.spmd(compute)
    report = p.doctor()
    assert findings(report, 0) == []
    found = only(report, 1)
    assert (found["cause"], len(found["gpus"])) == ("context-dead", 2)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in found["evidence"][0]
    assert found["fix"].endswith("\n%pool repair")
