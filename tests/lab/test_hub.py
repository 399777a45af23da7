"""The panel behind a real JupyterHub and its proxy, on loopback."""

import contextlib
import os
import re
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.lab.server import BASE, Server, jupyter_environment
from tests.support import descendants, is_running, until

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.browser, pytest.mark.timeout(400)]

PROXY = Path(sys.prefix, "hub", "node_modules", ".bin", "configurable-http-proxy")
SETTINGS = """
import os

c.JupyterHub.bind_url = "http://127.0.0.1:{ports[0]}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{ports[1]}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{ports[2]}"
c.ConfigurableHTTPProxy.command = [{proxy!r}]
c.JupyterHub.authenticator_class = "dummy"
c.Authenticator.allowed_users = {{"ada"}}
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = {root!r}
c.Spawner.cmd = [{python!r}, "-m", "jupyterhub.singleuser"]
c.Spawner.args = {flags!r}
c.Spawner.env_keep = list(os.environ)
c.Spawner.http_timeout = 120
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [own.getsockname()[1] for own in sockets]


@contextlib.contextmanager
def hub(home, flags):
    assert PROXY.exists(), "JupyterHub's proxy is not installed. Run `make test-browser`."
    (root := home / "root").mkdir()
    ports, log = free_ports(3), home / "hub.log"
    given = {"proxy": os.fspath(PROXY), "root": os.fspath(root), "python": sys.executable}
    settings = SETTINGS.format(ports=ports, flags=["--allow-root", *flags], **given)
    (home / "jupyterhub_config.py").write_text(settings)

    def answers():
        assert process.poll() is None, log.read_text()
        connection = HTTPConnection("127.0.0.1", ports[0], timeout=30)
        with contextlib.closing(connection), contextlib.suppress(OSError):
            connection.request("GET", "/hub/login")
            return connection.getresponse().status == 200

    command, env = [sys.executable, "-m", "jupyterhub"], jupyter_environment(home)
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=home, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            until(answers, "the hub", 120)
            yield Server(root, ports[0], "", process.pid)
        finally:
            started = descendants(process.pid)
            process.terminate()
    until(lambda: not any(map(is_running, started)), "the hub's processes to end", 60)


def test_the_panel_and_the_dashboard_behind_jupyterhub(tmp_path):
    from tests.lab.browser import FLAGS, Lab, open_page

    with hub(tmp_path, FLAGS) as server, open_page(tmp_path) as page:
        lab = Lab(server, page)
        page.goto(f"http://127.0.0.1:{server.port}/")
        page.get_by_label("Username").fill("ada")
        page.get_by_label("Password").fill("any")
        page.get_by_label("Password").press("Enter")
        page.get_by_role("tab", name="Pools").click()
        lab.open_notebook("hub.ipynb", "", "%pool dask")
        lab.open_pool("local", 1, "--name behind")
        expect(lab.status).to_contain_text("1 worker idle")
        lab.run("%pool dask")
        with page.context.expect_page() as opened:
            lab.own.get_by_role("link", name="Dask dashboard").click()
        with opened.value as dashboard:
            # Bokeh draws nothing until its WebSocket has brought the document.
            expect(dashboard.locator("canvas").first).to_be_attached()
            assert dashboard.url == f"{server.url}jupyter-pool/dashboard/behind/status"

        # Without the browser's cookies, the hub lets nobody through.
        assert server.attempt("GET", "pools", {}).status == 403
        stranger = server.fetch("GET", f"{BASE}jupyter-pool/dashboard/behind/status", {})
        assert re.match("/hub/api/oauth2/authorize", stranger.headers["Location"])

        lab.press("Close")
        lab.press("Close Pool", lab.dialog)
        expect(lab.own).to_contain_text("behind has closed. It was closed from the JupyterLab")
        assert not [error for error in lab.errors if "jupyter-pool" in error]
