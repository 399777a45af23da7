"""`breakpoint()` on a worker."""

import os
import signal
import sys

import pytest

from tests.debug.conftest import Notebook
from tests.support import until

# Newer Pythons stop on the line of `breakpoint()` itself.
ONWARD = ["next"] * (sys.version_info >= (3, 13))


def test_a_wrong_value_is_found_and_fixed_while_the_others_wait(notebook):
    text, prompts = notebook.debug(
        """
        %%spmd
        value = 1 if spmd.rank == 0 else -99
        print("before")
        if spmd.rank == 1:
            breakpoint()
        total = spmd.plus(value)
        print("after", total)
        """,
        "value",
        "__import__('time').sleep(0.6)",  # longer than a deadlock takes to prove
        "value = 2",
        "c",
    )
    assert set(prompts) == {"(Pdb rank 1)"}
    assert text.index("[0-1] before") < text.index("-99") < text.index("[0-1] after 3")


def test_ranks_step_apart_and_go_on_together(notebook):
    notebook.start("""
        %%spmd
        def twice(x):
            return 2 * x
        spmd.barrier()
        breakpoint()
        own = twice(spmd.rank + 20)
        total = spmd.plus(own)
    """)
    assert notebook.type(*ONWARD, "rank 1")[-1] == "(Pdb rank 0)"
    assert notebook.type(*ONWARD, "step", "p x", "rank 4", "rank 0")[-1] == "(Pdb rank 1)"
    assert set(notebook.type("next", "p own", "c all")) == {"(Pdb rank 0)"}
    reply = notebook.read()
    for shown in ("Ranks 0-1 have stopped", "\n21\n", "Rank 4 has not stopped", "\n40\n"):
        assert shown in reply.text
    assert notebook.value("list(total)") == [82, 82]


def test_stepping_off_the_end_shows_nothing_of_the_pool(notebook):
    text, _ = notebook.debug("%%spmd 1\nbreakpoint()\nlast = 1", *ONWARD, "step", "step")
    assert "_worker" not in text


@pytest.mark.parametrize("way", ["interrupt", "q"])
@pytest.mark.parametrize(
    "source",
    [
        "%%spmd\ntry:\n    breakpoint()\n    pass\nexcept Exception:\n    time.sleep(99)",
        "p.map(lambda i: breakpoint(), range(9))",
        "p.submit(lambda: breakpoint()).result()",
    ],
)
def test_leaving_frees_them_all(notebook, source, way):
    notebook.start(source)
    notebook.prompt()
    notebook.client.input("q") if way == "q" else notebook.manager.interrupt_kernel()
    assert notebook.read().error == "KeyboardInterrupt"


def test_loops_and_futures(notebook):
    notebook.run("out = [0] * 4")
    source = "%%parfor\nfor i in range(4):\n    y = i\n    if i == 2: breakpoint()\n    out[i] = y"
    notebook.debug(source, "y = 50", "c")
    assert notebook.value("out") == [0, 1, 50, 3]
    notebook.run("def stop(x):\n    breakpoint()\n    return x")
    assert notebook.debug("p.submit(stop, 1).result()", "x = 8", "c")[0].endswith("8\n")


def test_a_future_that_nobody_waits_for_says_so(notebook):
    notebook.run("def stop(x):\n    breakpoint()\n    return x\nfuture = p.submit(stop, 1)")
    notebook.read(lambda reply: "run %pool debug" in reply.text)
    notebook.debug("%pool debug", "x = 9", "c")
    assert notebook.value("future.result()") == 9


def test_with_no_keyboard_it_is_an_error(notebook):
    notebook.client.allow_stdin = False
    try:
        assert "no keyboard" in notebook.attempt("%%spmd\nbreakpoint()").traceback
    finally:
        notebook.client.allow_stdin = True


def test_a_kernel_that_dies_frees_a_kept_pool(notebook, tmp_path):
    with Notebook(tmp_path) as doomed:
        doomed.run("%load_ext pool\n%pool open local 2 --name left-stopped --keep")
        try:
            doomed.run("""
                def stop():
                    breakpoint()
                    open("went on", "w").close()
                future = pool.current().submit(stop)
            """)
            doomed.start("""
                %%spmd --ranks 1
                try:
                    breakpoint()
                    spmd.barrier()
                finally:
                    open("freed", "w").close()
            """)
            doomed.prompt()
            os.kill(doomed.pid, signal.SIGKILL)
            until(lambda: {"went on", "freed"} <= set(os.listdir(tmp_path)), "both to be freed", 30)
        finally:
            notebook.run("import sys\n!{sys.executable} -m pool close left-stopped")
