"""The facts and routes, arranged for the rules to ask questions of."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pool._doctor.finding import Fix, reopening
from pool._doctor.network.facts import SETTINGS, Host, Kind, NetworkSnapshot, Transport
from pool._doctor.network.routes import Route
from pool._doctor.words import few


@dataclass(frozen=True)
class NetworkCase:
    """What every rule takes: the facts, and the routes that follow from them."""

    snapshot: NetworkSnapshot
    routes: list[Route]
    open_line: Callable[..., str] | None = None

    @property
    def vendor(self) -> str:
        return next((w.library.vendor for w in self.snapshot.workers if w.library), "")

    def own_routes(self, kind: Kind, *transports: Transport) -> list[Route]:
        own = (route for route in self.routes if not route.library and route.kind is kind)
        return [route for route in own if route.transport in transports]

    def hosts_on(self, routes: Iterable[Route]) -> list[Host]:
        names = dict.fromkeys(name for route in routes for name in route.hosts)
        return [self.snapshot.hosts[name] for name in names]

    def over_ip(self) -> list[Route]:
        """The routes by TCP or UDP between hosts that are really apart."""
        routes = self.own_routes(Kind.BETWEEN, Transport.TCP, Transport.UDP)
        return [r for r in routes if len({host.machine for host in self.hosts_on([r])}) > 1]

    def reopen(self, *variables: str, **changes: object) -> Fix:
        """Give the cell that opens the pool with these options, and `NAME=VALUE`s in its env."""
        added = [word for variable in variables for word in ("--env", variable)]
        words = [*shlex.split(self.open_line(**changes)), *added] if self.open_line else []
        flags = [f"--{name} {value}".removesuffix(" True") for name, value in changes.items()]
        return reopening(words, f"with `{' '.join([*flags, *added])}`", SETTINGS)


def names_of(hosts: Iterable[Host]) -> tuple[str, ...]:
    return tuple(host.name for host in hosts)


def ports_of(hosts: Iterable[Host]) -> tuple[str, ...]:
    """List the hosts' RDMA ports, as evidence."""
    return few(f"{host.name} has {port}" for host in hosts for port in host.ports)


def settings_of(hosts: Iterable[Host]) -> tuple[str, ...]:
    """List the hosts' transport variables, as evidence."""
    return few(f"{key}={value} is set" for host in hosts for key, value in host.settings.items())
