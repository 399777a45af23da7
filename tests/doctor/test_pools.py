"""The doctor through real pools. Where it gives a line to paste, the line is run."""

import ctypes
import os

import pytest

import pool
from pool._gpu.device import MASK
from tests.doctor.hosts import findings, only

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
    """Run the `%pool` lines at the end of a fix."""
    for line in fix[fix.index("%pool") :].split(", then "):
        kernel.run(line)


def test_one_worker_probes_for_its_host(machine, tmp_path):
    p = pool.open("local", 4)
    (tmp_path / "calls").unlink()
    assert str(p.doctor()).endswith("can use 2 of 2 GPUs. This notebook can use 2.")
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
    hidden, shared = findings(p.doctor())
    assert "set by code in this process" in hidden["evidence"][0]
    assert shared["summary"] == "workers 0-1 share GPU 0, and nothing runs on GPU 1"

    p.spmd(start_cuda_then_choose_second)
    assert findings(p.doctor())[0]["cause"] == "cvd-set-too-late"


def test_a_deep_check_of_exclusive_gpus_does_not_compete_with_itself(machine, tmp_path):
    machine("gpu mode=exclusive", "gpu mode=exclusive")
    report = pool.open("local", 2, gpus_per_worker=1).doctor(deep=True)
    assert counts(report) == [(1, 2), (1, 2)]
    assert "\n" not in str(report)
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
    profile = f'[profiles.own]\ngpus_per_worker = 1\nenv = {{TOKEN = "hunter2", {MASK} = "0,1"}}'
    (tmp_path / "pool.toml").write_text(profile)
    monkeypatch.setenv("POOL_CONFIG", str(tmp_path / "pool.toml"))
    machine("gpu", "gpu", "gpu")
    text = str(pool.open("own", 1).doctor())
    assert "take gpus_per_worker out of the profile" in text
    assert f"take {MASK} out of the profile's env" in text
    assert "hunter2" not in text


def test_the_fix_for_a_mask_in_the_pools_options(machine, kernel):
    kernel.run(f"%pool open local 2 --env {MASK}=1")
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
    kernel.run(f"%pool open cluster 2 {options}")
    paste(kernel, first_fix(kernel, cause))
    assert_usable(kernel, 2)
    kernel.run("%pool close")
