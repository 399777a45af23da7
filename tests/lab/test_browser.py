"""The panel in a real JupyterLab. These run inside tests/testbed/with-slurm.sh."""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nbformat
import psutil
import pytest

import pool
from pool._batch import states
from pool._config.flags import add_open_arguments
from pool._state.pools import all_records, read_record
from pool._state.runs import all_runs
from tests.batch.commands import COMMAND, parameterised, pool_command
from tests.cluster.commands import ask, state_of
from tests.cluster.conftest import occupy, slurm  # noqa: F401
from tests.notebooks import write_notebook
from tests.support import is_running, processes_naming, until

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
    states.cancel([run for run in all_runs() if not run.ending()])
    for run in all_runs():
        shutil.rmtree(run.folder)
    for record in filter(lambda record: not record.closed or record.leftover, all_records()):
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
    expect(lab.status).to_have_text("Pool: closed")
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
    priority.press("ArrowDown")
    expect(priority).not_to_have_value("normal")
    expect(priority).to_be_focused()
    assert not [url for url in lab.requests if "/priority?" in url]
    priority.select_option("lowest")
    lab.press("Set")
    until(lambda: int(ask("squeue", "-h", "-j", job, "-O", "Nice")) > 0, "the new priority", 60)
    expect(lab.own.get_by_role("button", name="Set")).to_be_hidden()
    expect(priority).to_be_focused()
    expect(priority).to_have_value("lowest")
    lab.press("Hold")
    expect(lab.status).to_contain_text("held")
    expect(lab.own).to_contain_text("On hold until Release frees it")
    ask("scancel", blocker)
    assert state_of(job) == "PENDING"
    expect(lab.cell("%pool open slurm")).to_contain_text("[*]")

    lab.press("Release")
    expect(lab.status).to_contain_text(re.compile(r"2 workers idle· (1 h 5\d|2 h 0) min left"))
    lab.press("1 of 2 GPUs", lab.status)
    expect(lab.view).to_contain_text(f"Slurm job {job} was granted 1 GPU")
    expect(lab.view).to_contain_text("%pool open slurm 2 --gpus-per-node 2 --time 2h")


def test_a_pools_jobs_and_renewals_are_shown(slurm, lab):  # noqa: F811
    lab.open_notebook("jobs.ipynb", "%pool resize 2", "%pool close")
    lab.open_pool("slurm", 1, "--time 2h --renew 2")
    expect(lab.own).to_contain_text("2 renewals left")
    lab.run("%pool resize 2")
    expect(lab.own).to_contain_text(re.compile(r"Slurm jobs \d+, \d+"))
    expect(lab.status).to_contain_text("2 workers idle")
    lab.run("%pool close")
    expect(lab.own).not_to_contain_text("renewals")


def test_attaching_and_the_dask_dashboard(lab):
    kept = pool.open("local", 1, name="kept", keep=True)
    lab.open_notebook("attach.ipynb", "", "%pool dask")
    card = lab.sidebar.get_by_role("article", name="kept")
    expect(card).to_contain_text(f"Used by process {os.getpid()}")
    kept.detach()
    lab.press("Attach")
    expect(lab.status).to_contain_text("1 worker idle")
    lab.run("%pool dask")
    link = lab.own.get_by_role("link", name="Dask dashboard")
    expect(link).to_have_css("text-decoration-line", "underline")
    with lab.page.context.expect_page() as opened:
        link.click()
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


