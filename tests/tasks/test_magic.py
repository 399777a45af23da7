"""%%parfor in a real kernel."""

import re


def bars(reply):
    texts = (m["content"].get("data", {}).get("text/plain", "") for m in reply.messages)
    return [text for text in texts if "iterations" in text]


def test_a_notebooks_loops(kernel, tmp_path):
    kernel.run("import os, time; total, out = 0, []")
    reply = kernel.run("%%parfor\nfor i in range(5):\n    total += i\n    print('line', i)")
    assert kernel.value("(total, pool.current().state)") == (10, "open")
    assert sorted(re.findall(r"\[\d+\] line (\d)", reply.stream("stdout"))) == list("01234")

    # One bar counts iterations, and is gone at the end.
    kernel.start("""
        %%parfor 1 --seed 3
        for i in range(4):
            while i == 3 and not os.path.exists("go"): time.sleep(0.01)
    """)
    kernel.read(lambda reply: any("3 of 4 iterations" in bar for bar in bars(reply)))
    (tmp_path / "go").touch()
    reply = kernel.read()
    assert (reply.error, len(reply.outputs), reply.text) == (None, 1, "")

    reply = kernel.attempt("%%parfor\nfor x in [1, 0]:\n    y = x\n    out.append(1 / y)")
    assert reply.error == "LoopError"
    assert "Iteration 1 (x = 0) raised ZeroDivisionError" in reply.traceback
    assert "line 4 of parfor cell 6\n    out.append(1 / y)" in reply.traceback

    kernel.start("%%parfor\nfor i in range(99):\n    print('begun')\n    time.sleep(600)")
    kernel.read(lambda reply: "begun" in reply.text)
    kernel.manager.interrupt_kernel()
    assert kernel.read().error == "KeyboardInterrupt"

    reply = kernel.run("""
        %%parfor
        for i in range(1):
            !echo shell {i}
            with open("file", "w") as file: file.write("written")
            display({"text/html": "<b>rich</b>"}, raw=True)
    """)
    assert "shell 0" in reply.text and (tmp_path / "file").read_text() == "written"
    assert {"text/html": "<b>rich</b>"} in [output.get("data") for output in reply.outputs]
    assert kernel.value("pool.current().spmd(int)[0]") == 0
    assert "did you mean --seed" in kernel.attempt("%%parfor --sed 1\nfor i in []: pass").traceback
