"""Replay, over a stream that is cut at any byte."""

import struct
from collections import deque

from hypothesis import given, settings
from hypothesis import strategies as st

from pool._protocol.replay import Outbox, Replay


class End:
    def __init__(self, window):
        self.backlog, self.received, self.sent = deque(), [], []
        self.replay = Replay(self.backlog, window)
        self.incoming = bytearray()  # under way to this end
        self.arrived = bytearray()

    def flush_to(self, other):
        for frame in self.replay.frames():
            other.incoming += struct.pack("<I", len(frame)) + frame

    def read(self, count):
        self.arrived += self.incoming[:count]
        del self.incoming[:count]
        while len(self.arrived) >= (end := 4 + int.from_bytes(self.arrived[:4], "little")):
            if (message := self.replay.take(bytes(self.arrived[4:end]))) is not None:
                self.received.append(message)
            del self.arrived[:end]


sides = st.sampled_from([0, 1])
steps = st.one_of(
    st.tuples(st.just("send"), sides, st.binary(max_size=30)),
    st.tuples(st.just("read"), sides, st.integers(0, 120)),
    st.tuples(st.just("cut"), sides, st.none()),
)


@settings(max_examples=400)
@given(st.lists(steps, max_size=60), st.integers(1, 80))
def test_every_message_arrives_once_and_in_order(steps, window):
    ends = End(window), End(window)
    for kind, side, detail in steps:
        if kind == "send":
            ends[side].backlog.append(detail)
            ends[side].sent.append(detail)
        elif kind == "read":
            ends[side].read(detail)
        else:
            for end in ends:
                end.incoming.clear()
                end.arrived.clear()
            ends[side := 0].replay.reconnected()  # only the client notices
        ends[side].flush_to(ends[1 - side])
    while any(end.incoming for end in ends):
        for end, other in (ends, ends[::-1]):
            end.read(2**20)
            end.flush_to(other)
    assert (ends[0].received, ends[1].received) == (ends[1].sent, ends[0].sent)
    for end in ends:  # all is confirmed, so another cut repeats no message
        end.replay.reconnected()
        assert len(list(end.replay.frames())) == 1


def test_an_urgent_message_overtakes_a_transfer_whose_rest_can_be_called_off():
    outbox = Outbox()
    sender, receiver = Replay(outbox, window=2), Replay(deque())
    for piece in (b"a", b"b", b"c", b"d"):
        outbox.add(piece, 7, is_urgent=False)
    outbox.add(b"next", 0, is_urgent=False)
    received = [*map(receiver.take, sender.frames())]
    outbox.add(b"!", 0, is_urgent=True)
    outbox.discard([7])
    sender.take(*receiver.frames())
    received += map(receiver.take, sender.frames())
    assert received == [b"a", b"b", b"!", b"next"]
