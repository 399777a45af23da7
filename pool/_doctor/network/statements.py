"""Reading an MPI library's own report of the transports that it chose."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pool._doctor.network.facts import Kind, Transport

MS_MPI = "Microsoft MPI"

_UCX = {"UCX_LOG_LEVEL": "info"}
_MPICH = {"MPIR_CVAR_DEBUG_SUMMARY": "1", **_UCX}
_SETTINGS = {
    "Open MPI": {"OMPI_MCA_hook_comm_method_display": "mpi_finalize", **_UCX},
    "Intel MPI": {"I_MPI_DEBUG": "2", **_UCX},
    MS_MPI: {"MSMPI_CONNECTIVITY_TABLE": "1"},
}

# Names of UCX transports, libfabric providers and Open MPI components. Those that can themselves
# run over TCP (mlx, psm3, ucx, ofi, uct) are missing on purpose.
_NAMES = {
    Transport.SHARED_MEMORY: r"sm2?|shm|smcuda|vader|sysv|posix|cma|knem|xpmem",
    Transport.TCP: r"tcp|sockets|net",
    Transport.UDP: r"udp",
    Transport.RDMA: r"(rc|dc|ud)(_\w+)?|srd|verbs|openib|efa|psm2?|opx|cxi|u?gni",
    Transport.NETWORK_DIRECT: r"netdir",
}
_MS_MPI_MARKS = {"+": Transport.SHARED_MEMORY, "@": Transport.NETWORK_DIRECT, "S": Transport.TCP}


class Statement(NamedTuple):
    """A library's own word on the transport for one kind of pair."""

    kind: Kind
    transport: Transport
    line: str


def settings_for(vendor: str) -> dict[str, str]:
    """The variables that make a library report. Most others derive from MPICH."""
    return _SETTINGS.get(vendor, _MPICH)


def read(output: str) -> list[Statement]:
    """Read a side job's output into one statement for each kind of pair and transport."""
    unique: dict[tuple[Kind, Transport], Statement] = {}
    for statement in (*_open_mpi(output), *_ucx(output), *_libfabric(output)):
        unique.setdefault(statement[:2], statement)
    return list(unique.values())


def _transport(names: Sequence[str]) -> Transport:
    """Give the transport of the first name that is known.

    Libraries list the one for the bulk of the data first.
    """
    known = (t for name in names for t, pattern in _NAMES.items() if re.fullmatch(pattern, name))
    return next(known, Transport.UNKNOWN)


def _open_mpi(output: str) -> Iterator[Statement]:
    for found in re.finditer(r"(on|off)-host: +(?:all|most) connections are (.+)", output):
        names = re.findall(r"(?:^|[=,]|or )([\w/]+)", found[2])  # ucx=sysv;memory,cma;memory
        if names and names != ["n/a"] and names != ["self"] and "self;" not in found[2]:
            kind = Kind.WITHIN if found[1] == "on" else Kind.BETWEEN
            yield Statement(kind, _transport(names), " ".join(found[0].split()))


def _ucx(output: str) -> Iterator[Statement]:
    for found in re.finditer(r"(intra|inter)-node cfg#\d+ tag\(([^)\n]*)\)", output):
        names = [lane.partition("/")[0] for lane in found[2].split()]
        kind = Kind.WITHIN if found[1] == "intra" else Kind.BETWEEN
        yield Statement(kind, _transport(names), f"UCX {found[0]}")


def _libfabric(output: str) -> Iterator[Statement]:
    """Read the statements of MPICH and Intel MPI.

    Lines that begin with `provider:` are only candidates.
    """
    provider = re.search(r"libfabric provider: ([\w;]+).*", output)
    if provider:
        over_network = _transport(provider[1].split(";"))  # verbs;ofi_rxm
        yield Statement(Kind.BETWEEN, over_network, provider[0].strip())
    # Intel MPI shows its fabrics only in the name of its tuning file.
    if tuning := re.search(r"tuning_\w*?_(shm-ofi|shm|ofi)[\w-]*\.dat", output):
        if tuning[1] != "ofi":
            yield Statement(Kind.WITHIN, Transport.SHARED_MEMORY, f"tuning file {tuning[0]}")
        elif provider:
            yield Statement(Kind.WITHIN, over_network, f"{provider[0].strip()}, with {tuning[0]}")


def ms_mpi_connections(output: str, size: int) -> Iterator[tuple[int, int, Transport, str]]:
    """Each connected pair of the table that MS-MPI prints on leaving, with its row."""
    table = output.partition("MPI Connectivity Table")[2]
    for row in re.finditer(rf"(?m)^ *(\d+):([+@S.]{{{size}}})\s*$", table):
        for other, mark in enumerate(row[2]):
            if int(row[1]) < other and mark in _MS_MPI_MARKS:
                line = f"connectivity table row {row[0].strip()} has {mark} for rank {other}"
                yield int(row[1]), other, _MS_MPI_MARKS[mark], line
