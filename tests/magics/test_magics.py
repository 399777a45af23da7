"""The magics, in a real kernel."""

import os
import re
import signal
import subprocess
import sys

import pytest

import pool
from tests.support import Kernel, descendants, is_running, until


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("notebook")) as kernel:
        kernel.run("%load_ext pool\n%pool open local 3 --name shown  # a comment")
        yield kernel


def command(*words):
    return subprocess.run([sys.executable, "-m", "pool", *words], capture_output=True, text=True)


def test_verbs(notebook):
    assert re.search(r"Pool shown: 3 workers.*0-2 .* ready", notebook.run("%pool").text, re.DOTALL)
    assert notebook.run("%pool size").text == "3\n"
    assert "open already" in notebook.run("%pool open local 3 --name shown").text
    assert "cluster" in notebook.run("%pool profiles").text
    assert "shown" in notebook.run("%pool list").text
    assert "default GPU" in notebook.run("%pool gpus").text
    assert "GPU" in notebook.run("%pool doctor").text
    assert notebook.run("%pool stacks").text == "[0-2] idle\n"
    assert "No worker needs repair" in notebook.run("%pool repair").text
    assert "#!/bin/bash" in notebook.run("%pool open local 2 --dry-run").text
    assert "--gpus-per-node" in notebook.run("%pool open --help").text
    notebook.run("%%spmd\nprint('logged', spmd.rank)")
    assert "[1] logged 1" in notebook.run("%pool logs 1").text
    assert "[1] logged 1" in command("logs", "shown", "1").stdout


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("%pool opne", "did you mean open"),
        ("%pool open locl 2", "locl"),
        ("%pool open local 2 --gpus-per-nod 1 --tme 1h", "--gpus-per-node.*--time"),
        ("%pool open local 2 --gpus 1", "--gpus-per-worker, .* alone, or --gpus-per-node, shared"),
        ("%pool open local 0", "0"),
        ("%pool open local -2", "-2"),
        ("%pool open local 8:2", "8:2"),
        ("%pool open local 2 --memory-per-worker 2 GB", "needs quotes"),
        ("%pool open local 'two", "no closing quotation"),
        ("%pool open local 5", "open already"),
        ("%pool logs 7", "no worker 7"),
        ("%pool logs -n 0", "1 or more lines"),
        ("%pool attach", "NAME"),
        ("%pool doctor gpus", "no topic"),
        ("%%spmd 4\n1", "pool has 3"),
        ("%%spmd two\n1", "two"),
        ("%%spmd --rank 1\n1", "did you mean --ranks"),
    ],
)
def test_bad_input_gets_one_short_error(notebook, source, message):
    reply = notebook.attempt(source)
    assert reply.error == "ConfigError"
    assert re.search(message, reply.traceback)
    assert len(reply.traceback.splitlines()) <= 3


def test_variables_errors_and_line_numbers(notebook):
    notebook.run("base = 10\ndef risky(n):\n    return base // n")
    assert notebook.run("%%spmd --ranks 1-2\nx = base + spmd.rank\nx > 0").text == "[1-2] True\n"
    assert notebook.value("list(x)") == [10, 11]
    reply = notebook.attempt("%%spmd\n\nx = risky(spmd.rank)")
    assert re.fullmatch(
        r"SpmdError: Worker 0 raised ZeroDivisionError: .*\n"
        r"  line 3 of spmd cell \d+\n    x = risky\(spmd.rank\)\n"
        r"  line 3 of cell \d+, in risky\n    return base // n",
        reply.traceback,
    )
    assert (
        notebook.run("%%spmd\nimport inspect\n'base // n' in inspect.getsource(risky)").text
        == "[0-2] True\n"
    )
    assert re.search(r"<spmd cell \d+>:2\n", notebook.attempt("%%spmd\nx = (").traceback)


def test_output_is_live_then_merged_without_litter(notebook, tmp_path):
    notebook.run(f"from pathlib import Path; go = Path({str(tmp_path / 'go')!r})")
    notebook.start("""
        %%spmd
        import time
        from tqdm import tqdm
        print('ready')
        for step in tqdm(range(3), bar_format='{n}/{total}', mininterval=0):
            while step == 2 and not go.exists(): time.sleep(0.01)
        time.sleep(0.3 * spmd.rank)
        print('done')
    """)
    notebook.read(lambda reply: "[0-2] ready" in reply.text and "[0-2] 2/3" in reply.text)
    (tmp_path / "go").touch()
    reply = notebook.read()
    assert reply.text == "[0-2] ready\n[0-2] done\n[0-2] 3/3\n"
    assert reply.stream("stdout") == "[0-2] ready\n[0-2] done\n"


