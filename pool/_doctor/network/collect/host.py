"""This host's interfaces and RDMA ports, and their byte counters."""

import ctypes
import ipaddress
import os
import socket
import struct
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil

from pool._common.machine import machine_id, soft_limit
from pool._doctor.network.facts import SETTINGS, Host, Interface, Port, Received
from pool._gpu.probes.bus import read_text

RDMA_DEVICES = Path("/sys/class/infiniband")
_BYTES_PER_COUNT = 4  # of port_rcv_data
# Linux only ever appends to struct tcp_info. tcpi_bytes_received came with 4.1.
_TCP_BYTES_RECEIVED = struct.Struct("128xQ")


def describe(name: str) -> Host:
    """Read this host's facts. `name` is the pool's name for it."""
    return Host(
        name=name,
        machine=machine_id(),
        system=sys.platform,
        interfaces=interfaces(),
        ports=rdma_ports(),
        lockable_bytes=soft_limit("RLIMIT_MEMLOCK"),
        settings={key: os.environ[key] for key in SETTINGS if key in os.environ},
    )


def _read(path: Path) -> str:
    """Read a file, or give nothing: sysfs has files that exist and give EINVAL."""
    return read_text(str(path)) or ""


def interfaces() -> tuple[Interface, ...]:
    """List the interfaces that are up and have an address."""
    stats = psutil.net_if_stats()
    found: dict[str, list[ipaddress.IPv4Interface | ipaddress.IPv6Interface]] = {}
    for label, entries in psutil.net_if_addrs().items():
        name = label if label in stats else label.partition(":")[0]  # eth0:1 is an alias
        for entry in entries:
            if entry.family in (socket.AF_INET, socket.AF_INET6) and name in stats:
                address = entry.address.partition("%")[0]
                mask = entry.netmask if entry.family == socket.AF_INET else None
                text = (
                    f"{address}/{int(ipaddress.ip_address(mask)).bit_count()}" if mask else address
                )
                found.setdefault(name, []).append(ipaddress.ip_interface(text))
    return tuple(
        Interface(
            name,
            tuple(str(address) for address in sorted(addresses, key=lambda a: a.version)),
            stats[name].speed,
            any(address.ip.is_loopback for address in addresses),
        )
        for name, addresses in sorted(found.items())
        if stats[name].isup
    )


def _port_folders() -> dict[str, Path]:
    folders = sorted(RDMA_DEVICES.glob("*/ports/*"))
    return {f"{folder.parents[1].name}:{folder.name}": folder for folder in folders}


def rdma_ports() -> tuple[Port, ...]:
    return tuple(
        Port(
            name,
            state=_read(folder / "state").rpartition(" ")[2] or "unknown",  # "4: ACTIVE"
            link_layer=_read(folder / "link_layer"),
            rate=_read(folder / "rate"),
            interfaces=_interfaces_on(folder),
        )
        for name, folder in _port_folders().items()
    )


def _interfaces_on(port: Path) -> tuple[str, ...]:
    over_ethernet = {_read(path) for path in port.glob("gid_attrs/ndevs/*")}
    over_infiniband = {
        path.name
        for path in port.parents[1].glob("device/net/*")
        if _read(path / "dev_port") in ("", str(int(port.name) - 1))
    }
    return tuple(sorted(over_ethernet - {""} or over_infiniband))


class Counters(NamedTuple):
    """The bytes that this host and this process have received so far."""

    interfaces: dict[str, int]
    ports: dict[str, int]
    connections: dict[tuple[int, str, str], int] | None  # by descriptor and the two addresses


def read_counters() -> Counters:
    counts = {name: _read(at / "counters/port_rcv_data") for name, at in _port_folders().items()}
    return Counters(
        {name: io.bytes_recv for name, io in psutil.net_io_counters(pernic=True).items()},
        {name: int(text) * _BYTES_PER_COUNT for name, text in counts.items() if text.isdecimal()},
        _connections(),
    )


def _connections() -> dict[tuple[int, str, str], int] | None:
    """Count the bytes received by each of this process's connections.

    Unlike an interface's counters, these cannot be moved by another job on the host.
    """
    if sys.platform != "linux":
        return None
    # Through libc, since wrapping a library's descriptor in a socket can change its mode.
    getsockopt = ctypes.CDLL(None).getsockopt
    counts = {}
    try:
        connections = psutil.Process().net_connections("tcp")
    except (psutil.Error, OSError):
        return None
    for connection in connections:
        info = ctypes.create_string_buffer(_TCP_BYTES_RECEIVED.size)
        size = ctypes.c_uint32(len(info))
        failed = getsockopt(
            connection.fd, socket.IPPROTO_TCP, socket.TCP_INFO, info, ctypes.byref(size)
        )
        if connection.laddr and connection.raddr and not failed:
            key = (connection.fd, connection.laddr.ip, connection.raddr.ip)
            counts[key] = _TCP_BYTES_RECEIVED.unpack(info.raw)[0]
    # A worker has heard from the head. So only zeros mean a kernel that does not count.
    return counts if any(counts.values()) else None


def received_between(before: Counters, after: Counters) -> Received:
    """Subtract two readings of the counters."""
    sockets: Counter[str] | None = None
    if before.connections is not None and after.connections is not None:
        sockets, known = Counter(), interfaces()
        for key, count in after.connections.items():
            if (grown := count - before.connections.get(key, 0)) > 0:
                sockets[_interface_between(key[1], key[2], known)] += grown
    return Received(
        _growth(before.interfaces, after.interfaces),
        _growth(before.ports, after.ports),
        None if sockets is None else dict(sockets),
    )


def _growth(before: dict[str, int], after: dict[str, int]) -> dict[str, int]:
    return {name: max(after[name] - before[name], 0) for name in before if name in after}


def _interface_between(own: str, other: str, known: tuple[Interface, ...]) -> str:
    own, other = (address.removeprefix("::ffff:") for address in (own, other))
    owners = {
        a.partition("/")[0]: interface.name for interface in known for a in interface.addresses
    }
    # Traffic to any of the host's own addresses goes through loopback.
    if other in owners or ipaddress.ip_address(other).is_loopback:
        return next((interface.name for interface in known if interface.loopback), "lo")
    return owners.get(own, own)
