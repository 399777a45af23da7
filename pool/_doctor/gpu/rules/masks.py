"""GPUs that CUDA_VISIBLE_DEVICES hides, and masks that do not mean what they seem to."""

from collections.abc import Iterator

from pool._common.ranks import plural
from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import larger_share, mask_for, reopen, restart, set_variable, to_use
from pool._doctor.gpu.cards import Card, names_uuids
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding, name_cards
from pool._gpu.device import MASK


def pool_share(case: Case) -> Iterator[GpuFinding]:
    if not case.pool_chose_mask:
        return
    cards = case.missing_from_pool_mask()
    others = {card.id for other in case.neighbours for card in other.visible}
    taken = [card for card in cards if card.id in others]
    share = plural(len(case.visible), "GPU")
    count = len(case.under_outer_mask)
    sharing = "to let every worker use them all, " + reopen(case, gpus_per_worker=None)
    each = larger_share(case, count)
    more = to_use(count) + reopen(case, gpus_per_worker=each) if each else sharing
    for group, summary in (
        (taken, f"the pool gave each worker {share} of its own"),
        ([card for card in cards if card not in taken], "the pool gave it to no worker"),
    ):
        if group:
            yield finding(
                "cvd-subset",
                summary,
                f"--gpus-per-worker gives each worker {share}, through {MASK}",
                fix=sharing if group is taken else more,
                confirmed=True,
                cards=group,
                lost_at=Layer.MASK,
                by_design=group is taken,
                unasked=True,
            )


def hidden(case: Case) -> Iterator[GpuFinding]:
    mask = case.outer_mask
    if mask is None:
        return
    # The list without the mask is no guide if it failed, or if a MIG instance displaced the rest.
    no_guide = any(device.uuid.startswith("MIG-") for device in case.survey.unmasked.listed) or (
        not case.unmasked and bool(case.survey.unmasked.trouble or case.visible)
    )
    candidates = [card for card in case.cards if card.reachable] if no_guide else case.unmasked
    cards = case.missing_where(lambda c: c in candidates and c not in case.under_outer_mask)
    if cards:
        yield _explain(case, mask, cards, Layer.MASK)


def second_obstacle(case: Case) -> Iterator[GpuFinding]:
    """A mask that will hide every GPU once the first problem is mended."""
    mask = case.outer_mask
    stuck = [c for c in case.numbered if (loss := case.loss(c)) and loss.lost_at is Layer.CUDA]
    if mask is not None and stuck and not case.job and not case.read(mask).places:
        yield _explain(case, mask, stuck, None)


def _explain(case: Case, mask: str, cards: list[Card], lost_at: Layer | None) -> GpuFinding:
    reading, count = case.read(mask), len(case.numbered)
    flaw, entry = reading.flaw, reading.entry
    if flaw == "invalid" and not entry and mask.rstrip(",").count(",") < len(reading.places):
        flaw = None  # only a comma at the end
    index = entry.strip().lstrip("+")
    was_valid = index.isdecimal() and len(index) < 9 and int(index) < len(case.cards)

    cause, summary = "cvd-invalid-entry", f"CUDA stops reading {MASK} at {entry!r}, "
    if flaw == "empty":
        cause, summary = "cvd-empty", f"{MASK} is {repr(mask) if mask else 'empty'}: no GPU at all"
    elif flaw == "duplicate":
        cause, summary = "cvd-duplicate", f"{MASK} names {entry!r} twice, which voids all of it"
    elif flaw == "out-of-range" and was_valid:
        cause = "cvd-stale-index"
        summary = (
            f"{MASK} has the host's number {index}, but here CUDA counts only the "
            f"{plural(count, 'GPU')} within reach, from 0"
        )
    elif flaw == "out-of-range":
        summary += f"since it counts {plural(count, 'GPU')} from 0"
    elif flaw == "invalid":
        kind = "UUID" if names_uuids(mask) else "number"
        summary += f"which is not one GPU's {kind}"
    elif flaw == "trailing":
        summary = f"CUDA reads only the first number of {entry!r} in {MASK}; commas separate GPUs"
    else:
        cause, summary = "cvd-subset", f"{MASK} leaves it out"

    proven = all(card in case.unmasked for card in cards)
    return finding(
        cause,
        summary,
        f"{MASK} is {mask!r}, {_origin(case, mask)}",
        f"without it, CUDA lists {name_cards(case.unmasked)}" if proven else None,
        fix=_mend(case, intended=cause == "cvd-subset"),
        confirmed=proven,
        cards=cards,
        lost_at=lost_at,
    )


