"""One OpenCL vendor's devices.

The OpenCL loader opens every vendor's library, so one bad vendor would take the others down. This
does the loader's job for a single library, through the interface that the ICD extension defines.
"""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

from . import Nonsense, plausible, tell

_ListPlatforms = CFUNCTYPE(c_int, c_uint, c_void_p, POINTER(c_uint))
_ListDevices = CFUNCTYPE(c_int, c_void_p, c_uint64, c_uint, c_void_p, POINTER(c_uint))
_GetInfo = CFUNCTYPE(c_int, c_void_p, c_uint, c_size_t, c_void_p, c_void_p)
_GET_DEVICE_IDS, _GET_DEVICE_INFO = 2, 3  # places in the table that every handle starts with
_ALL_TYPES, _GPU_TYPE, _DEVICE_TYPE, _DEVICE_NAME = 0xFFFFFFFF, 4, 0x1000, 0x102B
_NONE_FOUND = (-1, -1001)


def probe(library: str) -> None:
    tell(step=f"loading {library}")
    try:
        find = ctypes.CDLL(library).clGetExtensionFunctionAddress
    except (OSError, AttributeError) as error:
        tell(load_error=str(error))
        return
    find.restype, find.argtypes = c_void_p, [c_char_p]
    tell(step="clGetPlatformIDs")
    if not (address := find(b"clIcdGetPlatformIDsKHR")):
        tell(load_error=f"{library} is not an OpenCL driver")
        return
    for platform in _handles(_ListPlatforms(address)):
        table = ctypes.cast(platform, POINTER(POINTER(c_void_p)))[0]
        tell(step="clGetDeviceIDs")
        get_info = _GetInfo(table[_GET_DEVICE_INFO])
        for device in _handles(_ListDevices(table[_GET_DEVICE_IDS]), platform, _ALL_TYPES):
            tell(step="clGetDeviceInfo")
            name, kind = ctypes.create_string_buffer(256), c_uint64(0)
            get_info(device, _DEVICE_NAME, len(name) - 1, name, None)
            get_info(device, _DEVICE_TYPE, ctypes.sizeof(kind), byref(kind), None)
            is_gpu = bool(kind.value & _GPU_TYPE)
            tell(devices=[{"name": name.value.decode(errors="replace"), "gpu": is_gpu}])


def _handles(function: Callable[..., int], *leading: int) -> list[int]:
    count = c_uint(0)
    code = function(*leading, 0, None, byref(count))
    if not code and plausible(count.value):
        handles = (c_void_p * count.value)()
        if not (code := function(*leading, len(handles), handles, None)):
            if not all(handles):
                raise Nonsense("counted more than it listed")
            return list(handles)
    if code and code not in _NONE_FOUND:
        tell(code=code)
    return []
