"""How busy and how full some GPUs are. A figure that a GPU does not give is None."""

from . import tell
from .nvml import ask


def probe(uuids: list[str]) -> None:
    tell(step="importing pynvml")
    ask("nvmlInit")
    for uuid in uuids:
        if handle := ask("nvmlDeviceGetHandleByUUID", uuid):
            rates = ask("nvmlDeviceGetUtilizationRates", handle)  # a MIG instance has none
            memory = ask("nvmlDeviceGetMemoryInfo", handle)
            use, used = rates.gpu if rates else None, memory.used if memory else None
            tell(devices=[{"uuid": uuid, "use": use, "used": used}])
