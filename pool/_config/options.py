"""The settings of one pool, resolved once from a profile and the caller's options."""

from dataclasses import dataclass, field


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
