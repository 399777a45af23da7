"""The head's list of nodes and workers."""

from dataclasses import dataclass, field
from typing import Any

from pool._transport.sockets import Message


@dataclass
class Node:
    identity: bytes
    host: str
    ranks: range
    silent_ticks: int = 0
    gone: bool = False


@dataclass
class Roster:
    nodes: dict[bytes, Node] = field(default_factory=dict)
    # By rank. A worker's state is starting, ready, stopped or lost; the last two have a reason.
    workers: dict[int, dict[str, Any]] = field(default_factory=dict)
    size: int = 0

    def add_node(self, identity: bytes, hello: Message) -> Node:
        counts, index = hello["workers_per_node"], hello["node"]
        first = sum(counts[:index])
        node = Node(identity, hello["host"], range(first, first + counts[index]))
        self.nodes[identity] = node
        self.size = sum(counts)
        for rank in node.ranks:
            self.reset(rank, node)
        return node

    def reset(self, rank: int, node: Node) -> None:
        self.workers[rank] = {"host": node.host, "state": "starting", "reason": ""}

    def node_of(self, rank: int) -> Node:
        return next(node for node in self.nodes.values() if rank in node.ranks)

    @property
    def living_nodes(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.gone]

    def count(self, state: str) -> int:
        return sum(worker["state"] == state for worker in self.workers.values())
