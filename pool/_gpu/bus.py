"""The NVIDIA GPUs on a Linux host's PCI bus. No mask, cgroup or ordinary container filters it."""

from dataclasses import dataclass
from pathlib import Path

_NVIDIA = "0x10de"
_GPU_CLASSES = ("0x0300", "0x0302")  # not a card's audio function, nor an NVSwitch


@dataclass(frozen=True)
class BusDevice:
    pci: str
    driver: str | None = None  # the kernel driver bound to it
    name: str | None = None


def read_text(path: Path | str) -> str | None:
    """A kernel file's text, or None where this host or this user has no such file."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return None


def read_bus(devices: Path = Path("/sys/bus/pci/devices")) -> tuple[BusDevice, ...]:
    return tuple(
        BusDevice(entry.name, _driver(entry))
        for entry in sorted(devices.glob("*"))
        if read_text(entry / "vendor") == _NVIDIA
        and (read_text(entry / "class") or "").startswith(_GPU_CLASSES)
        and not (entry / "physfn").is_symlink()  # a virtual function of a card already counted
    )


def _driver(entry: Path) -> str | None:
    link = entry / "driver"
    return link.readlink().name if link.is_symlink() else None
