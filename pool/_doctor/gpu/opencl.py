"""The OpenCL vendors that a loader would find, without loading any."""

import contextlib
import os
import sys
from pathlib import Path

from pool._gpu.probes.bus import list_folder, read_text

SYSTEM_FOLDER = "/etc/OpenCL/vendors"


def find_vendors() -> tuple[str, dict[str, str]]:
    """Where the loader looks, and the library that each entry there names."""
    if sys.platform == "win32":
        return "the registry", _registered()
    in_conda = (Path(sys.prefix) / "lib/libOpenCL.so.1").exists()
    default = f"{sys.prefix}{SYSTEM_FOLDER}" if in_conda else SYSTEM_FOLDER
    place = os.environ.get("OCL_ICD_VENDORS") or default
    if os.path.isdir(place):
        files = [os.path.join(place, name) for name in list_folder(place) if name.endswith(".icd")]
    elif place.endswith(".icd"):
        files = [os.path.join(default, place)]
    else:  # ocl-icd also takes a library's name here
        return place, {place: place} if ".so" in place else {}
    named = {file: (read_text(file) or "").partition("\n")[0].strip() for file in files}
    return place, {file: library[:1000] for file, library in named.items() if library}


def _registered() -> dict[str, str]:
    if sys.platform != "win32":
        return {}
    import winreg

    machine, libraries = winreg.HKEY_LOCAL_MACHINE, []
    listed = r"SOFTWARE\Khronos\OpenCL\Vendors"
    with contextlib.suppress(OSError), winreg.OpenKey(machine, listed) as key:
        values = [winreg.EnumValue(key, index) for index in range(winreg.QueryInfoKey(key)[1])]
        libraries += [name for name, disabled, _ in values if not disabled]
    # Current drivers register under their display adapter instead.
    adapters = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
    for number in range(32):
        with (
            contextlib.suppress(OSError),
            winreg.OpenKey(machine, rf"{adapters}\{number:04}") as key,
        ):
            value = winreg.QueryValueEx(key, "OpenCLDriverName")[0]
            libraries += value if isinstance(value, list) else [value]
    return {library: library for library in libraries if library}
