"""GPUs that a scheduler did not grant. The only fix is to ask it for them."""

from collections.abc import Iterator

from pool._common.ranks import plural
from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import ask_admin, reopen, request_gpus, to_use
from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding, is_fenced_off, name_cards
from pool._doctor.gpu.facts import PoolFacts
from pool._doctor.gpu.jobs import numbers
from pool._gpu.device import MASK


def fenced(case: Case) -> Iterator[GpuFinding]:
    control = case.device_file("nvidiactl")
    # Schedulers leave the control file open. Whatever denies that is not handing out GPUs.
    if not case.job or (control and control.error == "EPERM"):
        return
    if cards := case.missing_where(is_fenced_off):
        paths = ", ".join(card.file.path for card in cards if card.file)
        seen = f"the job's cgroup does not let it open {paths}"
        yield _not_granted(case, cards, "cgroup-device-denied", Layer.FILE, seen, proven=True)


def masked(case: Case) -> Iterator[GpuFinding]:
    mask = case.outer_mask
    if mask is None:
        return
    cards = case.missing_where(
        lambda card: card in case.withheld and card.reachable and card not in case.under_outer_mask
    )
    if cards:
        proven = all(card in case.unmasked for card in cards)
        seen = f"{MASK} is {mask!r}"
        seen += f"; without it, CUDA lists {name_cards(case.unmasked)}" if proven else ""
        yield _not_granted(case, cards, "cvd-subset", Layer.MASK, seen, proven)


def _not_granted(
    case: Case, cards: list[Card], cause: str, layer: Layer, seen: str, proven: bool
) -> GpuFinding:
    job = case.job
    assert job
    working = [card for card in case.cards if not _is_broken(case, card)]
    count = job.gpu_count or len([card for card in working if card in case.granted])
    summary = f"{job} was granted {plural(count, 'GPU')} per node"
    fix = to_use(len(working)) + request_gpus(case, len(working))
    asked = case.gpus_asked or 0
    unasked = count >= asked
    job_has = max(len(numbers(case.env.get("SLURM_JOB_GPUS"))), count)
    reaches = len([card for card in working if card in (case.under_outer_mask or case.granted)])
    step = case.pool if case.pool and case.pool.scheduler == "slurm-step" else None

    if not count:
        cause, summary = "scheduler-no-gpu-requested", f"{job} was granted no GPU"
        # Other schedulers leave only a mask, which a job script could have written instead.
        proven = proven and (layer is Layer.FILE or job.scheduler == "Slurm" or bool(job.evidence))
    elif job.binds_tasks and job_has > reaches:
        cause = "scheduler-task-binding"
        summary = f"Slurm bound this task to {reaches} of the job's {plural(job_has, 'GPU')} here"
        other_way = reopen(case, gpus_per_node=job_has, gpus_per_worker=None)
        if not case.pool:
            other_way = Fix(f"start the step with `--gpus-per-node={job_has}` and no GPU binding")
        fix = "use device 0, which is this task's own. For them all, " + other_way
    elif step and (wanted := _step_request(case, step, job_has)) > count:
        summary = f"Slurm gave the pool {count} of the {wanted} GPUs that it asked of {job} here"
        fix = Fix(
            "start the job with `--gres-flags=enforce-binding`, or run `%env SLURM_JOB_ID=` and "
            "open the pool again, as a job of its own. Slurm before 26.05.3 can hold GPUs back "
            "when the job's cores are on fewer sockets than its GPUs"
        )
        # The job's own count is one host's, and it may have fewer on the others.
        proven, unasked = proven and (step.hosts == 1 or step.gpus_per_node is not None), False
    elif step and job_has > count:
        summary = f"the pool took {count} of the {plural(job_has, 'GPU')} of {job} here"
    elif layer is Layer.FILE and count > len(working) - len(cards):
        summary = f"a cgroup denies it, though {job} was granted {plural(count, 'GPU')} per node"
        proven = unasked = False
    if count < asked and case.pool_has_own_job and cause != "scheduler-task-binding":
        # Asking in the same way again would get the same.
        summary += f", though the pool asked for {asked}"
        request = "say how a job must ask for GPUs here"
        fix = Fix(ask_admin(case, cards, summary, request))
    return finding(
        cause,
        summary,
        seen,
        ", ".join(job.evidence),
        fix=fix,
        confirmed=proven,
        cards=cards,
        lost_at=layer,
        unasked=unasked,
    )


def _step_request(case: Case, step: PoolFacts, job_has: int) -> int:
    """Count the GPUs that a pool asked of the notebook's job: all, unless it named a number."""
    if step.gpus_per_node is not None:
        return step.gpus_per_node
    # A step starts without the job's own variables, which the notebook still has.
    outer = case.notebook.job if case.notebook else None
    return max(job_has, (outer and outer.gpu_count) or 0)


def _is_broken(case: Case, card: Card) -> bool:
    loss = case.loss(card)
    return loss is not None and loss.lost_at is Layer.DRIVER


def not_granted(case: Case) -> Iterator[GpuFinding]:
    """Note GPUs that the job can use but was not granted.

    Where nothing fences GPUs off, a job can reach those of other jobs.
    """
    if not case.job or case.job.scheduler in ("Grid Engine", "HPC Pack"):
        return  # these two may grant GPUs without a trace in the environment
    if case.usable and not case.granted and case.job.gpu_count is None:
        yield finding(
            "scheduler-no-gpu-requested",
            f"{case.job} was granted no GPU, so those that it can reach may be other jobs'",
            "the job started with no variable that names a GPU of its own",
            fix=request_gpus(case, len(case.usable)),
            cards=case.usable,
        )
