"""Keeping a browser's old copy of a run's notebook from being saved over the result."""

import json
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tornado import web

from pool._state.runs import all_runs


def guard_result(root: Path, *, model: dict[str, Any], path: str, **_: object) -> None:
    """Jupyter's hook before each save. Raises HTTPError, whose text JupyterLab shows."""
    if model.get("type") != "notebook":
        return
    about, file = _about(model.get("content")), (root / path.lstrip("/")).resolve()
    if about.get("output_path") != str(file) or not file.exists():
        return
    if not (runs := [run for run in all_runs() if run.output == str(file)]):
        return
    saved = _about(json.loads(file.read_bytes()))
    if runs[-1].kernel_log.exists() and not runs[-1].ending():
        why = f"The run {runs[-1].name} is still saving to it."
    elif any(about.get(key) != saved.get(key) for key in ("start_time", "end_time")):
        why = "It holds a newer result than this tab. File > Reload Notebook from Disk shows that."
    else:
        return
    advice = "To keep your changes, use File > Save Notebook As."
    raise web.HTTPError(HTTPStatus.CONFLICT, f"{path} was not saved. {why} {advice}")


def _about(notebook: Any) -> dict[str, Any]:
    return dict((notebook or {}).get("metadata", {}).get("papermill") or {})
