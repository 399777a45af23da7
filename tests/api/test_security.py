"""Strangers knock on every port that the test's own pool listens on."""

import contextlib
import json
import pickle
import socket
from pathlib import Path

import psutil
import zmq
from zmq.utils.monitor import recv_monitor_message

import pool
from pool._state.pools import pools_folder
from tests.support import descendants

KINDS = (zmq.DEALER, zmq.PUSH, zmq.PUB, zmq.SUB)


class Marker:
    """Makes a file if anyone unpickles it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def listeners(processes):
    return {
        (connection.family, connection.laddr)
        for process in processes
        for connection in process.net_connections("all")
        if connection.status == psutil.CONN_LISTEN
        or (connection.family == socket.AF_UNIX and connection.laddr)
    }


def knock(context, port, kind, server_key, data):
    """Whether the handshake succeeded."""
    stranger = context.socket(kind)
    stranger.reconnect_ivl = -1
    if server_key:
        stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
        stranger.curve_serverkey = server_key
    events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
    monitor = stranger.get_monitor_socket(events)
    stranger.connect(f"tcp://127.0.0.1:{port}")
    if data and kind != zmq.SUB:
        for frames in ([data], [b"engine", data]):
            with contextlib.suppress(zmq.Again):  # it has been turned away already
                stranger.send_multipart(frames, zmq.NOBLOCK)
    assert monitor.poll(10_000)
    admitted = recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
    stranger.disable_monitor()
    monitor.close()
    stranger.close(linger=0)
    return admitted


def test_a_peer_without_the_key_gets_nothing_unpickled(no_pool, tmp_path):
    before = listeners([psutil.Process()])
    p = pool.open("local", 2)
    found = listeners([psutil.Process(), *descendants()]) - before
    assert len(found) > 10
    assert {(family, address[0]) for family, address in found} == {(socket.AF_INET, "127.0.0.1")}
    data = pickle.dumps(Marker(tmp_path / "unpickled"))

    context = zmq.Context.instance()  # libzmq can hang in ending one that has had monitors
    for _, (host, port) in found:
        with socket.create_connection((host, port)) as raw:
            raw.sendall(data)
        for kind in KINDS:
            for guess in (None, zmq.curve_keypair()[0]):
                assert not knock(context, port, kind, guess, data)
    # The same knock with the key gets in, so the refusals above mean something.
    record = json.loads((pools_folder() / p.name / "record.json").read_text())
    mailbox = p._session.runner.workers.peers()[0].port
    assert knock(context, mailbox, zmq.PUSH, record["keys"][0].encode(), None)
    assert p.spmd(lambda: pool.spmd.plus(1)) == [2, 2]
    assert not (tmp_path / "unpickled").exists()


def test_keys_appear_in_no_command_line_environment_or_log(p):
    folder = pools_folder() / p.name
    keys = json.loads((folder / "record.json").read_text())["keys"]
    shown = [repr(p), p.logs(), *(f"{c.cmdline()} {c.environ()}" for c in descendants())]
    assert not [text for text in shown for key in keys if key in text]
