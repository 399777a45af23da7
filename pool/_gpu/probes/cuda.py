"""The CUDA driver's list of devices. Listing makes no context and takes no GPU memory."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import Nonsense, mapped_library, pci_address, plausible, tell

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # attributes of a device


class CudaError(Exception):
    """A call to the driver failed."""

    def __init__(self, call: str, code: int) -> None:
        self.call, self.code = call, code


class Driver:
    """The few calls that list devices. `announce` hears each call's name before it is made."""

    def __init__(self, library: ctypes.CDLL, announce: Callable[[str], None]) -> None:
        self._library, self._announce = library, announce

    def attempt(self, call: str, *arguments: Any) -> int:
        self._announce(call)
        return int(getattr(self._library, call)(*arguments))

    def require(self, call: str, *arguments: Any) -> None:
        if code := self.attempt(call, *arguments):
            raise CudaError(call, code)

    def handles(self) -> list[ctypes.c_int]:
        count = ctypes.c_int(0)
        self.require("cuDeviceGetCount", ctypes.byref(count))
        handles = [ctypes.c_int(0) for _ in range(plausible(count.value))]
        for ordinal, handle in enumerate(handles):
            self.require("cuDeviceGet", ctypes.byref(handle), ordinal)
        return handles

    def describe(self, handle: ctypes.c_int) -> dict[str, Any]:
        name, pci = ctypes.create_string_buffer(256), ctypes.create_string_buffer(64)
        memory = ctypes.c_size_t(0)
        self.attempt("cuDeviceGetName", name, len(name) - 1, handle)
        self.attempt("cuDeviceGetPCIBusId", pci, len(pci) - 1, handle)
        self.attempt("cuDeviceTotalMem_v2", ctypes.byref(memory), handle)
        whole = self._uuid("cuDeviceGetUuid", handle)
        # Only the newer call tells a MIG instance from the GPU that it is part of.
        newer = hasattr(self._library, "cuDeviceGetUuid_v2")
        own = self._uuid("cuDeviceGetUuid_v2", handle) if newer else whole
        model = name.value.decode(errors="replace") or "NVIDIA GPU"
        return {
            "uuid": f"{'MIG' if own != whole or ' MIG ' in model else 'GPU'}-{own}",
            "name": model,
            "pci": pci_address(pci.value.decode(errors="replace")),
            "memory": memory.value,
        }

    def capability(self, handle: ctypes.c_int) -> int:
        """The compute capability: 75 is 7.5, and 0 is unknown."""
        major, minor = ctypes.c_int(0), ctypes.c_int(0)
        self.attempt("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, handle)
        self.attempt("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, handle)
        return major.value * 10 + minor.value

    def _uuid(self, call: str, handle: ctypes.c_int) -> str:
        raw = ctypes.create_string_buffer(16)
        self.require(call, raw, handle)
        if not any(raw.raw):
            raise Nonsense("returned an empty UUID")
        digits = raw.raw.hex()
        return "-".join([digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])


def probe(contexts: Sequence[str] = (), lift_memory_limit: bool = False) -> None:
    """List the devices, then try a context on those whose UUIDs are in `contexts`."""
    if lift_memory_limit and sys.platform != "win32":
        import resource

        ceiling = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (ceiling, ceiling))
    tell(step=f"loading {LIBRARY}")
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError as error:
        tell(load_error=str(error))
        return
    tell(loaded=True, library=mapped_library("libcuda.so"))
    driver = Driver(library, lambda call: tell(step=call))
    version = ctypes.c_int(0)
    if not driver.attempt("cuDriverGetVersion", ctypes.byref(version)):
        tell(version=version.value)
    try:
        driver.require("cuInit", 0)
        for handle in driver.handles():
            device = driver.describe(handle)
            tell(devices=[device])
            tell(capabilities=[[device["uuid"], driver.capability(handle)]])
            if device["uuid"] in contexts:
                _try_context(driver, handle, device["uuid"])
    except CudaError as error:
        tell(call=error.call, code=error.code)


def _try_context(driver: Driver, handle: ctypes.c_int, uuid: str) -> None:
    code = driver.attempt("cuDevicePrimaryCtxRetain", ctypes.byref(ctypes.c_void_p()), handle)
    tell(contexts=[{"uuid": uuid, "code": code}])
    if not code:
        driver.attempt("cuDevicePrimaryCtxRelease", handle)
