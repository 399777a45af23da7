"""Small messages within a host, and their order among those that take the mailbox."""

import os
import random
import socket
import sys
from contextlib import closing

import psutil
import pytest

import pool
from pool._transport.addresses import Peer
from pool._transport.local_pipe import MOST_BYTES, Pipe
from pool._transport.mailbox import Mailbox
from pool._transport.sockets import Keys
from tests.support import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="opened through /proc")


@pytest.mark.parametrize("receiver_is_late", [False, True])
def test_no_size_overtakes_another(cells, receiver_is_late):
    lengths = [0, 3000, *range(MOST_BYTES - 120, MOST_BYTES + 20, 20), 20_000, 200_000]
    cells["lengths"] = random.Random(1).choices(lengths, k=600)
    cells["late"] = receiver_is_late
    cells("""
        if spmd.rank:
            for n, length in enumerate(lengths):
                spmd.send((n, bytes([spmd.rank]) * length), 0)
        if late:
            spmd.barrier()
        wrong = [
            (source, n)
            for n, length in enumerate(lengths if spmd.rank == 0 else [])
            for source in (1, 2, 3)
            if spmd.receive(source) != (n, bytes([source]) * length)
        ]
    """)
    assert cells["wrong"] == [[]] * 4


def test_what_an_earlier_block_left_in_a_pipe_is_dropped(cells):
    with pytest.raises(pool.SpmdError):
        cells("""
            if spmd.rank == 1:
                for _ in range(100):
                    spmd.send(bytes(3000), 0)
                raise ValueError
        """)
    cells("""
        if spmd.rank == 1:
            spmd.send('fresh', 0)
        got = spmd.receive(1) if spmd.rank == 0 else None
    """)
    assert cells["got"][0] == "fresh"


def test_small_messages_need_no_connection(no_pool):
    def connections_after(size):
        pool.spmd.broadcast(bytes(size))
        pool.spmd.barrier()
        return len(psutil.Process().net_connections())

    with pool.open("local", 2) as p:
        before = p.spmd(lambda: len(psutil.Process().net_connections()))[0]
        assert p.spmd(connections_after, 100)[0] == before
        assert p.spmd(connections_after, 10_000)[0] > before


def test_a_full_pipe_refuses_whole_messages():
    pipe, data = Pipe(), bytes(MOST_BYTES)
    sent = [number for number in range(1000) if pipe.send(pipe.address, number, data)]
    assert 0 < len(sent) < 1000
    assert pipe.receive() == [(number, data) for number in sent]
    assert pipe.receive() == []
    pipe.keep_only([])


def test_nothing_is_written_to_a_descriptor_that_now_means_another_file(tmp_path):
    pipe = Pipe()
    inode = pipe.address.split()[-1]
    with open(tmp_path / "other", "wb") as other:
        assert not pipe.send(f"{os.getpid()} {other.fileno()} {inode}", 0, b"x")
    assert (tmp_path / "other").read_bytes() == b""


def test_a_send_that_fails_part_way_counts_those_it_reached():
    mailbox = Mailbox(Keys.generate(), Peer("host", "127.0.0.1", 0, None), "127.0.0.1")
    reached = []
    with closing(mailbox), socket.socket() as deaf:
        deaf.bind(("127.0.0.2", 0))
        unreachable = Peer("other", *deaf.getsockname(), None)
        with pytest.raises(pool.TransferError):
            mailbox.send([mailbox.peer, unreachable], "label", [], reached.append)
    assert reached == [mailbox.peer]


def test_a_forked_child_takes_none_of_its_parents_messages(cells, tmp_path):
    cells["sent"], cells["until"] = tmp_path / "sent", until
    cells("""
        import os
        if spmd.rank == 1:
            spmd.receive(0)
            spmd.send('mine', 0)
            sent.touch()
        elif spmd.rank == 0:
            spmd.send('ready', 1)
            until(sent.exists, 'the message')
            if os.fork():
                os.wait()
                got = spmd.receive(1)
    """)
    assert cells["got"][0] == "mine"


def test_a_deadlock_is_still_proved_after_a_send_that_failed_part_way(cells):
    with (
        socket.socket() as deaf,
        pytest.raises(pool.DeadlockError, match=r"rank 1 waits .* rank 0"),
    ):
        deaf.bind(("127.0.0.2", 0))
        cells["port"] = deaf.getsockname()[1]
        cells("""
            import contextlib, pool
            if spmd.rank == 0:
                from pool._spmd.current import current_communicator
                peers = current_communicator().peers
                peers[2] = peers[2]._replace(address='127.0.0.2', port=port, domain=None)
                with contextlib.suppress(pool.TransferError):
                    spmd.send('once', [1, 2])
            if spmd.rank == 1:
                spmd.receive(0), spmd.receive(0)
        """)
