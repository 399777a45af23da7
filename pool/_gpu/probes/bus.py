"""The NVIDIA GPUs on a Linux host's PCI bus. No mask, cgroup or ordinary container filters it."""

import os

DEVICES = "/sys/bus/pci/devices"
_NVIDIA = "0x10de"
_GPU_CLASSES = ("0x0300", "0x0302")  # not a card's audio function, nor an NVSwitch


def read_text(path: str) -> str | None:
    """A kernel file's text, or None where this host or this user has no such file."""
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return None


def list_folder(path: str) -> list[str]:
    """List a folder in order, or give nothing if it cannot be read."""
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def gpu_addresses() -> list[str]:
    """List the PCI addresses of the NVIDIA GPUs."""
    return [
        pci
        for pci in list_folder(DEVICES)
        if read_text(f"{DEVICES}/{pci}/vendor") == _NVIDIA
        and (read_text(f"{DEVICES}/{pci}/class") or "").startswith(_GPU_CLASSES)
        and not os.path.islink(f"{DEVICES}/{pci}/physfn")  # part of a card already counted
    ]
