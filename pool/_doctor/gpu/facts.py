"""What the doctor learns, as plain data. Probes fill these in, rules read them, files hold them."""

from typing import Literal

from msgspec import Struct

MPS_ERRORS = range(805, 811)  # of CUDA's codes


class FactStruct(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The base of every fact."""


class ProbeAnswer(FactStruct, kw_only=True, frozen=True):
    """What every probe's answer may hold. `pool._gpu.runner` describes the fields."""

    trouble: str | None = None
    hung: bool = False
    junk: str | None = None
    stderr: str | None = None


class BusDevice(FactStruct, kw_only=True, frozen=True):
    """An NVIDIA GPU on the PCI bus."""

    pci: str
    driver: str | None = None
    name: str | None = None


class DriverEntry(FactStruct, kw_only=True, frozen=True):
    """One folder of /proc/driver/nvidia/gpus."""

    pci: str
    name: str | None = None
    uuid: str | None = None
    minor: int | None = None
    excluded: bool = False


class DeviceFile(FactStruct, kw_only=True, frozen=True):
    """One of the driver's files in /dev, and the error from opening it."""

    path: str
    error: str | None = None  # such as "EPERM"; None if it opens
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    group: str | None = None


class Kernel(ProbeAnswer, kw_only=True, frozen=True):
    """What Linux knows: the bus, the kernel driver and the device files."""

    bus: tuple[BusDevice, ...] = ()
    silent: tuple[str, ...] = ()  # addresses whose PCI configuration reads as all ones
    module_loaded: bool | None = None
    version: str | None = None
    entries: tuple[DriverEntry, ...] = ()
    refused: tuple[str, ...] = ()  # files outside /dev that the driver needs and cannot open
    files: tuple[DeviceFile, ...] = ()


class NvmlDevice(FactStruct, kw_only=True, frozen=True):
    """A GPU as NVML describes it."""

    index: int
    code: int | None = None  # if set, nothing else is known
    uuid: str | None = None
    name: str | None = None
    pci: str | None = None
    minor: int | None = None
    mode: Literal["default", "exclusive", "prohibited"] | None = None
    pids: tuple[int, ...] = ()
    mig: bool = False
    instances: tuple[str, ...] = ()
    model: Literal["WDDM", "TCC", "MCDM"] | None = None
    pending_model: Literal["WDDM", "TCC", "MCDM"] | None = None
    display: bool = False


class Nvml(ProbeAnswer, kw_only=True, frozen=True):
    """NVML's list of GPUs, which ignores the mask."""

    code: int | None = None
    driver: str | None = None
    library: str | None = None
    devices: tuple[NvmlDevice, ...] = ()


class CudaDevice(FactStruct, kw_only=True, frozen=True):
    """A device as CUDA lists it."""

    uuid: str
    name: str = ""
    pci: str = ""
    memory: int = 0


class ContextAttempt(FactStruct, kw_only=True, frozen=True):
    """How making a context on one device went."""

    uuid: str
    code: int


class Cuda(ProbeAnswer, kw_only=True, frozen=True):
    """CUDA's list of devices under one mask."""

    loaded: bool = False
    load_error: str | None = None
    library: str | None = None
    version: int | None = None  # the newest CUDA that the driver runs: 12040 is 12.4
    call: str | None = None
    code: int | None = None
    devices: tuple[CudaDevice, ...] = ()
    capabilities: tuple[tuple[str, int], ...] = ()  # by UUID; 75 is compute capability 7.5
    contexts: tuple[ContextAttempt, ...] = ()

    @property
    def listed(self) -> tuple[CudaDevice, ...]:
        """The devices that a program would get: none, if listing them failed part-way."""
        return () if self.code or self.trouble else self.devices


class Experiment(FactStruct, kw_only=True, frozen=True):
    """CUDA's list with one suspect removed. `setting` is the variable's value that did it."""

    cuda: Cuda
    setting: str = ""


class ArrayLibrary(ProbeAnswer, kw_only=True, frozen=True):
    """What CuPy or PyTorch makes of the GPUs."""

    expected: int = 0  # how many devices the driver lists under the same mask
    version: str | None = None
    packages: tuple[str, ...] = ()
    toolkit: tuple[str, ...] = ()  # the packages of CUDA's parts that are installed beside it
    count: int | None = None
    computed: bool | None = None
    error: str | None = None
    code: int | None = None


class Build(FactStruct, kw_only=True, frozen=True):
    """How compiling for one kind of GPU went."""

    capability: int
    error: str | None = None


class Compiler(ProbeAnswer, kw_only=True, frozen=True):
    """How CuPy's compiler did with a small kernel, for each kind of GPU."""

    version: int | None = None  # of NVRTC, written as CUDA's is
    builds: tuple[Build, ...] = ()


class OpenClDevice(FactStruct, kw_only=True, frozen=True):
    """A device that an OpenCL vendor lists."""

    name: str
    gpu: bool = False


class OpenClVendor(ProbeAnswer, kw_only=True, frozen=True):
    """One OpenCL driver, and its devices."""

    source: str  # the file or registry key that names the library
    library: str
    load_error: str | None = None
    code: int | None = None
    devices: tuple[OpenClDevice, ...] = ()


class OpenCl(FactStruct, kw_only=True, frozen=True):
    """The OpenCL drivers that a loader would find."""

    wanted: bool = False  # whether anything suggests that this user needs OpenCL
    place: str = ""  # where the loader looks for vendors
    vendors: tuple[OpenClVendor, ...] = ()


class Windows(ProbeAnswer, kw_only=True, frozen=True):
    """The Windows session that a process runs in, and the host's NVIDIA cards."""

    release: str = ""  # Windows 7 is 6.1.7601
    session: int | None = None
    console: int | None = None
    remote: bool = False
    station: str | None = None
    desktop: bool | None = None  # whether the window station is visible
    bus: tuple[BusDevice, ...] = ()


class Direct3D(ProbeAnswer, kw_only=True, frozen=True):
    """Whether one version of Direct3D offers a hardware device."""

    load_error: str | None = None
    works: bool | None = None
    failure: str | None = None


ExperimentName = Literal["other-library", "no-mps", "no-memory-limit", "whole-gpus"]


class Survey(FactStruct, kw_only=True, frozen=True):
    """The probes' answers that hold for every process with the same surroundings."""

    kernel: Kernel = Kernel()
    nvml: Nvml = Nvml()
    unmasked: Cuda = Cuda()
    inherited: Cuda | None = None  # under the mask that a pool replaced with its own
    experiments: dict[ExperimentName, Experiment] = {}
    deep: Cuda | None = None  # the listing that tried contexts
    libraries: dict[str, ArrayLibrary] = {}
    compiler: Compiler | None = None
    lacks_cupy: bool = False
    opencl: OpenCl = OpenCl()
    windows: Windows | None = None
    direct3d: dict[int, Direct3D] = {}
    wsl_driver: bool = False
    mps_pipes: str | None = None  # the folder of an MPS daemon that CUDA would talk to


class Surroundings(FactStruct, kw_only=True, frozen=True):
    """All that decides a probe's answer, the mask aside. Only known variables are kept."""

    machine: str = ""
    platform: str = "linux"
    python: str = ""
    env: dict[str, str] = {}
    cgroup: str = ""
    condor_job: str = ""  # its id, which no variable holds
    container: str | None = None
    jupyterhub: bool = False
    private_dev: bool = False
    wsl: bool = False
    user: str = ""
    uid: int | None = None
    groups: tuple[int, ...] = ()
    memory_limit: int | None = None  # of address space, in bytes


class ProcessFacts(FactStruct, kw_only=True, frozen=True):
    """What only the process itself can tell."""

    pid: int = 0
    mask: str | None = None
    start_mask: str | None = None
    assigned_mask: str | None = None  # what a pool set
    earlier_mask: str | None = None  # what that replaced
    misspelt: tuple[str, ...] = ()  # names that resemble the mask's
    meant_mask: str | None = None  # the value of one of those, if it has the form of a mask
    in_notebook: bool = False
    counted_none: bool = False  # `gpu_count()` has settled on 0
    cuda_loaded: bool = False
    forked_from_cuda: bool = False
    dask_monitor: bool = False


class Facts(FactStruct, kw_only=True, frozen=True):
    """All that is known about one process."""

    rank: int | None = None
    host: str
    surroundings: Surroundings = Surroundings()
    process: ProcessFacts = ProcessFacts()
    survey: Survey = Survey()
    cuda: Cuda = Cuda()  # a fresh process's list under this one's mask
    own: Cuda | None = None  # this process's list, if it has loaded CUDA
    context_error: str | None = None  # what has ended this process's CUDA context for good


class PoolFacts(FactStruct, kw_only=True, frozen=True):
    """The pool's options that bear on GPUs."""

    scheduler: str = "local"
    gpus_per_node: int | None = None
    gpus_per_worker: int | None = None
    host_order: bool = False  # whether a node's workers all number its GPUs alike
    hosts: int = 1
    has_setup: bool = False
    sets_mask: bool = False  # through its `env` option


class GpuSnapshot(FactStruct, kw_only=True, frozen=True):
    """Everything that one run of the doctor found."""

    workers: tuple[Facts, ...]
    notebook: Facts | None = None
    pool: PoolFacts | None = None
