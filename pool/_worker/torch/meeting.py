"""Bringing a block's ranks to PyTorch's own rendezvous.

Left to itself, that waits half an hour for a rank that failed, fails if its port is taken, and
listens on every address. So the ranks first meet in a barrier, which can be interrupted and is
checked for deadlock, and rank 0 starts the store on a socket of its own choosing. PyTorch then
finds that store by the environment, and shares it.
"""

import contextlib
import os
import socket
from collections.abc import Iterator
from importlib import import_module

from pool._spmd import collectives
from pool._spmd.communicator import Communicator
from pool._transport.sockets import LOOPBACK


def _listen(comm: Communicator) -> socket.socket:
    own, named = comm.peers[0].address, os.environ["MASTER_ADDR"]
    address = own if named == own or (named, own) == ("localhost", LOOPBACK) else ""
    try:
        return socket.create_server((address, int(os.environ["MASTER_PORT"])))
    except OSError:
        return socket.create_server((address, 0))


@contextlib.contextmanager
def meeting(comm: Communicator) -> Iterator[None]:
    """Surround the making of a group: wait for every rank, and agree on the store's port."""
    wanted, port, store = os.environ["MASTER_PORT"], None, None
    with comm.meter.communicating:
        collectives.barrier(comm)
        if comm.rank == 0:
            listener = _listen(comm)
            port = listener.getsockname()[1]
            store = import_module("torch.distributed").TCPStore(
                os.environ["MASTER_ADDR"],
                port,
                is_master=True,
                wait_for_workers=False,
                multi_tenant=True,
                master_listen_fd=listener.detach(),
            )
        os.environ["MASTER_PORT"] = str(collectives.broadcast(comm, port, 0))
    try:
        yield
    finally:
        os.environ["MASTER_PORT"] = wanted
        del store
