"""The doctor through real pools. Where it gives a line to paste, the line is run."""

import ctypes
import os

import pytest

import pool
from pool._gpu.device import MASK
from tests.doctor.gpu.hosts import findings, only
from tests.support import Kernel

pytestmark = pytest.mark.usefixtures("no_pool")


def counts(report):
    return [(entry["usable"], entry["physical"]) for entry in report.to_dict()["workers"]]


def diagnosis(kernel):
    return kernel.value("__import__('pool').current().doctor().to_dict()['workers']")


def first_fix(kernel, cause):
    found = diagnosis(kernel)[0]["findings"][0]
    assert (found["cause"], found["confidence"]) == (cause, "confirmed")
    return found["fix"]


def assert_usable(kernel, count):
    assert [entry["usable"] for entry in diagnosis(kernel)] == [count, count]


def paste(kernel, fix):
    """Run the lines that follow a fix's words, as one cell."""
    _, cell = fix.split("Paste into a cell:\n")
    kernel.run(cell)


def test_one_worker_probes_for_its_host(machine, tmp_path):
    p = pool.open("local", 4)
    (tmp_path / "calls").unlink()
    assert "can use 2 of 2 GPUs. This notebook can use 2." in str(p.doctor())
    calls = (tmp_path / "calls").read_text().split()
    assert calls.count("nvmlInit") == 2  # once for the workers, once for the notebook
    assert not set(map(str, p.spmd(os.getpid).gather())) & set(calls)


def test_workers_that_choose_their_own_gpu(machine):
    def choose_first():
        os.environ[MASK] = "0"

    def start_cuda_then_choose_second():
        ctypes.CDLL("libcuda.so.1").cuInit(0)
        os.environ[MASK] = "1"

    p = pool.open("local", 2)
    p.spmd(choose_first)
    hidden, shared, *_ = findings(p.doctor())
    assert "set by code in this process" in hidden["evidence"][0]
    assert shared["summary"] == "workers 0-1 share GPU 0, and nothing runs on GPU 1"

    p.spmd(start_cuda_then_choose_second)
    assert findings(p.doctor())[0]["cause"] == "cvd-set-too-late"


def test_a_deep_check_of_exclusive_gpus_does_not_compete_with_itself(machine, tmp_path):
    machine("gpu mode=exclusive", "gpu mode=exclusive")
    report = pool.open("local", 2, gpus_per_worker=1).doctor(deep=True)
    assert counts(report) == [(1, 2), (1, 2)]
    assert report.ok
    assert "Each of those takes a context" in str(report)
    assert len(list(tmp_path.glob("GPU-*"))) == 2


def test_workers_survive_a_driver_that_crashes(machine):
    machine("gpu", "fault call=cuInit segv")
    p = pool.open("local", 2)
    assert only(p.doctor(), 1)["cause"] == "probe-crashed"
    assert p.spmd(lambda: 1).gather() == [1, 1]
    machine("gpu")
    assert only(p.doctor())["cause"] == "count-out-of-date"


def test_require_gpus_fails_with_the_diagnosis(machine, monkeypatch):
    monkeypatch.setenv(MASK, "0;1")
    with pytest.raises(pool.PoolError, match=r"(?s)require-gpus 2.*cvd-invalid-entry"):
        pool.open("local", 2, require_gpus=2)


def test_saved_facts_leave_out_the_pools_own_secrets(machine, tmp_path):
    p = pool.open("local", 1, env={"TOKEN": "hunter2", MASK: "0"}, setup=["export KEY=hunter2"])
    p.doctor().save(tmp_path / "facts.json")
    assert "hunter2" not in (tmp_path / "facts.json").read_text()


def test_a_fix_names_the_profile_and_repeats_none_of_its_secrets(machine, tmp_path, monkeypatch):
    profile = f'[profiles.own]\ngpus_per_worker = 1\nenv = {{TOKEN = "hunter2", {MASK} = "0,1,2"}}'
    (tmp_path / "pool.toml").write_text(profile)
    monkeypatch.setenv("POOL_CONFIG", str(tmp_path / "pool.toml"))
    machine("gpu", "gpu", "gpu", "gpu")
    text = str(pool.open("own", 2).doctor())
    assert "take gpus_per_worker out of the profile" in text
    assert f"take {MASK} out of the profile's env" in text
    assert "hunter2" not in text


def test_the_fix_for_a_mask_in_the_pools_options(machine, kernel):
    kernel.run(f"%pool open local 2 --env {MASK}=1")
    paste(kernel, first_fix(kernel, "cvd-subset"))
    assert_usable(kernel, 2)


def test_a_pasted_fix_keeps_the_other_options_and_shows_no_secret(machine, kernel):
    setup = """'export GREETING="it is `echo me`"'"""
    kernel.run("import pool; token = 'hunter' + '2 x'")
    options = f"--setup {setup} --seed 5 --name own --keep"
    kernel.run(f"%pool open local 1 --gpus-per-worker 1 {options} --env 'TOKEN={{token}}'")
    try:
        before = kernel.value("pool.current()._session.record.options")
        text = kernel.run("%pool doctor").text
        assert text.startswith("You asked for 1 GPU per worker and have it.")
        assert "hunter" not in text + kernel.value("pool.current().doctor()._repr_html_()")
        kernel.run(text.split("\n\n")[1])
        record = "pool.current()._session.record"
        assert kernel.value(f"{record}.options") == before | {"gpus_per_worker": 2}
        assert kernel.value(f"[{record}.name, {record}.keep]") == ["own", True]
        kernel.run("%%spmd\nimport os\nseen = [os.environ['TOKEN'], spmd.gpu_count()]")
        assert kernel.value("list(seen)") == [["hunter2 x", 2]]
    finally:
        kernel.run("%pool close")


def test_the_fix_for_a_mask_that_a_setup_line_sets(machine, kernel):
    kernel.run(f"%pool open local 2 --setup 'export {MASK}=1'")
    paste(kernel, first_fix(kernel, "cvd-subset"))
    assert_usable(kernel, 2)


def test_the_fixes_for_a_mask_that_the_notebook_inherits(machine, monkeypatch, tmp_path):
    monkeypatch.setenv(MASK, "1")
    with Kernel(tmp_path) as kernel:
        kernel.run("%load_ext pool")
        kernel.run(kernel.run("%pool doctor").text.split("\n\n")[1])
        assert "can use 2 of 2 GPUs" in kernel.run("%pool doctor").text
        kernel.run(f"%env {MASK}=1\n%pool open local 2")
        paste(kernel, first_fix(kernel, "cvd-subset"))
        assert_usable(kernel, 2)


def test_the_fix_for_workers_that_lost_the_drivers_folder(machine, kernel):
    kernel.run("%pool open local 2 --env LD_LIBRARY_PATH=/opt/lib")
    paste(kernel, first_fix(kernel, "driver-library-not-found"))
    assert_usable(kernel, 2)


@pytest.mark.cluster
@pytest.mark.usefixtures("gpuhost", "slurm")
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gpus-per-node 1", "cgroup-device-denied"),
        ("--nodes 2", "scheduler-no-gpu-requested"),
        ("--nodes 2 --gpus-per-worker 1", "cgroup-device-denied"),
    ],
)
def test_the_fix_for_a_slurm_grant(kernel, options, cause):
    kernel.run(f"%pool open cluster 2 {options} --time 17m")
    assert kernel.run("%pool doctor").text.startswith("You asked for")
    paste(kernel, first_fix(kernel, cause))
    assert_usable(kernel, 2)
    assert kernel.value("__import__('pool').current()._session.options.time") == 17 * 60
    kernel.run("%pool close")
