"""From facts to findings, in the client.

A rule is a pure function of one case, and yields what it can explain. List a new one in `RULES`.

Rules run in the order of the layers between the PCI bus and the array library, because the first
layer that a GPU fails holds its cause.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pool._doctor.gpu.case import Case, GpuFinding
from pool._doctor.gpu.facts import Facts, GpuSnapshot
from pool._doctor.gpu.rules import (
    arrays,
    confinement,
    host,
    libraries,
    masks,
    modes,
    opencl,
    probes,
    process,
    schedulers,
    sharing,
    startup,
    windows,
)

Rule = Callable[[Case], Iterable[GpuFinding]]

RULES: tuple[Rule, ...] = (
    host.no_gpu,
    process.set_too_late,  # out of turn: the GPUs that it claims pass every other layer
    host.other_driver,
    host.driver_not_loaded,
    host.lost,
    host.excluded,
    host.init_failed,
    schedulers.fenced,
    confinement.service,
    confinement.container,
    confinement.other_cgroup,
    confinement.permission,
    confinement.missing_files,
    libraries.not_found,
    libraries.stub,
    libraries.wsl_shadowed,
    libraries.version_mismatch,
    libraries.compat,
    startup.sandbox,
    startup.out_of_memory,
    startup.uvm,
    startup.fabric,
    startup.licence,
    modes.mps,
    modes.mig,
    windows.session,
    probes.cuda_broke,
    process.counted_too_early,
    masks.pool_share,
    schedulers.masked,
    masks.order,
    masks.hidden,
    process.forked,
    process.context_dead,
    modes.compute_mode,
    arrays.gpu_too_old,
    arrays.runtime_too_new,
    arrays.cupy_fails,
    probes.unexplained,
    # The rest are remarks, which cost no GPU.
    masks.second_obstacle,
    masks.misspelt,
    schedulers.not_granted,
    modes.one_instance,
    arrays.miscounts,
    arrays.dask_monitor,
    windows.direct3d,
    opencl.vendors,
    probes.others_broke,
    sharing.idle_gpu,
    sharing.exclusive_gpu,
    arrays.cupy_missing,
)


@dataclass(frozen=True)
class Diagnosis:
    """Each process's case, with its findings."""

    workers: list[Case]
    notebook: Case | None


def diagnose(snapshot: GpuSnapshot, open_line: Callable[..., str] | None = None) -> Diagnosis:
    """Apply every rule to every process of a snapshot. A pure function of the facts."""

    def witnesses(facts: Facts) -> list[Facts]:
        seen = snapshot.notebook
        return [seen] if seen and seen.surroundings.machine == facts.surroundings.machine else []

    notebook = Case(snapshot.notebook) if snapshot.notebook else None
    workers = [Case(w, witnesses(w), snapshot.pool, open_line) for w in snapshot.workers]
    hosts: dict[str, list[Case]] = {}
    cudas = [case.facts.cuda.version for case in workers if case.facts.cuda.version]
    kinds = [card.capability for case in workers for card in case.visible if card.capability]
    for case in workers:
        case.oldest_cuda, case.oldest_capability = min(cudas, default=0), min(kinds, default=0)
        case.notebook = notebook
        case.neighbours = hosts.setdefault(case.facts.host, [])
        case.neighbours.append(case)
    if notebook:
        notebook.neighbours = [case for case in workers if witnesses(case.facts)]
    for case in [notebook, *workers] if notebook else workers:
        for rule in RULES:
            # One at a time, since a rule's later findings depend on what its earlier ones claimed.
            for found in rule(case):
                case.record(found)
    return Diagnosis(workers, notebook)
