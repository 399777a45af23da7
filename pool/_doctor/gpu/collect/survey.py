"""Run the probes from one process, on behalf of all that share its surroundings."""

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pool._doctor.gpu.facts import (
    MPS_ERRORS,
    ArrayLibrary,
    Compiler,
    Cuda,
    Direct3D,
    Experiment,
    ExperimentName,
    Kernel,
    Nvml,
    OpenCl,
    OpenClVendor,
    ProbeAnswer,
    Survey,
    Windows,
)
from pool._gpu.assignment import ASSIGNED_MASK, EARLIER_MASK
from pool._gpu.device import MASK
from pool._gpu.probes.bus import list_folder, read_text
from pool._gpu.runner import ProbeRequest, patience, run_probe, run_probes

# Experiments get half as long again, and the compiler what is left of 14 s. So an answer comes
# within 15 s however much hangs.
_SECONDS = 8.0

A = TypeVar("A", bound=ProbeAnswer)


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


SYSTEM_FOLDER = "/etc/OpenCL/vendors"


def survey(
    masks: Sequence[str | None], deep: bool, hints: Sequence[str]
) -> tuple[Survey, dict[str | None, Cuda]]:
    """Run every probe.

    Also gives CUDA's list under each mask. `hints` are folders that may hold the driver.
    """
    seconds = patience(_SECONDS)
    deadline = time.monotonic() + seconds * 1.75
    own_mask = os.environ.get(MASK)
    # A supervisor, which surveys for the panel, still has the mask that its workers' replaced.
    earlier_mask = os.environ.get(EARLIER_MASK) if ASSIGNED_MASK in os.environ else own_mask
    cuda_probes = {mask: f"cuda {mask!r}" for mask in (None, earlier_mask, *masks)}
    wanted = ("cupy", "torch") if deep else ("cupy",)  # importing PyTorch takes seconds
    libraries = [name for name in wanted if is_installed(name)]
    place, vendors = find_vendors()

    requests = {name: ProbeRequest("cuda", env={MASK: mask}) for mask, name in cuda_probes.items()}
    requests["nvml"] = ProbeRequest("nvml")
    requests |= {name: ProbeRequest("arrays", {"library": name}, site=True) for name in libraries}
    requests |= {
        f"icd {at}": ProbeRequest("opencl", {"library": name}) for at, name in vendors.items()
    }
    requests |= _system_requests(deep)
    answers = run_probes(requests, seconds)

    lists = {mask: _read(answers[name], Cuda) for mask, name in cuda_probes.items()}
    own = lists.get(own_mask) or lists[masks[0]]
    found = Survey(
        kernel=_read(answers.get("kernel", {}), Kernel),
        nvml=_read(answers["nvml"], Nvml),
        unmasked=lists[None],
        inherited=None if earlier_mask is None else lists[earlier_mask],
        libraries={
            name: _read(answers[name], ArrayLibrary, expected=len(own.listed)) for name in libraries
        },
        lacks_cupy="cupy" not in libraries,
        opencl=OpenCl(
            wanted=is_installed("pyopencl") or "OCL_ICD_VENDORS" in os.environ,
            place=place,
            vendors=tuple(
                _read(answers[f"icd {source}"], OpenClVendor, source=source, library=library)
                for source, library in vendors.items()
            ),
        ),
        windows=_read(answers["windows"], Windows) if "windows" in answers else None,
        direct3d={v: _read(answers[f"d3d{v}"], Direct3D) for v in (9, 11) if f"d3d{v}" in answers},
        wsl_driver=os.path.exists(f"{WSL_FOLDER}/libcuda.so.1"),
        mps_pipes=mps_pipes(),
    )

    trials = plan(found, hints)
    results = run_probes({name: request for name, (request, _) in trials.items()}, seconds / 2)
    outcomes = {
        name: Experiment(cuda=_read(results[name], Cuda), setting=setting)
        for name, (_, setting) in trials.items()
    }
    compiler = _try_compiler(found, lists.values(), max(deadline - time.monotonic(), seconds / 8))
    return msgspec.structs.replace(found, experiments=outcomes, compiler=compiler), lists


def _try_compiler(found: Survey, lists: Iterable[Cuda], seconds: float) -> Compiler | None:
    """Have CuPy compile for each kind of GPU in these lists, if it could be imported."""
    cupy = found.libraries.get("cupy")
    kinds = sorted({kind for cuda in lists for _, kind in cuda.capabilities if kind})
    if not cupy or not cupy.version or cupy.trouble or not kinds:
        return None
    # With every GPU hidden, nothing that CuPy does can make a context.
    request = ProbeRequest("compiler", {"capabilities": kinds}, {MASK: "-1"}, site=True)
    return _read(run_probe(request, round(seconds, 1)), Compiler)


