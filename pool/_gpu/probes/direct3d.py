"""Whether Direct3D offers this process a hardware device. Only `create` makes one."""

import ctypes
import sys
from ctypes import POINTER, byref, c_uint32, c_void_p
from typing import Any

from . import plausible, tell

assert sys.platform == "win32"

_HARDWARE = 1
_SDK_9, _SDK_11 = 32, 7
_GET_ADAPTER_COUNT, _GET_DEVICE_CAPS, _CREATE_DEVICE = 4, 14, 16  # places in IDirect3D9's table
_SOFTWARE_VERTICES = 0x20


def probe(version: int, create: bool = False) -> None:
    tell(step=f"loading d3d{version}.dll")
    try:
        library = ctypes.WinDLL(f"d3d{version}.dll")
    except OSError as error:
        tell(load_error=str(error))
        return
    failure = _try_9(library, create) if version == 9 else _try_11(library, create)
    tell(works=failure is None, failure=failure)


def _failure(call: str, result: int) -> str | None:
    return f"{call} gives 0x{result & 0xFFFFFFFF:08X}" if result < 0 else None


def _try_9(library: ctypes.CDLL, create: bool) -> str | None:
    tell(step="Direct3DCreate9")
    library.Direct3DCreate9.restype = c_void_p
    if not (direct3d := c_void_p(library.Direct3DCreate9(_SDK_9))):
        return "Direct3DCreate9 gives no interface"
    table = ctypes.cast(direct3d, POINTER(POINTER(c_void_p)))[0]

    def call(place: int, *arguments: Any) -> int:
        prototype = ctypes.WINFUNCTYPE(ctypes.c_int32, *[c_void_p] * (len(arguments) + 1))
        return int(prototype(table[place])(direct3d, *arguments))

    tell(step="GetAdapterCount")
    if not plausible(call(_GET_ADAPTER_COUNT)):
        return "GetAdapterCount gives 0"
    tell(step="GetDeviceCaps")
    capabilities = ctypes.create_string_buffer(1024)
    failure = _failure("GetDeviceCaps", call(_GET_DEVICE_CAPS, 0, _HARDWARE, capabilities))
    if failure or not create:
        return failure
    tell(step="CreateDevice")
    window = ctypes.WinDLL("user32").GetDesktopWindow()
    settings = _Presentation(width=1, height=1, swap_effect=1, windowed=1)
    arguments = (0, _HARDWARE, window, _SOFTWARE_VERTICES, byref(settings), byref(c_void_p()))
    return _failure("CreateDevice", call(_CREATE_DEVICE, *arguments))


class _Presentation(ctypes.Structure):
    """Direct3D 9's D3DPRESENT_PARAMETERS."""

    _fields_ = (
        ("width", c_uint32),
        ("height", c_uint32),
        ("buffers", c_uint32 * 4),
        ("swap_effect", c_uint32),
        ("window", c_void_p),
        ("windowed", c_uint32),
        ("rest", c_uint32 * 5),
    )


def _try_11(library: ctypes.CDLL, create: bool) -> str | None:
    tell(step="D3D11CreateDevice")
    # With nowhere to put a device, the call only reports the feature level it would have.
    device, level = byref(c_void_p()) if create else None, byref(c_uint32(0))
    result = library.D3D11CreateDevice(
        None, _HARDWARE, None, 0, None, 0, _SDK_11, device, level, None
    )
    return _failure("D3D11CreateDevice", result)
