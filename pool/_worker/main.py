"""A worker process from its first instruction to its last."""

import atexit
import contextlib
import faulthandler
import gc
import os
import pickle
import random
import signal
import sys
import traceback
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pool._common.errors import StartError
from pool._gpu import Assignment, cupy_internals
from pool._ipyparallel import engine as ipp
from pool._protocol.blocks import REQUEST_HEADER, Block, Done, Forget, Ping, Slot
from pool._serialization import definitions, pickling
from pool._spmd.api import spmd
from pool._spmd.current import become_worker
from pool._state.release import pin_release
from pool._transport.addresses import Peer
from pool._transport.mailbox import Mailbox, Payload
from pool._transport.shared_memory import memory_domain
from pool._transport.sockets import Keys, allow_many_files
from pool._worker import gpu, state
from pool._worker.blocks import BlockRunner
from pool._worker.environment import EnvironmentSync, leave_deleted_folder
from pool._worker.errors import describe_error
from pool._worker.inbox import NearbyTransport, WorkerTransport
from pool._worker.interrupts import Interrupts, Orders
from pool._worker.output import Publisher, WorkerOutput
from pool._worker.pipes import WorkerEnds, read_settings

if TYPE_CHECKING:
    from pool._worker.mpi.world import Launch

# One that neither schedulers nor libraries use, unlike SIGUSR1 and SIGUSR2.
STACK_SIGNAL = getattr(signal, "SIGRTMAX", None) or getattr(signal, "SIGINFO", 0)

preload = ipp.preload


@dataclass(frozen=True)
class Settings:
    """What a supervisor tells a new worker."""

    rank: int
    host: str
    address: str
    head_address: str
    keys: Keys
    engine_info: dict[str, Any]
    folder: str
    gpus: Assignment
    seed: int | None
    repairs: int = 0  # a replacement must not repeat the random numbers of the worker before it
    mpi: "Launch | None" = None
    keep: bool = False
    gpu_order: str = "own-first"


def main(ends: WorkerEnds) -> NoReturn:
    try:
        for fd in ends:
            os.set_inheritable(fd, False)
        _Worker(ends, read_settings(ends.orders)).serve()
    except BaseException:
        os.write(ends.stderr, traceback.format_exc().encode(errors="replace"))
    os._exit(1)


def _prepare_process(ends: WorkerEnds, settings: Settings) -> None:
    allow_many_files()
    leave_deleted_folder()
    if settings.keep:
        pin_release()
    atexit._clear()  # those are the supervisor's
    faulthandler.enable(ends.dumps)
    if STACK_SIGNAL:
        faulthandler.register(STACK_SIGNAL, ends.dumps)
    gpu.prepare(settings.gpus, has_cupy=lambda: spmd.xp.__name__ == "cupy")
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    own, legacy = np.random.SeedSequence(
        settings.seed, spawn_key=(settings.rank, settings.repairs)
    ).spawn(2)
    # Forked workers would otherwise all draw the same numbers from the global generators.
    np.random.seed(legacy.generate_state(8))
    random.seed(legacy.generate_state(8).tobytes())
    cupy_internals.seed(legacy.generate_state(8).tobytes())
    become_worker(settings.host, np.random.default_rng(own))


def _export_entry(slot: Slot) -> Payload:
    """A Composite's entry, for an owner of another release. See `pool._client.other_release`."""
    return pickling.pack(definitions.worker_slots[slot], None)