def try_gpus(uuids: Sequence[str]) -> tuple[Cuda, ArrayLibrary | None]:
    """The deep check: a context on each of these GPUs and no other, then a kernel through CuPy."""
    seconds = patience(_SECONDS)
    request = ProbeRequest("cuda", {"contexts": list(uuids)}, {MASK: ",".join(uuids)})
    cuda = _read(run_probe(request, seconds + 2 * len(uuids)), Cuda)
    working = [context.uuid for context in cuda.contexts if not context.code]
    if not working or not is_installed("cupy"):
        return cuda, None
    request = ProbeRequest(
        "arrays", {"library": "cupy", "compute": True}, {MASK: working[0]}, site=True
    )
    return cuda, _read(run_probe(request, seconds * 4), ArrayLibrary, expected=1)  # it compiles


def is_installed(package: str) -> bool:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return False
    return bool(spec and spec.origin)  # a mere folder of that name has no origin


def _system_requests(deep: bool) -> dict[str, ProbeRequest]:
    if sys.platform == "win32":
        graphics = {
            f"d3d{v}": ProbeRequest("direct3d", {"version": v, "create": deep}) for v in (9, 11)
        }
        return {"windows": ProbeRequest("windows"), **graphics}
    return {"kernel": ProbeRequest("kernel")} if sys.platform == "linux" else {}


def _read(answer: Mapping[str, Any], kind: type[A], **known: object) -> A:
    try:
        return msgspec.convert({**answer, **known}, kind)
    except msgspec.ValidationError as error:
        return msgspec.convert({"trouble": f"returned nonsense ({error})", **known}, kind)


def mps_pipes() -> str | None:
    """The folder of MPS's pipes, if it has a control pipe."""
    folder = os.environ.get(_PIPES, "/tmp/nvidia-mps")
    return folder if os.path.exists(f"{folder}/control") else None


def plan(survey: Survey, hints: Sequence[str]) -> dict[ExperimentName, tuple[ProbeRequest, str]]:
    """Choose the experiments that a survey calls for. Each only lists, and drops the mask too.

    Gives each one's request, and its `Experiment.setting`.
    """
    if sys.platform != "linux":
        return {}
    cuda, gpus = survey.unmasked, survey.nvml.devices
    trials: dict[ExperimentName, tuple[ProbeRequest, str]] = {}
    if not cuda.listed and not cuda.hung and (path := _other_path(survey, hints)) is not None:
        trials["other-library"] = ProbeRequest("cuda", env={MASK: None, _PATH: path}), path
    mps_involved = survey.mps_pipes or cuda.code in MPS_ERRORS
    if mps_involved and len(cuda.listed) < max(len(gpus), 1):
        trials["no-mps"] = ProbeRequest("cuda", env={MASK: None, _PIPES: os.devnull}), ""
    if cuda.code == 2:
        lifted = ProbeRequest("cuda", {"lift_memory_limit": True}, {MASK: None})
        trials["no-memory-limit"] = lifted, ""
    whole = ",".join(gpu.uuid for gpu in gpus if gpu.uuid and not gpu.mig)
    if whole and any(gpu.instances for gpu in gpus) and not cuda.hung:
        trials["whole-gpus"] = ProbeRequest("cuda", env={MASK: whole}), whole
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


def find_vendors() -> tuple[str, dict[str, str]]:
    """Find where OpenCL's loader looks, and the library that each entry there names.

    None of them is loaded.
    """
    if sys.platform == "win32":
        return "the registry", _registered()
    in_conda = (Path(sys.prefix) / "lib/libOpenCL.so.1").exists()
    default = f"{sys.prefix}{SYSTEM_FOLDER}" if in_conda else SYSTEM_FOLDER
    place = os.environ.get("OCL_ICD_VENDORS") or default
    if os.path.isdir(place):
        files = [os.path.join(place, name) for name in list_folder(place) if name.endswith(".icd")]
    elif place.endswith(".icd"):
        files = [os.path.join(default, place)]
    else:  # ocl-icd also takes a library's name here
        return place, {place: place} if ".so" in place else {}
    named = {file: (read_text(file) or "").partition("\n")[0].strip() for file in files}
    return place, {file: library[:1000] for file, library in named.items() if library}


def _registered() -> dict[str, str]:
    if sys.platform != "win32":
        return {}
    import winreg

    machine, libraries = winreg.HKEY_LOCAL_MACHINE, []
    listed = r"SOFTWARE\Khronos\OpenCL\Vendors"
    with contextlib.suppress(OSError), winreg.OpenKey(machine, listed) as key:
        values = [winreg.EnumValue(key, index) for index in range(winreg.QueryInfoKey(key)[1])]
        libraries += [name for name, disabled, _ in values if not disabled]
    # Current drivers register under their display adapter instead.
    adapters = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
    for number in range(32):
        with (
            contextlib.suppress(OSError),
            winreg.OpenKey(machine, rf"{adapters}\{number:04}") as key,
        ):
            value = winreg.QueryValueEx(key, "OpenCLDriverName")[0]
            libraries += value if isinstance(value, list) else [value]
    return {library: library for library in libraries if library}
