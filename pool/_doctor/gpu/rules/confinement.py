"""Device files that a service, a container or their own permissions keep from this process."""

from collections.abc import Iterator

from pool._common.ranks import plural
from pool._doctor.finding import Fix
from pool._doctor.gpu.advice import ask_admin, request_gpus
from pool._doctor.gpu.cards import Card
from pool._doctor.gpu.case import Case, GpuFinding, Layer, finding, is_fenced_off
from pool._doctor.gpu.evidence import cuda_says, files_say, handles_say, nvml_says

_GRANT_GPUS = {
    "Docker": "start the container with `--gpus all`",
    "Podman": "start the container with `--device nvidia.com/gpu=all`",
    "Apptainer": "start the container with `--nv`",
    "Kubernetes": "give the pod the limit `nvidia.com/gpu: {}`",
}


def _control(case: Case) -> str | None:
    """The error from the file through which every GPU is reached."""
    file = case.device_file("dxg" if case.place.wsl else "nvidiactl")
    return file.error if file and not any(card.reachable for card in case.cards) else None


def _blocked(case: Case, error: str) -> tuple[list[Card], str | None]:
    """The GPUs kept out by this error, and the evidence."""
    if _control(case) == error:
        name = "dxg" if case.place.wsl else "nvidiactl"
        return list(case.missing), f"opening /dev/{name} gives {error}"
    cards = case.missing_where(lambda card: card.file_error == error)
    return cards, files_say(cards)


def service(case: Case) -> Iterator[GpuFinding]:
    if not (unit := case.service):
        return
    runs_in = f"this process runs in the systemd service {unit}"
    cards, seen = _blocked(case, "ENOENT")
    if cards and _control(case) and case.place.private_dev:
        problem = f"{unit} has a private /dev, without the GPUs"
        request = "set PrivateDevices=no for that service"
        if case.place.jupyterhub:
            request = "set c.SystemdSpawner.isolate_devices = False in JupyterHub's configuration"
        yield finding(
            "service-private-devices",
            problem,
            seen,
            f"{runs_in}, whose /dev is a mount of its own",
            fix=ask_admin(case, cards, problem, request),
            confirmed=True,
            cards=cards,
            lost_at=Layer.FILE,
        )
    cards, seen = _blocked(case, "EPERM")
    if cards:
        problem = f"the device policy of {unit} denies it"
        paths = [card.file.path for card in cards if card.file]
        paths += ["/dev/dxg"] if case.place.wsl else ["/dev/nvidiactl", "/dev/nvidia-uvm"]
        request = f"add a DeviceAllow= line to that service for each of {', '.join(paths)}"
        yield finding(
            "service-device-policy",
            problem,
            seen,
            runs_in,
            fix=ask_admin(case, cards, problem, request),
            confirmed=True,
            cards=cards,
            lost_at=Layer.FILE,
        )


