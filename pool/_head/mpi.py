"""The head's part in an MPI pool: one launch for all nodes, and messages between them."""

from pool._head.roster import Node, Roster
from pool._protocol.node import Launchable, Start


class MpiLayout:
    """The nodes of an MPI launch, in rank order."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._offers: dict[bytes, Launchable] = {}
        self._nodes: dict[str, Node] = {}
        self._generation = 0

    def offer(self, node: Node, offer: Launchable) -> bool:
        """Note that a node is ready for a launch. True when it was the last."""
        self._offers[node.identity] = offer
        nodes = sorted(map(self._roster.nodes.__getitem__, self._offers), key=lambda n: n.ranks[0])
        if sum(len(node.ranks) for node in nodes) < self._roster.size:
            return False
        for index, member in enumerate(nodes):
            # A scheduler can put several slots on one host, and mpiexec would take them for one.
            self._nodes[f"slot{index}-" * (member.host in self._nodes) + member.host] = member
        return True

    def next_launch(self, afresh: bool) -> Start:
        self._generation += 1
        nodes = [
            (name, offer.address, len(node.ranks), offer.folder)
            for name, node in self._nodes.items()
            for offer in [self._offers[node.identity]]
        ]
        return Start(list(self._roster.workers), afresh, self._generation, tuple(nodes))

    def name_of(self, node: Node) -> str:
        return next(name for name, known in self._nodes.items() if known is node)

    def node_named(self, name: str) -> Node | None:
        """The node of that name. A launcher may drop the domain, or change the letter case."""
        short = {known.partition(".")[0].lower(): node for known, node in self._nodes.items()}
        return self._nodes.get(name) or short.get(name.lower())
