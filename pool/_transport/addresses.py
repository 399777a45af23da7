"""Choosing the addresses through which a pool's hosts find each other."""

import errno
import ipaddress
import socket
from collections.abc import Iterable
from typing import NamedTuple

import psutil

from pool._common.errors import ConfigError
from pool._transport.sockets import LOOPBACK

# What a supervisor logs when none of the notebook's addresses answers.
UNREACHABLE = "cannot reach the notebook's host"
# Bridges for containers and virtual machines lead nowhere from another host.
_VIRTUAL = ("docker", "br-", "virbr", "veth", "cni", "podman")


class Peer(NamedTuple):
    """Where a process's mailbox is."""

    host: str
    address: str
    port: int
    domain: str | None  # see shared_memory.memory_domain
    pipe: str | None = None  # see pool._transport.local_pipe


def _interfaces() -> list[tuple[str, str]]:
    up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    return [
        (name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET and name.partition(":")[0] in up
    ]


def choose_addresses(interface: str | None, *, remote: bool) -> tuple[str, list[str]]:
    """The address to listen on, and the addresses that workers should try, best first."""
    if interface is None and not remote:
        return LOOPBACK, [LOOPBACK]
    interfaces = _interfaces()
    if interface is not None:
        for name, address in interfaces:
            if interface in (name, address):
                return (address, [address]) if remote else (LOOPBACK, [LOOPBACK])
        choices = ", ".join(f"{name} ({address})" for name, address in interfaces)
        raise ConfigError(f"This host has no interface {interface!r}. It has: {choices}.")
    outward = [pair for pair in interfaces if not ipaddress.ip_address(pair[1]).is_loopback]
    if not outward:
        return LOOPBACK, [LOOPBACK]
    # A cluster's own network is private; its public side is the one behind a firewall.
    outward.sort(key=lambda p: (p[0].startswith(_VIRTUAL), ipaddress.ip_address(p[1]).is_global))
    return "0.0.0.0", [address for _, address in outward]


def explain_unreachable(errors: Iterable[BaseException | None]) -> str:
    """Why `knock` failed, and what can help. A firewall may also answer "no route to host"."""
    if all(getattr(error, "errno", None) == errno.ENETUNREACH for error in errors):
        return (
            "There is no route to it. Set `interface` to a network that both hosts are on. From a "
            "computer outside the cluster, open the pool with `--via LOGIN-NODE`."
        )
    return (
        "There is a route, so a firewall is probably in the way. Ask your cluster's support which "
        "ports are open between its hosts, and give them as `--ports 50000-50100`. Or set "
        "`interface` to its internal network."
    )


def knock(address: str, port: int, timeout: float) -> str:
    """Try a port, and return this host's address on the way there.

    Raises OSError if nothing answers.
    """
    with socket.create_connection((address, port), timeout) as connection:
        own: str = connection.getsockname()[0]
        return own
