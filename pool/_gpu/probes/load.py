"""How busy and how full some GPUs are. A figure that a GPU does not give is None."""

from . import tell
from .nvml import _ask


def probe(uuids: list[str]) -> None:
    tell(step="importing pynvml")
    _ask("nvmlInit")
    for uuid in uuids:
        if handle := _ask("nvmlDeviceGetHandleByUUID", uuid):
            rates = _ask("nvmlDeviceGetUtilizationRates", handle)  # a MIG instance has none
            memory = _ask("nvmlDeviceGetMemoryInfo", handle)
            use, used = rates.gpu if rates else None, memory.used if memory else None
            tell(devices=[{"uuid": uuid, "use": use, "used": used}])
