"""Lines reach the console from the workers' logs first, and from the notebook again."""

import pytest

from pool._batch.console import RunConsole
from pool._common.logs import worker_log
from pool._state.pools import pools_folder
from pool._state.runs import Run


@pytest.mark.parametrize(
    ("earlier", "log", "repeated", "expected"),
    [
        ("", "a\na\n", "[0] a\n[0] a\n[0] a\n", ["[0] a"] * 3),
        ("", "\r10%\r50%loss 3\n\r100%\n", "[0] loss 3\n[0] 100%\n", ["[0] 50%loss 3", "[0] 100%"]),
        ("", "\x1b[31mred\x1b[0m\nrest", "[0] red\n[0] rest\n", ["[0] red", "[0] rest"]),
        ("", "a\n", "[0-1] a\n[3] b\n", ["[0] a", "[0-1] a", "[3] b"]),
        ("from the last notebook\n", "a\n", "[0] a\n", ["[0] a"]),
    ],
)
def test_each_line_is_shown_once(project, earlier, log, repeated, expected):
    run, shown = Run("run", "in", "out", ".", "python3"), []
    run.create_folder()
    run.note_pool("kept", {0: len(earlier)})
    (folder := pools_folder() / "kept").mkdir(parents=True)
    worker_log(folder, 0).write_bytes((earlier + log).encode())
    console = RunConsole(run, shown.append)
    console.printed("stdout", repeated)
    console.end_cell()
    assert "\n".join(shown).splitlines() == expected
