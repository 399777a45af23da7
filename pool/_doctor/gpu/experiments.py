"""Ways to list the GPUs again with one suspect removed. Each only lists, and drops the mask too."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from pool._doctor.gpu.facts import MPS_ERRORS, ExperimentName, Survey
from pool._gpu.device import MASK
from pool._gpu.runner import Request

WSL_FOLDER = "/usr/lib/wsl/lib"
_PATH, _PIPES = "LD_LIBRARY_PATH", "CUDA_MPS_PIPE_DIRECTORY"
# Where container runtimes and distributions put the driver, outside the loader's own search.
_DRIVER_FOLDERS = (
    WSL_FOLDER,
    "/usr/local/nvidia/lib64",
    "/.singularity.d/libs",
    "/run/opengl-driver/lib",
    "/usr/lib64/nvidia",
    "/usr/lib/x86_64-linux-gnu/nvidia/current",
)


@dataclass(frozen=True)
class ExperimentPlan:
    request: Request
    setting: str = ""


def mps_pipes() -> str | None:
    folder = os.environ.get(_PIPES, "/tmp/nvidia-mps")
    return folder if os.path.exists(f"{folder}/control") else None


def plan(survey: Survey, hints: Sequence[str]) -> dict[ExperimentName, ExperimentPlan]:
    if sys.platform != "linux":
        return {}
    cuda, gpus = survey.unmasked, survey.nvml.devices
    trials: dict[ExperimentName, ExperimentPlan] = {}
    if not cuda.listed and not cuda.hung and (path := _other_path(survey, hints)) is not None:
        trials["other-library"] = ExperimentPlan(
            Request("cuda", env={MASK: None, _PATH: path}), path
        )
    mps_involved = survey.mps_pipes or cuda.code in MPS_ERRORS
    if mps_involved and len(cuda.listed) < max(len(gpus), 1):
        trials["no-mps"] = ExperimentPlan(Request("cuda", env={MASK: None, _PIPES: os.devnull}))
    if cuda.code == 2:
        lifted = Request("cuda", {"lift_memory_limit": True}, {MASK: None})
        trials["no-memory-limit"] = ExperimentPlan(lifted)
    whole = ",".join(gpu.uuid for gpu in gpus if gpu.uuid and not gpu.mig)
    if whole and any(gpu.instances for gpu in gpus) and not cuda.hung:
        trials["whole-gpus"] = ExperimentPlan(Request("cuda", env={MASK: whole}), whole)
    return trials


def _other_path(survey: Survey, hints: Sequence[str]) -> str | None:
    """A library path that would load another libcuda than the one that failed, if there is one."""
    failed = survey.unmasked.library
    before = [folder for folder in os.environ.get(_PATH, "").split(":") if folder]
    after = [folder for folder in before if not failed or _driver_in(folder) != failed]
    if not any(map(_driver_in, after)):
        beside_nvml = [os.path.dirname(survey.nvml.library)] if survey.nvml.library else []
        spares = (*hints, *_DRIVER_FOLDERS, *beside_nvml)
        # Dropping a folder is the smaller change, where the system has a driver of its own.
        if after == before or survey.wsl_driver:
            after = [f for f in spares if _driver_in(f) not in (None, failed)][:1] + after
    return None if after == before else ":".join(after)


def _driver_in(folder: str) -> str | None:
    path = os.path.join(folder, "libcuda.so.1")
    return os.path.realpath(path) if os.path.exists(path) else None
