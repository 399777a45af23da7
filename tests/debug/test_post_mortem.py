"""`%debug` after an error on a worker."""

import pytest

from tests.debug.conftest import Notebook

DIVIDE = "def divide(top, by):\n    secret = f'local {top} {by}'\n    return top // by"


@pytest.fixture(autouse=True)
def divide(notebook):
    notebook.run(DIVIDE)


def test_the_failing_frame_opens_on_its_worker(notebook):
    for _ in range(2):  # the second run also frees the first one's variables
        notebook.attempt("%%spmd\nx = np.arange(3)\ny = divide(7, 1 - spmd.rank)")
    text, prompts = notebook.debug(
        "%debug", "secret", "print(spmd.rank, 'of', spmd.size)", "where", "up", "x", "q"
    )
    assert set(prompts) == {"(Pdb rank 1)"}
    for shown in ("-> return top // by", "'local 7 0'", "1 of 2", "-> y = divide(7", "[0, 1, 2]"):
        assert shown in text
    assert "_worker" not in text


def test_ranks_are_chosen_and_switched(notebook):
    notebook.attempt("%%spmd\nspmd.barrier()\ndivide(spmd.rank, 0)")
    assert "Ranks 0-1 did" in notebook.attempt("%pool debug 5").traceback
    lines = "secret", "rank 7", "rank 0", "secret", "spmd.barrier()", "c"
    text, prompts = notebook.debug("%pool debug 1", *lines)
    assert [prompt[-2] for prompt in prompts] == list("111000")
    assert text.index("local 1 0") < text.index("Rank 7 raised no") < text.index("local 0 0")
    assert "cannot communicate" in text


@pytest.mark.parametrize(
    "source",
    [
        "p.map(lambda i: divide(i, 0 if i >= 3 else 1), [0, 3])",
        "%%parfor\nfor i in [3] * 20:\n    divide(i, 0)",
        "futures = [p.submit(divide, i, 0) for i in range(3, 30)]\n"
        "[f.exception() for f in futures]\nfutures[0].result()",
        "p.spmd(divide, 3, 0, ranks=[1])",
    ],
)
def test_loops_futures_and_functions(notebook, source):
    assert notebook.attempt(source).error
    assert "'local 3 0'" in notebook.debug("%debug", "secret", "q")[0]


def test_the_notebooks_own_error_stays_in_the_notebook(notebook):
    notebook.attempt("%%spmd\ndivide(1, 0)")
    notebook.attempt("divide(2, 0)")
    text, prompts = notebook.debug("%debug", "secret", "q")
    assert "'local 2 0'" in text and prompts[0] == "ipdb>"


def test_an_assignment_does_not_reach_later_blocks_and_an_interrupt_leaves(notebook):
    notebook.run("rate = 1")
    notebook.attempt("%%spmd\n1 / (rate - spmd.rank)")
    notebook.start("%debug")
    notebook.type("rate = 5")
    notebook.prompt()
    notebook.manager.interrupt_kernel()
    assert notebook.read().error == "KeyboardInterrupt"
    assert notebook.run("%%spmd\nrate").stream("stdout") == "[0-1] 1\n"


def test_frames_give_way_to_the_next_block(notebook):
    notebook.attempt("%%spmd\ndivide(1, 0)")
    notebook.run("%%spmd\npass")
    assert "Run the code again" in notebook.attempt("%pool debug").traceback


WATCHED = """
    %%spmd
    def fail(view):
        raise ValueError
    big = {{"data": np.ones(10)}}
    weakref.finalize(big["data"], os.mkdir, f"{}/{{spmd.rank}}")
    spmd.barrier()
    fail(big["data"][2:])
"""


@pytest.mark.parametrize("deletion", ["del big", "%%spmd\ndel big"])
def test_kept_frames_do_not_keep_a_deleted_array(notebook, tmp_path, deletion):
    notebook.attempt(WATCHED.format(tmp_path))
    assert "(8,)" in notebook.debug("%debug", "view.shape", "q")[0]
    assert not list(tmp_path.iterdir())
    notebook.run(deletion)
    notebook.await_value(f"len(os.listdir({str(tmp_path)!r})) == 2")
    assert "no longer has that error's frames" in notebook.run("%debug").text


def test_frames_on_a_gpu_give_way_to_the_next_task(notebook, tmp_path):
    notebook.run(f"""
        class OnGpu:
            device = "cuda:0"
            def __dlpack_device__(self): return 2, 0
        def fail():
            activations = OnGpu()
            weakref.finalize(activations, os.mkdir, "{tmp_path}/freed")
            raise MemoryError
        p.submit(fail).exception()
    """)
    assert not list(tmp_path.iterdir())
    assert notebook.value(f"p.submit(os.listdir, {str(tmp_path)!r}).result()") == ["freed"]


def test_an_error_on_a_rank_that_the_next_pool_lacks_is_not_waited_for(tmp_path):
    with Notebook(tmp_path) as own:
        own.run("%load_ext pool\n%pool open local 2")
        assert own.attempt("%%spmd --ranks 1\n1 / 0").error
        own.run("%pool close\n%pool open local 1")
        for line in ("%debug", "%pool debug"):
            own.start(line)
            reply = own.read(lambda reply: "Waiting" in reply.text)
            assert "This pool has no worker 1" in reply.text + reply.traceback
        own.run("%pool close")
