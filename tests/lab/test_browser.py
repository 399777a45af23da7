"""The panel in a real JupyterLab. These run inside tests/testbed/with-slurm.sh."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import pool
from pool._state.pools import all_records
from tests.cluster.commands import ask, state_of
from tests.cluster.conftest import occupy, slurm  # noqa: F401
from tests.notebooks import write_notebook
from tests.support import processes_naming, until

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.browser, pytest.mark.timeout(400)]

MARKUP = "<img src=none onerror=window.injected=1><b>bold</b>"


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    from tests.lab.browser import open_lab

    with open_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    shared_lab.reset()
    for record in filter(lambda record: not record.closed, all_records()):
        shared_lab.server.post(f"pools/{record.name}/close")
    until(lambda: not any(processes_naming(r.name) for r in all_records()), "pools to end", 60)
    assert not [error for error in shared_lab.errors if "jupyter-pool" in error]
    assert shared_lab.page.evaluate("window.injected") is None


def test_open_run_lose_a_worker_repair_and_close(lab):
    (lab.server.root / "pool.toml").write_text('[profiles."my own"]\nworkers = 3\n')
    lab.open_notebook(
        "life.ipynb",
        "%%spmd\nkept = spmd.rank + 40\nprint('sum', spmd.plus(1))",
        "%%spmd\nimport os\nif spmd.rank == 1: os.kill(os.getpid(), 9)",
        "import pathlib, time\nwhile not pathlib.Path('go').exists(): time.sleep(0.05)",
        "%%spmd\nprint('again', spmd.plus(1))",
        "print('still', kept[2])",
    )
    expect(lab.status).to_have_text("No pool")
    lab.open_pool("my own", "")
    expect(lab.status).to_contain_text("3 workers idle")
    expect(lab.cell("%pool open 'my own'")).to_contain_text("%load_ext pool")
    expect(lab.run("'sum'")).to_contain_text("[0-2] sum 3")
    expect(lab.worker(2)).to_contain_text(re.compile(r"ready.*\d+%\d+ MiB"))

    expect(lab.run("os.kill")).to_contain_text("WorkerLostError")
    expect(lab.status).to_contain_text("degraded, 2 of 3 up")
    expect(lab.worker(1)).to_contain_text("lost")
    expect(lab.own).to_contain_text("SIGKILL")
    lab.run("pathlib")  # the kernel is busy throughout the repair
    lab.press("Repair")
    expect(lab.worker(1)).to_contain_text("ready")
    expect(lab.cell("pathlib")).to_contain_text("[*]")
    (lab.server.root / "go").touch()
    expect(lab.run("'again'")).to_contain_text("[0-2] again 3")
    expect(lab.run("'still'")).to_contain_text("still 42")

    lab.from_palette("Close Pool…")
    lab.press("Close Pool", lab.dialog)
    expect(lab.status).to_have_text("No pool")
    expect(lab.own).to_contain_text("has closed. It was closed from the JupyterLab panel.")
    expect(lab.run("'again'")).to_contain_text("closed from the JupyterLab panel")


def test_logs_stacks_and_the_doctor_while_a_block_runs(lab):
    lab.open_notebook(
        "busy.ipynb",
        "%load_ext pool\n%pool open local 2 --env CUDA_VISIBLE_DEVICES=0",
        f"%%spmd\nimport os\ndef spin(name):\n    while not os.path.exists(name): pass\n"
        f"print({MARKUP!r})\nspin('first')\nprint('later')\nspin('never')",
    )
    lab.command("notebook:run-all-cells")
    expect(lab.status).to_contain_text("2 workers busy")
    expect(lab.worker(1)).to_contain_text(re.compile(r"[1-9]\d*%"))
    expect(lab.own.locator(".jp-Pool-gpu")).to_contain_text(re.compile("A100.*Use 0%.*of 40 GiB"))

    lab.worker(1).click()
    lab.press("Log")
    expect(lab.view).to_have_text(MARKUP)
    (lab.server.root / "first").touch()
    expect(lab.view).to_contain_text("later")
    lab.press("Stack")
    expect(lab.view).to_contain_text(re.compile(r"\[1\] running.*in spin", re.DOTALL))
    lab.press("1 of 2 GPUs")
    expect(lab.view).to_contain_text(re.compile("Workers 0-1 on .* can use 1 of 2 GPUs"))
    expect(lab.view).to_contain_text(re.compile("RTX A6000.*CUDA_VISIBLE_DEVICES"))
    expect(lab.status).to_contain_text("2 workers busy")


def test_a_queued_job_is_steered_while_the_kernel_waits(occupy, lab):  # noqa: F811
    blocker = occupy("--nodes=2", "--exclusive")
    lab.open_notebook("queue.ipynb")
    lab.open_pool("slurm", 2, "--gpus-per-node 1 --time 2h")
    expect(lab.status).to_contain_text("queued")
    expect(lab.own).to_contain_text(job_id := re.compile(r"Slurm job (\d+)"))
    job = job_id.search(lab.own.inner_text())[1]
    expect(lab.own).to_contain_text(re.compile("waiting", re.IGNORECASE))

    priority = lab.own.get_by_label("Priority")
    expect(priority).to_have_value("normal")
    priority.select_option("lowest")
    until(lambda: int(ask("squeue", "-h", "-j", job, "-O", "Nice")) > 0, "the new priority", 60)
    expect(priority).to_be_enabled()
    expect(priority).to_have_value("lowest")
    lab.press("Hold")
    expect(lab.status).to_contain_text("held")
    ask("scancel", blocker)
    assert state_of(job) == "PENDING"
    expect(lab.cell("%pool open slurm")).to_contain_text("[*]")

    lab.press("Release")
    expect(lab.status).to_contain_text(re.compile(r"2 workers idle· (1 h 5\d|2 h 0) min left"))
    lab.press("1 of 2 GPUs", lab.status)
    expect(lab.view).to_contain_text(f"Slurm job {job} was granted 1 GPU")
    expect(lab.view).to_contain_text("%pool open slurm 2 --gpus-per-node 2 --time 2h")


def test_attaching_and_the_dask_dashboard(lab):
    kept = pool.open("local", 1, name="kept", keep=True)
    lab.open_notebook("attach.ipynb", "", "%pool dask")
    card = lab.sidebar.get_by_role("article", name="kept")
    expect(card).to_contain_text(f"Used by process {os.getpid()}")
    kept.detach()
    lab.press("Attach")
    expect(lab.status).to_contain_text("1 worker idle")
    lab.run("%pool dask")
    with lab.page.context.expect_page() as opened:
        lab.own.get_by_role("link", name="Dask dashboard").click()
    with opened.value as dashboard:
        # Bokeh draws nothing until its WebSocket has brought the document.
        expect(dashboard.locator("canvas").first).to_be_attached()
        assert dashboard.url == f"{lab.server.url}jupyter-pool/dashboard/kept/status"


def test_a_batch_run_is_followed_and_stopped(lab):
    source = "import time\nprint(label, flush=True)\ntime.sleep(300)"
    notebook = nbformat.read(write_notebook(lab.server.root / "job.ipynb", "label = ''", source), 4)
    notebook.cells[0].metadata.tags = ["parameters"]
    nbformat.write(notebook, lab.server.root / "job.ipynb")
    command = [sys.executable, "-m", "pool", "submit", "job.ipynb", "out.ipynb"]
    subprocess.run([*command, "-p", "label", MARKUP], cwd=lab.server.root, check=True)
    (run,) = lab.server.get("runs")["runs"]
    try:
        card = lab.sidebar.get_by_role("article", name=run["name"])
        expect(card).to_contain_text(MARKUP)
        card.get_by_role("button").click()
        lab.press("Log", card)
        expect(lab.view).to_contain_text(MARKUP)
        lab.press("Stop", card)
        lab.press("Stop Run", lab.dialog)
        expect(card).to_contain_text("cancelled")
        lab.press("Notebook", card)
        expect(lab.cell("time.sleep")).to_be_visible()
    finally:
        lab.server.post(f"runs/{run['name']}/cancel")


def asked_during(lab, seconds):
    """The routes that the page asks, once it has had a moment to settle."""
    lab.page.wait_for_timeout(1500)
    lab.requests.clear()
    lab.page.wait_for_timeout(seconds * 1000)
    return {re.search(r"jupyter-pool/([^?]+)", url)[1] for url in lab.requests}


def test_nothing_is_asked_for_what_is_hidden(lab):
    lab.open_notebook("quiet.ipynb", "%load_ext pool\n%pool open local 1 --name quiet")
    lab.command("application:toggle-left-area")
    expect(lab.status).to_have_text("No pool")
    assert asked_during(lab, 3) == set()

    lab.run("%pool open")
    expect(lab.status).to_contain_text("1 worker idle")
    lab.from_palette("Show Pool Logs")
    expect(lab.view).to_be_visible()
    lab.from_palette("Show Pool Stacks")  # its tab covers the logs
    expect(lab.view).to_contain_text("[0] idle")
    assert asked_during(lab, 3) == {"status"}

    # Headless Chromium has no background tabs, so the page is told that it is in one.
    hide = """hidden => {
        Object.defineProperty(document, 'hidden', { value: hidden, configurable: true });
        document.dispatchEvent(new Event('visibilitychange'));
    }"""
    lab.command("jupyter-pool:show")
    expect(lab.worker(0)).to_be_visible()
    lab.page.evaluate(hide, True)
    try:
        assert asked_during(lab, 3) == set()
    finally:
        with lab.page.expect_request(re.compile("jupyter-pool/pools")):
            lab.page.evaluate(hide, False)


def test_256_workers(lab):
    command = [sys.executable, "-m", "tests.lab.large_head", "pool._head", "large"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as head:
        try:
            check_the_large_pool(lab)
        finally:
            head.terminate()


def check_the_large_pool(lab):
    tiles = lab.sidebar.locator(".jp-Pool-tiles > button")
    expect(tiles).to_have_count(256)
    expect(lab.worker(200)).to_be_in_viewport()
    expect(tiles.last).to_have_attribute("title", re.compile(r"Worker 255: ready, CPU \d+%, 1 GiB"))
    expect(lab.sidebar.locator("button.jp-Pool-worker")).to_have_count(1)
    expect(lab.worker(200)).to_contain_text("lost")
    lab.sidebar.get_by_role("button", name="2 GPUs, mean use").last.click()
    gpu = lab.sidebar.locator(".jp-Pool-gpu:visible").last
    expect(gpu).to_contain_text(re.compile("<b>A100</b>.*16 GiB of 32 GiB"))
    expect(gpu.locator("path").first).to_have_attribute("d", re.compile("M.*L.*L"))

    lab.press("Repair")
    expect(lab.sidebar).to_contain_text("256 workers busy")
    tiles.nth(254).click()
    lab.page.keyboard.press("ArrowRight")
    lab.page.keyboard.press("Enter")
    expect(lab.worker(255)).to_have_attribute("aria-expanded", "true")
    assert asked_during(lab, 2) <= {"pools", "runs"}  # nothing is asked worker by worker
