"""What an array library makes of the GPUs. Counting makes no context; `compute` does."""

from importlib import import_module
from typing import Any

from . import plausible, tell


def probe(library: str, compute: bool = False) -> None:
    tell(step=f"importing {library}")
    try:
        module = import_module(library)
        tell(version=str(module.__version__), step=f"{library}'s device count")
        count = _count_cupy(module) if library == "cupy" else _count_torch(module)
        tell(count=count)
        if compute and count and library == "cupy":
            tell(step="a small kernel")
            tell(computed=int((module.arange(4) + 1).sum()) == 10)
    except Exception as error:
        status = getattr(error, "status", None)
        text = " ".join(f"{type(error).__name__}: {error}".replace("=" * 8, "").split())
        tell(error=text[:400], code=status if isinstance(status, int) else None)
    else:
        plausible(count or 0)


def _count_cupy(cupy: Any) -> int:
    from importlib.metadata import distributions

    # The wheel's name, such as cupy-cuda13x, says which CUDA it needs even when no call works.
    folder = [entry.rpartition("cupy")[0] for entry in cupy.__path__]
    names = {(found.name or "").lower().replace("_", "-") for found in distributions(path=folder)}
    tell(packages=sorted(name for name in names if name.startswith("cupy")))
    return int(cupy.cuda.runtime.getDeviceCount())


def _count_torch(torch: Any) -> int | None:
    return int(torch.cuda.device_count()) if torch.version.cuda else None
