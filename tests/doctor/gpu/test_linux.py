"""The real kernel, Slurm, CUDA stub, CuPy and OpenCL, around the stand-in GPUs."""

import os
import shlex
from pathlib import Path

import pytest

from tests.doctor.gpu.running import build_library, examine, examine_after, run, verdicts

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("gpuhost")]

FIRST, SECOND = "0000:3b:00.0", "0000:af:00.0"
CUPY = Path(__file__).parents[3] / ".venv-cupy/lib"  # from testbed/prepare-cupy.sh
PRIVATE_DEV = "mount -t tmpfs tmpfs /dev; mknod /dev/null c 1 3; mknod /dev/urandom c 1 9"


def after(script):
    """Change the mounts for the doctor alone."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


@pytest.fixture
def service():
    """A cgroup like the one that systemd makes for a service."""
    folder = Path(f"/sys/fs/cgroup/devices/pool-test-{os.getpid()}.service")
    folder.mkdir()
    yield folder
    folder.rmdir()


def test_every_layer_passes_on_a_healthy_host():
    assert run().stdout.endswith("can use 2 of 2 GPUs.\n")
    lines = run(CUDA_VISIBLE_DEVICES="0").stdout.splitlines()
    assert [line.split()[-6:] for line in lines if "0000:" in line] == [
        ["ok"] * 6,
        ["ok"] * 5 + ["LOST"],
    ]


def test_slurm_fences_off_the_gpu_that_it_did_not_grant(slurm):
    entry = examine(before=["srun", "--gres=gpu:1"])
    [found] = entry["findings"]
    assert verdicts(entry) == [("cgroup-device-denied", "confirmed")]
    assert (entry["physical"], entry["usable"], found["gpus"]) == (2, 1, [SECOND])
    assert "cgroup does not let it open /dev/nvidia1" in found["evidence"][0]
    assert examine(before=["srun", found["fix"].split("`")[1]])["usable"] == 2


def test_a_slurm_job_without_gpus(slurm):
    assert verdicts(examine(before=["srun"])) == [("scheduler-no-gpu-requested", "confirmed")]


def test_slurm_binds_a_task_to_one_of_the_jobs_gpus(slurm):
    second_task = ["sh", "-c", '[ "$SLURM_PROCID" = 0 ] || exec "$@"', "sh"]
    entry = examine(before=["srun", "-N1", "-n2", "--gpus-per-task=1", *second_task])
    assert verdicts(entry) == [("scheduler-task-binding", "confirmed")]


def test_a_service_with_a_private_dev(service):
    entry = examine(before=after(f"echo $$ >{service}/tasks; {PRIVATE_DEV}"))
    assert verdicts(entry) == [("service-private-devices", "confirmed")]
    assert entry["findings"][0]["gpus"] == [FIRST, SECOND]


def test_a_service_with_a_device_policy(service):
    device = os.stat("/dev/nvidia0").st_rdev
    (service / "devices.deny").write_text(f"c {os.major(device)}:{os.minor(device)} rw")
    entry = examine(before=after(f"echo $$ >{service}/tasks"))
    assert verdicts(entry) == [("service-device-policy", "confirmed")]
    assert entry["findings"][0]["gpus"] == [FIRST]


def test_a_container_with_one_gpu_and_the_hosts_index_in_its_mask():
    second_only = f"{PRIVATE_DEV}; mknod /dev/nvidiactl c 1 3; mknod /dev/nvidia1 c 1 8"
    entry = examine(
        before=after(second_only), KUBERNETES_SERVICE_HOST="-", CUDA_VISIBLE_DEVICES="1"
    )
    assert {found["cause"]: found["gpus"] for found in entry["findings"]} == {
        "container-subset": [FIRST],
        "cvd-stale-index": [SECOND],
    }


def test_a_device_file_that_an_ordinary_user_may_not_open():
    closed = "mount -t tmpfs tmpfs /mnt; mknod -m 660 /mnt/gpu c 1 8; chgrp 44 /mnt/gpu"
    closed += "; mount --bind /mnt/gpu /dev/nvidia1"
    # The capability lets the user read a checkout under /root, and write nothing.
    user = ["setpriv", "--reuid=65534", "--regid=65534"]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    entry = examine(before=[*after(closed), *user, "--clear-groups"])
    assert verdicts(entry) == [("device-permission", "confirmed")]
    assert "add this user to the group video (44)" in entry["findings"][0]["fix"]
    assert examine(before=[*after(closed), *user, "--groups=44"])["usable"] == 2


def test_a_gpu_that_belongs_to_another_driver():
    slot = f"/sys/bus/pci/devices/{SECOND}"
    script = f"mount -t tmpfs tmpfs {slot}; echo 0x10de >{slot}/vendor; echo 0x030200 >{slot}/class"
    script += f"; ln -s ../../drivers/vfio-pci {slot}/driver"
    script += f"; {PRIVATE_DEV}; mknod /dev/nvidiactl c 1 3; mknod /dev/nvidia0 c 1 7"
    assert verdicts(examine(before=after(script))) == [("other-driver-bound", "confirmed")]


def test_a_fork_of_a_process_that_started_cuda():
    fork = "if os.fork(): os.wait(); sys.exit()"
    started = examine_after(f"ctypes.CDLL('libcuda.so.1').cuInit(0)\n{fork}")
    assert verdicts(started) == [("fork-after-init", "confirmed")]
    assert examine_after(f"ctypes.CDLL('libcuda.so.1')\n{fork}")["findings"] == []


def test_the_toolkits_stub_library(prepared, tmp_path):
    [stub] = prepared.glob("toolkit/**/stubs/libcuda.so")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    entry = examine(LD_LIBRARY_PATH=f"{tmp_path}:{os.environ['LD_LIBRARY_PATH']}")
    assert verdicts(entry) == [("stub-library", "confirmed")]
    assert "error 34" in entry["findings"][0]["evidence"][0]
    name, _, value = shlex.split(entry["findings"][0]["fix"].split("`")[1])[1].partition("=")
    assert examine(**{name: value})["usable"] == 2


def test_cupy_for_a_newer_cuda_than_the_drivers(tmp_path):
    older = Path(os.environ["FAKEGPU_MACHINE"]).read_text().replace("cuda=13000", "cuda=12040")
    (tmp_path / "machine.txt").write_text(older)
    entry = examine(PYTHONPATH=str(CUPY), FAKEGPU_MACHINE=str(tmp_path / "machine.txt"))
    assert verdicts(entry) == [("runtime-newer-than-driver", "confirmed")]
    assert "cudaErrorInsufficientDriver" in entry["findings"][0]["evidence"][0]
    assert "cupy-cuda12x[ctk]" in entry["findings"][0]["fix"]


BAD_VENDOR = """
static int list(unsigned room, void **platforms, unsigned *count) {{ {} return 0; }}
void *clGetExtensionFunctionAddress(const char *name) {{ return list; }}
"""


def test_real_opencl_beside_vendors_that_crash_lie_or_are_missing(tmp_path):
    (tmp_path / "pocl.icd").write_text(Path("/etc/OpenCL/vendors/pocl.icd").read_text())
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    for name, body in {"crash": "*(volatile int *)0 = 1;", "lie": "*count = 1 << 30;"}.items():
        library = build_library(BAD_VENDOR.format(body), tmp_path / f"lib{name}.so")
        (tmp_path / f"{name}.icd").write_text(str(library))
    result = run(OCL_ICD_VENDORS=str(tmp_path))
    assert result.returncode == 0
    assert "can use 2 of 2 GPUs" in result.stdout
    assert "libcrash.so crashed with SIGSEGV in clGetPlatformIDs" in result.stdout
    assert "liblie.so returned the absurd count 1073741824" in result.stdout
    assert "libnvidia-opencl.so.1 does not load" in result.stdout
    assert any(f"OpenCL lists {driver}-" in result.stdout for driver in ("pthread", "cpu"))
