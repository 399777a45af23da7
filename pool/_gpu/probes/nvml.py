"""NVML's list of GPUs, which ignores the mask. One GPU's error does not hide the others."""

from typing import Any

from . import mapped_library, pci_address, plausible, tell

_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_DRIVER_MODELS = {0: "WDDM", 1: "TCC", 2: "MCDM"}


def probe() -> None:
    tell(step="importing pynvml")
    import pynvml

    try:
        _require("nvmlInit")
        tell(driver=ask("nvmlSystemGetDriverVersion"))
        count = plausible(_require("nvmlDeviceGetCount"))
    except pynvml.NVMLError as error:
        tell(code=error.value)
        return
    finally:
        tell(library=mapped_library("libnvidia-ml.so"))
    for index in range(count):
        try:
            handle = _require("nvmlDeviceGetHandleByIndex", index)
            uuid = _require("nvmlDeviceGetUUID", handle)
        except pynvml.NVMLError as error:
            tell(devices=[{"index": index, "code": error.value}])
        else:
            tell(devices=[{"index": index, "uuid": uuid, **_describe(handle)}])


def _require(call: str, *arguments: object) -> Any:
    import pynvml

    tell(step=call)
    return getattr(pynvml, call)(*arguments)


def ask(call: str, *arguments: object) -> Any:
    """Call NVML. None for a query that this GPU, driver or operating system does not answer."""
    import pynvml

    try:
        return _require(call, *arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None


def _describe(handle: object) -> dict[str, object]:
    pci = ask("nvmlDeviceGetPciInfo", handle)
    mig = bool((ask("nvmlDeviceGetMigMode", handle) or [0])[0])
    model, pending_model = _driver_models(handle) or (-1, -1)
    processes = ask("nvmlDeviceGetComputeRunningProcesses", handle) or []
    return {
        "name": ask("nvmlDeviceGetName", handle),
        "pci": pci_address(pci.busId) if pci else None,
        "minor": ask("nvmlDeviceGetMinorNumber", handle),
        "mode": _COMPUTE_MODES.get(ask("nvmlDeviceGetComputeMode", handle)),
        "pids": [process.pid for process in processes],
        "mig": mig,
        "instances": _instances(handle) if mig else [],
        "model": _DRIVER_MODELS.get(model),
        "pending_model": _DRIVER_MODELS.get(pending_model),
        "display": bool(ask("nvmlDeviceGetDisplayActive", handle)),
    }


def _driver_models(handle: object) -> Any:
    """The model in use and the one after a reboot, on Windows."""
    import pynvml

    models = ask("nvmlDeviceGetDriverModel", handle)
    # Newer bindings make that the call's second version, which drivers before CUDA 12.5 lack.
    if models is None and hasattr(pynvml, "nvmlDeviceGetDriverModel_v1"):
        return ask("nvmlDeviceGetDriverModel_v1", handle)
    return models


def _instances(handle: object) -> list[str]:
    slots = range(plausible(ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0))
    handles = [ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot) for slot in slots]
    uuids = [ask("nvmlDeviceGetUUID", instance) for instance in handles if instance]
    return [uuid for uuid in uuids if uuid]
