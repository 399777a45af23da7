"""Cell numbers, progress bars and what a saved notebook holds."""

import subprocess
import sys

from nbconvert.filters import DataTypeFilter


def number(reply):
    return next(m["content"] for m in reply.messages if m["msg_type"] == "execute_input")[
        "execution_count"
    ]


def test_tracebacks_use_the_notebooks_numbers(notebook):
    defined = number(notebook.run("def fail():\n    raise ValueError"))
    for magic, body in [("spmd", "fail()"), ("parfor", "for i in [1]: fail()")]:
        reply = notebook.attempt(f"%%{magic}\n{body}")
        assert f"line 2 of {magic} cell {number(reply)}\n    {body}\n" in reply.traceback
        assert f"line 2 of cell {defined}, in fail\n    raise ValueError" in reply.traceback


def test_two_blocks_of_one_cell_keep_their_own_text(notebook):
    reply = notebook.attempt("p.run_cell('def one(): 1 / 0')\np.run_cell('one()')")
    assert f"cell {number(reply)}.2\n    one()\n" in reply.traceback
    assert f"cell {number(reply)}, in one\n    def one(): 1 / 0" in reply.traceback


def test_a_bar_moves_stacks_have_text_and_nbconvert_can_show_the_rest(notebook, tmp_path):
    name = notebook.value("p.name")
    notebook.start(f"""
        %%spmd
        from tqdm.auto import tqdm
        for step in tqdm(range(3), bar_format='{{n}}/{{total}}', mininterval=0, disable=None):
            while step == 2 and not os.listdir({str(tmp_path)!r}): time.sleep(0.01)
    """)
    try:
        reply = notebook.read(lambda reply: "[0-1] 2/3" in reply.text)
        command = [sys.executable, "-m", "pool", "stacks", name]
        stacks = subprocess.run(command, capture_output=True, text=True).stdout
    finally:
        (tmp_path / "go").touch()
    assert f"line 4 of spmd cell {number(reply)}\n    while step == 2" in stacks
    assert notebook.read().stream("stderr") == "[0-1] 3/3\n"
    displays = [output["data"] for output in reply.outputs if "data" in output]
    assert displays and all(map(DataTypeFilter(), displays))
