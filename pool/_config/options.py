"""The settings of one pool, resolved once from a profile and the caller's options.

They go to the pool's other processes and its record on disk as JSON-able data.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Size:
    """How many workers: exactly N when both bounds are equal, else as many as can be had."""

    minimum: int
    maximum: int

    def __str__(self) -> str:
        exact = self.minimum == self.maximum
        return str(self.minimum) if exact else f"{self.minimum}:{self.maximum}"


@dataclass(frozen=True)
class Options:
    """One pool's settings.

    Every field but `profile` is a profile key, a flag and a keyword. `None` means not given.
    """

    profile: str = "local"
    scheduler: str = "local"
    workers: Size | None = None
    nodes: int | None = None
    cores_per_worker: int = 1
    memory_per_worker: int | None = None  # bytes
    gpus_per_node: int | None = None
    gpus_per_worker: int | None = None
    require_gpus: int | None = None
    time: float | None = None  # seconds
    queue: str | None = None
    account: str | None = None
    priority: str | int | None = None
    setup: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    files: tuple[str, ...] = ()
    interface: str | None = None
    hosts: tuple[str, ...] = ()
    idle_timeout: float | None = None  # seconds; infinity turns it off
    mpi: bool = False
    mpi_launcher: tuple[str, ...] = ()
    seed: int | None = None
    scheduler_args: tuple[str, ...] = ()
    server: str | None = None
    user: str | None = None
    ca_file: str | None = None
    shared_folder: str | None = None
    session: str | None = None
    gpu_model: str | None = None
    gpu_order: str = "own-first"  # or "host"
    poll: float | None = None  # seconds
    nccl: bool = False
    via: str | None = None
    folder: str | None = None
    ports: tuple[int, ...] = ()  # the first and the last
    wrapper: tuple[str, ...] = ()
    state_dir: str | None = None
    patience: float = 300.0  # seconds
    grace: float = 1.0  # seconds
    renew: int = 0


# Release 0.1 fails on a field that it does not know, so these are stored only when they are set.
_AFTER_FIRST_RELEASE: tuple[str, ...] = ("gpu_model", "gpu_order", "poll", "nccl", "via", "folder")
_AFTER_FIRST_RELEASE += ("ports", "wrapper", "state_dir", "patience", "grace", "renew")


def to_plain(options: Options) -> dict[str, Any]:
    """Turn options into data that JSON can hold."""
    plain = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(options).items()}
    if options.idle_timeout == math.inf:
        plain["idle_timeout"] = "never"  # JSON has no infinity
    for key in _AFTER_FIRST_RELEASE:
        if getattr(options, key) == getattr(Options, key):
            del plain[key]
    return plain


def from_plain(plain: Mapping[str, Any]) -> Options:
    """Rebuild the options that `to_plain` was given."""
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in plain.items()}
    if fields.get("workers"):
        fields["workers"] = Size(**fields["workers"])
    if fields.get("idle_timeout") == "never":
        fields["idle_timeout"] = math.inf
    return Options(**fields)
