"""The `pool` command, on a pool that another process holds."""

# ruff: noqa: F401, F811  (fixtures are imported)

import threading
import time

import pytest

import pool
from tests.batch.commands import PATIENCE, started
from tests.batch.fixtures import cli, project
from tests.batch.test_records import record
from tests.support import until

pytestmark = pytest.mark.usefixtures("project")


def wait_at_gate():
    import os
    import time

    from pool import spmd

    print("at the gate", spmd.rank)
    while not os.path.exists("go"):
        time.sleep(0.02)
    print("through", spmd.rank, end="")


def test_list_logs_stacks_and_close_while_a_block_runs(project, no_pool, cli, capsys):
    p = pool.open("local", 2, name="watched")
    block = threading.Thread(target=p.spmd, args=(wait_at_gate,), daemon=True)
    block.start()
    shown = []

    def block_has_printed():
        shown.append(capsys.readouterr().out)
        return "".join(shown).count("at the gate") == 2

    until(block_has_printed, "its output, which would mix with the commands'", PATIENCE)
    with started(project / "followed", "logs", "-f") as (follower, shows):
        shows("[0] at the gate 0")
        shows("[1] at the gate 1")
        assert "watched" in cli("list").out
        assert "wait_at_gate" in cli("stacks").out
        assert "[1] at the gate 1" in cli("logs", 1).out
        assert "There is no worker 2" in cli("logs", "watched", 2).err
        assert "Name one worker" in cli("logs", "watched", "0-1").err
        # Right after `pool submit`, the run is meant, although the notebook's pool is still open.
        (record(project, created=time.time()) / "job.log").write_text("from the run\n")
        assert cli("logs").out == "[job] from the run\n"
        assert "pool logs watched" in cli("logs").err
        assert "[1] at the gate 1" in cli("logs", 1).out
        (project / "go").touch()
        block.join(PATIENCE)
        assert cli("close", "watched") == (0, "The pool watched is closed.\n", "")
        assert follower.wait(PATIENCE) == 0
    followed = (project / "followed").read_text()
    assert [followed.count(f"[1] {text} 1\n") for text in ("at the gate", "through")] == [1, 1]
    until(lambda: p.state == "closed", "the owner to hear of it")
    with pytest.raises(pool.PoolClosedError, match="`pool close` ended it"):
        p.spmd(print)
    assert cli("list").out == "No pool is open.\n"
    assert cli("logs", "-n", 1, "watched", 0).out.endswith("[0] through 0\n")
    assert cli("close", "watched").code == 0


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("stacks", 1, "No pool is open"),
        ("logs -f", 1, "No pool is open"),
        ("close nobody", 2, "There is no pool named nobody"),
        ("logs nobody", 2, "There is no pool or run named nobody"),
        ("wait", 2, "There are no runs"),
        ("wait --timeout 5", 2, "needs a unit"),
        ("validate nowhere", 2, "There is no profile 'nowhere'"),
    ],
)
def test_with_nothing_to_act_on(cli, words, code, message):
    outcome = cli(*words.split())
    assert outcome.code == code
    assert message in outcome.err


def test_empty_logs_are_called_so(cli, no_pool):
    with pool.open("local", 1) as p:
        assert "The logs are empty" in cli("logs", p.name, 0).err