def test_each_notebook_shows_how_its_own_last_pool_ended(slurm, lab):  # noqa: F811
    lab.command("application:toggle-left-area")
    lab.open_notebook("first.ipynb", "%load_ext pool\n%pool open slurm 1 --name long")
    lab.run("%pool open")
    expect(lab.status).to_contain_text("1 worker idle")
    lab.open_notebook("second.ipynb", "%load_ext pool\n%pool open 1 --name brief\n%pool close")
    expect(lab.run("%pool open")).to_contain_text("The pool is closed.")
    for number in range(5):
        replace(read_record("brief"), name=f"later-{number}").create_folder()
    ask("scancel", job := read_record("long").jobs[0])
    until(lambda: read_record("long").closed, "the pool to end", 60)

    lab.command("docmanager:save-all")
    expect(lab.page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    lab.page.reload()
    expect(lab.status).to_have_text("Pool: closed")
    lab.command("jupyter-pool:show")
    lab.bring_up("second.ipynb")
    expect(lab.own).to_contain_text("brief has closed. It was closed by the code that used it.")
    lab.bring_up("first.ipynb")
    expect(lab.own).to_contain_text(ending := f"long has closed. Slurm job {job} ended: cancelled")
    lab.press("Recently closed")
    closed = lab.sidebar.get_by_role("region", name="Recently closed").get_by_role("article")
    expect(closed).to_have_count(5)
    expect(closed.first).to_have_attribute("aria-label", "long")
    lab.press("Recently closed")

    lab.reset()  # the next day, with another kernel
    lab.bring_up("first.ipynb")
    expect(lab.own).to_contain_text(ending)


def test_the_form_keeps_its_fields_and_one_open_line(lab):
    (settings := lab.server.root / "pool.toml").write_text('[profiles.mine]\ntime = "soon"\n')
    wait = "import pathlib, time\nwhile not pathlib.Path('raise').exists(): time.sleep(0.05)\n1 / 0"
    lab.open_notebook(
        "form.ipynb", "%load_ext pool\n%pool open mine 3 --seed 1\nprint('rest')", wait
    )

    def expect_fields(*values):
        for label, value in zip(("Profile", "Workers", "Options"), values, strict=True):
            expect(lab.own.get_by_label(label)).to_have_value(value)

    expect_fields("mine", "3", "--seed 1")
    expect(lab.own).to_contain_text("unusable")
    settings.write_text("[profiles.mine]\nworkers = 2\n")
    expect(lab.own).to_contain_text("--scheduler local --workers 2")

    lab.open_pool("mine", 1, "--python /bin/false")
    expect(lab.cell("%pool open")).to_contain_text("StartError")
    expect(lab.own).to_contain_text("has closed")
    expect_fields("mine", "1", "--python /bin/false")

    lab.own.get_by_label("Options").fill("--seed 2")
    lab.page.route(listing := "**/jupyter-pool/pools?*", lambda route: route.abort())
    expect(lab.sidebar).to_contain_text("does not answer")
    lab.page.unroute(listing)
    expect(lab.sidebar).not_to_contain_text("does not answer")
    lab.command("launcher:create")
    expect(lab.own).to_contain_text("Bring a notebook with a kernel to the front")
    expect(lab.status).to_be_hidden()
    lab.bring_up("form.ipynb")
    expect_fields("mine", "1", "--seed 2")

    lab.run("pathlib")
    expect(lab.cell("pathlib")).to_contain_text("[*]")
    lab.press("Open Pool")
    expect(lab.cell("%pool open")).to_contain_text("[*]")
    with lab.page.expect_request(listing) as later:
        pass
    later.value.response()  # so the server has passed the cell on
    (lab.server.root / "raise").touch()
    expect(lab.dialog).to_contain_text("The kernel skipped this line")
    lab.dismiss()

    lab.press("Open Pool")
    expect(lab.status).to_contain_text("1 worker idle")
    assert lab.sources() == ["%load_ext pool\n%pool open mine 1 --seed 2", "print('rest')", wait]
    expect(lab.cell("print('rest')").locator(".jp-OutputArea-output")).to_have_count(0)
    lab.press("Close")
    lab.press("Close Pool", lab.dialog)
    expect_fields("mine", "1", "--seed 2")


def test_the_form_finds_the_profile_and_the_size_anywhere_in_the_line(lab):
    parser = argparse.ArgumentParser(add_help=False)
    add_open_arguments(parser)
    switches = [flag for own in parser._actions if own.nargs == 0 for flag in own.option_strings]
    switches.remove("--dry-run")  # with which the line opens nothing
    lines = {f"{flag} slurm {n}": ("slurm", f"{n}", flag) for n, flag in enumerate(switches, 1)}
    lines |= {
        "--seed 1 --time=2h slurm 8": ("slurm", "8", "--seed 1 --time=2h"),
        "2:4 slurm --setup 'echo a  #b'": ("slurm", "2:4", "--setup 'echo a  #b'"),
        "--seed {n + 1} # slurm 8": ("local", "", "--seed {n + 1} # slurm 8"),
    }
    lab.open_notebook("orders.ipynb", *(f"%pool open {line}" for line in lines))
    for index, values in enumerate(lines.values()):
        lab.page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
        for label, value in zip(("Profile", "Workers", "Options"), values, strict=True):
            expect(lab.own.get_by_label(label)).to_have_value(value)


def submit(lab, *words):
    command = [*COMMAND, "submit", *words]
    return subprocess.check_output(command, cwd=lab.server.root, text=True).strip()


def test_a_runs_notebook_follows_it_to_its_error(lab):
    wait = "import pathlib, time\nwhile not pathlib.Path('on').exists(): time.sleep(0.05)"
    sources = ["import pool\npool.open('local', 1)", wait, "print(6 * 7)", "{}['absent']"]
    write_notebook(lab.server.root / "steps.ipynb", *sources)
    name = submit(lab, "steps.ipynb", "result.ipynb", "--profile", "local")
    expect(lab.sidebar).to_contain_text(f"For the run {name}")
    card = lab.expand(name)
    lab.press("Notebook", card)
    expect(lab.page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    (lab.server.root / "on").touch()
    expect(lab.cell("6 * 7").locator(".jp-OutputArea")).to_have_text("42")
    expect(lab.cell("{}['absent']")).to_contain_text("KeyError")
    expect(card).to_contain_text("failed")
    expect(lab.page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    lab.press("Log", card)
    expect(lab.view).to_contain_text(
        re.compile("42.*in cell 4 of 4.*KeyError: 'absent'", re.DOTALL)
    )


def test_a_sweep_in_slurm_is_one_group(occupy, lab):  # noqa: F811
    parameterised(lab.server.root / "scan.ipynb", "n = 0", "import time\ntime.sleep(300)")
    write_notebook(earlier := lab.server.root / "scan-2.ipynb", "'an earlier result'")
    occupy("--nodes=1", "--exclusive")
    flags = ["--profile", "slurm", "--scheduler-args=--exclusive", "--overwrite"]
    sweep = submit(lab, "scan.ipynb", "scan-{n}.ipynb", "--sweep", "n", "1,2,3", *flags)
    group = lab.expand(sweep)
    expect(group).to_contain_text("1 running, 2 queued")
    second = lab.expand(f"{sweep}-2")
    expect(second.get_by_role("button")).to_have_text([re.compile(sweep), "Log", "Stop"])

    first = lab.expand(f"{sweep}-1")
    expect(first).to_contain_text("cell 3 of 3")
    lab.press("Notebook", first)
    jobs = [run.job_id for run in all_runs()]
    ask("scontrol", "hold", ",".join(jobs[1:]))
    ask("scancel", jobs[0])
    expect(lab.notebook).to_contain_text(
        f"The run {sweep}-1 was cancelled in cell 3 of 3: cancelled"
    )
    expect(group).to_contain_text("2 queued, 1 cancelled")

    lab.press("Stop All", group)
    lab.press("Stop Sweep", lab.dialog)
    expect(group).to_contain_text("3 cancelled")
    assert [state_of(job) for job in jobs[1:]] == ["CANCELLED"] * 2
    assert [cell.source for cell in nbformat.read(earlier, 4).cells] == ["'an earlier result'"]


def test_a_kept_pools_stuck_worker_is_repaired_after_a_kernel_restart(lab):
    lab.open_notebook(
        "stuck.ipynb",
        "%load_ext pool\n%pool open local 2 --name lasting --keep",
        "%%spmd\nimport signal, time\n"
        "if spmd.rank == 1: signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "spmd.barrier()\n"
        "time.sleep(1000) if spmd.rank == 1 else 1 / 0",
    )
    lab.command("notebook:run-all-cells")
    expect(lab.worker(1)).to_contain_text("stuck")
    lab.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(card := lab.card("lasting")).to_contain_text("Kept, not in use")
    expect(lab.worker(1)).to_contain_text("stuck")
    expect(lab.worker(0)).to_contain_text("ready")
    lab.press("Repair", card)
    expect(card).to_contain_text("2 workers idle")
    lab.press("Attach", card)
    expect(lab.status).to_contain_text("2 workers idle")
    assert lab.sources()[0].endswith("%pool open local 2 --name lasting --keep")


@contextlib.contextmanager
def slurm_down():
    folder = Path(os.environ["SLURM_CONF"]).parent
    controller = psutil.Process(int((folder / "run" / "slurmctld.pid").read_text()))
    command = controller.cmdline()
    controller.send_signal(signal.SIGTERM)
    try:
        until(lambda: not is_running(controller), "Slurm's controller to end", 60)
        yield
    finally:
        subprocess.run([word for word in command if word != "-c"], check=True)  # -c forgets jobs
        until(lambda: subprocess.run(["squeue"], capture_output=True).returncode == 0, "Slurm", 90)


def test_a_job_that_slurm_could_not_cancel_is_cancelled_later(slurm, lab):  # noqa: F811
    write_notebook(lab.server.root / "later.ipynb", "1")
    run = submit(lab, "later.ipynb", "never.ipynb", "--profile", "slurm", "--scheduler-args=--hold")
    lab.open_notebook("down.ipynb")
    lab.open_pool("slurm", 1, "--name left --scheduler-args=--hold")
    expect(lab.status).to_contain_text("held")
    expect(lab.card(run)).to_contain_text("on hold until Slurm's own command frees it")
    (job,) = read_record("left").jobs
    runs = lab.sidebar.get_by_role("region", name="Batch runs")
    with slurm_down():
        lab.press("Close")
        lab.press("Close Pool", lab.dialog)
        expect(runs.get_by_role("alert")).to_contain_text(re.compile("(has|does) not answer"))
        expect(lab.dialog).to_contain_text(f"Slurm job {job} was not cancelled")
        lab.dismiss()
        expect(lab.status).to_have_text("Pool: job left")
        expect(lab.sidebar).not_to_contain_text("has closed")
        expect(lab.cell("%pool open")).to_contain_text("pool close left")
        again = pool_command("close")
        assert (again.returncode, "scancel" in again.stderr) == (1, True), again
    assert state_of(job) == "PENDING"
    lab.press("Cancel Job", lab.card("left"))
    expect(lab.own).to_contain_text("left has closed. It was closed from the JupyterLab panel.")
    assert state_of(job) == "CANCELLED"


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


def test_a_wrong_value_on_one_rank_is_found_and_fixed_in_the_notebook(lab):
    source = "%%spmd\nshare = 1 / (1 - spmd.rank)\nprint('sum', spmd.plus(share))"
    lab.open_notebook("debug.ipynb", "%load_ext pool\n%pool open 2", source, "%debug")
    expect(lab.run("%pool open")).to_contain_text("2 workers")
    expect(lab.run("share =")).to_contain_text("Worker 1 raised ZeroDivisionError")
    debugger = lab.run("%debug")
    prompt = debugger.locator(".jp-OutputArea-child:not(.jp-OutputArea-stdin-hiding) input")
    prompt.fill("p f'rank {spmd.rank} divides by {1 - spmd.rank}'")
    prompt.press("Enter")
    expect(debugger).to_contain_text("rank 1 divides by 0")
    prompt.fill("q")
    prompt.press("Enter")
    expect(prompt).to_have_count(0)
    lab.cell("print('sum'").locator(".cm-content").fill(source.replace("1 - ", "1 + "))
    expect(lab.run("print('sum'")).to_contain_text("[0-1] sum 1.5")
