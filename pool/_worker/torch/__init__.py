"""`torch.distributed` and the frameworks on it in a block, with no set-up code.

This runs in workers, and imports no PyTorch.
"""

from pool._worker.torch.group import ProcessGroup

__all__ = ["ProcessGroup"]
