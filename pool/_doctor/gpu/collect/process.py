"""Facts that a process reads about itself. Nothing here starts CUDA or loads a GPU library."""

import contextlib
import ctypes
import difflib
import getpass
import os
import platform
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from pool._client.output import running_shell
from pool._common.machine import machine_id, soft_limit
from pool._doctor.gpu.facts import Cuda, CudaDevice, ProcessFacts, Surroundings
from pool._doctor.gpu.jobs import JOB_VARIABLES
from pool._gpu import context
from pool._gpu.assignment import ASSIGNED_MASK, EARLIER_MASK
from pool._gpu.device import MASK
from pool._gpu.discovery import remembered_gpus
from pool._gpu.probes import Nonsense, mapped_library
from pool._gpu.probes.bus import list_folder, read_text
from pool._gpu.probes.cuda import LIBRARY, CudaError, Driver

# Facts are saved and sent around, so no other variable's value is ever read into them.
VARIABLES = (
    *JOB_VARIABLES,
    EARLIER_MASK,
    "CUDA_DEVICE_ORDER",
    "CUDA_MPS_PIPE_DIRECTORY",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_VISIBLE_DEVICES",
    "OCL_ICD_VENDORS",
)
_LIST_OF_GPUS = re.compile(r"((\d{1,3}|(GPU|MIG)-[0-9a-f-]{1,36})(,|$))+")

T = TypeVar("T")


def describe() -> tuple[Surroundings, ProcessFacts]:
    """Read this process's surroundings, and the facts that are its alone."""
    return surroundings(), _process()


def surroundings() -> Surroundings:
    """Read all that decides what a probe from this process would find."""
    common = Surroundings(
        machine=machine_id(),
        platform=sys.platform,
        python=sys.executable,
        env={name: os.environ[name] for name in VARIABLES if name in os.environ},
        jupyterhub="JUPYTERHUB_USER" in os.environ,
        user=_user(),
    )
    if sys.platform != "linux":
        return common
    return msgspec.structs.replace(
        common,
        cgroup=_cgroup(),
        condor_job=_condor_job(),
        container=_container(),
        private_dev=_has_private_dev(),
        wsl="microsoft" in platform.release().lower(),
        uid=os.geteuid(),
        groups=tuple(sorted({os.getegid(), *os.getgroups()})),
        memory_limit=soft_limit("RLIMIT_AS"),
    )


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # a container's user may have no name
        return "unknown"


def _cgroup() -> str:
    rows = [line.split(":", 2) for line in (read_text("/proc/self/cgroup") or "").splitlines()]
    paths = {row[1]: row[2] for row in rows if len(row) == 3 and row[2] != "/"}
    return paths.get("devices") or paths.get("") or paths.get("name=systemd") or "/"


def _condor_job() -> str:
    ad = os.environ.get("_CONDOR_JOB_AD")
    found = re.search(r"(?m)^ClusterId = (\d+)$", (ad and read_text(ad)) or "")
    return found[1] if found else ""


def _container() -> str | None:
    signs = {
        "Kubernetes": "KUBERNETES_SERVICE_HOST" in os.environ,
        "Apptainer": os.path.isdir("/.singularity.d"),
        "Podman": os.path.exists("/run/.containerenv"),
        "Docker": os.path.exists("/.dockerenv"),
    }
    return next((name for name, seen in signs.items() if seen), None)


def _has_private_dev() -> bool:
    mounts = (read_text("/proc/self/mountinfo") or "").splitlines()
    kinds = [line.partition(" - ")[2] for line in mounts if line.split()[4] == "/dev"]
    return bool(kinds) and kinds[-1].startswith("tmpfs")


def _process() -> ProcessFacts:
    dask = sys.modules.get("dask") if "distributed" in sys.modules else None
    misspelt = tuple(sorted(filter(_resembles_mask, os.environ)))
    values = (os.environ.get(name, "") for name in misspelt)
    return ProcessFacts(
        pid=os.getpid(),
        mask=os.environ.get(MASK),
        start_mask=_start_mask(),
        assigned_mask=os.environ.get(ASSIGNED_MASK),
        earlier_mask=os.environ.get(EARLIER_MASK),
        misspelt=misspelt,
        meant_mask=next(filter(_LIST_OF_GPUS.fullmatch, values), None),
        in_notebook=hasattr(running_shell(), "kernel"),
        counted_none=remembered_gpus() == (),
        cuda_loaded=_loaded_driver() is not None,
        forked_from_cuda=_forked_from_cuda(),
        dask_monitor=bool(dask and dask.config.get("distributed.diagnostics.nvml", True)),
    )


def _start_mask() -> str | None:
    block = read_text("/proc/self/environ")
    if block is None:
        return os.environ.get(MASK)
    return dict(entry.partition("=")[::2] for entry in block.split("\0")).get(MASK)


def _resembles_mask(name: str) -> bool:
    # Longer names, such as LSF's CUDA_VISIBLE_DEVICES_ORIG, are other programs' own.
    if name == MASK or abs(len(name) - len(MASK)) > 2 or re.fullmatch(rf"{MASK}\d+", name):
        return False
    likeness = difflib.SequenceMatcher(None, name.upper(), MASK).ratio()
    return likeness > 0.92 or sorted(name.split("_")) == sorted(MASK.split("_"))


def _forked_from_cuda() -> bool:
    """Whether this is a fork, never replaced by exec, of a process that has started CUDA."""
    forked_without_exec = 0x40
    fields = (read_text("/proc/self/stat") or "").rpartition(")")[2].split()
    if len(fields) < 7 or not int(fields[6]) & forked_without_exec:
        return False
    folder = Path(f"/proc/{os.getppid()}/fd")
    for name in list_folder(str(folder)):
        with contextlib.suppress(OSError):
            if (folder / name).readlink().name == "nvidia-uvm":
                return True
    return False


def _loaded_driver() -> ctypes.CDLL | None:
    if sys.platform == "win32":
        return ctypes.CDLL(LIBRARY) if ctypes.WinDLL("kernel32").GetModuleHandleW(LIBRARY) else None
    if path := mapped_library("libcuda.so"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
    return None


def own_state() -> tuple[Cuda | None, str | None]:
    """This process's devices, and the error that has ended its context, if one has.

    No child can see these. Call this only after a child has listed the devices and survived.
    """
    own = _own_list()
    return own, _briefly(context.failure) if own and own.code != 3 else None


def _briefly(ask: Callable[[], T | None]) -> T | None:
    """Ask the driver, inside which another thread of the user's may be stuck, holding its lock."""
    answers: list[T | None] = []

    def run() -> None:
        with contextlib.suppress(Nonsense, AttributeError):  # a stub lacks some calls
            answers.append(ask())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(1)
    return answers[0] if answers else None


def _own_list() -> Cuda | None:
    """The devices that CUDA has already given this process; code 3 if it has not been started."""
    if not (library := _loaded_driver()):
        return None
    driver = Driver(library, lambda _: None)

    def ask() -> Cuda:
        try:
            devices = [driver.describe(handle) for handle in driver.handles()]
        except CudaError as error:
            return Cuda(call=error.call, code=error.code)
        return Cuda(devices=msgspec.convert(devices, tuple[CudaDevice, ...]))

    return _briefly(ask)
