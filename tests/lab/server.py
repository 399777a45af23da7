"""A real Jupyter server with the extension, beneath a base URL."""

import contextlib
import json
import os
import re
import secrets
import socket
import subprocess
import sys
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from tests.support import until

DATA = Path(__file__).parents[2] / "extension" / "data"
BASE = "/user/ada/"


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Server:
    root: Path
    port: int
    token: str
    pid: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}{BASE}"

    def fetch(self, method, path, headers=None, body=None):
        headers = {"Authorization": f"token {self.token}"} if headers is None else headers
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port, timeout=100)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def attempt(self, method, route, headers=None, **query):
        return self.fetch(method, f"{BASE}jupyter-pool/{route}?{urlencode(query)}", headers)

    def get(self, route, **query):
        answer = self.attempt("GET", route, **query)
        assert answer.status == 200, answer.body
        return answer.json()

    def post(self, route, **query):
        answer = self.attempt("POST", route, **query)
        assert answer.status == 200, answer.body
        return answer.json()

    def pool(self, name):
        return next(pool for pool in self.get("pools", expanded=name) if pool["name"] == name)

    def pool_when(self, name, condition, what):
        return until(lambda: condition(found := self.pool(name)) and found, what, 60)


def jupyter_environment(home):
    """The checkout's own configuration file and bundle are the ones in use."""
    return os.environ | {
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_CONFIG_PATH": str(DATA / "etc" / "jupyter"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_PATH": os.pathsep.join([f"{DATA}/share/jupyter", os.environ["JUPYTER_PATH"]]),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
    }


@contextlib.contextmanager
def serve(application, home, *flags):
    (root := home / "root").mkdir()
    token = secrets.token_hex(16)
    env = jupyter_environment(home) | {"JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", application, "--no-browser", "--allow-root", *flags]
    command += ["--ip=127.0.0.1", "--port=0", f"--ServerApp.base_url={BASE}"]
    log = home / "server.log"

    def address():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError, ValueError):
            found = json.loads((home / "runtime" / f"jpserver-{process.pid}.json").read_text())
            socket.create_connection(("127.0.0.1", found["port"])).close()  # the file comes first
            return found

    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=root, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            yield Server(root, until(address, "the server", 100)["port"], token, process.pid)
        finally:
            process.terminate()
    # Jupyter's own route raises if a kernel is shut down while the browser is connecting to it.
    uncaught = r"Uncaught exception(?! GET \S+/api/kernels/[^/]+/channels).*"
    assert not re.findall(uncaught, log.read_text())
