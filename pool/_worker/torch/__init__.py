"""`torch.distributed` in a block, with no set-up code. Nothing here imports PyTorch."""

from pool._worker.torch.group import ProcessGroup

__all__ = ["ProcessGroup"]
