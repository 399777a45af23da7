"""A child that a block or a task forks ends as a script would."""

import os
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def status_of_child(ending):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return exec(ending, {"sys": sys})


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("pass", 0, ""),
        ("sys.exit()", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('no input')", 1, "no input"),
        ("1 / 0", 1, "ZeroDivisionError"),
    ],
)
def test_its_status_and_its_error(p, capsys, ending, status, said):
    assert p.spmd(status_of_child, ending, workers=1) == [status]
    assert said in capsys.readouterr().err
    assert p.submit(status_of_child, ending).result() == status