def _changed_while_running(case: Case) -> bool:
    process = case.process
    first = process.start_mask if process.assigned_mask is None else process.assigned_mask
    return process.mask != first


def _origin(case: Case, mask: str) -> str:
    if _changed_while_running(case):
        return "set by code in this process"
    if case.pool and case.pool.sets_mask:
        return "set by the pool's env option"
    if case.notebook and case.notebook.process.mask == mask and not case.job:
        return "as in the notebook"
    return "as when the process started"


def _mend(case: Case, intended: bool) -> Fix:
    if _hides_all(case) and case.process.misspelt and not case.job:
        return _use_meant_mask(case)
    if _changed_while_running(case):
        fix = f"remove the line of code that sets {MASK}, and " + restart(case)
    elif case.job and case.pool and case.pool.sets_mask:
        fix = set_variable(case, MASK, None)  # which leaves the scheduler's own value
    elif case.pool_has_own_job:
        fix = f"remove the setup line that changes the scheduler's {MASK}, and " + reopen(case)
    else:
        granted = [card for card in case.granted if card.reachable]
        # With no mask, a job would reach GPUs that are not its own.
        others_in_reach = any(card.reachable for card in case.withheld)
        fix = set_variable(case, MASK, mask_for(granted) if others_in_reach else None)
    return "if that is not what you want, " + fix if intended else fix


def _hides_all(case: Case) -> bool:
    return case.outer_mask is not None and case.read(case.outer_mask).flaw == "empty"


def _use_meant_mask(case: Case) -> Fix:
    """Advise the mask that was meant.

    Someone hid every GPU and meant to grant some. Removing the mask would expose them all.
    """
    name, meant = case.process.misspelt[0], case.process.meant_mask
    if not meant or not case.selected_by(meant):
        return Fix(f"set {MASK} to the GPUs that you were given. Do not remove it")
    if _changed_while_running(case):
        return f"make the line of code that sets {MASK} give it {meant!r}, and " + restart(case)
    return f"to give {MASK} the value of {name}, " + set_variable(case, MASK, meant)


def misspelt(case: Case) -> Iterator[GpuFinding]:
    mask = case.outer_mask
    if not case.cards or not (mask is None or _hides_all(case)):
        return
    for name in case.process.misspelt:
        seen = f"{MASK} was not set, so no GPU is hidden"
        fix = f"rename it to `{MASK}` where it is set, and " + restart(case)
        if mask is not None:
            fix = Fix(f"rename it to `{MASK}` where it is set, so that the mistake does not return")
            seen = f"{MASK} is {mask!r}, which hides every GPU"
            if case.job:
                fix = Fix(f"remove it: only {case.job.scheduler} may say which GPUs are the job's")
        yield finding(
            "cvd-name-misspelt",
            f"{name} is set, but CUDA reads only {MASK}",
            seen,
            fix=fix,
        )


def order(case: Case) -> Iterator[GpuFinding]:
    mask = case.outer_mask
    if mask is None or names_uuids(mask) or len(case.unmasked) != len(case.in_nvml_order):
        return
    places = case.read(mask).places
    meant, got = [case.in_nvml_order[place] for place in places], case.selected_by(mask)
    if set(meant) != set(got):
        # A scheduler writes NVML's numbers, so there the job loses the GPU that it was granted.
        lost = case.missing_where(lambda card: case.job and card in meant and card in case.granted)
        yield finding(
            "device-order-mismatch",
            f"{MASK}={mask} selects {name_cards(got)}, where nvidia-smi's numbers would "
            f"mean {name_cards(meant)}",
            f"CUDA's order is {', '.join(card.id for card in case.unmasked)}",
            f"NVML's order is {', '.join(card.id for card in case.in_nvml_order)}",
            fix=set_variable(case, "CUDA_DEVICE_ORDER", "PCI_BUS_ID"),
            confirmed=True,
            cards=lost or got,
            lost_at=Layer.MASK if lost else None,
        )
