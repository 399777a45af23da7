"""Python libraries that fail on GPUs which the driver offers."""

from collections.abc import Iterator

from pool._common.ranks import plural
from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import LEAST_CAPABILITY, ask_admin, built_for, install_cupy, restart
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding
from pool._doctor.gpu.evidence import cuda_release, nvml_says
from pool._doctor.gpu.facts import ArrayLibrary
from pool._gpu.device import MASK

_TITLES = {"cupy": "CuPy", "torch": "PyTorch"}
_MONITOR_OFF = 'import dask; dask.config.set({"distributed.diagnostics.nvml": False})'


def _capability(number: int) -> str:
    return f"{number // 10}.{number % 10}"


def _installed(case: Case, cupy: ArrayLibrary) -> str:
    compiler = case.survey.compiler
    nvrtc = [f"NVRTC {cuda_release(compiler.version)}"] if compiler and compiler.version else []
    names = ", ".join([*cupy.packages, *nvrtc])
    return names and f"installed: {names}"


def _newest_part(case: Case, cupy: ArrayLibrary) -> int:
    """The major release of CUDA that CuPy's wheel or its compiler needs, whichever is later."""
    compiler = case.survey.compiler
    return max(built_for(cupy) or 0, (compiler.version or 0) // 1000 if compiler else 0)


def gpu_too_old(case: Case) -> Iterator[GpuFinding]:
    if not (cupy := case.survey.libraries.get("cupy")):
        return
    major = _newest_part(case, cupy)
    least = LEAST_CAPABILITY.get(min(major, max(LEAST_CAPABILITY)), 0)
    if cards := [card for card in case.usable if 0 < card.capability < least]:
        oldest = _capability(min(card.capability for card in cards))
        yield finding(
            "gpu-too-old",
            f"CuPy uses CUDA {major}, which has dropped this kind of GPU",
            f"its compute capability is {oldest}, and CUDA {major} needs {_capability(least)}",
            _installed(case, cupy),
            fix=install_cupy(case, cards) or "use a newer GPU: no CuPy wheel fits this one",
            confirmed=True,
            cards=cards,
            lost_at=Layer.ARRAYS,
        )


def _failure(cupy: ArrayLibrary) -> str | None:
    if not cupy.expected:  # it was asked under a mask that hides every GPU
        return None
    if cupy.error:
        return f"CuPy gives {cupy.error}"
    if cupy.trouble and not cupy.hung:  # a slow import is no failure
        return f"CuPy {cupy.trouble}"
    return "CuPy gives the wrong answer to a small sum" if cupy.computed is False else None


def runtime_too_new(case: Case) -> Iterator[GpuFinding]:
    cupy, cards = case.survey.libraries.get("cupy"), case.usable
    if not cupy or not cards or cupy.computed:
        return
    supported, needed = case.facts.cuda.version or 0, _newest_part(case, cupy)
    too_new = 0 < supported // 1000 < needed
    if too_new or (cupy.expected and cupy.code == 35):
        summary = "CuPy was built for a newer CUDA than the driver's"
        # Where the wheel seems to match already, only the driver is left to blame.
        fix = install_cupy(case, cards) if too_new or not needed else None
        yield finding(
            "runtime-newer-than-driver",
            summary,
            _failure(cupy),
            f"the driver runs CUDA up to {cuda_release(supported)}" if supported else None,
            _installed(case, cupy),
            fix=fix or ask_admin(case, cards, summary, "update the driver"),
            confirmed=too_new,
            cards=cards,
            lost_at=Layer.ARRAYS,
        )


def cupy_fails(case: Case) -> Iterator[GpuFinding]:
    cupy, compiler, cards = case.survey.libraries.get("cupy"), case.survey.compiler, case.usable
    if not cupy or not cards or cupy.computed:  # a kernel that ran outweighs a failed compile
        return
    errors = {b.capability: b.error for b in compiler.builds if b.error} if compiler else {}
    summary, said = "CUDA works, but CuPy does not", _failure(cupy)
    if not said and (cards := [card for card in cards if card.capability in errors]):
        summary = "CUDA works, but CuPy cannot compile its kernels"
        said = f"compiling one gives {errors[cards[0].capability]}"
    if said:
        yield finding(
            "array-library-broken",
            summary,
            said,
            _installed(case, cupy),
            fix=install_cupy(case, cards) or ask_admin(case, cards, summary, "update the driver"),
            confirmed=True,
            cards=cards,
            lost_at=Layer.ARRAYS,
        )


def cupy_missing(case: Case) -> Iterator[GpuFinding]:
    """Note that CuPy is not installed. Only a pool's arrays need CuPy."""
    if case.pool and case.survey.lacks_cupy and case.usable:
        yield finding(
            "array-library-missing",
            "CuPy is not installed, so spmd.xp and distributed arrays use the CPU",
            f"{case.place.python or 'Python'} does not find it",
            fix=install_cupy(case, case.usable) or "no CuPy wheel fits these GPUs and their driver",
            confirmed=True,
        )


def miscounts(case: Case) -> Iterator[GpuFinding]:
    mask = case.process.mask
    for name, library in case.survey.libraries.items():
        if mask is not None and library.count not in (None, library.expected) and case.usable:
            title = _TITLES.get(name, name)
            yield finding(
                "library-misreads-mask",
                f"{title} counts {plural(library.count or 0, 'GPU')} "
                f"where the driver gives {library.expected}",
                f"{title} {library.version} may read {MASK} itself, and it is {mask!r}",
                fix=f"upgrade {title}, and " + restart(case),
            )


def dask_monitor(case: Case) -> Iterator[GpuFinding]:
    nvml, mask = case.survey.nvml, case.process.mask
    bad_mask = bool(mask and nvml.devices and not case.read(mask.partition(",")[0]).places)
    if case.process.dask_monitor and (nvml.code in (4, 15, 17, 18) or bad_mask):
        yield finding(
            "monitor-crash",
            "a Dask cluster of your own would crash here, in its GPU monitor",
            f"{MASK} is {mask!r}" if bad_mask else nvml_says(case),
            fix=Fix("turn the monitor off in the process that starts the cluster", (_MONITOR_OFF,)),
        )
