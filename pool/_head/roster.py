"""The head's list of nodes and workers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from pool._head.jobs import JobWatch
from pool._protocol.control import WorkerInfo, WorkerState
from pool._protocol.node import Join


@dataclass(eq=False)
class Node:
    """One supervisor, and its ranks."""

    identity: bytes
    host: str
    job: JobWatch
    share: list[int]  # of its job's ranks
    ranks: list[int] = field(default_factory=list)  # those that it has now
    silent_ticks: int = 0
    is_silent: bool = False
    gone: bool = False


@dataclass
class Roster:
    """The nodes by their identities, and the workers by their ranks."""

    nodes: dict[bytes, Node] = field(default_factory=dict)
    workers: dict[int, WorkerInfo] = field(default_factory=dict)  # by rank
    size: int = 0
    _homes: dict[int, Node] = field(default_factory=dict)  # by rank

    def add_node(self, identity: bytes, join: Join, job: JobWatch) -> Node:
        first = sum(join.workers_per_node[: join.node])
        share = job.ranks[first : first + join.workers_per_node[join.node]]
        self.nodes[identity] = Node(identity, join.host, job, share)
        return self.nodes[identity]

    def move_in(self, node: Node) -> None:
        """Give a node its share. The first node of a job makes the pool as large as that needs."""
        if node.job.number:
            self.vacate(rank for rank in node.job.ranks if rank not in self.workers)
        node.ranks, self.size = list(node.share), max(self.size, max(node.job.ranks) + 1)
        for rank in node.ranks:
            self._homes[rank] = node
            if node.job.number:
                self.update(rank, host=node.host)
            else:
                self.reset(rank)

    def vacate(self, ranks: Iterable[int], *, are_carried: bool = False) -> None:
        """Take ranks from their nodes, to await a further job."""
        for rank in list(ranks):
            self.detach(rank)
            if are_carried:
                waiting = WorkerInfo("", WorkerState.STARTING, awaits_job=True)
                old = self.workers[rank]
                self.workers[rank] = replace(
                    waiting, host=old.host, identity=old.identity, peer=old.peer
                )
            else:
                self.workers[rank] = WorkerInfo("", WorkerState.STARTING, awaits_job=True)

    def shrink(self, size: int) -> None:
        for rank in range(size, self.size):
            self.detach(rank)
            del self.workers[rank]
        self.size = min(size, self.size)

    def detach(self, rank: int) -> None:
        if node := self._homes.pop(rank, None):
            node.ranks.remove(rank)

    def reset(self, rank: int) -> None:
        self.workers[rank] = WorkerInfo(self._homes[rank].host, WorkerState.STARTING)

    def update(self, rank: int, **changes: Any) -> None:
        self.workers[rank] = replace(self.workers[rank], **changes)

    def node_of(self, rank: int) -> Node | None:
        """The node that has this rank, if it lives."""
        node = self._homes.get(rank)
        return None if node is None or node.gone else node

    def nodes_of(self, job: JobWatch) -> list[Node]:
        return [node for node in self.nodes.values() if node.job is job]

    @property
    def living_nodes(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.gone]

    @property
    def is_ready(self) -> bool:
        return sum(worker.is_ready for worker in self.workers.values()) == self.size
