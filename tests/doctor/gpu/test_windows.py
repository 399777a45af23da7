"""The Windows probes, run by Windows Python under Wine."""

import os
import time
from pathlib import Path

import pytest

from pool._doctor.gpu import Report
from pool._doctor.gpu.facts import GpuSnapshot
from pool._doctor.gpu.report import read_facts
from tests.doctor.gpu.hosts import change
from tests.wine import windows_path

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(240)]


@pytest.fixture(scope="module")
def desktop(wine, tmp_path_factory):
    path = tmp_path_factory.mktemp("desktop") / "facts.json"
    printed = wine("winpy", "-m", "pool", "doctor", "--deep", "--save", windows_path(path))
    return printed, read_facts(path).workers[0]


def test_direct3d_works_on_the_desktop(desktop):
    printed, facts = desktop
    assert printed.strip().endswith("the host has no NVIDIA GPU.")
    windows = facts.survey.windows
    assert (windows.trouble, windows.station, windows.desktop) == (None, "WinSta0", True)
    assert windows.release.startswith("10.0.")
    assert {version: api.works for version, api in facts.survey.direct3d.items()} == {
        9: True,
        11: True,
    }
    assert "nvcuda.dll" in facts.cuda.load_error


def test_direct3d_fails_in_a_service(wine, desktop, tmp_path):
    path, name = tmp_path / "facts.json", f"doctor{os.getpid()}"
    python = wine("winpy", "-c", "import sys; print(sys.executable)").strip()
    service = windows_path(Path(__file__).with_name("wine_service.py"))
    wine("wine", "sc", "create", name, "binpath=", f'"{python}" "{service}" "{windows_path(path)}"')
    try:
        wine("wine", "net", "start", name)
        deadline = time.monotonic() + 90
        while not path.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        wine("wine", "sc", "delete", name)
    assert path.read_text().startswith("{"), path.read_text()
    facts = read_facts(path).workers[0]
    assert facts.survey.windows.desktop is False

    report = Report(GpuSnapshot(workers=(change(facts, rank=0),), notebook=desktop[1]))
    [found] = [
        f for f in report.to_dict()["workers"][0]["findings"] if f["cause"] != "no-gpu-on-host"
    ]
    assert (found["cause"], found["confidence"]) == ("direct3d-no-desktop", "confirmed")
    assert "Direct3D 9 and 11" in found["summary"]
    assert "a Windows service" in str(report)


def test_a_registered_opencl_driver_is_probed(wine, tmp_path):
    key = r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors"
    wine("wine", "reg", "add", key, "/v", r"C:\absent.dll", "/t", "REG_DWORD", "/d", "0", "/f")
    try:
        wine("winpy", "-m", "pool", "doctor", "--save", windows_path(tmp_path / "facts.json"))
    finally:
        wine("wine", "reg", "delete", key, "/f")
    [vendor] = read_facts(tmp_path / "facts.json").workers[0].survey.opencl.vendors
    assert "absent.dll" in vendor.load_error
