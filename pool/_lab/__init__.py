"""The Jupyter Server extension behind the JupyterLab panel.

It runs in the Jupyter server, as a client that never needs the kernel.

watching      connections to pools' heads, kept only while somebody looks
pools         what the panel shows of pools
steering      what it does to them
runs, logs    the same for batch runs; the ends of logs
results       a guard on saving over a run's notebook
words         advice that names buttons
routes        HTTP, and Jupyter's authentication
dashboard     Dask's dashboard, relayed through the server
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp

# The first part of every route, and the resource that a server's authorizer is asked about.
RESOURCE = "jupyter-pool"


def panel_advice() -> str | None:
    """How to get the JupyterLab panel, or None if this environment has it."""
    from jupyter_core.paths import jupyter_path

    folders = jupyter_path("labextensions", "jupyter-pool")
    if any(Path(folder, "package.json").is_file() for folder in folders):
        return None
    return (
        "The JupyterLab panel is not installed; everything else works without it. Building it "
        "needs Node.js 20.19 or later, npm and a network. With those, install jupyter-pool again "
        "where JupyterLab runs, adding `--force-reinstall --no-deps --no-cache-dir` to the pip "
        "command, and restart JupyterLab. In a checkout, run `make lab`."
    )


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: "ServerApp") -> None:
    from pool._lab.results import guard_result
    from pool._lab.routes import add_routes

    root = Path(server.root_dir)
    server.contents_manager.register_pre_save_hook(lambda **save: guard_result(root, **save))
    add_routes(server.web_app)
