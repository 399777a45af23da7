"""A GPU, and the GPUs of one process."""

from dataclasses import dataclass

MASK = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True, repr=False)
class Gpu:
    """One CUDA device: a whole GPU or a MIG instance. `memory` is its total, in bytes."""

    __module__ = "pool"

    uuid: str
    name: str
    pci: str
    memory: int

    def __repr__(self) -> str:
        return f"<Gpu {self.name}, {self.memory / 2**30:.3g} GiB, {self.pci}, {self.uuid[:12]}>"


@dataclass(frozen=True)
class Inventory:
    """What CUDA gives one environment, beside what the host has."""

    gpus: tuple[Gpu, ...]  # in CUDA's order
    physical: int
    mask: str | None = None  # CUDA_VISIBLE_DEVICES when the list was made
    problem: str | None = None  # set when the probe broke, so that `gpus` is empty but not known
