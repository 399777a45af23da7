"""A worker process from its first instruction to its last."""

import atexit
import contextlib
import faulthandler
import gc
import os
import random
import signal
import sys
import traceback
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pool._checkpoints import folder
from pool._common.errors import StartError
from pool._common.ipython_internals import add_fallback, print_pages
from pool._gpu import Assignment, cupy_internals
from pool._ipyparallel import engine as ipp
from pool._protocol.messages import REQUEST_HEADER
from pool._protocol.work import (
    Block,
    CheckLoop,
    Command,
    Done,
    Fetch,
    Forget,
    LookUp,
    Mail,
    PostMortem,
    RunTask,
    Slot,
    Work,
    WriteCarried,
    decode_request,
)
from pool._serialization import cloudpickle_internals, definitions, pickling
from pool._spmd import nccl
from pool._spmd.api import spmd
from pool._spmd.current import become_worker, process
from pool._state.release import pin_release
from pool._transport.addresses import Peer
from pool._transport.mailbox import Mailbox, Payload
from pool._transport.shared_memory import memory_domain
from pool._transport.sockets import Keys, allow_many_files, use_ports
from pool._worker import apart, gpu, state
from pool._worker.blocks import BlockRunner
from pool._worker.carrying import Carrier
from pool._worker.debug.debugger import Debugger
from pool._worker.debug.kept import KeptErrors
from pool._worker.debug.lookup import look_up
from pool._worker.debug.records import RecordSender
from pool._worker.environment import EnvironmentSync, leave_deleted_folder
from pool._worker.errors import describe_error
from pool._worker.inbox import NearbyTransport, WorkerTransport
from pool._worker.inputs import InputLoader
from pool._worker.interrupts import Interrupts, Orders
from pool._worker.notebook import Notebook
from pool._worker.output import Publisher, WorkerOutput
from pool._worker.pipes import WorkerEnds, read_settings
from pool._worker.progress_bars import use_text_bars
from pool._worker.tasks import TaskRunner
from pool._worker.variables import VariableStore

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
    ports: tuple[int, ...] = ()
    nccl: bool = False
    grace: float = 1.0
    carried: str = ""  # the folder with what it takes over from the last job
    stops: float | None = None  # when this job's running code is stopped, if it does


def main(ends: WorkerEnds) -> NoReturn:
    try:
        for fd in (ends.stdout, ends.stderr, ends.orders, ends.dumps):
            os.set_inheritable(fd, False)
        _Worker(ends, read_settings(ends.orders)).serve()
    except BaseException:
        os.write(ends.stderr, traceback.format_exc().encode(errors="replace"))
    os._exit(1)


def _prepare_process(ends: WorkerEnds, settings: Settings) -> None:
    allow_many_files()
    use_ports(settings.ports)
    leave_deleted_folder()
    if settings.keep:
        pin_release()
    atexit._clear()  # those are the supervisor's
    faulthandler.enable(ends.dumps)
    if STACK_SIGNAL:
        faulthandler.register(STACK_SIGNAL, ends.dumps)
    gpu.prepare(settings.gpus, has_cupy=lambda: spmd.xp.__name__ == "cupy")
    nccl.is_on = settings.nccl
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    use_text_bars()
    own, legacy = np.random.SeedSequence(
        settings.seed, spawn_key=(settings.rank, settings.repairs)
    ).spawn(2)
    # Forked workers would otherwise all draw the same numbers from the global generators.
    np.random.seed(legacy.generate_state(8))
    random.seed(legacy.generate_state(8).tobytes())
    cupy_internals.seed(legacy.generate_state(8).tobytes())
    cloudpickle_internals.may_fill = definitions.before_foreign_fill
    become_worker(settings.host, np.random.default_rng(own), settings.seed)
    process.least_ends = settings.stops or 0
    folder.temporary_folder = settings.folder


