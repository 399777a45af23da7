"""For each cause: facts that show it, what must be concluded, and facts that nearly show it."""

from dataclasses import dataclass

from pool._doctor.gpu.facts import (
    ArrayLibrary,
    Build,
    Compiler,
    ContextAttempt,
    Cuda,
    CudaDevice,
    Direct3D,
    Facts,
    Kernel,
    Nvml,
    NvmlDevice,
    OpenCl,
    OpenClVendor,
)
from tests.doctor.gpu.hosts import (
    MIG,
    PCI,
    UUID,
    blocked,
    change,
    cuda,
    fails,
    healthy,
    in_job,
    in_slurm,
    masked,
    on_windows,
    only_first,
    tried,
    with_cuda,
    without_gpus,
)


@dataclass
class Example:
    cause: str
    facts: Facts
    confidence: str
    lost: list[int]  # the GPUs that it costs
    fix: str  # words that the fix must hold
    near_miss: Facts


def sliced(*instances, gpu=0, facts=None):
    device = f"survey__nvml__devices__{gpu}"
    return change(facts or healthy(), **{f"{device}__mig": True, f"{device}__instances": instances})


def instance(gpu=0):
    return Cuda(devices=(CudaDevice(uuid=MIG[0], pci=PCI[gpu]),))


def in_mode(mode, *pids, **changes):
    device = "survey__nvml__devices__1"
    return healthy(**{f"{device}__mode": mode, f"{device}__pids": pids}, **changes)


def context_gives(code):
    return Cuda(
        contexts=(ContextAttempt(uuid=UUID[0], code=0), ContextAttempt(uuid=UUID[1], code=code))
    )


def with_library(name="cupy", facts=None, **answer):
    return change(facts or healthy(), survey__libraries={name: ArrayLibrary(expected=2, **answer)})


def with_cupy(*capabilities, wheel=13, driver=13000, nvrtc=None, error=None, **answer):
    """CuPy counts the two GPUs. Compiling for the first of them gives `error`."""
    builds = {kind: Build(capability=kind) for kind in capabilities}
    builds[capabilities[0]] = Build(capability=capabilities[0], error=error)
    facts = healthy(
        cuda__version=driver,
        cuda__capabilities=tuple(zip(UUID, capabilities, strict=False)),
        survey__compiler=Compiler(version=nvrtc, builds=tuple(builds.values())),
    )
    return with_library(facts=facts, count=2, packages=(f"cupy-cuda{wheel}x",), **answer)


def with_opencl(library, wanted=True, **answer):
    vendor = OpenClVendor(source="/etc/OpenCL/vendors/a.icd", library=library, **answer)
    return healthy(survey__opencl=OpenCl(wanted=wanted, place="/etc/x", vendors=(vendor,)))


def handle_gives(code):
    return with_cuda(cuda(0), survey__nvml__devices__1=NvmlDevice(index=1, code=code))


EVERY_FILE = ("nvidiactl", "nvidia0", "nvidia1")
SERVICE = {"surroundings__cgroup": "/system.slice/jupyter-ada.service"}
SCOPE = {"surroundings__cgroup": "/user.slice/user@1000.service/app.slice/terminal.scope"}
PRIVATE = {"surroundings__private_dev": True, "surroundings__jupyterhub": True}
DOCKER = {"surroundings__container": "Docker", "surroundings__private_dev": True}
NO_LIBRARY = with_cuda(Cuda(load_error="libcuda.so.1: cannot open shared object file"))
NO_COMPUTE = change(NO_LIBRARY, **DOCKER)
STUB = with_cuda(fails(34, "/usr/local/cuda/lib64/stubs/libcuda.so"))
WSL = {"surroundings__wsl": True, "survey__kernel": Kernel(), "survey__wsl_driver": True}
UNBOUND = {"survey__kernel__bus__0__driver": None, "survey__kernel__bus__1__driver": None}
NO_MODULE = with_cuda(
    cuda(), survey__nvml=Nvml(code=9), survey__kernel=Kernel(bus=healthy().survey.kernel.bus)
)
FASTEST_FIRST = healthy(survey__unmasked=cuda(1, 0))
NO_DIRECT3D = {9: Direct3D(works=False, failure="GetAdapterCount gives 0")}
MPS = {"survey__mps_pipes": "/tmp/nvidia-mps"}
LIMITED = with_cuda(fails(2), surroundings__memory_limit=2**31)
NOT_STARTED = Cuda(call="cuDeviceGetCount", code=3)
EXCLUDED = {"survey__kernel__entries__1__excluded": True}
WINDOWS_7, WINDOWS_11 = "6.1.7601", "10.0.22631"