def container(case: Case) -> Iterator[GpuFinding]:
    if not (kind := case.place.container) or not case.missing:
        return
    inside = f"this process runs in a container ({kind})"
    granted = case.env.get("NVIDIA_VISIBLE_DEVICES")
    told = None if granted is None else f"NVIDIA_VISIBLE_DEVICES is {granted!r}"
    grant: Fix | str = _GRANT_GPUS.get(kind, "give the container the GPUs").format(
        len(case.cards) or 1
    )

    if _control(case) == "EPERM":
        yield finding(
            "container-access-revoked",
            "the container was given GPUs, and has since lost the right to open them",
            _blocked(case, "EPERM")[1],
            nvml_says(case),
            "this follows `systemctl daemon-reload` on hosts with the older NVIDIA runtime",
            fix="recreate the container. So that it lasts, pass its GPUs by CDI or `--device`",
            cards=case.missing,
            lost_at=Layer.FILE,
        )
        return

    files = () if case.survey.kernel.trouble else case.survey.kernel.files
    numbered = [file for file in files if file.path[-1:].isdigit() and file.error != "ENOENT"]
    # Some runtimes also hide the other GPUs' entries in /proc, and so their files' numbers.
    unlisted = len(numbered) <= len([card for card in case.cards if card.file or card.reachable])
    cards = case.missing_where(
        lambda card: (
            _control(case) == "ENOENT"
            or card.file_error in ("ENOENT", "EPERM")
            or (card.bus and not (card.file or card.reachable or card.nvml) and files and unlisted)
        )
    )
    if not cards:
        return
    given = len(case.cards) - len(cards) if numbered else 0
    if case.job and given and case.job.gpu_count == given:
        grant = request_gpus(case, len(case.cards))
    yield finding(
        "container-subset" if given > 0 else "container-no-gpu",
        f"the container was given {plural(given, 'GPU') if given > 0 else 'no GPU'}",
        files_say(cards) or "the container's /dev has no file for it",
        inside,
        told,
        fix=grant,
        confirmed=all(card.bus or card.entry for card in cards),
        cards=cards,
        lost_at=Layer.FILE,
    )


def other_cgroup(case: Case) -> Iterator[GpuFinding]:
    cards, seen = _blocked(case, "EPERM")
    if cards := [card for card in cards if is_fenced_off(card) or _control(case)]:
        problem = f"the cgroup {case.place.cgroup} denies it"
        advice = ask_admin(case, cards, problem, "allow it, or say how to request it")
        yield finding(
            "cgroup-device-denied",
            problem,
            seen,
            fix=f"if a scheduler hands out this host's GPUs, work in a job. Otherwise, {advice}",
            cards=cards,
            lost_at=Layer.FILE,
        )


def permission(case: Case) -> Iterator[GpuFinding]:
    cards, seen = _blocked(case, "EACCES")
    if not cards:
        everything = case.survey.nvml.code == 4
        cards = case.missing_where(
            lambda card: not card.reachable and (everything or (card.nvml and card.nvml.code == 4))
        )
        seen = nvml_says(case) if everything else handles_say(cards)
    if not cards:
        return
    place, mine = case.place, [card.file for card in cards]
    file = next(
        (f for f in (*mine, case.device_file("nvidiactl")) if f and f.error == "EACCES"), None
    )
    problem, why, request = "this user may not open its device file", None, "grant that access"
    if file and file.mode is not None:
        group = f"{file.group} ({file.gid})" if file.group else str(file.gid)
        shift = 6 if file.uid == place.uid else 3 if file.gid in place.groups else 0
        if file.mode >> shift & 6 == 6:
            request = f"check SELinux, AppArmor and nodev mounts: {file.path}'s mode allows it"
        else:
            why = f"{file.path} has mode {file.mode:04o} and group {group}"
            request = f"give this user read and write access to {file.path}"
            if file.mode >> 3 & 6 == 6 and file.gid and file.gid not in place.groups:
                why += f", which {place.user} is not in"
                request = f"add this user to the group {group}; it applies from the next login"
    yield finding(
        "device-permission",
        problem,
        seen,
        why,
        fix=ask_admin(case, cards, problem, request),
        confirmed=why,
        cards=cards,
        lost_at=Layer.FILE,
    )


def missing_files(case: Case) -> Iterator[GpuFinding]:
    cards, seen = _blocked(case, "ENOENT")
    if cards := [card for card in cards if card.bus or card.entry]:
        problem = "its device file does not exist"
        request = "create the files at boot, with nvidia-modprobe or nvidia-persistenced"
        if case.place.private_dev:
            problem += " in this process's private /dev"
            request = "make /dev/nvidia* available inside this sandbox"
        yield finding(
            "device-file-missing",
            problem,
            seen,
            cuda_says(case.survey.unmasked),
            fix=ask_admin(case, cards, problem, request),
            confirmed=True,
            cards=cards,
            lost_at=Layer.FILE,
        )
