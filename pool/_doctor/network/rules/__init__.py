"""From facts and routes to findings. A rule is a pure function of the case."""

from pool._doctor.finding import Finding
from pool._doctor.network.case import NetworkCase
from pool._doctor.network.rules import libraries, rdma, transports

_RULES = (
    libraries.differ,
    libraries.installed,
    rdma.unused,
    rdma.missing,
    rdma.locked_memory,
    transports.slow_interface,
    transports.no_shared_memory,
    libraries.ms_mpi_sockets,
    rdma.port_idle,
    transports.unknown,
    libraries.side_job,
    transports.one_host,
)


def diagnose(case: NetworkCase) -> list[Finding]:
    """Problems first."""
    findings = [finding for rule in _RULES for finding in rule(case)]
    return sorted(findings, key=lambda finding: not finding.is_problem)
