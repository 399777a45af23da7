"""The life of PyTorch's default process group on one worker.

It outlives its block, as variables do. It is left when `init_process_group` is called in a later
block, and when a block was stopped part-way: some ranks may then be one collective ahead, and
their next calls would be paired with the wrong ones.
"""

import contextlib
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import zmq

from pool._common.importing import AfterImport
from pool._protocol.work import Block, Done
from pool._spmd.communicator import Communicator
from pool._transport.addresses import Peer
from pool._worker.torch import frameworks
from pool._worker.torch.connections import Connections
from pool._worker.torch.environment import SWITCH, TorchVariables, describe
from pool._worker.torch.meeting import meeting

if TYPE_CHECKING:
    from pool._worker.interrupts import Interrupts

_LOOK_SECONDS = 0.1
_LEFT_NOTE = (
    "left PyTorch's process group, because a block was stopped part-way or a member has left. "
    "Call init_process_group() again, and wrap the model in DistributedDataParallel again"
)


class ProcessGroup:
    """Adapts, watches and ends PyTorch's default group as blocks come and go."""

    def __init__(self, interrupts: "Interrupts", gpu_order: str) -> None:
        self._own_first = gpu_order == "own-first"
        self._interrupts = interrupts
        self._environment = TorchVariables()
        self._connections = Connections()
        self._dist: Any = None
        self._running: tuple[Block, Communicator] | None = None
        self._made_in = 0
        self._has_left = False  # in this block, so the members who are not in it must leave too
        self._members: dict[int, Peer] = {}
        self._watcher: threading.Thread | None = None
        self._block_began = threading.Event()
        AfterImport("torch.distributed.distributed_c10d", self._adapt).install()
        self._trainers: dict[int, Peer] = {}  # the block's members when a framework last set up
        frameworks.install(lambda: self._running is not None, self._before_training)

    @property
    def exists(self) -> bool:
        return bool(self._made_in) and bool(self._dist.is_initialized())

    def may_have_broken(self, error: BaseException) -> bool:
        """Whether `error`, in a block that was abandoned, may come from a cut connection."""
        return (
            bool(self._made_in)
            and isinstance(error, RuntimeError)
            and any(word in f"{type(error).__name__} {error}" for word in ("gloo", "Dist"))
        )

    @contextlib.contextmanager
    def during(
        self, block: Block, comm: Communicator, peers: Mapping[int, Peer], done: Done
    ) -> Iterator[None]:
        if not block.is_users or os.environ.get(SWITCH) == "0":
            yield
            return
        is_spoiled = self.exists and (
            self._made_in <= block.last_stopped or not self._members.items() <= peers.items()
        )
        if is_spoiled:
            self._connections.cut()
            self._dist.destroy_process_group()
            frameworks.forget_group()
        self._environment.provide(describe(block.id, comm.rank, comm.peers, self._own_first))
        self._running = block, comm
        if self._made_in:
            self._connections.pools_ports = {peer.port for peer in peers.values()}
            self._block_began.set()
        had_group = self.exists
        try:
            yield
        finally:
            self._running = None
            done.left_group, self._has_left = self._has_left, False
            self._environment.withdraw()
            if had_group or self._made_in == block.id:
                comm.meter.unseen = "torch.distributed"
            if is_spoiled and self._made_in != block.id:
                done.notes.append(_LEFT_NOTE)

    def _before_training(self) -> None:
        """A framework would take up any group that it finds, so leave one of other workers."""
        if self._running is None:
            return
        block, comm = self._running
        members = dict(zip(block.ranks, comm.peers, strict=True))
        if self.exists and members != self._members:
            self._connections.cut()
            self._dist.destroy_process_group()
            self._has_left = True
        if members != self._trainers or (len(members) > 1 and not self.exists):
            frameworks.forget_group()
        self._trainers = members

    def _adapt(self, dist: Any) -> None:
        self._dist = dist
        initialise, add_group = dist.init_process_group, dist.new_group

        @functools.wraps(initialise)
        def init_process_group(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(initialise).bind(*args, **kwargs).arguments
            return self._initialise(functools.partial(initialise, *args, **kwargs), given)

        @functools.wraps(add_group)
        def new_group(*args: Any, **kwargs: Any) -> Any:
            with self._connections.noting_new():
                return add_group(*args, **kwargs)

        dist.init_process_group, dist.new_group = init_process_group, new_group

    def _initialise(self, initialise: Callable[[], Any], given: Mapping[str, Any]) -> Any:
        if self._running is None or threading.current_thread() is not threading.main_thread():
            return initialise()
        block, comm = self._running
        members = dict(zip(block.ranks, comm.peers, strict=True))
        if self.exists:
            if self._made_in == block.id:
                return initialise()  # which refuses
            if members != self._members:
                self._connections.cut()  # or those who stay would wait for this worker
            self._dist.destroy_process_group()
        self._made_in, self._members = block.id, members
        self._connections.pools_ports = {
            *self._connections.pools_ports,
            *(p.port for p in comm.peers),
        }
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="pool-torch", daemon=True)
            self._watcher.start()
        self._block_began.set()
        meet = meeting(comm) if _is_whole_block(given, comm) else contextlib.nullcontext()
        with meet, self._connections.noting_new():
            return initialise()

    def _watch(self) -> None:
        while self._block_began.wait():
            self._block_began.clear()
            was_due = False
            while self._running is not None:
                if was_due:
                    self._interrupts.read_orders()  # the main thread has had its chance
                    if self._interrupts.due:
                        self._connections.cut()
                was_due = self._interrupts.due or self._has_orders()
                time.sleep(_LOOK_SECONDS)

    def _has_orders(self) -> bool:
        return bool(zmq.select([self._interrupts.orders.fileno()], [], [], 0)[0])


def _is_whole_block(given: Mapping[str, Any], comm: Communicator) -> bool:
    """Whether the call finds its group by the environment, and that group is the block's ranks."""

    def setting(name: str) -> str | None:
        return os.environ.get(name.upper()) if given.get(name, -1) == -1 else str(given[name])

    return (
        given.get("store") is None
        and given.get("init_method") in (None, "env://")
        and (setting("rank"), setting("world_size")) == (str(comm.rank), str(comm.size))
        and {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    )
