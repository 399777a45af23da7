"""The probes against a real NVIDIA driver. These skip on a host without a usable GPU.

They settle what the stand-in driver can only assume. `nvidia-smi` is the independent witness.
"""

import os
import shutil
import subprocess

import pytest

from pool._doctor.gpu import examine_here
from pool._doctor.gpu.cards import read_mask
from pool._gpu import assign, inventory
from pool._gpu.device import MASK
from pool._gpu.probes import pci_address
from pool._gpu.runner import ProbeRequest, run_probe


@pytest.fixture(scope="module")
def gpus():
    if "FAKEGPU_MACHINE" in os.environ or not shutil.which("nvidia-smi"):
        pytest.skip("needs a real NVIDIA driver")
    found = inventory()
    assert found.problem is None
    if not found.gpus or found.gpus[0].uuid.startswith("MIG-"):
        pytest.skip("needs a whole GPU that CUDA can use")
    return found.gpus


def smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return [[cell.strip() for cell in line.split(",")] for line in output.splitlines()]


def listed(mask):
    answer = run_probe(ProbeRequest("cuda", env={MASK: mask}), 60)
    assert "trouble" not in answer
    return [device["uuid"] for device in answer.get("devices", [])]


def test_cuda_and_nvml_name_the_gpus_as_nvidia_smi_does(gpus):
    rows = {uuid: pci_address(pci) for uuid, pci in smi("--query-gpu=uuid,pci.bus_id")}
    assert {gpu.uuid: gpu.pci for gpu in gpus}.items() <= rows.items()
    devices = run_probe(ProbeRequest("nvml"), 60)["devices"]
    assert {device["uuid"]: device["pci"] for device in devices} == rows


def test_each_worker_gets_the_gpus_that_it_was_assigned(gpus):
    for share in assign(inventory(), min(len(gpus), 2), None):
        assert listed(share.env[MASK]) == [gpu.uuid for gpu in share.gpus]


@pytest.mark.parametrize("mask", ["-1", "all", "0,", "0,99,0", "0,0", "0-1", " 0", '"0"', "GPU-"])
def test_masks_are_read_as_the_driver_reads_them(gpus, mask):
    every = listed(None)
    places = read_mask(mask, [[uuid] for uuid in every]).places
    assert listed(mask) == [every[place] for place in places]


def test_the_doctor_accounts_for_every_gpu(gpus):
    [entry] = examine_here(deep=True).to_dict()["workers"]
    assert entry["usable"] == len(gpus)
    assert not {"unexplained", "probe-crashed"} & {found["cause"] for found in entry["findings"]}


def test_a_mask_that_hides_everything_is_confirmed(gpus, monkeypatch):
    monkeypatch.setenv(MASK, "-1")
    [entry] = examine_here().to_dict()["workers"]
    assert entry["usable"] == 0
    assert ("cvd-empty", "confirmed") in [(f["cause"], f["confidence"]) for f in entry["findings"]]
