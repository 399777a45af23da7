"""A node's supervisor in an MPI pool. The first node's also runs the launcher."""

import os
import sys
import time
from dataclasses import replace
from typing import Any

from pool._config import Options
from pool._gpu import Inventory
from pool._mpi import errors
from pool._mpi.launchers import Launcher, LaunchNode, find_launcher, scheduler_variables
from pool._mpi.processes import LauncherProcess
from pool._node.mpi.relay import Relay
from pool._node.mpi.starter import MpiStarter
from pool._node.supervisor import Supervisor
from pool._node.worker_process import WorkerProcess
from pool._protocol.control import Output
from pool._protocol.node import Assign, DaemonStep, Launchable, Start, StartFailed, ToNode
from pool._worker.mpi.world import Launch

# Less than the head and the notebook wait, since only here is the cause known.
_START_SECONDS = 240


class MpiSupervisor(Supervisor):
    """A supervisor whose workers all start and end together, as one launch."""

    _starter: MpiStarter

    def __init__(
        self,
        ticket: dict[str, Any],
        options: Options,
        gpus: Inventory,
        starter: MpiStarter,
        folder: str,
    ) -> None:
        super().__init__(ticket, options, gpus, starter, folder)
        self._relay_daemons = Relay(self._send, folder)
        starter.on_agent = self._relay_daemons.serve_agent
        self._launcher: Launcher
        self._launched: LauncherProcess | None = None
        self._library: dict[str, str] = {}
        self._deadline = float("inf")

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._starter.begin(sys.maxsize)
            if self._launched is not None:
                self._launched.exit_code(1.5)  # it exits by itself when its ranks have
                self._launched.end()
            self._relay_daemons.close()

    def _begin(self, order: Assign) -> None:
        """The workers start when every node has come this far."""
        self._settle(order)
        self._launcher = find_launcher(self._options.mpi_launcher)
        self._send(Launchable(self._address, self._folder))

    def _obey(self, message: ToNode) -> None:
        if isinstance(message, DaemonStep):
            self._relay_daemons.obey(message, self._launcher.environment(self._folder))
        elif isinstance(message, Start):
            self._launch(message)
        else:
            super()._obey(message)

    def _launch(self, message: Start) -> None:
        nodes = tuple(LaunchNode(*node) for node in message.nodes)
        launch = Launch(self._launcher, nodes, scheduler_variables())
        self._settings = {rank: replace(own, mpi=launch) for rank, own in self._settings.items()}
        for child in self._children.values():
            child.kill()
        self._starter.begin(message.generation)
        super()._obey(message)
        self._deadline = time.monotonic() + _START_SECONDS
        if 0 not in self._settings:
            return
        if self._launched is not None:
            self._launched.end()
        program = [sys.executable, "-P", "-m", "pool._node.mpi.rank", str(message.generation)]
        program += [f"{node.workers}:{node.folder}" for node in nodes]
        environment = self._launcher.environment(self._folder)
        command = self._launcher.command(nodes, program, {})
        self._launched = LauncherProcess(command, environment, self._folder)

    def _step(self, ready: dict[int, int]) -> None:
        super()._step(ready)
        self._relay_daemons.look()
        starting = not all(child.is_ready for child in self._children.values())
        if self._launched is not None and (code := self._launched.exit_code()) is not None:
            output = self._launched.output(15)
            self._launched.end()
            self._launched = None
            if starting:
                self._fail(errors.launcher_exited(self._launcher, code, output))
            self._send(Output([(0, "log", os.fsencode(f"{output}\n"))]))
        elif starting and time.monotonic() > self._deadline:
            self._fail(errors.never_started(self._launcher, self._library, _START_SECONDS))
        elif starting and self._is_refused():  # the ranks would wait for an answer
            self._fail(errors.refused_by_slurm(self._launcher, self._library))

    def _is_refused(self) -> bool:
        if self._launched is None or not self._library or self._deadline == float("inf"):
            return False
        return errors.PMI_REFUSAL in self._launched.output(15)

    def _fail(self, reason: str) -> None:
        self._deadline = float("inf")
        self._send(StartFailed(reason))

    def _take_event(self, child: WorkerProcess, kind: str, content: Any) -> bool:
        if kind == "mpi-library":
            self._library = content
        elif kind == "mpi-failed":
            self._fail(content)
        else:
            return super()._take_event(child, kind, content)
        return True

    def _lose(self, child: WorkerProcess, reason: str, *, terminated: bool) -> None:
        if not child.is_ready and self._library:
            self._fail(errors.aborted(self._launcher, self._library, reason, child.last_words))
        elif child.serial in self._starter.orphans:
            reason = (
                "the MPI launcher ended it, as it does after MPI_Abort or a fatal error in MPI "
                "(see %pool logs)"
            )
            terminated = True  # or its job's end did, which is then the better reason
        super()._lose(child, reason, terminated=terminated)
