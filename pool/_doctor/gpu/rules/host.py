"""GPUs that nobody on this host can use: the hardware and the kernel driver."""

from collections.abc import Iterator

from pool._doctor.gpu.advice import ask_admin, reopen
from pool._doctor.gpu.cards import NVIDIA_DRIVERS, Card
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding
from pool._doctor.gpu.evidence import cuda_says, files_say, handles_say, nvml_says


def no_gpu(case: Case) -> Iterator[GpuFinding]:
    if case.cards or case.missing:
        return
    survey = case.survey
    looked = survey.windows or (survey.kernel if case.place.platform == "linux" else None)
    # WSL's GPUs are not on its bus, so a container there cannot tell.
    sure = looked is not None and not looked.trouble and not case.place.wsl
    yield finding(
        "no-gpu-on-host",
        "this host has no NVIDIA GPU",
        "none is on the PCI bus" if sure else None,
        nvml_says(case),
        cuda_says(survey.unmasked),
        fix="to get one, " + reopen(case, gpus_per_node=1)
        if case.pool_has_own_job
        else "for GPU work, use a host or a queue that has GPUs",
        confirmed=sure,
    )


def _bound_to(card: Card) -> str | None:
    return card.bus.driver if card.bus and not card.reachable else None


def other_driver(case: Case) -> Iterator[GpuFinding]:
    for driver in sorted({_bound_to(card) or "" for card in case.missing} - {"", *NVIDIA_DRIVERS}):
        cards = [card for card in case.missing if _bound_to(card) == driver]
        problem = f"the kernel gave it to {driver}, not to NVIDIA's driver"
        request = "bind it to NVIDIA's driver"
        if driver.startswith("vfio"):
            request += ", unless it is reserved for a virtual machine"
        yield finding(
            "other-driver-bound",
            problem,
            f"the bus shows {', '.join(card.id for card in cards)} bound to {driver}",
            fix=ask_admin(case, cards, problem, request),
            confirmed=True,
            cards=cards,
            lost_at=Layer.DRIVER,
        )


def driver_not_loaded(case: Case) -> Iterator[GpuFinding]:
    cards = case.missing_where(lambda card: card.bus and not card.bus.driver and not card.reachable)
    if cards and not case.survey.kernel.module_loaded:
        problem = "NVIDIA's kernel driver is not loaded"
        request = "install and load it (after a kernel update, its module must be rebuilt)"
        yield finding(
            "driver-not-loaded",
            problem,
            "the GPU is on the PCI bus with no driver bound to it",
            nvml_says(case),
            fix=ask_admin(case, cards, problem, request),
            confirmed=True,
            cards=cards,
            lost_at=Layer.DRIVER,
        )


def lost(case: Case) -> Iterator[GpuFinding]:
    def code(card: Card) -> int | None:
        return card.nvml.code if card.nvml else None

    silent = case.missing_where(lambda c: c.pci in case.survey.kernel.silent and not c.reachable)
    cards = case.missing_where(lambda card: card in silent or code(card) in (15, 16, 999))
    cards = [card for card in cards if card not in case.unmasked]
    if cards:
        problem = "it has stopped answering its driver"
        request = "look for Xid 79 in the kernel log, reboot, and check its power and cooling"
        yield finding(
            "gpu-lost",
            problem,
            handles_say(cards),
            "its PCI configuration reads as all ones" if silent else None,
            fix=ask_admin(case, cards, problem, request),
            confirmed=all(code(card) in (15, 16) for card in cards),
            cards=cards,
            lost_at=Layer.DRIVER,
        )


def excluded(case: Case) -> Iterator[GpuFinding]:
    if cards := case.missing_where(lambda card: card.entry and card.entry.excluded):
        problem = "the driver was told to leave it alone"
        yield finding(
            "gpu-excluded",
            problem,
            "its entry in /proc/driver/nvidia/gpus says GPU Excluded: Yes",
            fix=ask_admin(
                case, cards, problem, "take it out of NVreg_ExcludedGpus, if it is sound"
            ),
            confirmed=True,
            cards=cards,
            lost_at=Layer.DRIVER,
        )


def init_failed(case: Case) -> Iterator[GpuFinding]:
    unbound = case.missing_where(lambda c: c.bus and not c.bus.driver and not c.reachable)
    refused = case.missing_where(lambda card: card.file_error in ("EIO", "ENODEV"))
    unpowered = case.missing_where(lambda card: card.nvml and card.nvml.code in (8, 11))
    if cards := case.missing_where(lambda card: card in (*unbound, *refused, *unpowered)):
        problem = "the driver could not start it"
        request = (
            "look for RmInitAdapter in the kernel log, and check its firmware and power. "
            "A GPU older than Turing needs the proprietary kernel module"
        )
        yield finding(
            "gpu-init-failed",
            problem,
            files_say(refused),
            handles_say(unpowered),
            "the driver is loaded, but has not taken this GPU" if unbound else None,
            fix=ask_admin(case, cards, problem, request),
            confirmed=all(card.file_error == "EIO" for card in cards),
            cards=cards,
            lost_at=Layer.DRIVER,
        )
