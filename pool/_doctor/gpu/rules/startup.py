"""CUDA has the right library and can open the GPUs, and still does not start."""

from collections.abc import Iterator

from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import ask_admin, reopen_with_setup, set_variable
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding
from pool._doctor.gpu.evidence import cuda_says, nvml_says, proof
from pool._gpu.device import MASK


def _fails(
    case: Case, cause: str, problem: str, *evidence: str | None, request: str, confirmed: object
) -> Iterator[GpuFinding]:
    if cards := case.missing_from_cuda():
        yield finding(
            cause,
            problem,
            cuda_says(case.survey.unmasked),
            *evidence,
            fix=ask_admin(case, cards, problem, request),
            confirmed=confirmed,
            cards=cards,
            lost_at=Layer.CUDA,
        )


def sandbox(case: Case) -> Iterator[GpuFinding]:
    if case.survey.unmasked.code == 304:
        refused = case.survey.kernel.refused
        yield from _fails(
            case,
            "sandbox-denied",
            "a sandbox refuses a system call that CUDA needs",
            f"this process may not open {', '.join(refused)}" if refused else None,
            request="let it read /proc/driver/nvidia and write /proc/self/task/*/comm",
            confirmed=refused,
        )


def out_of_memory(case: Case) -> Iterator[GpuFinding]:
    cuda, limit = case.survey.unmasked, case.place.memory_limit
    if cuda.code != 2 or case.visible or not (cards := case.missing_from_cuda()):
        return
    cured = limit and proof(case, "no-memory-limit", "with that limit lifted", cards)
    fix: Fix | str
    if case.job:
        more = "virtual memory, or for no limit on it" if limit else "memory, or for fewer GPUs"
        fix = f"ask {case.job.scheduler} for more {more}"
    elif not limit:
        fix = "to start CUDA on fewer GPUs, " + set_variable(case, MASK, "0")
    elif case.pool:
        fix = reopen_with_setup(case, "ulimit -v unlimited")
    else:
        fix = "run `ulimit -v unlimited` before Python starts"
    yield finding(
        "init-out-of-memory",
        "CUDA runs out of memory as it starts",
        cuda_says(cuda),
        f"address space is limited to {limit / 2**30:.3g} GiB" if limit else None,
        cured or None,
        fix=fix,
        confirmed=cured,
        cards=cards,
        lost_at=Layer.CUDA,
    )


def uvm(case: Case) -> Iterator[GpuFinding]:
    file, code = case.device_file("nvidia-uvm"), case.survey.unmasked.code
    error = file.error if file and not case.place.wsl else None
    if case.place.platform == "linux" and code == 999 and case.survey.nvml.devices:
        yield from _fails(
            case,
            "uvm-unavailable",
            "the driver's unified memory module is not available to CUDA",
            nvml_says(case),
            f"opening /dev/nvidia-uvm gives {error}" if error else "this also follows a suspend",
            request="run nvidia-modprobe -u -c 0 at boot and allow /dev/nvidia-uvm"
            if error
            else "reload the module: rmmod nvidia_uvm && modprobe nvidia_uvm",
            confirmed=error,
        )


def fabric(case: Case) -> Iterator[GpuFinding]:
    if case.survey.unmasked.code == 802:
        version = case.survey.nvml.driver or case.survey.kernel.version
        yield from _fails(
            case,
            "fabric-not-ready",
            "the NVSwitch fabric is not ready (CUDA error 802)",
            request=f"start nvidia-fabricmanager, in the driver's version {version or ''}".strip(),
            confirmed=False,
        )


def licence(case: Case) -> Iterator[GpuFinding]:
    if case.survey.unmasked.code == 102:
        yield from _fails(
            case,
            "vgpu-unlicensed",
            "this virtual GPU has no licence",
            request="check that nvidia-gridd runs and reaches the licence server",
            confirmed=True,
        )