def _export_entry(slot: Slot) -> Payload:
    """A Composite's entry, for an owner of another release. See `pool._client.other_release`."""
    return pickling.pack(definitions.worker_slots[slot], None)


class _Worker:
    """Joins the controller, and serves requests until the pool closes."""

    def __init__(self, ends: WorkerEnds, settings: Settings) -> None:
        self._interrupts = Interrupts(Orders(ends))
        self._output = WorkerOutput(ends, self._interrupts)
        _prepare_process(ends, settings)
        facts, domain = dict[str, Any](), memory_domain(settings.host)
        kind = WorkerTransport if domain is None else NearbyTransport
        if settings.mpi is not None:
            facts["mpi"], kind = self._start_mpi(settings.mpi, settings.rank)
        info = {**settings.engine_info, "interface": f"tcp://{settings.head_address}"}
        self._engine = engine = ipp.Engine(
            settings.rank, info, settings.keys, settings.folder, Publisher(self._output)
        )
        engine.before_client_request = apart.end_tasks
        engine.after_client_request = self._output.flush
        engine.shell.export_pool_entry = _export_entry
        atexit._clear()  # IPython's would be slow, and it has no history to save
        definitions.worker_namespace, definitions.worker_rank = engine.shell.user_ns, settings.rank
        own = Peer(settings.host, settings.address, 0, domain)
        mailbox = Mailbox(settings.keys, own, settings.address)
        rank, shell, output = settings.rank, engine.shell, self._output
        self._notebook = notebook = Notebook(
            rank, ends.line, mailbox, output, settings.head_address
        )
        self._transport = transport = kind(mailbox, self._interrupts, notebook.answer)
        self._environment = EnvironmentSync(settings.folder)
        self._store = store = VariableStore(shell.user_ns)
        add_fallback(shell.user_module, store.find_class)
        self._loader = loader = InputLoader(rank, store, transport, notebook, self._environment)
        self._blocks = BlockRunner(
            rank, shell, store, loader, notebook, transport, output, settings.gpu_order
        )
        self._tasks = TaskRunner(shell, store, loader, notebook, output)
        self._kept = KeptErrors(rank, notebook)
        self._debugger = Debugger(rank, notebook, output, self._kept)
        self._records = RecordSender(output)
        print_pages(shell, lambda: self._interrupts.work is not None)
        state.worker = state.WorkerParts(settings, notebook, output, self._environment, self._kept)
        engine.when_idle_and_readable(mailbox.socket.fileno(), transport.pump)
        engine.when_idle_and_readable(self._interrupts.orders.fileno(), self._check_orders)
        self._interrupts.leave_on_sigterm(self._leave, settings.grace)
        self._carrier = Carrier(rank, store, notebook, self._environment)
        inherited = self._carrier.read(settings.carried) if settings.carried else None
        self._identity = inherited or engine.identity
        facts |= {"identity": self._identity, "engine": engine.identity}
        output.announce("ready", {"pid": os.getpid(), "peer": transport.peer} | facts)

    def _start_mpi(self, launch: "Launch", rank: int) -> tuple[Any, type[WorkerTransport]]:
        from pool._worker.mpi.world import join_world

        try:
            facts = join_world(launch, rank, partial(self._output.announce, "mpi-library"))
        except StartError as error:
            self._output.announce("mpi-failed", str(error))
            os._exit(1)
        from pool._worker.mpi.transport import MpiTransport

        return facts, MpiTransport

    def _receive(self) -> None:
        if not self._notebook.receive():
            self._leave()

    def serve(self) -> NoReturn:
        notebook = self._notebook
        while True:
            self._transport.pump()  # which also has ZeroMQ signal the next message
            for _ in self._engine.serve_clients_until(notebook.line.fileno()):
                self._receive()
                while notebook.requests:
                    self._obey(notebook.requests.popleft())

    def _obey(self, data: bytes) -> None:
        done = Done(0)
        try:
            (done.id,) = REQUEST_HEADER.unpack_from(data)
            request = decode_request(memoryview(data)[REQUEST_HEADER.size :])
        except Exception as error:
            done.was_read = False
            done.failure = describe_error(error, "block", "reading the notebook's request", "")
            if not done.id:  # so no cell will show the answer
                text = f"This worker failed {done.failure.doing}: {done.failure.summary}"
                print(text, file=sys.stderr)
        else:
            if isinstance(request, Forget):
                if request.all_else:
                    self._tasks.shares.clear()
                with self._kept.forgetting(request):
                    self._loader.forget(request)
                return
            if isinstance(request, Command):  # its work has ended meanwhile
                return
            if isinstance(request, Mail):
                self._loader.take_mail(request)
                return
            if isinstance(request, WriteCarried):
                self._write_carried(request.folder)
                return
            self._work(request, done)
            self._debugger.end_work()
            self._kept.end_work()
        self._output.flush()
        if self._interrupts.orders_ended:  # an answer would pass for the user's own interrupt
            self._leave()
        self._notebook.answer(done)

    def _work(self, work: Work, done: Done) -> None:
        if isinstance(work, RunTask):
            stored = partial(self._loader.stored, work.surroundings)
            self._notebook.learn_stored(work.surroundings, stored)
        else:
            self._notebook.learn(work)
        if isinstance(work, Block | RunTask):
            self._tasks.leave_loop(getattr(work, "loop", 0))
        self._loader.doing, environment = "", self._environment
        if isinstance(work, Block | RunTask):
            environment.follow(self._notebook.context)
            self._records.follow(self._notebook.context.debugging)
        match work:
            case Block(is_users=True):
                self._kept.before_block()
                apart.end_tasks(for_block=True)
                done.notes = environment.enter_folder(for_block=True)
                self._blocks.run(work, done)
                environment.note_folder()
                apart.in_block = False
            case Block():
                done.notes = environment.enter_folder(for_block=True)
                self._blocks.run(work, done)
            case RunTask():
                self._kept.before_task(work)
                apart.begin_task()
                for note in environment.enter_folder():
                    print(f"This worker {note}.", file=sys.stderr)
                self._tasks.run(work, done)
            case CheckLoop():
                self._tasks.check(work, done)
            case Fetch():
                self._fetch(work, done)
            case PostMortem():
                self._debugger.post_mortem(work, done)
            case LookUp():
                look_up(work, done, self._engine.shell, self._store, self._interrupts)
        self._environment.note_imports()

    def _write_carried(self, folder: str) -> None:
        self._tasks.leave_loop(0)
        apart.end_tasks()
        self._blocks.rewind()
        is_written = self._carrier.write(folder, self._identity)
        self._output.announce("carried", folder if is_written else "")

    def _fetch(self, request: Fetch, done: Done) -> None:
        def send() -> None:
            entry = definitions.own_entry({definitions.worker_rank: request.slot})
            self._notebook.add_result(done, entry)

        try:
            self._interrupts.run(request.id, send)
        except BaseException as error:
            doing = "sending the value to the notebook"
            done.failure = describe_error(error, "block", doing, self._notebook.token)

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
        if self._interrupts.was_terminated:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        os._exit(0)


def _inherited_ends(numbers: list[int]) -> WorkerEnds:
    if sys.platform == "win32":
        import msvcrt
        import socket

        pid_writer, dumps = (msvcrt.open_osfhandle(handle, os.O_APPEND) for handle in numbers)
        os.write(pid_writer, b"%d\n" % os.getpid())
        os.close(pid_writer)
        line = socket.fromshare(read_settings(0)).detach()
        return WorkerEnds(*map(os.dup, (1, 2, 0)), line, dumps)
    return WorkerEnds(*numbers)


if __name__ == "__main__":
    preload()
    main(_inherited_ends([int(word) for word in sys.argv[1:]]))
