"""From facts and routes to findings, in the client.

A rule is a pure function of the case. List a new one in `_RULES`.
"""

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
    """Apply every rule, and put the problems first."""
    findings = [finding for rule in _RULES for finding in rule(case)]
    return sorted(findings, key=lambda finding: not finding.is_problem)
