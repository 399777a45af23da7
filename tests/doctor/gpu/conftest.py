import os
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import pytest

from pool._gpu import discovery
from pool._gpu.probes.bus import gpu_addresses
from tests.cluster.conftest import slurm  # noqa: F401

TESTBED = Path(__file__).parents[2] / "testbed"


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    """The stand-in libcuda and NVML, built."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("the stand-in driver needs Linux and gcc")
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["sh", TESTBED / "fakedriver/build.sh", folder], check=True, timeout=100)
    return folder


@pytest.fixture
def machine(driver_folder, tmp_path, monkeypatch):
    """Describe the GPUs that child processes will find. See testbed/fakedriver/README.md."""
    if gpu_addresses():
        pytest.skip("this host's own GPUs would mix with the stand-ins")
    monkeypatch.setattr(discovery, "_visible", {})  # the last machine's count
    for name in list(os.environ):
        if name.startswith(("CUDA_", "SLURM_", "POOL_GPUS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_folder))
    monkeypatch.setenv("FAKEGPU_MACHINE", str(tmp_path / "machine.txt"))

    def describe(*lines):
        settings = f"driver state={tmp_path} trace={tmp_path}/calls"
        (tmp_path / "machine.txt").write_text("\n".join([settings, *lines]))

    describe("gpu", "gpu")
    # The doctor reports on this setting, which depends on the tests that came before.
    with dask.config.set({"distributed.diagnostics.nvml": False}):
        yield describe


@pytest.fixture
def gpuhost():
    """The host with two stand-in GPUs, in which `make test-cluster` runs the tests."""
    if "TESTBED_GPU_FILES" not in os.environ or len(gpu_addresses()) != 2:
        pytest.fail("The testbed is not up. Run `make test-cluster` as root.")


@pytest.fixture
def prepared():
    """The folder that testbed/prepare-doctor.sh fills."""
    folder = Path(os.environ.get("TESTBED_DIR", "/var/tmp/pool-testbed")) / "doctor"
    if not (folder / ".complete").exists():
        pytest.fail("tests/testbed/prepare-doctor.sh has not run. Run `make test-cluster` as root.")
    return folder