def test_plots_tables_updates_and_clearing(notebook):
    reply = notebook.run("""
        %%spmd 2
        import matplotlib.pyplot as plt, pandas as pd
        from IPython.display import HTML, clear_output
        print('cleared')
        clear_output()
        display(pd.DataFrame({'same': [1]}))
        display(HTML('old'), display_id=True).update(HTML('new'))
        plt.plot([0, spmd.rank]);
    """)
    shown = [output["data"] for output in reply.outputs if any(output.get("data", {}).values())]
    assert "<table" in shown[0]["text/html"]
    assert shown[1]["text/html"] == "new"
    assert ["image/png" in data for data in shown[2:]] == [True, True]
    assert reply.stream("stdout") == "[0-1]\n[0-1]\n[0]\n[1]\n"


def test_an_interrupt_is_an_interrupt_and_a_terminal_can_look_meanwhile(notebook):
    notebook.start("%%spmd\nprint('spinning')\nwhile True: pass")
    notebook.read(lambda reply: "[0-2] spinning" in reply.text)
    assert "[0-2] running\n  line 3 of spmd cell" in command("stacks", "shown").stdout
    notebook.manager.interrupt_kernel()
    reply = notebook.read()
    assert reply.error == "KeyboardInterrupt"
    assert len(reply.traceback.splitlines()) == 1
    assert notebook.run("%%spmd\nspmd.plus(1)").text == "[0-2] 3\n"


def test_a_loop_shows_none_of_the_pools_own_frames(notebook):
    assert "_tasks" not in notebook.attempt("%%parfor\nfor i in range(3):\n    x = (").traceback
    notebook.start("%%parfor\nfor i in range(3):\n    print('spinning')\n    while True: pass")
    notebook.read(lambda reply: "spinning" in reply.text)
    notebook.manager.interrupt_kernel()
    assert notebook.read().traceback == "KeyboardInterrupt"


def test_a_cell_with_no_pool_opens_one_and_says_so(kernel):
    assert kernel.run("%pool size").text == "0\n"
    assert "No pool is open" in kernel.run("%pool close").text
    assert "default was opened" in kernel.run("%%spmd\nx = 1").text
    started = descendants(kernel.pid)
    kernel.run("%pool close")
    until(lambda: not any(map(is_running, started)), "the pool's processes to end")
    assert kernel.value("x[0]") == 1


@pytest.mark.parametrize("how", ["restart", "SIGKILL"])
def test_nothing_outlives_the_kernel(kernel, how):
    kernel.run("%pool open 2")
    started = descendants(kernel.pid)
    kernel.start("%%spmd\nimport subprocess\nprint('busy')\nsubprocess.run(['sleep', '100'])")
    kernel.read(lambda reply: "[0-1] busy" in reply.text)
    started |= descendants(kernel.pid)
    kernel.restart() if how == "restart" else os.kill(kernel.pid, signal.SIGKILL)
    until(lambda: not any(map(is_running, started)), "the pool's processes to end")


def test_a_kept_pool_outlives_its_kernel_with_its_composites(no_pool, kernel):
    line = "%pool open local 2 --name lasting --keep"
    kernel.run(line)
    started = descendants(kernel.pid)
    try:
        kernel.run("%%spmd\nx = [spmd.rank]; taken = 'theirs'")
        kernel.run("alias = x")
        with pytest.raises(pool.ConfigError, match="Another notebook"):
            pool.attach("lasting")
        kernel.restart()
        reply = kernel.run("%load_ext pool\ntaken = 'mine'\n%pool attach lasting")
        assert "Composites are back: alias, taken (as taken_1), x." in reply.text
        kernel.run("del alias")
        assert kernel.value("x.gather(), taken, taken_1[0]") == ([[0], [1]], "mine", "theirs")

        kernel.start("%%spmd\nprint('busy')\nwhile True: pass")
        kernel.read(lambda reply: "busy" in reply.text)
        os.kill(kernel.pid, signal.SIGKILL)
        kernel.restart()
        assert "attaches" in kernel.run(f"%load_ext pool\n{line}").text
        assert kernel.run("%%spmd\nspmd.plus(x)").text == "[0-1] [0, 1]\n"
    finally:
        assert command("close", "lasting").returncode == 0
    until(lambda: not any(map(is_running, started)), "the pool's processes to end")
    assert "`pool close` ended it" in kernel.attempt("%%spmd\n1").traceback
