"""Getting messages for ranks to the nodes that have them, now or once they do."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from pool._head.files import SentFiles
from pool._head.roster import Node, Roster
from pool._head.router import Router
from pool._protocol.control import Deliver, NodeRequest, StoreFiles
from pool._protocol.node import Carry, Retire, Start


class Delivery:
    """Sends by rank. A message for a rank with no node is dropped, unless that is on `hold`."""

    def __init__(self, router: Router, roster: Roster) -> None:
        self._router = router
        self._roster = roster
        self._files = SentFiles()
        self._held: dict[int, list[tuple[str, bytes]]] = {}  # by rank, each for an identity

    def send(self, message: NodeRequest | Start | Carry | Retire | Deliver) -> None:
        """Send to each node that has some of the message's ranks, naming only those."""
        if isinstance(message, Deliver):
            self._deliver(message)
            return
        if isinstance(message, StoreFiles):
            self._files.note(message)
        wanted = set(message.ranks)
        for node in self._roster.living_nodes:
            if own := sorted(wanted.intersection(node.ranks)):
                self._router.send(node.identity, replace(message, ranks=own))

    def _deliver(self, message: Deliver) -> None:
        """Pass on the owner's requests. Each goes to a node once, for all of its workers there."""
        by_node: dict[bytes, list[tuple[dict[int, str], bytes]]] = defaultdict(list)
        for workers, data in message.requests:
            shares: dict[bytes, dict[int, str]] = defaultdict(dict)
            for rank, identity in workers.items():
                if rank in self._held:
                    self._held[rank].append((identity, data))
                elif node := self._roster.node_of(rank):
                    shares[node.identity][rank] = identity
            for name, share in shares.items():
                by_node[name].append((share, data))
        for name, requests in by_node.items():
            self._router.send(name, Deliver(requests))

    def hold(self, ranks: Iterable[int]) -> None:
        """Keep the owner's requests for those ranks, until they have new workers or `let_pass`."""
        self._held |= {rank: [] for rank in ranks if rank not in self._held}

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def let_pass(self, ranks: Iterable[int]) -> None:
        for rank in list(ranks):
            held = self._held.pop(rank, [])
            self._deliver(Deliver([({rank: identity}, data) for identity, data in held]))

    def discard_held(self, rank: int) -> None:
        self._held.pop(rank, None)

    def send_files(self, node: Node) -> None:
        """Give a new node the files that the others have."""
        for request in self._files.requests():
            self._router.send(node.identity, request)
