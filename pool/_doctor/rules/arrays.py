"""Python libraries that fail on GPUs which the driver offers."""

import re
from collections.abc import Iterator

from pool._doctor.advice import ask_admin, restart
from pool._doctor.case import Case
from pool._doctor.evidence import cuda_release, nvml_says
from pool._doctor.facts import ArrayLibrary
from pool._doctor.findings import Finding, Fix, Layer, finding
from pool._gpu.device import MASK
from pool._ranks import plural

_TITLES = {"cupy": "CuPy", "torch": "PyTorch"}
_MONITOR_OFF = 'import dask; dask.config.set({"distributed.diagnostics.nvml": False})'


def _reinstall(case: Case, cupy: ArrayLibrary) -> Fix | None:
    """The commands that install the one CuPy that suits this driver."""
    major = min((case.facts.cuda.version or 0) // 1000, 13)
    if major < 11:
        return None
    pip = f"{case.place.python or 'python'} -m pip"
    remove = f"`{pip} uninstall -y {' '.join(cupy.packages)}`, " if cupy.packages else ""
    return f"run {remove}`{pip} install cupy-cuda{major}x`, and " + restart(case)


def _failure(cupy: ArrayLibrary) -> str | None:
    if cupy.error:
        return f"CuPy gives {cupy.error}"
    if cupy.trouble and not cupy.hung:  # a slow import is no failure
        return f"CuPy {cupy.trouble}"
    return "CuPy gives the wrong answer to a small sum" if cupy.computed is False else None


def cupy_fails(case: Case) -> Iterator[Finding]:
    cupy, cards = case.survey.libraries.get("cupy"), case.usable
    if not cupy or not cupy.expected or not cards or not (said := _failure(cupy)):
        return
    supported = case.facts.cuda.version or 0
    driver = f"the driver runs CUDA up to {cuda_release(supported)}"
    installed = f"installed: {', '.join(cupy.packages)}" if cupy.packages else None
    built_for = [int(major) for major in re.findall(r"cuda(\d\d)x", " ".join(cupy.packages))]
    too_new = bool(supported and built_for and min(built_for) > supported // 1000)
    fix = _reinstall(case, cupy)
    if cupy.code == 35 or too_new:
        cause, summary = (
            "runtime-newer-than-driver",
            "CuPy was built for a newer CUDA than the driver's",
        )
        if not too_new and built_for:
            fix = None  # the matching wheel is already there
    else:
        cause, summary = "array-library-broken", "CUDA works, but CuPy does not"
        if fix:
            fix += (
                ". CuPy also needs the CUDA toolkit's libraries (on a cluster: `module load cuda`)"
            )
    yield finding(
        cause,
        summary,
        said,
        driver if supported else None,
        installed,
        fix=fix or ask_admin(case, cards, summary, "update the driver"),
        confirmed=too_new or cause == "array-library-broken",
        cards=cards,
        lost_at=Layer.ARRAYS,
    )


def miscounts(case: Case) -> Iterator[Finding]:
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


def dask_monitor(case: Case) -> Iterator[Finding]:
    nvml, mask = case.survey.nvml, case.process.mask
    bad_mask = bool(mask and nvml.devices and not case.read(mask.partition(",")[0]).places)
    if case.process.dask_monitor and (nvml.code in (4, 15, 17, 18) or bad_mask):
        yield finding(
            "monitor-crash",
            "a Dask cluster of your own would crash here, in its GPU monitor",
            f"{MASK} is {mask!r}" if bad_mask else nvml_says(case),
            fix=Fix("turn the monitor off in the process that starts the cluster", (_MONITOR_OFF,)),
        )
