"""Facts written by hand, for the hosts that the rules must explain."""

from msgspec.structs import replace

from pool._doctor.gpu import Report
from pool._doctor.gpu.facts import (
    BusDevice,
    Cuda,
    CudaDevice,
    DeviceFile,
    DriverEntry,
    Experiment,
    Facts,
    GpuSnapshot,
    Kernel,
    Nvml,
    NvmlDevice,
    PoolFacts,
    ProcessFacts,
    Surroundings,
    Survey,
    Windows,
)

PCI = ["0000:3b:00.0", "0000:af:00.0", "0000:d8:00.0"]
UUID = [f"GPU-{digit * 8}-0000-4000-8000-000000000000" for digit in "abc"]
MIG = [f"MIG-{digit * 8}-0000-4000-8000-000000000000" for digit in "12"]
NAME = ["Tesla K20c", "Quadro K4000", "NVIDIA A100"]
LIBRARY = "/usr/lib64/libcuda.so.580.95.05"


def change(record, **changes):
    """A copy with new values. A double underscore reaches into a field: `survey__nvml__code`."""
    for path, value in changes.items():
        name, _, rest = path.partition("__")
        if rest:
            inner = record[int(name)] if name.isdigit() else getattr(record, name)
            value = change(inner, **{rest: value})
        if name.isdigit():
            record = (*record[: int(name)], value, *record[int(name) + 1 :])
        else:
            record = replace(record, **{name: value})
    return record


def cuda(*gpus, library=LIBRARY):
    if not gpus:
        return fails(100, library)
    devices = tuple(CudaDevice(uuid=UUID[i], name=NAME[i], pci=PCI[i]) for i in gpus)
    return Cuda(devices=devices, library=library, version=13000)


def fails(code, library=LIBRARY):
    return Cuda(call="cuInit", code=code, library=library, version=13000)


def nvml(*gpus):
    devices = (
        NvmlDevice(index=n, uuid=UUID[i], name=NAME[i], pci=PCI[i], minor=i, mode="default")
        for n, i in enumerate(gpus)
    )
    return Nvml(driver="580.95.05", devices=tuple(devices))


def healthy(count=2, **changes):
    gpus = range(count)
    names = ["nvidiactl", "nvidia-uvm", *(f"nvidia{i}" for i in gpus)]
    kernel = Kernel(
        bus=tuple(BusDevice(pci=PCI[i], driver="nvidia") for i in gpus),
        module_loaded=True,
        version="580.95.05",
        entries=tuple(DriverEntry(pci=PCI[i], name=NAME[i], uuid=UUID[i], minor=i) for i in gpus),
        files=tuple(DeviceFile(path=f"/dev/{name}") for name in names),
    )
    facts = Facts(
        host="node1",
        surroundings=Surroundings(machine="one", user="ada", uid=1000, groups=(1000,), cgroup="/"),
        process=ProcessFacts(pid=100),
        survey=Survey(kernel=kernel, nvml=nvml(*gpus), unmasked=cuda(*gpus)),
        cuda=cuda(*gpus),
    )
    return change(facts, **changes)


def without_gpus(**changes):
    missing = Cuda(load_error="libcuda.so.1: cannot open shared object file")
    return change(
        healthy(), survey=Survey(nvml=Nvml(code=12), unmasked=missing), cuda=missing, **changes
    )


def with_cuda(answer, facts=None, **changes):
    """CUDA gives the same with the mask and without."""
    return change(facts or healthy(), survey__unmasked=answer, cuda=answer, **changes)


def masked(mask, *visible, facts=None, **changes):
    start = change(facts or healthy(), process__mask=mask, process__start_mask=mask)
    return change(start, **{"cuda": cuda(*visible), **changes})


def blocked(error, *names, count=2, changes=None, **details):
    """Opening these files in /dev fails, and neither NVML nor CUDA lists what is behind them."""
    facts = healthy(count)
    left = [i for i in range(count) if not {"nvidiactl", f"nvidia{i}"} & set(names)]
    files = tuple(
        replace(file, error=error, **details) if file.path.removeprefix("/dev/") in names else file
        for file in facts.survey.kernel.files
    )
    facts = with_cuda(cuda(*left), facts, survey__kernel__files=files, survey__nvml=nvml(*left))
    return change(facts, **changes or {})


def only_first(**changes):
    """The second GPU is on the bus, and no later layer knows of it."""
    facts = healthy(1, survey__kernel__bus=healthy().survey.kernel.bus)
    return change(facts, **changes)


def in_job(facts, **env):
    return change(facts, surroundings__env={**facts.surroundings.env, **env})


def in_slurm(facts, *gpus, **env):
    grant = {"SLURM_GPUS_ON_NODE": str(len(gpus)), "SLURM_STEP_GPUS": ",".join(map(str, gpus))}
    return in_job(facts, **{"SLURM_JOB_ID": "17", **(grant if gpus else {}), **env})


def tried(facts, name, answer, setting="/usr/lib64"):
    return change(facts, survey__experiments={name: Experiment(cuda=answer, setting=setting)})


def on_windows(release, session, *visible, **changes):
    """A Tesla in TCC mode, and a Quadro that drives a display under WDDM."""
    station = "WinSta0" if session else "Service-0x0-3e7$"
    facts = with_cuda(
        cuda(*visible, library=None),
        surroundings__platform="win32",
        survey__kernel=Kernel(),
        survey__windows=Windows(
            release=release, session=session, station=station, desktop=bool(session)
        ),
        survey__nvml__devices__0__model="TCC",
        survey__nvml__devices__1__model="WDDM",
        survey__nvml__devices__1__display=True,
    )
    return change(facts, **changes)


def as_worker(facts, rank, *gpus):
    """What a pool makes of these facts when it gives a worker these GPUs."""
    mask = ",".join(UUID[i] for i in gpus)
    earlier = facts.process.mask
    return change(
        facts,
        rank=rank,
        process__pid=200 + rank,
        process__mask=mask,
        process__assigned_mask=mask,
        process__earlier_mask=earlier,
        survey__inherited=None if earlier is None else facts.cuda,
        cuda=cuda(*gpus),
    )


def open_line(**changes):
    flags = [f"--{k.replace('_', '-')} {v}" for k, v in changes.items() if v not in (None, {})]
    return " ".join(["%pool open cluster 8", *flags])


def alone(facts):
    return Report(GpuSnapshot(workers=(facts,)))


def pooled(workers, notebook=None, **options):
    visit = GpuSnapshot(
        workers=tuple(workers), notebook=notebook or healthy(), pool=PoolFacts(**options)
    )
    return Report(visit, open_line)


def findings(report, worker=0):
    return report.to_dict()["workers"][worker]["findings"]


def only(report, worker=0):
    [found] = findings(report, worker)
    return found
