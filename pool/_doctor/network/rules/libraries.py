"""MPI libraries and launchers that are missing, disagree, or fail in the side job."""

import re
from collections.abc import Iterator

from pool._common.ranks import name_ranks
from pool._doctor.finding import Finding, Fix, Severity
from pool._doctor.network import statements
from pool._doctor.network.case import NetworkCase, settings_of
from pool._doctor.network.facts import Kind, Transport
from pool._doctor.words import few, name_hosts

# By what a failed job printed. Windows translates its own texts, so its errors go by number.
_FAILURES = (
    (
        r"Could not connect via NetworkDirect",
        "network-direct-failed",
        "MS-MPI could not connect over Network Direct",
        "check that every host has the adapter and its provider, and that MPICH_NETMASK names "
        "the RDMA network. MSMPI_ND_ENABLE_FALLBACK=1 allows sockets meanwhile",
    ),
    (
        r"Version mismatch in connection request",
        "libraries-differ",
        "The hosts have different versions of MS-MPI",
        "install one version on every host",
    ),
    (
        r"(?i)(error|WinError) \(?14001\b",
        "program-did-not-start",
        "MPI's program did not start on some host, which says nothing about the network",
        "`%pool doctor env mpi4py.MPI` names the C runtime that is missing",
    ),
)


def differ(case: NetworkCase) -> Iterator[Finding]:
    ranks: dict[str, list[int]] = {}
    for worker in case.snapshot.workers:
        if worker.library:
            ranks.setdefault(worker.library.version, []).append(worker.rank)
    if len(ranks) > 1:
        yield Finding(
            "libraries-differ",
            "The workers loaded different MPI libraries, which can hang or corrupt messages",
            few(f"{name_ranks(group)}: {version}" for version, group in ranks.items()),
            Fix("load one version on every host with --setup, or name one Python with --python"),
            tuple(case.snapshot.hosts),
        )


def installed(case: NetworkCase) -> Iterator[Finding]:
    if (found := case.snapshot.installed) is None:
        return
    hosts = tuple(case.snapshot.hosts)
    if not found.vendor:
        fix = "load the cluster's MPI module, or `pip install mpich`"
        if case.snapshot.hosts[hosts[0]].system == "win32":
            fix = "nothing: pools on Windows do not use MPI"
        elif "No module named 'mpi4py'" in case.snapshot.why_no_library:
            fix = f"`pip install mpi4py`; then {fix}"
        yield Finding(
            "no-library",
            "This Python cannot load an MPI library, which only pools with --mpi need",
            (case.snapshot.why_no_library,),
            Fix(fix),
            hosts,
            severity=Severity.NOTE,
        )
    elif not found.launcher:
        yield Finding(
            "no-launcher",
            f"{found.vendor} loads, but there is no launcher",
            ("mpiexec is neither beside this Python nor on the PATH",),
            Fix(f"load the module of {found.vendor}, or name its mpiexec with --mpi-launcher"),
            hosts,
        )
    # MPICH and Intel MPI start each other's programs.
    elif found.launcher_kind in ("hydra", "intel", "openmpi") and (
        (found.launcher_kind == "openmpi") != (found.vendor == "Open MPI")
    ):
        yield Finding(
            "launcher-mismatch",
            "The launcher does not match the library, so its ranks would not form one job",
            (f"library: {found.version}", f"launcher: {found.launcher_version}"),
            Fix(
                f"put the mpiexec of {found.vendor} first on the PATH, or name it with "
                "--mpi-launcher"
            ),
            hosts,
            confirmed=False,
        )


def ms_mpi_sockets(case: NetworkCase) -> Iterator[Finding]:
    for route in case.routes:
        if route.library and route.kind is Kind.BETWEEN and route.transport is Transport.TCP:
            hosts = case.hosts_on([route])
            is_disabled = any(
                host.settings.get(f"{prefix}_DISABLE_ND", "0") != "0"
                for host in hosts
                for prefix in ("MSMPI", "MPICH")
            )
            yield Finding(
                "network-direct-unused",
                f"MS-MPI used sockets, not Network Direct, between {name_hosts(route.hosts)}",
                (*route.evidence, *settings_of(hosts)),
                Fix(
                    "nothing, if the hosts have no RDMA adapter, which `Get-NetAdapterRdma` "
                    "shows. Otherwise install its Network Direct provider, and remove "
                    "MSMPI_DISABLE_ND. `mpiexec -env MSMPI_DISABLE_SOCK 1` makes a job fail, with "
                    "the reason, rather than use sockets"
                ),
                route.hosts,
                severity=Severity.PROBLEM if is_disabled else Severity.NOTE,
            )


def side_job(case: NetworkCase) -> Iterator[Finding]:
    if (job := case.snapshot.side_job) is None:
        return
    hosts = tuple(case.snapshot.hosts)
    lines = [line.strip()[:300] for line in job.output.splitlines() if line.strip()]
    for pattern, cause, summary, fix in _FAILURES if job.status != 0 else ():
        if found := [line for line in lines if re.search(pattern, line)]:
            yield Finding(cause, summary, few(found), Fix(fix), hosts)
            return
    if job.vendor == statements.MS_MPI:
        if job.status == 0 and "MPI Connectivity Table" in job.output:
            return
        fix = "MS-MPI needs smpd, or HPC Pack's MPI service, on each host. The pool needs neither"
    else:
        if job.status == 0 and statements.read(job.output):
            return
        fix = "nothing: the transports above rest on the workers' counters"
    ending = "did not finish" if job.status is None else f"exited with code {job.status}"
    asked = " ".join(f"{key}={value}" for key, value in job.settings.items())
    yield Finding(
        "no-own-report",
        f"{job.vendor} gave no full report of its own",
        (f"a separate job with {asked} {ending}", *(lines[-4:] if job.status != 0 else ())),
        Fix(fix),
        hosts,
        severity=Severity.NOTE,
    )
