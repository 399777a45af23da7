"""The build step that hatch-jupyter-builder runs. The panel is optional, so it never fails."""

import logging
import shutil
import subprocess
from pathlib import Path

from hatch_jupyter_builder import is_stale, npm_builder

HERE = Path(__file__).parent
BUNDLE = HERE / "data" / "share" / "jupyter" / "labextensions" / "jupyter-pool"
SOURCES = ("src", "style", "package.json")


def build(target: str, version: str) -> None:
    if version == "editable":  # `make lab` builds the bundle, and serves it from the checkout
        return
    is_built = any(BUNDLE.glob("static/remoteEntry.*.js"))
    if is_built and not any(is_stale(BUNDLE, HERE / source) for source in SOURCES):
        return
    try:
        npm_builder(target, version, path=str(HERE))
    except (ValueError, OSError, subprocess.SubprocessError) as error:  # ValueError: no npm
        shutil.rmtree(BUNDLE, ignore_errors=True)  # an old or a half-built one would not work
        logging.warning("The JupyterLab panel is left out. Everything else works. %s", error)
