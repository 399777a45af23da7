"""What Linux knows: the bus, the kernel driver and the device files.

These look like plain files, but reading them takes the driver's locks, so they can hang too.
"""

import errno
import grp
import os
import sys

from . import tell
from .bus import DEVICES, gpu_addresses, list_folder, read_text

assert sys.platform == "linux"

_DRIVER = "/proc/driver/nvidia"


def probe() -> None:
    tell(step=f"reading {DEVICES}")
    addresses = gpu_addresses()
    tell(bus=[{"pci": pci, "driver": _bound_driver(pci)} for pci in addresses])
    tell(silent=[pci for pci in addresses if _reads_as_all_ones(pci)])

    tell(step=f"reading {_DRIVER}")
    tell(module_loaded=os.path.isdir(_DRIVER) or os.path.isdir("/sys/module/nvidia"))
    words = (read_text(f"{_DRIVER}/version") or "").partition("\n")[0].split()
    tell(version=next((word for word in words if "." in word and word[0].isdigit()), None))
    entries = [_entry(pci) for pci in list_folder(f"{_DRIVER}/gpus")]
    tell(entries=entries)
    needed = [(f"{_DRIVER}/params", os.O_RDONLY), ("/proc/thread-self/comm", os.O_WRONLY)]
    refusals = [(path, _open_error(path, flags)) for path, flags in needed]
    tell(refused=[f"{path} ({why})" for path, why in refusals if why not in (None, "ENOENT")])

    names = {name for name in list_folder("/dev") if name.removeprefix("nvidia").isdigit()}
    names |= {f"nvidia{entry['minor']}" for entry in entries if entry["minor"] is not None}
    for name in ["nvidiactl", "nvidia-uvm", "dxg", *sorted(names)]:
        tell(step=f"opening /dev/{name}")
        tell(files=[_device_file(f"/dev/{name}")])


def _bound_driver(pci: str) -> str | None:
    link = f"{DEVICES}/{pci}/driver"
    return os.path.basename(os.readlink(link)) if os.path.islink(link) else None


def _reads_as_all_ones(pci: str) -> bool:
    try:
        with open(f"{DEVICES}/{pci}/config", "rb", buffering=0) as config:
            return config.read(4) == b"\xff" * 4
    except OSError:
        return False


def _entry(pci: str) -> dict[str, object]:
    lines = (read_text(f"{_DRIVER}/gpus/{pci}/information") or "").splitlines()
    fields = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    uuid, minor = fields.get("GPU UUID", "?"), fields.get("Device Minor", "")
    return {
        "pci": pci,
        "name": None if fields.get("Model") == "Unknown" else fields.get("Model"),
        "uuid": None if "?" in uuid else uuid,  # question marks until the GPU has been started
        "minor": int(minor) if minor.isdecimal() else None,
        "excluded": fields.get("GPU Excluded") == "Yes",
    }


def _open_error(path: str, flags: int) -> str | None:
    try:
        os.close(os.open(path, flags))
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, str(error.errno))
    return None


def _device_file(path: str) -> dict[str, object]:
    # Without O_NONBLOCK, because only then does the driver report a GPU that it cannot start.
    facts: dict[str, object] = {"path": path, "error": _open_error(path, os.O_RDWR)}
    if facts["error"] and os.path.exists(path):
        status = os.stat(path)
        facts |= {"mode": status.st_mode & 0o777, "uid": status.st_uid, "gid": status.st_gid}
        try:
            facts["group"] = grp.getgrgid(status.st_gid).gr_name
        except KeyError:  # usual in a container
            facts["group"] = None
    return facts
