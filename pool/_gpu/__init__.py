"""Which GPUs there are, and which of them each worker gets. Nothing here loads a GPU library."""

from pool._gpu.assignment import Assignment, assign
from pool._gpu.device import Gpu, Inventory
from pool._gpu.discovery import inventory, remember_visible, visible_gpus

__all__ = [
    "Assignment",
    "Gpu",
    "Inventory",
    "assign",
    "inventory",
    "remember_visible",
    "visible_gpus",
]
