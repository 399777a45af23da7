"""What an array library makes of the GPUs. Counting makes no context; `compute` does."""

import os
import re
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from . import one_line, plausible, tell

# NVIDIA's wheels of the parts of CUDA that CuPy loads. Those of CUDA 13 have no suffix.
_TOOLKIT = r"nvidia-(cuda-nvrtc|cuda-runtime|nvjitlink|cu(blas|fft|rand|solver|sparse))(-cu\d+)?"


def probe(library: str, compute: bool = False) -> None:
    tell(step=f"importing {library}")
    try:
        if library == "cupy":
            _tell_packages()
        module = import_module(library)
        tell(version=str(module.__version__), step=f"{library}'s device count")
        count = module.cuda.runtime.getDeviceCount() if library == "cupy" else _count_torch(module)
        tell(count=count)
        if compute and count and library == "cupy":
            tell(step="a small kernel")
            tell(computed=int((module.arange(4) + 1).sum()) == 10)
    except Exception as error:
        status = getattr(error, "status", None)
        text = one_line(f"{type(error).__name__}: {error}")
        tell(error=text, code=status if isinstance(status, int) else None)
    else:
        plausible(count or 0)


def _tell_packages() -> None:
    """Report CuPy's packages.

    The wheel's name, such as cupy-cuda13x, says which CUDA it needs even when no call works.
    """
    spec = find_spec("cupy")
    if not spec or not spec.origin:
        return
    folder = os.path.dirname(os.path.dirname(spec.origin))
    records = [name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
    names = sorted({name.partition("-")[0].lower().replace("_", "-") for name in records})
    tell(
        packages=[name for name in names if re.fullmatch(r"cupy(-[\w-]+)?", name)],
        toolkit=[name for name in names if re.fullmatch(_TOOLKIT, name)],
    )


def _count_torch(torch: Any) -> int | None:
    return int(torch.cuda.device_count()) if torch.version.cuda else None
