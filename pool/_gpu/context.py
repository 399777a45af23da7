"""The CUDA contexts that this process has made, whichever library made them.

CuPy, PyTorch and Numba all use the driver's primary context of each device, so the driver answers
for all of them. Only `select` starts CUDA.
"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from functools import cache

from pool._gpu.probes.cuda import LIBRARY

# The errors after which every call fails until the process ends.
_FATAL = {
    214: "ECC_UNCORRECTABLE",
    220: "NVLINK_UNCORRECTABLE",
    226: "CONTAINED",
    700: "ILLEGAL_ADDRESS",
    702: "LAUNCH_TIMEOUT",
    710: "ASSERT",
    714: "HARDWARE_STACK_ERROR",
    715: "ILLEGAL_INSTRUCTION",
    716: "MISALIGNED_ADDRESS",
    717: "INVALID_ADDRESS_SPACE",
    718: "INVALID_PC",
    719: "LAUNCH_FAILED",
}


@cache  # an exception is not cached, so this looks again until the driver is there
def _loaded_driver() -> ctypes.CDLL:
    if sys.platform != "win32":
        return ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD)
    if not ctypes.WinDLL("kernel32").GetModuleHandleW(LIBRARY):
        raise OSError(f"{LIBRARY} is not loaded")
    return ctypes.CDLL(LIBRARY)


def _driver() -> ctypes.CDLL | None:
    try:
        return _loaded_driver()
    except OSError:
        return None


def active_devices() -> list[int]:
    """The devices on which this process has a context."""
    count, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if not (driver := _driver()) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    state = ctypes.byref(flags), ctypes.byref(is_active)
    return [
        device
        for device in range(count.value)
        if not driver.cuDevicePrimaryCtxGetState(device, *state) and is_active.value
    ]


def current_device() -> int | None:
    """This thread's device, or None if it has not used CUDA."""
    device = ctypes.c_int()
    if not (driver := _driver()) or driver.cuCtxGetDevice(ctypes.byref(device)):
        return None
    return device.value


def select(device: int) -> None:
    """Make `device` this thread's, starting CUDA if need be.

    A failure is left for the library that next uses the GPU to report, in its own words.
    """
    with contextlib.suppress(OSError):
        driver, context = ctypes.CDLL(LIBRARY), ctypes.c_void_p()
        if not (driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)):
            driver.cuCtxSetCurrent(context)


def synchronize() -> str | None:
    """Wait for the work on every context. Returns what `failure` would."""
    return _ask_each("cuCtxSynchronize")


def failure() -> str | None:
    """The error that has ended a context for good, such as CUDA_ERROR_ILLEGAL_ADDRESS."""
    return _ask_each("cuStreamQuery", None)  # which does not wait


def _ask_each(call: str, *arguments: object) -> str | None:
    for device in active_devices():
        with _entered(device) as code:
            code = code or getattr(_loaded_driver(), call)(*arguments)
        if code in _FATAL:
            return f"CUDA_ERROR_{_FATAL[code]}"
    return None


@contextlib.contextmanager
def _entered(device: int) -> Iterator[int]:
    """Make a device's context current for a while.

    Yields the driver's error code, which is 0 if that worked.
    """
    driver, before, context = _loaded_driver(), ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(before))
    if code := driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
        yield code
        return
    try:
        yield driver.cuCtxSetCurrent(context)
    finally:
        driver.cuCtxSetCurrent(before)
        driver.cuDevicePrimaryCtxRelease_v2(device)
