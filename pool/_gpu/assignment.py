"""Share one host's GPUs among its workers.

Masks do not nest: a child's value replaces its parent's and counts from the whole host. Some
libraries can read only numbers in a mask, so workers get numbers where those are sure to name the
granted GPUs, and UUIDs elsewhere.
"""

from dataclasses import dataclass

from pool._common.errors import StartError
from pool._common.ranks import plural
from pool._gpu.device import MASK, Gpu, Inventory

# These let the doctor tell the pool's own mask from the one it replaced (absent if there was none).
ASSIGNED_MASK = "POOL_GPUS_ASSIGNED"
EARLIER_MASK = "POOL_GPUS_BEFORE"


@dataclass(frozen=True)
class Assignment:
    """One worker's GPUs in CUDA's order, and the environment that selects them."""

    gpus: tuple[Gpu, ...]
    env: dict[str, str]
    own: int = 0  # the number of its default GPU

    @property
    def own_first(self) -> tuple[Gpu, ...]:
        return self.gpus[self.own :] + self.gpus[: self.own]


def assign(
    inventory: Inventory, workers: int, gpus_per_worker: int | None, order: str = "own-first"
) -> list[Assignment]:
    """Give each worker every GPU, or `gpus_per_worker` GPUs of its own.

    In the order "own-first", its default GPU is its device 0. In the order "host", each sees the
    GPUs of all the workers, under the same numbers.
    """
    gpus, each = inventory.gpus, gpus_per_worker
    if each is not None and workers * each > len(gpus):
        raise StartError(_too_few(inventory, workers, each))
    if each is None:
        starts = [worker % max(len(gpus), 1) for worker in range(workers)]
        shares = [gpus[start:] + gpus[:start] for start in starts]
    else:
        gpus, starts = gpus[: workers * each], [worker * each for worker in range(workers)]
        shares = [gpus[start : start + each] for start in starts]
    if order == "host":
        return [Assignment(gpus, _environment(gpus, inventory), start) for start in starts]
    return [Assignment(share, _environment(share, inventory)) for share in shares]


def _environment(share: tuple[Gpu, ...], inventory: Inventory) -> dict[str, str]:
    if not inventory.gpus:
        return {}
    names = dict(zip(inventory.gpus, _mask_entries(inventory), strict=True))
    # Windows cannot hold an empty variable, so -1 is the portable way to hide every GPU.
    mask = ",".join(names[gpu] for gpu in share) or "-1"
    earlier = {} if inventory.mask is None else {EARLIER_MASK: inventory.mask}
    return {MASK: mask, ASSIGNED_MASK: mask, **earlier}


def _mask_entries(inventory: Inventory) -> list[str]:
    """What names each of the inventory's GPUs in a mask."""
    gpus, addresses = inventory.gpus, [gpu.pci for gpu in inventory.gpus]
    if inventory.mask is not None:
        numbers = inventory.mask.split(",")
        is_sure = len(numbers) == len(gpus) and all(map(str.isdecimal, numbers))
    else:
        numbers = [str(number) for number in range(len(gpus))]
        # Then CUDA_DEVICE_ORDER=PCI_BUS_ID, which notebooks often set, changes nothing.
        is_sure = all(addresses) and addresses == sorted(addresses)
    is_whole = not any(gpu.uuid.startswith("MIG-") for gpu in gpus)
    return numbers if is_sure and is_whole else [gpu.uuid for gpu in gpus]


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
