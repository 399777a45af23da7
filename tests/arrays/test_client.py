"""`p.dask()`."""

import os
import random
import socket
import ssl
import urllib.error
import urllib.request
from contextlib import closing
from functools import partial
from urllib.parse import urljoin

import distributed
import numpy as np
import psutil
import pytest
from tornado.websocket import websocket_connect

import pool
from pool import spmd
from tests.support import until


def test_the_workers_are_the_pools_own(p):
    client = p.dask()
    with p.dask() as again:
        assert again is client is distributed.default_client()
    pids = [client.submit(os.getpid, workers=[rank], pure=False) for rank in range(4)]
    assert client.gather(pids) == p.spmd(os.getpid).gather()
    assert "on 4 workers" in repr(client)


def test_the_pools_client_becomes_the_default_again(p):
    client = p.dask()
    with closing(distributed.Client(client.scheduler.address, security=client.security)) as other:
        assert distributed.default_client() is other
        assert p.dask() is distributed.default_client()


def test_dasks_own_work_leaves_seeded_numbers_alone(no_pool):
    def seed():
        random.seed(42)
        np.random.seed(42)

    def draw():
        return random.random(), np.random.rand()

    def heartbeats():
        workers = client.scheduler_info()["workers"].values()
        return np.array([worker["last_seen"] for worker in workers])

    seeded = random.Random(42).random(), np.random.RandomState(42).rand()
    seed()
    with pool.open("local", 2) as p:
        p.spmd(seed)
        client = p.dask()
        for _ in range(2):
            last = heartbeats()
            until(lambda last=last: (heartbeats() > last).all(), "a heartbeat")
        x = p.ones((40, 40)).rechunk(10)
        assert (x + x.T).sum().compute() == 3200
        client.replicate(client.scatter([np.ones(3)]))
        assert p.spmd(draw) == [seeded] * 2
    assert draw() == seeded


def test_tasks_run_during_a_cell_and_are_no_part_of_it(p, tmp_path):
    def task():
        until((tmp_path / "cell").exists, "the cell")
        seen = spmd.size
        (tmp_path / "task").touch()
        return seen

    def cell():
        (tmp_path / "cell").touch()
        until((tmp_path / "task").exists, "the task")

    future = p.dask().submit(task)
    p.spmd(cell)
    assert future.result() == 1


def test_data_frames_and_xarray(p):
    import dask.dataframe as dd
    import pandas as pd
    import xarray

    frame = pd.DataFrame({"group": np.arange(20) % 3, "value": np.arange(20)})
    p.dask()
    sums = dd.from_pandas(frame, 2).groupby("group").value.sum().compute()
    assert sums.to_dict() == frame.groupby("group").value.sum().to_dict()
    labelled = xarray.DataArray(p.distribute(frame.to_numpy()), dims=["row", "column"])
    assert list(labelled.sum("row").values) == list(frame.sum())


def test_tasks_follow_the_path_and_edits_to_modules(p, tmp_path, monkeypatch):
    def read():
        import edited_for_dask

        return edited_for_dask.answer

    client = p.dask()
    monkeypatch.syspath_prepend(tmp_path)
    for answer in 1, 22:
        (tmp_path / "edited_for_dask.py").write_text(f"answer = {answer}")
        ask = partial(client.submit, read, workers=[0], pure=False)
        until(lambda: ask().result() == answer, "the module's new code")  # noqa: B023


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux")
@pytest.mark.parametrize("rows", [100, 1000])
def test_large_chunks_pass_through_shared_memory_and_stay_private(p, rows, request):
    def segments():
        links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return sum("memfd:pool" in link for link in links)

    def spoil(chunk):
        with open("/proc/self/maps") as maps:
            start = chunk.ctypes.data
            spans = (line.split()[0].split("-") for line in maps if "memfd:pool" in line)
            is_mapped = any(int(low, 16) <= start < int(high, 16) for low, high in spans)
        seen = chunk.copy()
        chunk[...] = 0
        return seen, is_mapped

    client, before = p.dask(), p.dask().run(segments)
    client.amm.stop()  # which could drop the original, and keep the spoiled copy
    request.addfinalizer(client.amm.start)
    values = np.arange(rows * 600.0).reshape(rows, 600)
    made = client.submit(lambda: np.arange(rows * 600.0).reshape(rows, 600)[:, ::2], workers=[0])
    seen, is_mapped = client.submit(spoil, made, workers=[1]).result()
    np.testing.assert_array_equal(seen, values[:, ::2])
    assert is_mapped == (rows == 1000)
    assert client.submit(np.sum, made, workers=[0]).result() == seen.sum()
    until(lambda: client.run(segments) == before, "the segments to close")


