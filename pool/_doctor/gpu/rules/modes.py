"""GPUs that an administrator has set up for sharing or reserved: MPS, MIG and compute modes."""

from collections.abc import Iterator

from pool._common.ranks import plural
from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import ask_admin, mask_for, one_gpu_each, restart, set_variable
from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding
from pool._doctor.gpu.evidence import cuda_error, cuda_says, proof
from pool._doctor.gpu.facts import MPS_ERRORS
from pool._gpu.device import MASK


def mps(case: Case) -> Iterator[GpuFinding]:
    cuda, pipes = case.survey.unmasked, case.survey.mps_pipes
    if not (cards := case.missing_from_cuda()):
        return
    daemon = pipes and f"an MPS daemon has its pipes in {pipes}"
    cured = proof(case, "no-mps", "with MPS out of the way", cards)
    if cuda.code in MPS_ERRORS or (cuda.hung and cured):
        cause, problem = "mps-unreachable", "CUDA cannot reach this host's MPS server"
        request = "stop the MPS daemon, or say which CUDA_MPS_PIPE_DIRECTORY serves this user"
    elif pipes and cured:
        cause, problem = "mps-remap", "the MPS daemon offers only some GPUs, and renumbers them"
        request = f"restart the MPS daemon with the UUIDs of all its GPUs in {MASK}"
    else:
        return
    yield finding(
        cause,
        problem,
        cuda_says(cuda),
        daemon,
        cured,
        fix=ask_admin(case, cards, problem, request),
        confirmed=cured,
        cards=cards,
        lost_at=Layer.CUDA,
    )


def _instances(card: Card) -> tuple[str, ...]:
    return card.nvml.instances if card.nvml else ()


def mig(case: Case) -> Iterator[GpuFinding]:
    if cards := case.missing_where(lambda c: c.nvml and c.nvml.mig and not _instances(c)):
        if case.job:  # the instances of other jobs are hidden from this one
            problem = f"it is in MIG mode, with no instance that {case.job} may use"
        else:
            problem = "it is in MIG mode, but has no instances"
        request = "create instances with nvidia-smi mig -cgi PROFILE -C, or turn MIG off"
        yield finding(
            "mig-no-instances",
            problem,
            "NVML shows MIG on, and no instance",
            fix=ask_admin(case, cards, problem, request),
            confirmed=not case.job,
            cards=cards,
            lost_at=Layer.CUDA,
        )

    if not any(device.uuid.startswith("MIG-") for device in case.facts.cuda.listed):
        return
    mask = case.outer_mask
    # Where a mask leaves a GPU out anyway, the mask is the cause.
    wanted = case.missing_where(
        lambda c: (
            c.nvml and c not in case.withheld and (mask is None or c in case.selected_by(mask))
        )
    )
    if whole := [card for card in wanted if card.uuid and not _instances(card)]:
        cured = proof(case, "whole-gpus", "when the mask names only whole GPUs", whole)
        fix = "to use the whole GPUs instead, " + set_variable(case, MASK, mask_for(whole))
        if case.pool_has_own_job:
            fix = Fix("ask the scheduler for whole GPUs or for MIG instances, but not both")
        yield finding(
            "mig-hides-others",
            "CUDA drops whole GPUs as soon as it sees a MIG instance",
            "CUDA lists a MIG instance of another GPU",
            cured,
            fix=fix,
            confirmed=cured,
            cards=whole,
            lost_at=Layer.CUDA,
        )
    if sliced := [card for card in wanted if _instances(card)]:
        yield _one_instance(case, sliced, Layer.CUDA)


def one_instance(case: Case) -> Iterator[GpuFinding]:
    listed = {device.uuid for device in case.facts.cuda.listed}
    mask = case.outer_mask
    chose_one = mask is not None and mask.startswith("MIG-") and "," not in mask
    cards = [card for card in case.usable if set(_instances(card)) - listed]
    if cards and not chose_one:
        yield _one_instance(case, cards, None)


def _one_instance(case: Case, cards: list[Card], lost_at: Layer | None) -> GpuFinding:
    listed = [device.uuid for device in case.facts.cuda.listed]
    others = [uuid for card in cards for uuid in _instances(card) if uuid not in listed]
    fix = f"give each process an instance of its own, as in `{MASK}={others[0]}`"
    if case.job:
        fix = f"run one process on each instance that {case.job} was granted, by its UUID in {MASK}"
    total = sum(len(_instances(card)) for card in case.cards)
    return finding(
        "mig-one-instance",
        f"CUDA gives one process only {len(listed)} of the {plural(total, 'MIG instance')}",
        f"NVML also lists {', '.join(others)}",
        fix=fix,
        cards=cards,
        lost_at=lost_at,
    )


def compute_mode(case: Case) -> Iterator[GpuFinding]:
    tried = {c.uuid: c.code for c in case.survey.deep.contexts} if case.survey.deep else {}
    for card in case.usable:
        code = next((tried[uuid] for uuid in card.uuids if uuid in tried), None)
        gpu = card.nvml
        if code == 0 or (gpu and case.process.pid in gpu.pids):
            continue
        refusal = f"making a context gives {cuda_error(code)}" if code else None
        if gpu and gpu.mode == "prohibited":
            problem = "its compute mode allows no CUDA program"
            yield finding(
                "compute-prohibited",
                problem,
                "NVML shows the compute mode Prohibited",
                refusal,
                fix=ask_admin(case, [card], problem, "set it to DEFAULT with nvidia-smi -c"),
                confirmed=code == 46,
                cards=[card],
                lost_at=Layer.CONTEXT,
            )
        elif gpu and gpu.mode == "exclusive" and (code == 46 or gpu.pids):
            # An MPS server holds an exclusive GPU on behalf of all its clients.
            if code or not case.survey.mps_pipes:
                yield _busy(case, card, gpu.pids, refusal, confirmed=code == 46)
        elif code:
            yield finding(
                "init-out-of-memory" if code == 2 else "unexplained",
                "its memory is full" if code == 2 else "CUDA lists it, but cannot make a context",
                refusal,
                f"it is in use by process {_join(gpu.pids)}" if gpu and gpu.pids else None,
                fix="wait for the programs that `nvidia-smi` shows on it, or end those of your own",
                confirmed=code == 2,
                cards=[card],
                lost_at=Layer.CONTEXT,
            )


def _join(pids: tuple[int, ...]) -> str:
    return ", ".join(map(str, pids))


def _busy(
    case: Case, card: Card, pids: tuple[int, ...], refusal: str | None, confirmed: bool
) -> GpuFinding:
    notebook = case.nearby_notebook
    fix: Fix | str
    worker = next((other for other in case.neighbours if other.process.pid in pids), None)
    if worker:
        holder = f"worker {worker.facts.rank}"
        fix = one_gpu_each(case)
    elif notebook and notebook.process.pid in pids:
        holder = "this notebook"
        fix = "restart the kernel, and leave this GPU to the workers"
    else:
        holder = f"process {_join(pids)}" if pids else "another process"
        fix = f"wait for {holder} to end, or end it if it is yours"
        if case.place.container:
            fix += ". It may be this very process, under the host's number: then " + restart(case)
    return finding(
        "exclusive-mode-busy",
        f"it takes one process at a time, and {holder} has it",
        "NVML shows the compute mode Exclusive Process",
        refusal,
        fix=fix,
        confirmed=confirmed,
        cards=[card],
        lost_at=Layer.CONTEXT,
    )