# fmt: off
EXAMPLES = [
    Example("cvd-subset", masked("0", 0), "confirmed", [1], "unset CUDA_VISIBLE_DEVICES",
            masked("1,0", 1, 0)),
    Example("cvd-subset", masked("0", 0, survey__unmasked=Cuda(trouble="hung")), "likely", [1],
            "unset", masked("0", 0, facts=only_first())),
    Example("cvd-subset", in_slurm(masked("1", 1), 1), "confirmed", [0], "--gres=gpu:2",
            in_slurm(masked("0,1", 0, 1), 0, 1)),
    Example("cvd-empty", masked(""), "confirmed", [0, 1], "unset", masked("all")),
    Example("cvd-empty", masked("-1"), "confirmed", [0, 1], "unset",
            masked("", facts=without_gpus())),
    Example("cvd-invalid-entry", masked("0,x,1", 0), "confirmed", [1], "unset", masked("0,", 0)),
    Example("cvd-invalid-entry", masked("0-1", 0), "confirmed", [1], "unset", masked(" 0", 0)),
    Example("cvd-invalid-entry", masked(f"{UUID[0]},1", 0), "confirmed", [1], "unset",
            masked(UUID[0][:8], 0)),
    Example("cvd-duplicate", masked("0,1,0", cuda=fails(101)), "confirmed", [0, 1], "unset",
            masked("0,9,0", 0)),
    Example("cvd-stale-index", masked("1", facts=blocked("ENOENT", "nvidia0", changes=DOCKER)),
            "confirmed", [1], "unset", masked("2")),
    Example("cvd-set-too-late", masked("0,1", 0, 1, own=cuda(0)), "confirmed", [1], "restart",
            masked("0,1", 0, 1, own=NOT_STARTED)),
    Example("cvd-set-too-late", masked("1", 1, own=cuda(0, 1)), "confirmed", [], "restart",
            masked("1", 1, own=cuda(1))),
    Example("cvd-name-misspelt", healthy(process__misspelt=("CUDA_VISIBLE_DEVICE",)), "likely", [],
            "rename", masked("0", 0, process__misspelt=("CUDA_VISIBLE_DEVICE",))),
    Example("device-order-mismatch", masked("0", 1, facts=FASTEST_FIRST), "confirmed", [],
            "PCI_BUS_ID", masked(UUID[1], 1, facts=FASTEST_FIRST)),
    Example("device-order-mismatch", in_slurm(masked("0", 1, facts=FASTEST_FIRST), 0), "confirmed",
            [0], "PCI_BUS_ID", in_slurm(masked("0", 0), 0)),
    Example("count-out-of-date", healthy(process__counted_none=True), "confirmed", [0, 1],
            "restart", masked("", process__counted_none=True)),
    Example("library-misreads-mask",
            with_library("torch", masked("0,1", 0, 1), count=0, version="2"),
            "likely", [], "upgrade PyTorch", with_library("torch", masked("0,1", 0, 1), count=2)),

    Example("scheduler-no-gpu-requested", in_slurm(blocked("EPERM", "nvidia0", "nvidia1")),
            "confirmed", [0, 1], "--gres=gpu:2", blocked("EPERM", "nvidia0", "nvidia1")),
    Example("scheduler-no-gpu-requested", in_job(masked(""), PBS_JOBID="4.head"), "likely", [0, 1],
            "-l ngpus=2", in_slurm(masked(""), 0, 1)),
    Example("scheduler-no-gpu-requested", in_slurm(healthy()), "likely", [], "--gres",
            in_slurm(healthy(), 0, 1)),
    Example("scheduler-task-binding", in_slurm(masked("1", 1), 0, 1, SLURM_GPUS_PER_TASK="1"),
            "confirmed", [0], "--gpus-per-node=2",
            in_slurm(masked("1", 1), 1, SLURM_GPUS_PER_TASK="1")),
    Example("cgroup-device-denied", in_slurm(blocked("EPERM", "nvidia1"), 0), "confirmed", [1],
            "--gres=gpu:2", in_slurm(blocked("EPERM", "nvidia1", changes=EXCLUDED), 0)),
    Example("cgroup-device-denied", in_job(blocked("EPERM", "nvidia0"), _CONDOR_JOB_AD="/ad"),
            "confirmed", [0], "request_gpus = 2", blocked("EACCES", "nvidia0")),
    Example("cgroup-device-denied", blocked("EPERM", "nvidia1"), "likely", [1], "work in a job",
            blocked("EPERM", "nvidia1", changes=SERVICE)),
    Example("service-private-devices", blocked("ENOENT", *EVERY_FILE, changes=SERVICE | PRIVATE),
            "confirmed", [0, 1], "isolate_devices",
            blocked("ENOENT", *EVERY_FILE, changes=SERVICE)),
    Example("service-device-policy", blocked("EPERM", "nvidia1", changes=SERVICE), "confirmed", [1],
            "DeviceAllow", blocked("EPERM", "nvidia1", changes=SCOPE)),
    Example("container-no-gpu", blocked("ENOENT", *EVERY_FILE, changes=DOCKER), "confirmed", [0, 1],
            "--gpus all", without_gpus(**DOCKER)),
    Example("container-no-gpu", change(NO_LIBRARY, surroundings__container="Apptainer"), "likely",
            [0, 1], "--nv", NO_LIBRARY),
    Example("container-subset", blocked("ENOENT", "nvidia0", changes=DOCKER), "confirmed", [0],
            "--gpus all", blocked("ENOENT", "nvidia0")),
    Example("container-subset", only_first(surroundings__container="Kubernetes"), "confirmed", [1],
            "nvidia.com/gpu: 2", only_first()),
    Example("container-access-revoked", blocked("EPERM", *EVERY_FILE, changes=DOCKER), "likely",
            [0, 1], "recreate", blocked("EPERM", "nvidia1", changes=DOCKER)),
    Example("device-permission", blocked("EACCES", "nvidia1", mode=0o660, gid=44, group="video"),
            "confirmed", [1], "the group video (44)", blocked("EIO", "nvidia1")),
    Example("device-permission", blocked("EACCES", "nvidia1", mode=0o666, gid=0), "likely", [1],
            "SELinux", healthy(survey__kernel__files__3__error="EACCES")),
    Example("device-permission", handle_gives(4), "likely", [1], "access", handle_gives(15)),
    Example("device-file-missing", blocked("ENOENT", "nvidia1"), "confirmed", [1],
            "nvidia-modprobe", masked("0", 0, survey__kernel__files__3__error="ENOENT")),
    Example("sandbox-denied", with_cuda(fails(304), survey__kernel__refused=("comm (EACCES)",)),
            "confirmed", [0, 1], "comm", healthy(survey__kernel__refused=("comm (EACCES)",))),
    Example("windows-session", on_windows(WINDOWS_7, 0, 0), "confirmed", [1], "console",
            on_windows(WINDOWS_7, 1, 0)),
    Example("windows-session", on_windows(WINDOWS_11, 0, 0), "likely", [1], "update",
            on_windows(WINDOWS_11, 0, 0, survey__nvml__devices__1__model="MCDM")),
    Example("direct3d-no-desktop", on_windows(WINDOWS_11, 0, 0, 1, survey__direct3d=NO_DIRECT3D),
            "likely", [], "console", on_windows(WINDOWS_11, 1, 0, 1, survey__direct3d=NO_DIRECT3D)),

    Example("container-no-compute", in_job(NO_COMPUTE, NVIDIA_DRIVER_CAPABILITIES="utility"),
            "confirmed", [0, 1], "compute,utility",
            in_job(NO_COMPUTE, NVIDIA_DRIVER_CAPABILITIES="all")),
    Example("driver-library-not-found", tried(NO_LIBRARY, "other-library", cuda(0, 1)), "confirmed",
            [0, 1], "export LD_LIBRARY_PATH=/usr/lib64", without_gpus()),
    Example("driver-library-not-found", NO_LIBRARY, "likely", [0, 1], "administrator",
            change(NO_MODULE, survey__unmasked=NO_LIBRARY.cuda, **UNBOUND)),
    Example("stub-library", tried(STUB, "other-library", cuda(0, 1)), "confirmed", [0, 1],
            "export LD_LIBRARY_PATH=/usr/lib64", with_cuda(STUB.cuda, without_gpus())),
    Example("stub-library", tried(STUB, "other-library", fails(803)), "likely", [0, 1],
            "only for linking", with_cuda(fails(100))),
    Example("wsl-library-shadowed", with_cuda(fails(100), **WSL), "likely", [0, 1], "remove",
            with_cuda(fails(100, "/usr/lib/wsl/drivers/x/libcuda.so.1.1"), **WSL)),
    Example("driver-version-mismatch", with_cuda(fails(803), survey__kernel__version="570.1"),
            "confirmed", [0, 1], "reboot", with_cuda(fails(804))),
    Example("driver-version-mismatch", with_cuda(fails(804), survey__nvml=Nvml(code=18)), "likely",
            [0, 1], "reboot", healthy(survey__kernel__version="570.1")),
    Example("compat-unsupported", with_cuda(fails(804, "/usr/local/cuda/compat/libcuda.so.1")),
            "likely", [0, 1], "older CUDA", with_cuda(fails(803))),
    Example("runtime-newer-than-driver",
            with_library(facts=healthy(cuda__version=12040), error="too old", code=35,
                         packages=("cupy-cuda13x",)),
            "confirmed", [0, 1], 'install "cupy-cuda12x[ctk]',
            with_library(facts=NO_LIBRARY, error="too old", code=35)),
    Example("array-library-broken", with_library(error="ImportError: libnvrtc.so.13"), "confirmed",
            [0, 1], "cupy-cuda13x", with_library(trouble="hung for 8 s", hung=True)),
    Example("array-library-broken", with_library(count=2, computed=False), "confirmed",
            [0, 1], "cupy-cuda13x", with_library(count=2, computed=True)),
    Example("array-library-broken", with_cupy(80, 80, error="no headers"), "confirmed", [0, 1],
            "cupy-cuda13x[ctk]", with_cupy(80, 80, error="no headers", computed=True)),
    Example("array-library-broken", with_cupy(120, 80, wheel=12, error="bad -arch"), "confirmed",
            [0], "cupy-cuda12x[ctk]", with_cupy(120, 80, wheel=12)),
    Example("gpu-too-old", with_cupy(80, 70), "confirmed", [1], "cupy-cuda12x[ctk]",
            with_cupy(80, 75)),
    Example("gpu-too-old", with_cupy(30, 80, wheel=12), "confirmed", [0], "a newer GPU",
            with_cupy(70, 80, wheel=12)),
    Example("context-dead", healthy(own=cuda(0, 1), context_error="CUDA_ERROR_ASSERT"), "confirmed",
            [0, 1], "restart", healthy(own=cuda(0, 1))),
    Example("fork-after-init", healthy(process__forked_from_cuda=True, own=NOT_STARTED),
            "confirmed", [0, 1], "spawn", healthy(own=NOT_STARTED)),
    Example("init-out-of-memory", tried(LIMITED, "no-memory-limit", cuda(0, 1)), "confirmed",
            [0, 1], "ulimit -v unlimited", healthy(surroundings__memory_limit=2**31)),
    Example("monitor-crash", masked("-1", process__dask_monitor=True), "likely", [],
            "diagnostics.nvml", masked("1", 1, process__dask_monitor=True)),

    Example("exclusive-mode-busy", in_mode("exclusive", 4242), "likely", [1], "process 4242",
            in_mode("exclusive", 100)),
    Example("exclusive-mode-busy", in_mode("exclusive", 4242, survey__deep=context_gives(46)),
            "confirmed", [1], "wait", in_mode("exclusive", 4242, survey__deep=context_gives(0))),
    Example("compute-prohibited", in_mode("prohibited"), "likely", [1], "DEFAULT",
            in_mode("default", 4242)),
    Example("mig-no-instances", with_cuda(cuda(1), sliced()), "confirmed", [0], "nvidia-smi mig",
            with_cuda(instance(), sliced(MIG[0]))),
    Example("mig-one-instance", with_cuda(instance(), sliced(*MIG, facts=healthy(1))), "likely", [],
            MIG[1], with_cuda(instance(), sliced(MIG[0], facts=healthy(1)))),
    Example("mig-hides-others", tried(with_cuda(instance(), sliced(MIG[0])), "whole-gpus", cuda(1)),
            "confirmed", [1], UUID[1],
            masked(MIG[0], facts=with_cuda(instance(), sliced(MIG[0])), cuda=instance())),
    Example("mps-remap", tried(with_cuda(cuda(0), **MPS), "no-mps", cuda(0, 1)), "confirmed", [1],
            "UUIDs", tried(with_cuda(cuda(0), **MPS), "no-mps", cuda(0))),
    Example("mps-unreachable", with_cuda(fails(805)), "likely", [0, 1], "CUDA_MPS_PIPE_DIRECTORY",
            with_cuda(Cuda(trouble="hung", hung=True), **MPS)),

    Example("no-gpu-on-host", without_gpus(), "confirmed", [], "queue",
            without_gpus(survey__nvml=Nvml(code=18))),
    Example("driver-not-loaded", change(NO_MODULE, **UNBOUND), "confirmed", [0, 1], "kernel update",
            only_first(survey__kernel__bus__1__driver=None)),
    Example("other-driver-bound", only_first(survey__kernel__bus__1__driver="vfio-pci"),
            "confirmed", [1], "virtual machine", only_first()),
    Example("gpu-excluded", blocked("EPERM", "nvidia1", changes=EXCLUDED), "confirmed", [1],
            "NVreg_ExcludedGpus", blocked("EPERM", "nvidia1")),
    Example("gpu-init-failed", blocked("EIO", "nvidia1"), "confirmed", [1], "RmInitAdapter",
            blocked("EPERM", "nvidia1")),
    Example("gpu-lost", handle_gives(15), "confirmed", [1], "Xid 79",
            healthy(survey__nvml__devices__1=NvmlDevice(index=1, code=999))),
    Example("gpu-lost", only_first(survey__kernel__silent=(PCI[1],)), "likely", [1], "reboot",
            only_first()),
    Example("uvm-unavailable", with_cuda(fails(999), survey__kernel__files__1__error="ENOENT"),
            "confirmed", [0, 1], "nvidia-modprobe -u",
            healthy(survey__kernel__files__1__error="ENOENT")),
    Example("fabric-not-ready", with_cuda(fails(802)), "likely", [0, 1], "580.95.05",
            with_cuda(fails(803))),
    Example("vgpu-unlicensed", with_cuda(fails(102)), "confirmed", [0, 1], "licence",
            with_cuda(fails(101))),

    Example("opencl-icd-not-found", with_opencl("libpocl.so.2"), "confirmed", [], "OpenCL",
            with_opencl("libpocl.so.2", wanted=False)),
    Example("opencl-icd-unloadable", with_opencl("libnvidia-opencl.so.1", load_error="no file"),
            "confirmed", [], "install libnvidia-opencl", with_opencl("libnvidia-opencl.so.1")),
    Example("probe-crashed", with_cuda(Cuda(trouble="crashed with SIGSEGV")), "confirmed", [0, 1],
            "administrator", with_cuda(fails(999))),
    Example("probe-crashed", with_opencl("libnvidia-opencl.so.1", trouble="hung", hung=True),
            "confirmed", [], "POOL_PROBE_TIMEOUT", with_opencl("libnvidia-opencl.so.1", code=-6)),
    Example("unexplained", with_cuda(cuda(0)), "likely", [1], "--save", masked("0", 0)),
]
# fmt: on
