"""List the GPUs that CUDA gives this process's environment, without starting CUDA in it."""

import os
import warnings
from collections.abc import Iterable

from pool._common.errors import PoolWarning
from pool._common.python_internals import variables_among
from pool._gpu.device import MASK, Gpu, Inventory
from pool._gpu.probes.bus import gpu_addresses
from pool._gpu.runner import ProbeRequest, patience, run_probe

# Starting CUDA on a host with eight idle GPUs can take over ten seconds.
_SECONDS = 20.0
_DECIDING_VARIABLES = (MASK, "CUDA_DEVICE_ORDER", "CUDA_MPS_PIPE_DIRECTORY", "LD_LIBRARY_PATH")
_visible: dict[tuple[object, ...], tuple[Gpu, ...]] = {}
_own: dict[str | None, int] = {}  # by the mask that gives the number its meaning


def inventory() -> Inventory:
    """List the GPUs by probing afresh.

    A driver that crashes or hangs gives no GPUs and a `problem`.
    """
    mask = os.environ.get(MASK)
    cuda = run_probe(ProbeRequest("cuda"), patience(_SECONDS))
    problem = f"the CUDA driver {cuda['trouble']}" if cuda.get("trouble") else None
    listed = [] if problem or cuda.get("code") else cuda.get("devices", [])
    gpus = tuple(Gpu(**device) for device in listed)
    physical = len(gpu_addresses())
    if not physical and cuda.get("loaded"):
        # Windows and WSL have no bus to read, but NVML ignores the mask.
        nvml = run_probe(ProbeRequest("nvml"), patience(_SECONDS / 4))
        physical = len(nvml.get("devices", []))
    return Inventory(gpus, max(physical, len({gpu.pci or gpu.uuid for gpu in gpus})), mask, problem)


def visible_gpus() -> tuple[Gpu, ...]:
    """This process's GPUs, in CUDA's order. Probes again only if the environment changed."""
    key = _environment_key()
    if key not in _visible:
        found = inventory()
        _visible[key] = found.gpus
        if found.problem:
            message = f"Counting no GPUs, because {found.problem}. Run %pool doctor."
            warnings.warn(message, PoolWarning, stacklevel=3)
    return _visible[key]


def remember_visible(gpus: Iterable[Gpu], own: int = 0) -> None:
    """Record a new worker's GPUs, to spare it the probe.

    Call it after the worker's environment is in place.
    """
    _visible[_environment_key()] = tuple(gpus)
    _own[os.environ.get(MASK)] = own


def own_device() -> int:
    """The number of the device that the pool has chosen for this process."""
    return _own.get(os.environ.get(MASK), 0)


def remembered_gpus() -> tuple[Gpu, ...] | None:
    """What `visible_gpus` would answer without probing."""
    return _visible.get(_environment_key())


def _environment_key() -> tuple[object, ...]:
    return tuple(variables_among(_DECIDING_VARIABLES).items())
