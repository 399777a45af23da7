"""What a Windows service cannot reach.

Session 0 hid WDDM cards from CUDA on Vista, 7 and Server 2008. From Windows 8 on it is only a
possibility. Direct3D is a separate matter: it needs a desktop, and no driver model changes that.
"""

from collections.abc import Iterator

from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import ask_admin, reopen
from pool._doctor.gpu.cards import Card, find
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding, name_cards
from pool._doctor.gpu.facts import NvmlDevice, Windows
from pool._doctor.gpu.jobs import SESSION_VARIABLES, numbers


def _where(windows: Windows) -> str:
    kind = "a Remote Desktop session" if windows.remote else f"session {windows.session}"
    station = f"window station {windows.station}" if windows.station else "its window station"
    hidden = f"; {station} has no visible desktop" if windows.desktop is False else ""
    return f"this process runs in {kind} of Windows {windows.release}{hidden}"


def _get_a_desktop(case: Case) -> Fix:
    if not case.job or case.job.scheduler != "HPC Pack":
        return Fix("start the process from a user's session at the console, not from a service")
    how = Fix("give the job the environment variable `HPC_CREATECONSOLE=True`")
    if case.pool and case.pool.scheduler == "hpcpack":
        how = reopen(case, session="console") + ". That sets `HPC_CREATECONSOLE=True`"
    return how + (
        ", which logs you on at the "
        "node's console. An administrator must first enable HpcConsoleSupport on the node. "
        "`HPC_ATTACHTOSESSION` only borrows a Remote Desktop session that you already have there, "
        "so it works only while you are logged on"
    )


def _asked_for(case: Case) -> str | None:
    asked = [f"{name}={case.env[name]}" for name in SESSION_VARIABLES if name in case.env]
    if len(asked) > 1:
        return f"the job sets {' and '.join(asked)}, but should set only one"
    if asked and asked[0].lower() == "hpc_attachtosession=try":
        return f"the job sets {asked[0]}, which runs it anyway when you are not logged on"
    return f"the job sets {asked[0]}, and still got no desktop" if asked else None


def _seen_from_desktop(case: Case, card: Card) -> Card | None:
    notebook = case.nearby_notebook
    return find(notebook.unmasked, card.pci, card.uuid) if notebook else None


def _details(case: Case, card: Card) -> NvmlDevice | None:
    twin = _seen_from_desktop(case, card)
    return card.nvml or (twin.nvml if twin else None)


def session(case: Case) -> Iterator[GpuFinding]:
    yield from _session_not_given(case)
    windows = case.survey.windows
    if not windows or not (windows.session == 0 or windows.remote):
        return
    if case.survey.unmasked.trouble or case.survey.unmasked.code not in (None, 100):
        return
    old = (0,) < numbers(windows.release)[:2] < (6, 2)
    place = "Remote Desktop" if windows.remote else "Session 0, where services run"
    for card in case.missing_from_cuda():
        gpu = _details(case, card)
        model = gpu.model if gpu else None
        if model in ("TCC", "MCDM"):
            continue
        tcc = [other for other in case.unmasked if other.nvml and other.nvml.model == "TCC"]
        yield finding(
            "windows-session",
            f"Windows {'hides' if old else 'may be hiding'} display (WDDM) cards from {place}",
            _where(windows),
            f"its driver model is {model or 'unknown'}"
            + (", and it drives a display" if gpu and gpu.display else ""),
            f"CUDA does list {name_cards(tcc)}, in TCC mode" if tcc else None,
            "the notebook's session can use it" if _seen_from_desktop(case, card) else None,
            None if old else "current drivers usually work in services, so this is not certain",
            _asked_for(case),
            fix=_session_fix(case, card, gpu, old),
            confirmed=old and windows.session == 0 and model == "WDDM",
            cards=[card],
            lost_at=Layer.CUDA,
        )


def _session_fix(case: Case, card: Card, gpu: NvmlDevice | None, old: bool) -> Fix | str:
    if gpu and gpu.pending_model in ("TCC", "MCDM"):
        return f"reboot the node: this card's change to {gpu.pending_model} is waiting for that"
    fix = _get_a_desktop(case)
    if not old:
        fix = "update the NVIDIA driver, and compare `pool doctor` at the console. Or " + fix
    if "geforce" in card.name.lower():
        return fix + ". TCC mode is no way out: GeForce cards do not have it"
    if gpu and gpu.display:
        return fix + ". TCC mode is no way out: it would turn off this card's display"
    if not gpu:
        return fix
    switch = f"nvidia-smi -i {card.pci or card.uuid} -dm"
    request = f"switch it to TCC ({switch} 1)"
    if not old:
        request = f"switch it to MCDM ({switch} 2), or else to TCC ({switch} 1),"
    return (
        fix + ". Or " + ask_admin(case, [card], "services do not see it", f"{request} and reboot")
    )


def _session_not_given(case: Case) -> Iterator[GpuFinding]:
    """The job asked for a user's session. Where that costs a GPU, the other rules say so."""
    windows, asked = case.survey.windows, _asked_for(case)
    if not windows or not asked or windows.session != 0 or case.missing_from_cuda():
        return
    if not any(api.works is False for api in case.survey.direct3d.values()):
        yield finding(
            "windows-session",
            "the job asked for a user's session, but runs in Session 0, with the services",
            _where(windows),
            asked,
            fix="only programs that draw need one. For them, " + _get_a_desktop(case),
            confirmed=True,
        )


def direct3d(case: Case) -> Iterator[GpuFinding]:
    windows = case.survey.windows
    failed = {version: api for version, api in case.survey.direct3d.items() if api.works is False}
    if not windows or not failed or not (windows.session == 0 or windows.desktop is False):
        return
    nearby = case.nearby_notebook.survey.direct3d if case.nearby_notebook else {}
    proven = all(version in nearby and nearby[version].works for version in failed)
    yield finding(
        "direct3d-no-desktop",
        f"Direct3D {' and '.join(map(str, failed))} cannot create a device without a desktop",
        _where(windows),
        "; ".join(api.failure or "" for api in failed.values()),
        "it works in the notebook's session, on the same machine" if proven else None,
        _asked_for(case),
        fix="CUDA does not need this. For DirectX, "
        + _get_a_desktop(case)
        + ". TCC mode does not help",
        confirmed=proven,
    )
