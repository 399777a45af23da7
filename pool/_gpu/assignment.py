"""Share one host's GPUs among its workers.

Masks do not nest: a child's value replaces its parent's and counts from the whole host. So workers
get UUIDs, which name the granted GPUs whatever mask or numbering led to them.
"""

from dataclasses import dataclass

from pool._errors import StartError
from pool._gpu.device import MASK, Gpu, Inventory
from pool._ranks import plural

# These let the doctor tell the pool's own mask from the one it replaced (absent if there was none).
ASSIGNED_MASK = "POOL_GPUS_ASSIGNED"
EARLIER_MASK = "POOL_GPUS_BEFORE"


@dataclass(frozen=True)
class Assignment:
    """One worker's GPUs, its default first, and the environment that selects them."""

    gpus: tuple[Gpu, ...]
    env: dict[str, str]


def assign(inventory: Inventory, workers: int, gpus_per_worker: int | None) -> list[Assignment]:
    """Give each worker every GPU, in rotated order, or `gpus_per_worker` GPUs of its own."""
    gpus = inventory.gpus
    if gpus_per_worker is None:
        starts = [worker % max(len(gpus), 1) for worker in range(workers)]
        shares = [gpus[start:] + gpus[:start] for start in starts]
    elif workers * gpus_per_worker > len(gpus):
        raise StartError(_too_few(inventory, workers, gpus_per_worker))
    else:
        shares = [gpus[w * gpus_per_worker : (w + 1) * gpus_per_worker] for w in range(workers)]
    return [Assignment(share, _environment(share, inventory)) for share in shares]


def _environment(share: tuple[Gpu, ...], inventory: Inventory) -> dict[str, str]:
    if not inventory.gpus:
        return {}
    # Windows cannot hold an empty variable, so -1 is the portable way to hide every GPU.
    mask = ",".join(gpu.uuid for gpu in share) or "-1"
    earlier = {} if inventory.mask is None else {EARLIER_MASK: inventory.mask}
    return {MASK: mask, ASSIGNED_MASK: mask, **earlier}


def _too_few(inventory: Inventory, workers: int, gpus_per_worker: int) -> str:
    usable = len(inventory.gpus)
    text = (
        f"--gpus-per-worker {gpus_per_worker} needs {plural(workers * gpus_per_worker, 'GPU')} "
        f"for the {plural(workers, 'worker')} on this host, but "
    )
    if inventory.problem:
        text += f"the GPUs could not be listed: {inventory.problem}."
    elif inventory.physical > usable:
        text += f"only {usable} of its {inventory.physical} can be used."
    else:
        text += f"it has {usable or 'none'}."
    if fitting := usable // gpus_per_worker:
        text += (
            f" Open at most {plural(fitting, 'worker')} per host, "
            "or leave out --gpus-per-worker so that the workers share the GPUs."
        )
    else:
        text += " Leave out --gpus-per-worker, or use a host with more GPUs."
    if inventory.problem or inventory.physical > usable:
        text += " In a pool opened without that option, %pool doctor says where the GPUs went."
    return text
