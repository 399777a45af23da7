"""What Windows knows: the session that a process runs in, and the NVIDIA cards it has found."""

import ctypes
import sys
from ctypes import byref, c_uint32, c_void_p
from typing import Any

from . import tell

assert sys.platform == "win32"

_NO_CONSOLE = 0xFFFFFFFF
_REMOTE_SESSION = 0x1000
_STATION_FLAGS, _STATION_NAME = 1, 2
_PRESENT, _ALL_CLASSES = 2, 4
_DESCRIPTION, _HARDWARE_IDS, _COMPATIBLE_IDS, _SERVICE, _BUS, _ADDRESS = 0, 1, 2, 4, 0x15, 0x1C


def probe() -> None:
    tell(step="reading the session")
    kernel32, user32 = ctypes.WinDLL("kernel32"), ctypes.WinDLL("user32")
    version, session = sys.getwindowsversion(), c_uint32(0)
    tell(release=f"{version.major}.{version.minor}.{version.build}")
    if kernel32.ProcessIdToSessionId(kernel32.GetCurrentProcessId(), byref(session)):
        tell(session=session.value)
    console = kernel32.WTSGetActiveConsoleSessionId() & _NO_CONSOLE
    tell(console=None if console == _NO_CONSOLE else console)
    tell(remote=bool(user32.GetSystemMetrics(_REMOTE_SESSION)))

    user32.GetProcessWindowStation.restype = c_void_p
    station = c_void_p(user32.GetProcessWindowStation())
    name, flags = ctypes.create_unicode_buffer(256), (c_uint32 * 3)()
    if user32.GetUserObjectInformationW(station, _STATION_NAME, name, ctypes.sizeof(name), None):
        tell(station=name.value)
    if user32.GetUserObjectInformationW(station, _STATION_FLAGS, flags, ctypes.sizeof(flags), None):
        tell(desktop=bool(flags[2] & 1))

    tell(step="listing PCI devices")
    _list_cards(ctypes.WinDLL("setupapi"))


class _Device(ctypes.Structure):
    """SetupAPI's SP_DEVINFO_DATA."""

    _fields_ = (("size", c_uint32), ("guid_and_instance", c_uint32 * 5), ("reserved", c_void_p))


def _list_cards(setup: Any) -> None:
    setup.SetupDiGetClassDevsW.restype = c_void_p
    devices = c_void_p(setup.SetupDiGetClassDevsW(None, "PCI", None, _PRESENT | _ALL_CLASSES))
    device = _Device(ctypes.sizeof(_Device))

    def read(key: int) -> bytes:
        value, size = ctypes.create_string_buffer(4096), c_uint32(0)
        found = setup.SetupDiGetDeviceRegistryPropertyW(
            devices, byref(device), key, None, value, len(value), byref(size)
        )
        return value.raw[: size.value] if found else b""

    def text(key: int) -> str:
        return read(key).decode("utf-16-le", "replace").strip("\0")

    index = 0
    while setup.SetupDiEnumDeviceInfo(devices, index, byref(device)):
        index += 1
        ids = (text(_HARDWARE_IDS) + text(_COMPATIBLE_IDS)).upper()
        if "VEN_10DE" in ids and ("CC_0300" in ids or "CC_0302" in ids):
            bus, slot = (int.from_bytes(read(key), "little") for key in (_BUS, _ADDRESS))
            pci = f"{bus >> 8:04x}:{bus & 0xFF:02x}:{slot >> 16:02x}.{slot & 0xFFFF:x}"
            tell(bus=[{"pci": pci, "driver": text(_SERVICE) or None, "name": text(_DESCRIPTION)}])
