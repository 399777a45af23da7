"""Which GPUs there are, which of them each worker gets, and moving arrays to and from them.

A supervisor lists and assigns the GPUs, and workers and the client use them. Drivers are questioned
in short-lived children, the `probes`. Importing this loads no GPU library.
"""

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
