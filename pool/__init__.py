"""A parallel pool for Jupyter. Start with `%load_ext pool`, or with `pool.open()` in a script.

This file lists every public name. The modules beneath it are private.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pool._common.errors import (
    ConfigError,
    DeadlockError,
    MissingEntryError,
    PoolClosedError,
    PoolError,
    PoolWarning,
    SchedulerError,
    SpmdError,
    StartError,
    TransferError,
    WorkerLostError,
)
from pool._version import __version__

if TYPE_CHECKING:
    from pool import fft, linalg
    from pool._api.job import Job
    from pool._api.listings import gpu_count, pools, profiles
    from pool._api.numerics import quantile, sort
    from pool._api.opening import attach, current, job_script, open
    from pool._api.pool import Pool
    from pool._api.validation import Validation, validate
    from pool._batch.results import results
    from pool._client.timeline import Timeline
    from pool._client.variables.composite import Composite
    from pool._doctor import doctor
    from pool._gpu import Gpu
    from pool._schedulers import Priorities
    from pool._spmd.api import spmd
    from pool._tasks.client.errors import LoopError
    from pool._tasks.client.queues import Queue
    from pool._tasks.constant import Constant

__all__ = [
    "Composite",
    "ConfigError",
    "Constant",
    "DeadlockError",
    "Gpu",
    "Job",
    "LoopError",
    "MissingEntryError",
    "Pool",
    "PoolClosedError",
    "PoolError",
    "PoolWarning",
    "Priorities",
    "Queue",
    "SchedulerError",
    "SpmdError",
    "StartError",
    "Timeline",
    "TransferError",
    "Validation",
    "WorkerLostError",
    "__version__",
    "attach",
    "current",
    "doctor",
    "fft",
    "gpu_count",
    "job_script",
    "linalg",
    "open",
    "pools",
    "profiles",
    "quantile",
    "results",
    "sort",
    "spmd",
    "validate",
]

# Loaded on first use. A worker must set its thread counts before anything imports NumPy.
_HOMES = {
    "Composite": "_client.variables.composite",
    "Constant": "_tasks.constant",
    "doctor": "_doctor",
    "Gpu": "_gpu",
    "Job": "_api.job",
    "LoopError": "_tasks.client.errors",
    "Pool": "_api.pool",
    "Priorities": "_schedulers",
    "Queue": "_tasks.client.queues",
    "results": "_batch.results",
    "spmd": "_spmd.api",
    "Timeline": "_client.timeline",
    **dict.fromkeys(["Validation", "validate"], "_api.validation"),
    **dict.fromkeys(["attach", "current", "job_script", "open"], "_api.opening"),
    **dict.fromkeys(["gpu_count", "pools", "profiles"], "_api.listings"),
    **dict.fromkeys(["quantile", "sort"], "_api.numerics"),
}


def __getattr__(name: str) -> Any:
    if name in ("fft", "linalg"):
        return import_module(f"pool.{name}")
    if name not in _HOMES:
        hint, opened = "", sys.modules.get("pool._api.pool")
        if not name.startswith("_") and opened and hasattr(opened.Pool, name):
            hint = f". For the open pool's, write pool.current().{name}"
        raise AttributeError(f"module 'pool' has no attribute {name!r}{hint}")
    globals()[name] = getattr(import_module(f"pool.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    from magics import register

    register(shell)
