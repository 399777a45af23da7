"""Running the launcher's daemons on other nodes, by way of the head. See `agent.py`."""

import contextlib
import itertools
import select
import socket
from collections.abc import Callable, Mapping

from pool._mpi.processes import LauncherProcess
from pool._node.mpi import node_socket
from pool._protocol.node import DaemonStep

_Order = tuple[str, int]  # the node that asked, and its number for the request


class Relay:
    """Runs the daemons that other nodes ask for. `send` delivers a step to a node's `obey`."""

    def __init__(self, send: Callable[[DaemonStep], None], folder: str) -> None:
        self._send = send
        self._folder = folder
        self._numbers = itertools.count()
        self._agents: dict[int, tuple[socket.socket, str]] = {}
        self._daemons: dict[_Order, LauncherProcess] = {}

    def serve_agent(self, link: socket.socket, node: str, command: str) -> None:
        number = next(self._numbers)
        self._agents[number] = link, node
        self._send(DaemonStep(node, number, "run", command))

    def obey(self, message: DaemonStep, environment: Mapping[str, str]) -> None:
        order = message.node, message.number
        if message.step == "run":
            command = ["/bin/sh", "-c", message.text]
            self._daemons[order] = LauncherProcess(command, environment, self._folder)
        elif message.step == "end" and order in self._daemons:
            self._daemons.pop(order).end()
        elif message.step == "exited" and message.number in self._agents:
            with self._agents.pop(message.number)[0] as link, contextlib.suppress(OSError):
                node_socket.say(link, (message.code, message.text))

    def look(self) -> None:
        """Pass on which daemons have exited, and which agents have gone."""
        for (node, number), daemon in list(self._daemons.items()):
            if (code := daemon.exit_code()) is not None:
                self._send(DaemonStep(node, number, "exited", daemon.output(20), code))
                self._daemons.pop((node, number)).end()
        agents = select.poll()
        for link, _ in self._agents.values():
            agents.register(link, select.POLLIN)
        gone = dict(agents.poll(0))
        for number, (link, node) in list(self._agents.items()):
            if link.fileno() in gone:
                del self._agents[number]
                link.close()
                self._send(DaemonStep(node, number, "end"))

    def close(self) -> None:
        for link, _ in self._agents.values():
            link.close()
        for daemon in self._daemons.values():
            daemon.exit_code(1)
            daemon.end()
