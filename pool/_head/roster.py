"""The head's list of nodes and workers."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from pool._protocol.control import WorkerInfo, WorkerState
from pool._protocol.node import Join


@dataclass
class Node:
    """One supervisor, and the ranks that it was given."""

    identity: bytes
    host: str
    ranks: range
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

    def add_node(self, identity: bytes, join: Join) -> Node:
        counts, index = join.workers_per_node, join.node
        first = sum(counts[:index])
        node = Node(identity, join.host, range(first, first + counts[index]))
        self.nodes[identity] = node
        self.size = sum(counts)
        for rank in node.ranks:
            self._homes[rank] = node
            self.reset(rank, node)
        return node

    def reset(self, rank: int, node: Node) -> None:
        self.workers[rank] = WorkerInfo(node.host, WorkerState.STARTING)

    def update(self, rank: int, **changes: Any) -> None:
        self.workers[rank] = replace(self.workers[rank], **changes)

    def node_of(self, rank: int) -> Node:
        return self._homes[rank]

    @property
    def living_nodes(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.gone]

    @property
    def is_ready(self) -> bool:
        return sum(worker.is_ready for worker in self.workers.values()) == self.size
