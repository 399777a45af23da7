"""Every use of PyTorch's private parts in pickling: the storage behind a tensor.

PyTorch writes a storage into the pickle's stream, by way of a file in memory. Here its bytes stay
outside the stream, as an array's do, so they are hashed and sent without a copy.
"""

import ctypes
import pickle
import sys
from typing import Any


def storage_recipe(thing: Any) -> Any:
    """How to pickle `thing`, if it is the storage of a tensor on the CPU."""
    if type(thing) is not getattr(sys.modules.get("torch.storage"), "TypedStorage", None):
        return None
    storage = thing._untyped_storage
    if storage.device.type != "cpu" or not storage.nbytes():
        return None
    # Not through .numpy(), after which the user's tensor could never be resized.
    memory: Any = (ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())
    memory.base = storage
    return _new_storage, (pickle.PickleBuffer(memory), thing.dtype)


def _new_storage(buffer: Any, dtype: Any) -> Any:
    import numpy as np
    import torch

    # A copy, since a storage on another's memory cannot be resized or shared.
    storage = torch.UntypedStorage(len(buffer), device="cpu")
    memory: Any = (ctypes.c_ubyte * len(buffer)).from_address(storage.data_ptr())
    np.frombuffer(memory, np.uint8)[:] = np.frombuffer(buffer, np.uint8)
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)
