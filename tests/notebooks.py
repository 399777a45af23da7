"""Running notebooks through papermill."""

import subprocess
import sys
from pathlib import Path

import nbformat

from tests.support import descendants, is_running, until

QUICKSTART = Path(__file__).parents[1] / "notebooks" / "quickstart.ipynb"
# Over TCP, another process can take a port between its choice and the kernel's start.
PAPERMILL = """
import jupyter_client, papermill.cli
jupyter_client.KernelManager.transport.default_value = "ipc"
papermill.cli.papermill()
"""


def write_notebook(path, *sources):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def papermill_command(notebook, output, python=sys.executable):
    return [python, "-c", PAPERMILL, "--cwd", output.parent, notebook, output]


def run_notebook(notebook, folder, python=sys.executable, env=None):
    """Each code cell's source, with the text that it showed."""
    output = folder / "output.ipynb"
    command = papermill_command(notebook, output, python)
    ran = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=env)
    assert ran.returncode == 0, ran.stderr
    return [
        (cell.source, "".join(o.get("text") or o.data.get("text/plain", "") for o in cell.outputs))
        for cell in nbformat.read(output, as_version=4).cells
        if cell.cell_type == "code"
    ]


def shown_by(cells, start):
    return next(text for source, text in cells if source.startswith(start))


def check_quickstart(cells, *, local_gpus, cluster_gpus):
    assert shown_by(cells, "pool.gpu_count()") == str(local_gpus)
    assert shown_by(cells, "%%spmd\nprint") == f"[0-1] GPUs: {local_gpus}\n"
    assert shown_by(cells, "%%spmd\ngpus") == f"[0-7] GPUs: {cluster_gpus}\n"
    assert "pi = 3.1415926536" in shown_by(cells, "print(f")
    assert "Same as NumPy: True" in shown_by(cells, "table =")


def terminate_papermill(folder, open_line):
    source = "%%spmd\nopen(f'busy{spmd.rank}', 'w').close()\nwhile True: pass"
    notebook = write_notebook(folder / "in.ipynb", f"%load_ext pool\n{open_line}", source)
    command = papermill_command(notebook, folder / "out.ipynb")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as papermill:
        try:
            until((folder / "busy1").exists, "the cell to run", 60)
            started = descendants(papermill.pid)
        finally:
            papermill.terminate()
    until(lambda: not any(map(is_running, started)), "the kernel and the pool to end")
