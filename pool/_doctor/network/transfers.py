"""On the workers: send a known volume between pairs, and see which counters move."""

from pool._doctor.network import host
from pool._doctor.network.channels import open_channel
from pool._doctor.network.facts import Pair, Received
from pool._doctor.network.pairing import partner
from pool._spmd.api import spmd

# Far above a pool's own chatter, and still about a second on the slowest of networks.
VOLUME = 8 * 2**20


def watch(rounds: list[list[Pair]]) -> dict[int, Received]:
    """What this rank saw arrive, by partner."""
    seen = {}
    with open_channel(VOLUME) as channel:
        for pairs in rounds:
            if (other := partner(spmd.rank, pairs)) is not None:
                before = host.read_counters()
                channel.agree(other, 0)  # or the bytes could arrive before they are looked for
                channel.round_trips(other, VOLUME, 1)
                seen[other] = host.received_between(before, host.read_counters())
            channel.meet()
    return seen