def test_exit_in_a_task_ends_only_the_task(p):
    with pytest.raises(RuntimeError, match=r"SystemExit\(3\)"):
        p.dask().submit(lambda: __import__("sys").exit(3), workers=[0]).result()
    assert p.dask().submit(abs, -1, workers=[0]).result() == 1


def test_a_task_that_no_worker_may_run_fails(p):
    with pytest.raises(pool.PoolError, match="No worker of this pool may run"):
        p.dask().submit(abs, -2, resources={"TPU": 1}).result()


def test_the_client_does_not_end_the_pools_workers(p):
    for call, advice in (p.dask().restart, "%pool restart"), (p.dask().shutdown, "%pool close"):
        with pytest.raises(pool.PoolError, match=advice):
            call()


def test_dask_work_counts_as_use(p):
    client, was_used = p.dask(), p._arrays.was_used
    release = distributed.Event()
    future = client.submit(release.wait, 10)
    until(lambda: any(client.processing().values()), "the task to start")
    assert all(was_used() for _ in range(3))
    release.set()
    future.result()
    until(lambda: not was_used(), "the pool to be idle")


def test_every_socket_is_on_loopback_and_wants_the_pools_certificate(p):
    client = p.dask()
    info = client.scheduler_info(-1)
    assert [worker["services"] for worker in info["workers"].values()] == [{}] * 4
    for pid in [os.getpid(), *p.spmd(os.getpid)]:
        listening = [c for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]
        assert {c.laddr.ip for c in listening} == {"127.0.0.1"}
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    for address in [info["address"], *info["workers"]]:
        port = int(address.removeprefix("tls://127.0.0.1:"))
        with (
            socket.create_connection(("127.0.0.1", port), 10) as plain,
            stranger.wrap_socket(plain) as secure,
            pytest.raises((ssl.SSLError, ConnectionResetError, EOFError)),
        ):
            if not secure.recv(1):  # Dask greets whoever it accepts
                raise EOFError


def test_the_nvml_monitor_is_off(p):
    def state():
        return distributed.diagnostics.nvml.NVML_STATE.name

    assert {*p.dask().run(state).values(), state()} == {"DISABLED_CONFIG"}


def test_the_dashboard_needs_its_secret(p, monkeypatch):
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    client = p.dask()
    link = client.dashboard_link
    with fetch(link) as page:
        assert b"Bokeh" in page.read()
    with fetch(urljoin(link, "static/js/bokeh.min.js")) as script:
        assert script.status == 200

    async def plots_connect():
        from bokeh.util.token import generate_jwt_token

        protocols = ["bokeh", generate_jwt_token("test")]
        live = await websocket_connect(f"ws{link[4:]}/ws", subprotocols=protocols)
        greeting = await live.read_message()
        live.close()
        return greeting

    assert "ACK" in client.sync(plots_connect)
    for path in "/", "/status", "/json/identity.json", "/0123/status":
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(urljoin(link, path))
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ada/")
    assert client.dashboard_link == link.replace("http://127.0.0.1:", "/user/ada/proxy/")


def test_a_worker_says_when_dask_waits_for_an_abandoned_task(p, tmp_path, capsys):
    client, began, release = p.dask(), tmp_path / "began", tmp_path / "release"

    def linger():
        began.touch()
        until(release.exists, "the test to end", 60)

    try:
        abandoned = client.submit(linger, workers=[0])
        until(began.exists, "the task to start")
        abandoned.cancel()
        waiting = client.submit(abs, -1, workers=[0], pure=False)
        until(lambda: "[0] Dask is waiting" in capsys.readouterr().err, "the notice", 30)
    finally:
        release.touch()
    assert waiting.result() == 1


def test_a_block_refuses_a_bag_that_dask_holds(cells):
    import dask.bag as db

    cells.pool.dask()
    cells["bag"] = db.from_sequence(range(6), npartitions=3).persist()
    with pytest.raises(pool.TransferError, match=r"`bag` cannot be sent.*\.compute\(\)"):
        cells("bag.sum().compute()")
