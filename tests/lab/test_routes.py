"""The server extension, in a real Jupyter server beneath a base URL."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin

import nbformat
import pytest

import pool
from pool._lab.routes import ROUTES
from pool._state.pools import read_record
from pool._state.runs import Run, RunProgress, runs_folder
from tests.lab.server import BASE, serve
from tests.support import until

GETS = [
    *("status", "saving", "pools", "runs", "profiles", "runs/a/log", "dashboard/a/status"),
    *("pools/a/log", "pools/a/stacks", "pools/a/priorities", "pools/a/doctor"),
    "dashboard/a/status/ws",
]
POSTS = [
    *(f"pools/a/{verb}" for verb in ("close", "repair", "restart", "hold", "release", "priority")),
    "runs/a/cancel",
]
AUTHORIZER = """
from jupyter_server.auth import Authorizer

class Refusing(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return handler.request.headers.get("Refuse") != resource

c.ServerApp.authorizer_class = Refusing
c.ServerApp.jpserver_extensions = dict.fromkeys(["jupyterlab", "jupyter_lsp"], False)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    (home / "config").mkdir()
    (home / "config" / "jupyter_server_config.py").write_text(AUTHORIZER)
    with serve("jupyter_server", home) as started:
        yield started


@pytest.fixture
def p(shared_pool):
    return shared_pool(2, env={"A_TOKEN": "hush-hush"})


def workers_of(found):
    return [worker for host in found["hosts"] for worker in host["workers"]]


def test_the_lists_above_reach_every_route():
    for pattern, _ in ROUTES:
        assert any(re.fullmatch(pattern, route) for route in GETS + POSTS), pattern


def test_every_route_needs_jupyters_authentication_and_authorization(server):
    token = {"Authorization": f"token {server.token}"}
    for method, route in [*(("GET", r) for r in GETS), *(("POST", r) for r in POSTS)]:
        for headers in ({}, {"Authorization": "token wrong"}, token | {"Refuse": "jupyter-pool"}):
            answer = server.attempt(method, route, headers)
            to_login = answer.headers.get("Location", "").startswith(f"{BASE}login")
            assert answer.status == 403 or to_login, (route, headers)
        assert server.attempt(method, route).status in (200, 400, 404)
    assert server.fetch("GET", "/jupyter-pool/pools").status == 404


def test_a_link_cannot_change_anything(server, p):
    assert server.attempt("GET", f"pools/{p.name}/close").status == 405
    assert p.state == "open"


def test_bad_input_is_named(server, p):
    for method, route, query, status, text in [
        ("GET", "pools/nonesuch/log", {}, 400, "no pool named nonesuch"),
        ("GET", "pools/..%2Fruns/log", {}, 400, "cannot name a pool"),
        ("GET", "runs/..%2Fpools/log", {}, 400, "no run named"),
        ("GET", f"pools/{p.name}/log", {"rank": "2"}, 400, "no worker 2"),
        ("GET", f"pools/{p.name}/log", {"rank": "../head"}, 400, "not a list of ranks"),
        ("GET", f"pools/{p.name}/stacks", {"rank": "0-1"}, 400, "Name one worker"),
        ("GET", "profiles", {"folder": "../.."}, 400, "outside"),
        ("GET", "status", {}, 400, "kernel"),
        ("POST", f"pools/{p.name}/priority", {"level": "urgent"}, 400, "urgent"),
        ("POST", f"pools/{p.name}/hold", {}, 409, "does not wait in a queue"),
    ]:
        answer = server.attempt(method, route, **query)
        assert (answer.status, text in answer.json()["message"]) == (status, True), answer


def test_profiles_are_those_of_the_notebooks_folder(server):
    (folder := server.root / "project").mkdir()
    (folder / "pool.toml").write_text('[profiles."my own"]\n[profiles."two\\nlines"]\n')
    first, second, *_ = server.get("profiles", folder="project")
    assert (first["word"], second["name"]) == ("'my own'", "local")
    assert server.get("profiles")[0]["name"] == "local"
    (folder / "pool.toml").write_text("[profiles")
    assert "not valid TOML" in server.attempt("GET", "profiles", folder="project").json()["message"]


def test_use_is_measured_and_counts_a_workers_children(server, p):
    server.pool_when(p.name, lambda found: found["state"] == "idle", "an idle pool")
    program = "held = b'x' * 2**28\nwhile True: pass"
    (pid,) = p.spmd(lambda: subprocess.Popen([sys.executable, "-c", program]).pid, ranks=1).gather()

    def is_seen(found):
        first, second = workers_of(found)
        more = (second["memory"] or 0) - (first["memory"] or 2**40)
        return more > 2**27 and second["cpu"] > first["cpu"]

    try:
        server.pool_when(p.name, is_seen, "the child's use")
    finally:
        os.kill(pid, signal.SIGKILL)
    assert next(o for o in server.get("pools") if o["name"] == p.name)["hosts"] == []


def test_a_log_is_text_as_a_terminal_would_leave_it(server, p):
    p.spmd(lambda: print("<b>x</b>\n\x1b[31m10%\r\x1b[0m100%\nunended", end=""), ranks=0)
    answer = server.attempt("GET", f"pools/{p.name}/log", rank=0)
    assert answer.headers["Content-Type"] == "application/json"
    assert answer.headers["X-Content-Type-Options"] == "nosniff"
    assert answer.json().endswith("<b>x</b>\n100%\nunended")
    assert "[0] 100%" in server.get(f"pools/{p.name}/log")


def test_no_answer_holds_a_secret_and_dask_gets_repaired_workers(server, p):
    route = f"dashboard/{p.name}"
    assert b"Run %pool dask" in server.attempt("GET", f"{route}/status").body
    client = p.dask()
    server.pool_when(p.name, lambda found: found["dashboard"], "the dashboard")
    counts = server.attempt("GET", f"{route}/json/counts.json")
    assert counts.json()["workers"] == 2

    info = f"{BASE}jupyter-pool/{route}/info/main/workers.html"
    (script,) = re.findall('<script src="(.+?)"', server.fetch("GET", info).body.decode())
    assert server.fetch("GET", urljoin(info, script)).status == 200

    secrets = [*read_record(p.name).keys, client.dashboard_link.split("/")[-2], "hush-hush"]
    answers = [counts, server.attempt("GET", "pools", expanded=p.name)]
    for subject in ("log", "stacks", "priorities", "doctor"):
        answers.append(server.attempt("GET", f"pools/{p.name}/{subject}"))
    assert "Workers 0-1 on" in answers[-1].json()
    for answer in answers:
        text = f"{answer.headers}{answer.body.decode()}"
        assert not [secret for secret in secrets if secret in text]

    os.kill(p._session.head.status.workers[1].pid, signal.SIGKILL)
    found = server.pool_when(p.name, lambda found: found["state"] == "degraded", "the loss")
    assert [worker["state"] for worker in workers_of(found)] == ["ready", "lost"]
    assert server.post(f"pools/{p.name}/repair").startswith("Replaced worker 1.")
    until(lambda: p.state == "open", "the owner to see it", 60)
    pid = p.spmd(os.getpid)[1]
    assert client.submit(os.getpid, workers=[1]).result() == pid
    assert server.post(f"pools/{p.name}/repair") == "No worker needs repair."


def test_a_stuck_worker_is_shown_and_replaced(server, p):
    def outstay():
        if pool.spmd.rank == 0:
            pool.spmd.receive()
            raise ValueError
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        pool.spmd.send(None, 0)
        time.sleep(1000)

    with pytest.raises(pool.SpmdError):
        p.spmd(outstay)
    found = server.pool_when(p.name, lambda found: found["hurt"], "the stuck worker")
    assert [worker["state"] for worker in workers_of(found)] == ["ready", "stuck"]
    assert "in outstay" in server.get(f"pools/{p.name}/stacks", rank=1)
    server.post(f"pools/{p.name}/repair")
    assert p.spmd(lambda: pool.spmd.plus(1)) == [2, 2]


def test_pools_that_cannot_answer_say_so(server, p):
    record = read_record(p.name)
    replace(record, name="far", host="another-host").create_folder()
    replace(record, name="dead", pid=os.getpid()).create_folder()
    head = record.head()
    head.suspend()
    try:
        server.pool_when(p.name, lambda found: found["state"] == "connecting", "its silence")
        states = {found["name"]: found["state"] for found in server.get("pools")}
    finally:
        head.resume()
    assert (states["far"], states["dead"]) == ("elsewhere", "abandoned")
    assert "another-host" in server.attempt("GET", "pools/far/stacks").json()["message"]
    for name in ("far", "dead"):
        shutil.rmtree(record.folder.with_name(name))


@pytest.fixture
def make_run(server):
    """Records a run of this process, whose output is `output` or else named after it."""
    made = []

    def make(name, progress, output=None, **more):
        output = output or server.root / f"{name}.ipynb"
        given = {"parameters": {"x": "'<i>'"}, "pid": os.getpid()} | more
        made.append(run := Run(name, "in.ipynb", str(output), str(server.root), "python3", **given))
        run.create_folder()
        run.save()
        output.touch()
        if progress:
            run.kernel_log.touch()
            run.report(progress)
        return run

    yield make
    for run in made:
        shutil.rmtree(run.folder)


def runs_shown(server):
    return {run["name"]: run for run in server.get("runs")["runs"]}


def test_runs_are_listed_with_their_own_notebooks(server, make_run):
    make_run("done", RunProgress("finished"), out := server.root / "out.ipynb")
    failure = RunProgress("failed", "in cell 2", "Boom")
    make_run("outside", failure, server.root.parent / "out.ipynb").console.write_text("so far\n")
    again = make_run("again", None, out)
    shown = runs_shown(server)
    assert (shown["done"]["notebook"], shown["done"]["parameters"]) == ("out.ipynb", "x='<i>'")
    assert (shown["outside"]["notebook"], shown["outside"]["state"]) == (None, "failed")
    assert (shown["again"]["notebook"], shown["again"]["state"]) == (None, "queued")
    assert server.get("runs/outside/log") == "so far\noutside failed in cell 2.\nBoom"
    again.kernel_log.touch()
    shown = runs_shown(server)
    assert (shown["done"]["notebook"], shown["again"]["notebook"]) == (None, "out.ipynb")


def test_the_runs_that_ended_last_are_listed_and_a_sweep_counts_once(server, make_run):
    long = make_run("long", RunProgress("running"))
    for number in range(20):
        folder = make_run(f"short-{number}", RunProgress("finished")).folder
        os.utime(folder / "progress.json", (number, number))
    for number in range(3):
        make_run(f"scan-{number}", RunProgress("finished"), sweep="scan")
    long.report(RunProgress("finished"))
    hidden = {path.name for path in runs_folder().iterdir()} - runs_shown(server).keys()
    assert hidden >= {"short-0", "short-1"}
    assert not hidden & {"long", "short-2", "scan-0", "scan-2"}


def test_an_old_copy_is_not_saved_over_a_runs_notebook(server, make_run):
    run = make_run("guarded", RunProgress("running"))

    def copy(end):
        about = {"output_path": run.output, "start_time": "09:00", "end_time": end}
        return nbformat.v4.new_notebook(metadata={"papermill": about})

    def save(notebook, name="guarded.ipynb"):
        body = json.dumps({"type": "notebook", "format": "json", "content": notebook})
        return server.fetch("PUT", f"{BASE}api/contents/{name}", body=body)

    nbformat.write(copy(None), run.output)
    assert server.get("saving", notebook="guarded.ipynb") == "guarded"
    assert "guarded is still saving" in save(copy(None)).json()["message"]
    nbformat.write(copy("10:00"), run.output)
    run.report(RunProgress("finished"))
    assert server.get("saving", notebook="guarded.ipynb") is None
    assert "newer result" in save(copy(None)).json()["message"]
    assert nbformat.read(run.output, 4) == copy("10:00")
    assert (save(copy(None), "mine.ipynb").status, save(copy("10:00")).status) == (201, 200)


def test_the_owner_follows_an_attach(server, no_pool, kernel):
    kernel_id = Path(kernel.manager.connection_file).stem.removeprefix("kernel-")
    p = pool.open("local", 1, name="handed", keep=True)
    try:
        assert server.pool("handed")["owner"] == {"pid": os.getpid(), "kernel": None}
        assert kernel.attempt("%pool attach handed").error == "ConfigError"
        assert server.pool("handed")["owner"]["pid"] == os.getpid()
        p.detach()
        assert not (read_record("handed").folder / "owner.json").exists()
        assert server.pool("handed")["owner"] is None
        assert server.get("status", kernel=kernel_id) is None
        kernel.run("%pool attach handed")
        assert server.get("status", kernel=kernel_id)["name"] == "handed"
        os.kill(kernel.pid, signal.SIGKILL)
        server.pool_when("handed", lambda found: found["owner"] is None, "the kernel's end")
    finally:
        server.post("pools/handed/close")
    assert server.pool("handed")["state"] == "closed"
