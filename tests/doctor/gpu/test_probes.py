"""The real probes and rules, against the stand-in driver."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

from pool._config import Options
from pool._doctor.gpu import examine_here
from pool._doctor.gpu.cards import read_mask
from pool._doctor.gpu.examine import describe_node, examine_nodes
from pool._gpu.assignment import ASSIGNED_MASK
from pool._gpu.device import MASK
from pool._gpu.runner import ProbeRequest, run_probes
from tests.doctor.gpu.hosts import open_line
from tests.doctor.gpu.running import COMMAND, build_library, examine, examine_after, verdicts
from tests.support import is_running, until

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"


def here(deep=False):
    return examine_here(deep).to_dict()["workers"][0]


def calls(tmp_path):
    return [line.split() for line in (tmp_path / "calls").read_text().splitlines()]


def test_a_healthy_host_gets_one_line_and_no_context(machine, tmp_path):
    report = examine_here()
    assert str(report).endswith("can use 2 of 2 GPUs.")
    assert "\n" not in str(report)
    pids, names = zip(*calls(tmp_path), strict=True)
    assert "cuInit" in names
    assert not any("Ctx" in name for name in names)
    assert str(psutil.Process().pid) not in pids


def test_a_mask_is_confirmed_by_removing_it(machine, monkeypatch):
    monkeypatch.setenv(MASK, "1")
    entry = here()
    assert verdicts(entry) == [("cvd-subset", "confirmed")]
    assert entry["findings"][0]["gpus"] == [FIRST]


@pytest.mark.parametrize("masks", [["1,0", "0,1"], ["0", "1"]])
def test_a_pools_masks_may_be_numbers(machine, masks):
    envs = {rank: {MASK: mask, ASSIGNED_MASK: mask} for rank, mask in enumerate(masks)}
    options = Options(gpus_per_worker=1 if masks == ["0", "1"] else None)
    nodes = [describe_node(envs)]
    report = examine_nodes(lambda: nodes, {0: "a", 1: "a"}, options, open_line=open_line)
    assert report.ok
    assert "gpu-shared-while-idle" not in str(report)


def test_masks_are_read_as_the_driver_reads_them(machine):
    uuids = [f"GPU-{start}0000-0000-4000-8000-000000000000" for start in ("1111", "1122", "3333")]
    machine(*(f"gpu uuid={uuid}" for uuid in uuids))
    masks = ["2,1", "0,2,-1,1", "3", "all", '"0"', "0, 1", "0;1", "+2,-0", "0,,1", "0,1,0"]
    masks += ["0,9,0", "GPU-3,GPU-112", "GPU-11", "GPU-3,GPU-33", "GPU-3,0", "0,GPU-3", "GPU-"]
    answers = run_probes({mask: ProbeRequest("cuda", env={MASK: mask}) for mask in masks}, 60)
    for mask, answer in answers.items():
        listed = [uuids.index(device["uuid"]) for device in answer.get("devices", [])]
        assert list(read_mask(mask, [[uuid] for uuid in uuids]).places) == listed, mask


@pytest.mark.parametrize(
    ("fault", "usable", "words"),
    [
        ("call=cuInit segv", 0, "the CUDA driver crashed with SIGSEGV in cuInit"),
        ("call=cuDeviceGetCount count=-7", 0, "absurd count -7"),
        ("call=cuDeviceGetName gpu=1 segv", 0, "SIGSEGV in cuDeviceGetName"),
        ("call=nvmlInit segv", 2, "NVML crashed with SIGSEGV in nvmlInit"),
        ("call=nvmlDeviceGetCount count=0xdeadbeef", 2, "absurd count 3735928559"),
    ],
)
def test_a_broken_probe_is_a_finding_and_the_others_stand(machine, fault, usable, words):
    machine("gpu", "gpu", f"fault {fault}")
    entry = here()
    assert verdicts(entry) == [("probe-crashed", "confirmed")]
    assert words in entry["findings"][0]["summary"]
    assert (entry["physical"], entry["usable"]) == (2, usable)


def test_a_hung_probe_is_ended(machine, monkeypatch, tmp_path):
    machine("gpu", "gpu", "fault call=cuInit hang")
    monkeypatch.setenv("POOL_PROBE_TIMEOUT", "3")
    entry = here()
    assert entry["findings"][0]["summary"] == "the CUDA driver hung for 3 s in cuInit"
    assert (entry["physical"], entry["usable"]) == (2, 0)
    assert not any(psutil.pid_exists(int(pid)) for pid, _ in calls(tmp_path))


def test_a_hung_probe_dies_with_the_process_that_started_it(machine, tmp_path):
    machine("gpu", "fault call=cuInit hang")
    (tmp_path / "calls").touch()
    with subprocess.Popen(COMMAND, env=os.environ | {"POOL_PROBE_TIMEOUT": "100"}) as doctor:
        try:
            until(lambda: "cuInit" in (tmp_path / "calls").read_text(), "the probe to hang")
            [probe] = [
                psutil.Process(int(pid)) for pid, name in calls(tmp_path) if name == "cuInit"
            ]
        finally:
            doctor.kill()
    until(lambda: not is_running(probe), "the probe to end")


def test_junk_among_a_probes_answers_is_reported_and_skipped(machine, monkeypatch, tmp_path):
    source = r"""
        #include <unistd.h>
        void *clGetExtensionFunctionAddress(const char *name) {
            for (int i = 0; i < 20000; i++) write(1, "\x1b[2J\xff{[junk", 11);
            return 0;
        }"""
    monkeypatch.setenv("OCL_ICD_VENDORS", str(build_library(source, tmp_path / "libnvidia-x.so")))
    entry = here()
    [junk] = [found for found in entry["findings"] if found["cause"] == "probe-crashed"]
    assert "junk" in junk["evidence"][0]
    assert len(junk["evidence"][0]) < 300
    assert entry["usable"] == 2


@pytest.mark.parametrize(
    ("lines", "cause", "lost"),
    [
        (["fault call=cuInit error=802"], "fabric-not-ready", 2),
        (["fault call=cuInit error=999"], "uvm-unavailable", 2),
        (["fault call=cuInit error=805"], "mps-unreachable", 2),
        (["fault call=cuInit error=12345"], "unexplained", 2),
        (["fault call=nvmlInit error=18"], "driver-version-mismatch", 0),
        (["gpu lost=1"], "gpu-lost", 1),
        (["gpu mig=on"], "mig-no-instances", 1),
        (["gpu mode=prohibited"], "compute-prohibited", 1),
        (["fault call=nvmlDeviceGetName gpu=1 error=999"], None, 0),
    ],
)
def test_error_codes_and_modes(machine, lines, cause, lost):
    machine("gpu", "gpu", *lines)
    entry = here()
    assert [found["cause"] for found in entry["findings"]] == ([cause] if cause else [])
    assert entry["physical"] - entry["usable"] == lost


def test_an_older_driver_still_tells_tcc_from_wddm(machine):
    machine("gpu model=tcc", "gpu model=wddm", "gpu")
    devices = run_probes({"nvml": ProbeRequest("nvml")}, 60)["nvml"]["devices"]
    assert [device["model"] for device in devices] == ["TCC", "WDDM", None]


def test_gpus_that_nothing_can_count_are_not_called_absent(machine):
    machine("gpu", "fault call=cuInit error=803", "fault call=nvmlInit error=18")
    report = examine_here()
    assert "could not count" in str(report)
    assert "driver-version-mismatch" in str(report)
    assert not report.ok


def test_mig_hides_whole_gpus_and_the_fix_brings_them_back(machine, monkeypatch):
    machine("gpu", "gpu", "mig", "mig")
    entry = here()
    assert verdicts(entry) == [("mig-hides-others", "confirmed"), ("mig-one-instance", "likely")]
    assert entry["findings"][0]["gpus"] == [FIRST]
    monkeypatch.setenv(MASK, entry["findings"][0]["fix"].partition(f"{MASK}=")[2][:40])
    assert [(f["cause"], f["gpus"]) for f in here()["findings"]] == [("cvd-subset", [SECOND])]


def test_a_faster_card_comes_first_for_cuda(machine, monkeypatch):
    machine("gpu", "gpu speed=9")
    monkeypatch.setenv(MASK, "0")
    assert ("device-order-mismatch", "confirmed") in verdicts(here())
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert verdicts(here()) == [("cvd-subset", "confirmed")]


def test_an_exclusive_gpu_is_confirmed_busy_only_by_a_deep_check(machine):
    machine("gpu", "gpu mode=exclusive")
    hold = (
        "import ctypes as c; cuda = c.CDLL('libcuda.so.1'); cuda.cuInit(0);"
        "print(cuda.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 1), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as holder:
        assert holder.stdout.readline() == b"0\n"
        assert verdicts(here()) == [("exclusive-mode-busy", "likely")]
        entry = here(deep=True)
    assert entry["findings"][0]["confidence"] == "confirmed"
    assert f"process {holder.pid} has it" in entry["findings"][0]["summary"]
    assert here(deep=True)["usable"] == 2


@pytest.mark.parametrize(("granted", "touched"), [("1", ["fa000001"]), (None, [])])
def test_a_deep_check_spares_gpus_that_the_job_was_not_granted(
    machine, monkeypatch, tmp_path, granted, touched
):
    monkeypatch.setenv("SLURM_JOB_ID", "17")
    monkeypatch.setenv(MASK, "0,1")  # as if a job script had widened it
    if granted:
        monkeypatch.setenv("SLURM_JOB_GPUS", granted)
    report = examine_here(deep=True)
    assert [context.name[4:12] for context in tmp_path.glob("GPU-*")] == touched
    assert "No context was tried on GPU" in str(report)


def test_a_library_in_front_of_the_driver_is_proved_by_removing_it(
    machine, monkeypatch, tmp_path, driver_folder
):
    source = "int cuInit(int flags) { return 804; } int cuDriverGetVersion(int *v) { return 1; }"
    compat = build_library(source, tmp_path / "compat/libcuda.so.1").parent
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{compat}:{driver_folder}")
    entry = here()
    assert verdicts(entry) == [("compat-unsupported", "confirmed")]
    assert f"`export LD_LIBRARY_PATH={driver_folder}`" in entry["findings"][0]["fix"]


def test_nvml_without_the_cuda_library(machine, monkeypatch, tmp_path, driver_folder):
    shutil.copy(driver_folder / "libnvidia-ml.so.1", tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.delenv("NVIDIA_DRIVER_CAPABILITIES", raising=False)
    assert verdicts(here()) == [("driver-library-not-found", "likely")]


def test_a_mask_set_after_cuda_started(machine):
    late = f"ctypes.CDLL('libcuda.so.1').cuInit(0); os.environ['{MASK}'] = '0,1'"
    entry = examine_after(late, **{MASK: "0"})
    assert verdicts(entry) == [("cvd-set-too-late", "confirmed")]
    assert entry["findings"][0]["gpus"] == [SECOND]


def test_the_doctor_does_not_start_a_driver_that_is_only_loaded(machine, tmp_path):
    entry = examine_after(
        f"ctypes.CDLL('libcuda.so.1'); open('{tmp_path}/%d.me' % os.getpid(), 'w')"
    )
    [me] = tmp_path.glob("*.me")
    assert [name for pid, name in calls(tmp_path) if pid == me.stem] == ["cuDeviceGetCount"]
    assert entry["findings"] == []


def test_an_empty_mask_beside_a_misspelt_one_is_given_its_value(machine, monkeypatch):
    monkeypatch.setenv(MASK, "")
    monkeypatch.setenv("CUDA_VISABLE_DEVICES", "1")
    empty, misspelt = examine()["findings"]
    assert (empty["cause"], misspelt["cause"]) == ("cvd-empty", "cvd-name-misspelt")
    assert f"`export {MASK}=1`" in empty["fix"]

    monkeypatch.setenv("CUDA_VISABLE_DEVICES", "hunter2")
    report = examine_here()
    assert "Do not remove it" in str(report)
    assert "hunter2" not in repr(report._snapshot)


def test_only_real_misspellings_of_the_mask_are_reported(machine, monkeypatch):
    wrong = ["CUDA_DEVICES_VISIBLE", "CUDA_VISABLE_DEVICES", "CUDA_VISIBLE_DEVICE", MASK.lower()]
    right = [
        "HIP_VISIBLE_DEVICES",
        "NVIDIA_VISIBLE_DEVICES",
        "MUSA_VISIBLE_DEVICES",
        f"{MASK}_ORIG",
    ]
    for name in wrong + right:
        monkeypatch.setenv(name, "0")
    assert [found["summary"].split()[0] for found in here()["findings"]] == wrong
