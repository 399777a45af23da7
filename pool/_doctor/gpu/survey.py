"""Run the probes from one process, on behalf of all that share its surroundings."""

import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, TypeVar

import msgspec

from pool._doctor.gpu import experiments, opencl
from pool._doctor.gpu.facts import (
    ArrayLibrary,
    Compiler,
    Cuda,
    Direct3D,
    Experiment,
    Kernel,
    Nvml,
    OpenCl,
    OpenClVendor,
    ProbeAnswer,
    Survey,
    Windows,
)
from pool._gpu.assignment import EARLIER_MASK
from pool._gpu.device import MASK
from pool._gpu.runner import Request, patience, run_probe, run_probes

# Experiments get half as long again, and the compiler what is left of 14 s. So an answer comes
# within 15 s however much hangs.
_SECONDS = 8.0

A = TypeVar("A", bound=ProbeAnswer)


def survey(
    masks: Sequence[str | None], deep: bool, hints: Sequence[str]
) -> tuple[Survey, dict[str | None, Cuda]]:
    """Also gives CUDA's list under each mask. `hints` are folders that may hold the driver."""
    seconds = patience(_SECONDS)
    deadline = time.monotonic() + seconds * 1.75
    own_mask, earlier_mask = os.environ.get(MASK), os.environ.get(EARLIER_MASK)
    cuda_probes = {mask: f"cuda {mask!r}" for mask in (None, earlier_mask, *masks)}
    wanted = ("cupy", "torch") if deep else ("cupy",)  # importing PyTorch takes seconds
    libraries = [name for name in wanted if is_installed(name)]
    place, vendors = opencl.find_vendors()

    requests = {name: Request("cuda", env={MASK: mask}) for mask, name in cuda_probes.items()}
    requests["nvml"] = Request("nvml")
    requests |= {name: Request("arrays", {"library": name}, site=True) for name in libraries}
    requests |= {f"icd {at}": Request("opencl", {"library": name}) for at, name in vendors.items()}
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
        wsl_driver=os.path.exists(f"{experiments.WSL_FOLDER}/libcuda.so.1"),
        mps_pipes=experiments.mps_pipes(),
    )

    trials = experiments.plan(found, hints)
    results = run_probes({name: trial.request for name, trial in trials.items()}, seconds / 2)
    outcomes = {
        name: Experiment(cuda=_read(results[name], Cuda), setting=trial.setting)
        for name, trial in trials.items()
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
    request = Request("compiler", {"capabilities": kinds}, {MASK: "-1"}, site=True)
    return _read(run_probe(request, round(seconds, 1)), Compiler)


def try_gpus(uuids: Sequence[str]) -> tuple[Cuda, ArrayLibrary | None]:
    """The deep check: a context on each of these GPUs and no other, then a kernel through CuPy."""
    seconds = patience(_SECONDS)
    request = Request("cuda", {"contexts": list(uuids)}, {MASK: ",".join(uuids)})
    cuda = _read(run_probe(request, seconds + 2 * len(uuids)), Cuda)
    working = [context.uuid for context in cuda.contexts if not context.code]
    if not working or not is_installed("cupy"):
        return cuda, None
    request = Request("arrays", {"library": "cupy", "compute": True}, {MASK: working[0]}, site=True)
    return cuda, _read(run_probe(request, seconds * 4), ArrayLibrary, expected=1)  # it compiles


def is_installed(package: str) -> bool:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return False
    return bool(spec and spec.origin)  # a mere folder of that name has no origin


def _system_requests(deep: bool) -> dict[str, Request]:
    if sys.platform == "win32":
        graphics = {f"d3d{v}": Request("direct3d", {"version": v, "create": deep}) for v in (9, 11)}
        return {"windows": Request("windows"), **graphics}
    return {"kernel": Request("kernel")} if sys.platform == "linux" else {}


def _read(answer: Mapping[str, Any], kind: type[A], **known: object) -> A:
    try:
        return msgspec.convert({**answer, **known}, kind)
    except msgspec.ValidationError as error:
        return msgspec.convert({"trouble": f"returned nonsense ({error})", **known}, kind)
