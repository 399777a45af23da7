"""The wrong libcuda, or none."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import ask_admin, set_variable
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding
from pool._doctor.gpu.collect.survey import WSL_FOLDER
from pool._doctor.gpu.evidence import cuda_says, library_is, nvml_says, proof

_PATH = "LD_LIBRARY_PATH"


def _wrong_library(
    case: Case,
    cause: str,
    summary: str,
    *evidence: str | None,
    fix: Fix | str,
    certain: bool = False,
) -> GpuFinding:
    """Make a finding about the driver library.

    `fix` is for when no other library path was shown to work.
    """
    cards, cuda = case.missing_from_cuda(), case.survey.unmasked
    trial = case.survey.experiments.get("other-library")
    path = trial.setting if trial else ""
    cured = proof(case, "other-library", f"with {_PATH}={path!r}", cards)
    if cured:
        fix = set_variable(case, _PATH, path)
        if case.place.jupyterhub and cause == "driver-library-not-found":
            fix += f". JupyterHub passes it on only if Spawner.env_keep lists {_PATH}"
    return finding(
        cause,
        summary,
        cuda_says(cuda),
        library_is(cuda),
        *evidence,
        cured,
        fix=fix,
        confirmed=cured or certain,
        cards=cards,
        lost_at=Layer.CUDA,
    )


def _folders(case: Case) -> tuple[str, ...]:
    return PurePosixPath(case.survey.unmasked.library or "").parent.parts


def not_found(case: Case) -> Iterator[GpuFinding]:
    if not case.survey.unmasked.load_error or not case.missing_from_cuda():
        return
    offered = case.env.get("NVIDIA_DRIVER_CAPABILITIES")
    lacks_compute = offered is not None and not {"compute", "all"} & set(offered.split(","))
    if case.place.container and lacks_compute and case.survey.nvml.devices:
        yield _wrong_library(
            case,
            "container-no-compute",
            "the container was given the GPU, but not the driver's compute libraries",
            f"NVIDIA_DRIVER_CAPABILITIES is {offered!r}",
            fix="start the container with `NVIDIA_DRIVER_CAPABILITIES=compute,utility`",
            certain=True,
        )
    elif case.place.container == "Apptainer" and not case.restored_by("other-library"):
        # Apptainer shares the host's /dev, so only the libraries are missing.
        summary = "the container was started without the host's GPU libraries"
        yield _wrong_library(case, "container-no-gpu", summary, fix="start it with `--nv`")
    else:
        problem = "CUDA's driver library cannot be found"
        request = "install the driver's libraries, or say which folder holds them"
        theirs = case.notebook.env.get(_PATH) if case.notebook else case.env.get(_PATH)
        differs = theirs != case.env.get(_PATH)
        yield _wrong_library(
            case,
            "driver-library-not-found",
            problem,
            f"{_PATH} is {case.env.get(_PATH)!r} here and {theirs!r} in the notebook" * differs,
            fix=ask_admin(case, case.missing_from_cuda(), problem, request),
        )


def stub(case: Case) -> Iterator[GpuFinding]:
    cuda = case.survey.unmasked
    if (cuda.code == 34 or (cuda.code and "stubs" in _folders(case))) and case.missing_from_cuda():
        yield _wrong_library(
            case,
            "stub-library",
            "the CUDA toolkit's stub library stands in front of the real driver",
            fix=f"take the stub's folder out of {_PATH}, LD_PRELOAD and /etc/ld.so.conf.d. "
            "It is only for linking",
        )


def wsl_shadowed(case: Case) -> Iterator[GpuFinding]:
    library = case.survey.unmasked.library
    foreign = library and not library.startswith(str(PurePosixPath(WSL_FOLDER).parent))
    if case.place.wsl and foreign and case.survey.unmasked.code and case.missing_from_cuda():
        yield _wrong_library(
            case,
            "wsl-library-shadowed",
            "a Linux driver library hides the one that Windows gives to WSL",
            fix="remove NVIDIA's Linux driver packages from this distribution; keep the toolkit",
        )


def version_mismatch(case: Case) -> Iterator[GpuFinding]:
    survey = case.survey
    suffix = re.search(
        r"\.so\.(\d+\.[\d.]+)$", survey.unmasked.library or survey.nvml.library or ""
    )
    module, library = survey.kernel.version, suffix[1] if suffix else None
    differ = bool(module and library and module != library)
    versions = f"the kernel module is version {module}, and the library {library}" * differ
    problem = "the driver's libraries and its kernel module are of different versions"
    request = "reboot, or reload the module. This usually follows a driver update"
    code, cards = survey.unmasked.code, case.missing_from_cuda()
    is_compat = code == 804 and "compat" in _folders(case)
    if cards and code and not is_compat and (code == 803 or survey.nvml.code == 18):
        yield _wrong_library(
            case,
            "driver-version-mismatch",
            problem,
            nvml_says(case),
            versions,
            fix=ask_admin(case, cards, problem, request),
            certain=differ or (code == 803 and survey.nvml.code == 18),
        )
    elif survey.nvml.code == 18:
        yield finding(
            "driver-version-mismatch",
            "nvidia-smi and other NVML programs fail here: their library is of another version",
            nvml_says(case),
            fix=ask_admin(case, [], problem, request),
            confirmed=True,
        )


def compat(case: Case) -> Iterator[GpuFinding]:
    if case.survey.unmasked.code == 804 and (cards := case.missing_from_cuda()):
        problem = "a forward-compatibility libcuda is in use, which this GPU does not support"
        update = ask_admin(case, cards, problem, "update the driver")
        yield _wrong_library(
            case,
            "compat-unsupported",
            problem,
            fix=f"use an image or environment made for an older CUDA, or {update}",
        )
