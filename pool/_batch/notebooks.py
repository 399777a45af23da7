"""Reading and writing notebook files."""

import ast
import html
import json
import os
import warnings
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from pool._common.errors import ConfigError

_NOTICE_ID = "pool-run-notice"


def read_notebook(path: Path) -> NotebookNode:
    """Read a notebook in the current format, with the metadata that papermill expects."""
    try:
        content = json.loads(path.read_bytes() or b"null")
        with warnings.catch_warnings(action="ignore"):  # about cell ids, which it repairs
            _, notebook = nbformat.validator.normalize(_convert(content))
            nbformat.validate(notebook, relax_add_props=True)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except Exception as error:  # nbformat raises all kinds for a file that it cannot make out
        raise ConfigError(
            f"{path} is not a valid notebook: {_why(error)}. "
            "Give an .ipynb file that Jupyter opens, and save it there again."
        ) from None
    notebook.metadata.setdefault("papermill", NotebookNode(parameters={}))
    for cell in notebook.cells:
        cell.metadata.setdefault("tags", [])
    return notebook  # type: ignore[no-any-return]


def _why(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"its JSON is broken at line {error.lineno} ({error.msg})"
    why = str(error).partition("\n")[0]
    if isinstance(error, nbformat.ValidationError):
        match list(error.absolute_path):
            case ["cells", number] if error.validator == "oneOf":  # nbformat would print the cell
                return f"cell {number + 1} has the unknown type {error.instance.get('cell_type')!r}"
    return why[:200] or "its structure is wrong"


def _convert(content: Any) -> Any:
    if content is None:
        raise ValueError("it is empty")
    if not isinstance(content, dict) or content.get("nbformat") not in nbformat.versions:
        raise ValueError("it names no known notebook format")
    old = nbformat.versions[content["nbformat"]].to_notebook_json(content)
    notebook = nbformat.v4.upgrade(nbformat.convert(old, 4))
    # Programs that write notebooks often leave this label out, and Jupyter does not mind.
    if kernel := notebook.metadata.get("kernelspec"):
        kernel.setdefault("display_name", kernel.get("name"))
    return notebook


def write_notebook(notebook: NotebookNode, path: Path) -> None:
    """Save a notebook.

    A run that is killed while it saves still leaves the previous version whole.
    """
    draft = path.with_name(f".pool-{os.getpid()}.{path.name[-100:]}")
    try:
        draft.touch()
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.write_text(f"{nbformat.v4.writes(notebook)}\n", "utf-8", "backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def add_notice(path: Path, text: str) -> None:
    """Put a notice at the top of a run's output, in place of an earlier notice."""
    notebook = read_notebook(path)
    if notebook.metadata.papermill.get("output_path") != str(path):
        return  # somebody has put another notebook there
    source = f"<p><b>{html.escape(' '.join(text.split()), quote=False)}</b></p>"
    # With this tag, papermill removes the cell if the output is itself run.
    about = {"tags": ["papermill-error-cell-tag"]}
    notice = nbformat.v4.new_markdown_cell(source, id=_NOTICE_ID, metadata=about)
    notebook.cells = [notice, *(cell for cell in notebook.cells if cell.get("id") != _NOTICE_ID)]
    write_notebook(notebook, path)


def parse_cell(cell: NotebookNode) -> ast.Module:
    """Parse a cell's code. Magics become calls, as IPython runs them. Raises SyntaxError."""
    from IPython.core.inputtransformer2 import TransformerManager

    with warnings.catch_warnings(action="ignore"):
        return ast.parse(TransformerManager().transform_cell(cell.source))


def choose_kernel(notebook: NotebookNode, named: str | None) -> str:
    """Choose the kernel that was named, or else the notebook's own."""
    from jupyter_client.kernelspec import KernelSpecManager

    name: str = named or notebook.metadata.get("kernelspec", {}).get("name") or "python3"
    installed = KernelSpecManager().find_kernel_specs()
    if name.lower() not in installed:
        raise ConfigError(
            f"The kernel {name!r} is not installed here. "
            f"Choose one with --kernel: {', '.join(sorted(installed))}."
        )
    return name