class _Worker:
    """Joins the controller, and serves requests until the pool closes."""

    def __init__(self, ends: WorkerEnds, settings: Settings) -> None:
        self._interrupts = Interrupts(Orders(ends))
        self._output = WorkerOutput(ends, self._interrupts)
        _prepare_process(ends, settings)
        facts, domain = {}, memory_domain(settings.host)
        kind = WorkerTransport if domain is None else NearbyTransport
        if settings.mpi is not None:
            facts["mpi"], kind = self._start_mpi(settings.mpi, settings.rank)
        info = {**settings.engine_info, "interface": f"tcp://{settings.head_address}"}
        self._engine = engine = ipp.Engine(
            settings.rank, info, settings.keys, settings.folder, Publisher(self._output)
        )
        engine.after_client_request = self._output.flush
        engine.shell.export_pool_entry = _export_entry
        atexit._clear()  # IPython's would be slow, and it has no history to save
        definitions.worker_namespace, definitions.worker_rank = engine.shell.user_ns, settings.rank
        own = Peer(settings.host, settings.address, 0, domain)
        mailbox = Mailbox(settings.keys, own, settings.address)
        transport = kind(mailbox, self._interrupts, self._answer)
        self._runner = BlockRunner(
            settings.rank,
            EnvironmentSync(settings.folder),
            engine.shell,
            transport,
            self._output,
            settings.gpu_order,
        )
        state.worker = state.WorkerParts(
            settings, engine.identity, self._output, self._runner.environment
        )
        engine.when_idle_and_readable(mailbox.socket.fileno(), transport.pump)
        engine.when_idle_and_readable(self._interrupts.orders.fileno(), self._check_orders)
        self._output.announce(
            "ready",
            {"identity": engine.identity, "pid": os.getpid(), "peer": transport.peer} | facts,
        )

    def _start_mpi(self, launch: "Launch", rank: int) -> tuple[Any, type[WorkerTransport]]:
        from pool._worker.mpi.world import join_world

        try:
            facts = join_world(launch, rank, partial(self._output.announce, "mpi-library"))
        except StartError as error:
            self._output.announce("mpi-failed", str(error))
            os._exit(1)
        from pool._worker.mpi.transport import MpiTransport

        return facts, MpiTransport

    def _answer(self, answer: object) -> None:
        self._engine.reply(pickle.dumps(answer, 5))

    def serve(self) -> NoReturn:
        while True:
            self._obey(self._engine.next_request())

    def _obey(self, data: bytes) -> None:
        block = 0
        try:
            (block,) = REQUEST_HEADER.unpack_from(data)
            request = pickle.loads(memoryview(data)[REQUEST_HEADER.size :])
            if not isinstance(request, Ping | Forget | Block):
                raise TypeError(f"{type(request).__name__} is no request")
        except Exception as error:
            self._refuse(block, error)
            return
        match request:
            case Ping():
                self._answer(request)
            case Forget():
                self._runner.store.forget(request)
            case Block():
                self._finish(self._runner.run(request))

    def _refuse(self, block: int, error: Exception) -> None:
        failure = describe_error(error, "block", "reading the notebook's request", "")
        if not block:  # so no cell will show the answer
            print(f"This worker failed {failure.doing}: {failure.summary}", file=sys.stderr)
        self._finish(Done(block, failure=failure, was_read=False))

    def _finish(self, done: Done) -> None:
        self._output.end_block(done.block)
        self._answer(done)

    def _check_orders(self) -> None:
        self._interrupts.read_orders()
        if self._interrupts.orders_ended:
            self._leave()

    def _leave(self) -> NoReturn:
        """Let the user's open files and exit handlers finish, without a slow full shutdown."""
        with contextlib.suppress(BaseException):
            atexit._run_exitfuncs()
            definitions.worker_slots.clear()
            definitions.worker_namespace.clear()
            gc.collect()
            self._output.flush()
        os._exit(0)


def _inherited_ends(numbers: list[int]) -> WorkerEnds:
    if sys.platform == "win32":
        import msvcrt

        return WorkerEnds(*map(os.dup, (1, 2, 0)), msvcrt.open_osfhandle(numbers[0], os.O_APPEND))
    return WorkerEnds(*numbers)


if __name__ == "__main__":
    preload()
    main(_inherited_ends([int(word) for word in sys.argv[1:]]))
