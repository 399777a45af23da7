"""The variables that `torchrun` would set, for as long as one of the user's blocks runs.

Between blocks they are gone, or a library in a task would take itself for one rank of many.
"""

import os
import zlib
from collections.abc import Sequence
from functools import cache

import psutil

from pool._common.python_internals import variables_among
from pool._gpu import visible_gpus
from pool._transport.addresses import Peer

SWITCH = "POOL_TORCH_ENV"
# These differ from worker to worker, so one value inherited by all is about some other job.
_PLACE = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
# Below the ports that systems hand out by themselves.
_PORTS = range(20000, 29000)


@cache
def _interface(address: str) -> str | None:
    entries = psutil.net_if_addrs().items()
    return next((name for name, own in entries if any(e.address == address for e in own)), None)


def describe(
    block: int, rank: int, peers: Sequence[Peer], own_first: bool = True
) -> dict[str, str]:
    """Give the variables for one rank of a block."""
    own, first = peers[rank], peers[0]
    hosts = [peer.host for peer in peers]
    values = {
        "RANK": rank,
        "WORLD_SIZE": len(peers),
        # It is used as a device's number, and each worker's own GPU is usually its device 0.
        "LOCAL_RANK": 0 if own_first and visible_gpus() else hosts[:rank].count(own.host),
        "LOCAL_WORLD_SIZE": hosts.count(own.host),
        "GROUP_RANK": list(dict.fromkeys(hosts)).index(own.host),
        # It tells Lightning that its ranks have been started for it.
        "TORCHELASTIC_RUN_ID": "pool",
        "MASTER_ADDR": first.address,
        "MASTER_PORT": _PORTS[zlib.crc32(f"{first.port} {block}".encode()) % len(_PORTS)],
        # Left to itself, gloo takes whatever address the host's name resolves to.
        "GLOO_SOCKET_IFNAME": _interface(own.address),
    }
    return {name: str(value) for name, value in values.items() if value is not None}


class TorchVariables:
    """Sets the variables for a block, and takes them away afterwards."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}
        self._hidden: dict[str, str] = {}
        self._set_in_blocks: dict[str, str] = {}

    def provide(self, values: dict[str, str]) -> None:
        found = variables_among(tuple(values))
        for name, value in values.items():
            if (present := found.get(name)) is not None:
                if name not in _PLACE or present == self._set_in_blocks.get(name):
                    continue
                self._hidden[name] = present
            os.environ[name] = self._given[name] = value

    def withdraw(self) -> None:
        for name, value in self._given.items():
            if (present := os.environ.get(name)) not in (value, None):
                self._set_in_blocks[name] = str(present)
            elif name in self._hidden:
                os.environ[name] = self._hidden[name]
            elif present is not None:
                del os.environ[name]
        self._given, self._hidden = {}, {}
