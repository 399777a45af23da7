"""What was seen, with no conclusions."""

from dataclasses import dataclass, field
from enum import Enum

Pair = tuple[int, int]

# A fixed list, because a report gets shared and an environment holds secrets.
SETTINGS = (
    *("UCX_TLS", "UCX_NET_DEVICES", "FI_PROVIDER", "FI_TCP_IFACE"),
    *("I_MPI_FABRICS", "I_MPI_OFI_PROVIDER", "I_MPI_SHM"),
    *("OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_mtl", "OMPI_MCA_btl_tcp_if_include"),
    *("MPIR_CVAR_CH4_NETMOD", "MPIR_CVAR_NOLOCAL"),
    *("MSMPI_DISABLE_ND", "MSMPI_DISABLE_SHM", "MSMPI_DISABLE_SOCK", "MSMPI_ND_ENABLE_FALLBACK"),
    *("MPICH_DISABLE_ND", "MPICH_DISABLE_SHM", "MPICH_NETMASK", "CCP_MPI_NETMASK"),
)


class Kind(Enum):
    """Whether a pair of workers is within a host or between two."""

    WITHIN = "within a host"
    BETWEEN = "between hosts"


class Transport(Enum):
    """What carries a pair's data."""

    SHARED_MEMORY = "shared memory"
    TCP = "TCP"
    UDP = "UDP"
    RDMA = "RDMA"
    NETWORK_DIRECT = "Network Direct"
    UNKNOWN = "an unknown transport"

    @property
    def id(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Interface:
    """A network interface that is up."""

    name: str
    addresses: tuple[str, ...]  # IPv4 ones first, like 10.0.0.1/24
    megabits: int = 0  # a second; 0 if not known
    loopback: bool = False


@dataclass(frozen=True)
class Port:
    """A port of an RDMA device."""

    name: str  # like mlx5_0:1
    state: str
    link_layer: str = ""
    rate: str = ""
    interfaces: tuple[str, ...] = ()  # those that run IP over it

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(filter(None, [self.state, self.link_layer, self.rate]))})"


@dataclass(frozen=True)
class Host:
    """One host's network equipment and transport settings."""

    name: str
    machine: str  # equal for hosts that share a kernel
    system: str = "linux"
    interfaces: tuple[Interface, ...] = ()
    ports: tuple[Port, ...] = ()
    lockable_bytes: int | None = None  # None: no limit
    settings: dict[str, str] = field(default_factory=dict)  # variables that choose a transport

    @property
    def active_ports(self) -> list[Port]:
        return [port for port in self.ports if port.active]


@dataclass(frozen=True)
class Library:
    """An MPI library, and its launcher."""

    vendor: str
    version: str  # the first line of MPI_Get_library_version
    file: str = ""
    launcher: str = ""
    launcher_kind: str = ""
    launcher_version: str = ""


@dataclass(frozen=True)
class NetworkWorker:
    """Where a worker is, and which MPI library it loaded."""

    rank: int
    host: str
    address: str = ""  # where its ZeroMQ socket listens
    memory_domain: str | None = None
    library: Library | None = None


@dataclass(frozen=True)
class Received:
    """The bytes that one end of a transfer saw arrive. The first two count the whole host's."""

    interfaces: dict[str, int] = field(default_factory=dict)
    ports: dict[str, int] = field(default_factory=dict)
    # This process's own TCP connections, by interface. None where the system does not tell.
    sockets: dict[str, int] | None = None


@dataclass(frozen=True)
class Transfer:
    """A known volume that a pair exchanged, and what each end saw."""

    pair: Pair
    volume: int  # bytes each way
    ends: tuple[Received, Received]


@dataclass(frozen=True)
class SideJob:
    """A short separate MPI job, in which the library was told to describe its choices."""

    vendor: str
    settings: dict[str, str]
    status: int | None  # None: it did not start, or did not end
    output: str
    hosts: tuple[str, ...] = ()  # by its own ranks, where they differ from the pool's


@dataclass(frozen=True)
class GpuRoute:
    """What carries collectives of CuPy arrays in a block on all the workers."""

    nccl_version: str = ""  # empty: host memory does
    reason: str = ""  # why it is not NCCL


@dataclass(frozen=True)
class NetworkSnapshot:
    """Everything that one run of the doctor found.

    With no workers, this describes one host and the MPI installed on it.
    """

    hosts: dict[str, Host]
    workers: tuple[NetworkWorker, ...] = ()
    transfers: tuple[Transfer, ...] = ()
    side_job: SideJob | None = None
    scheduler: str = "local"
    installed: Library | None = None
    why_no_library: str = ""
    gpu_route: GpuRoute | None = None  # None for a pool with no GPUs

    @property
    def uses_mpi(self) -> bool:
        return any(worker.library for worker in self.workers)

    def hosts_of(self, pair: Pair) -> tuple[Host, Host]:
        return self.hosts[self.workers[pair[0]].host], self.hosts[self.workers[pair[1]].host]
