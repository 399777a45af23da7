"""Completion and help, asked of a real kernel as a front end asks."""

import pytest

import pool
from magics.verbs import VERBS
from pool._config.table import OPTIONS
from tests.support import Kernel

PROFILES = '[profiles.big]\nscheduler = "slurm"\n[profiles."my lab"]\nworkers = 2\n'
SPMD = sorted(name for name in dir(pool.spmd) if not name.startswith("_"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("completion")
    (made / "pool.toml").write_text(PROFILES)
    (made / "data").mkdir()
    (made / "data" / "a b.csv").touch()
    return made


@pytest.fixture(scope="module")
def notebook(folder):
    with Kernel(folder) as started:
        started.run("%load_ext pool\n%reload_ext pool")
        yield started


def complete(notebook, text):
    """What the cell would become with each offer. The cursor is at the |, or at the end."""
    before, _, after = text.partition("|")
    reply = notebook.client.complete(before + after, len(before), reply=True, timeout=60)["content"]
    assert reply["cursor_end"] == len(before)
    return [before[: reply["cursor_start"]] + match + after for match in reply["matches"]]


def last_words(notebook, text):
    return [cell.removeprefix(text) for cell in complete(notebook, text)]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("%pool ti", ["%pool timeline"]),
        ("x = 1\nt = %pool TI|\ny", ["x = 1\nt = %pool timeline\ny"]),
        ("%pool help va", ["%pool help validate"]),
        ("%pool open b", ["%pool open big"]),
        ("%pool open --time 2h --keep b| 4", ["%pool open --time 2h --keep big 4"]),
        ("%pool validate sl", ["%pool validate slurm"]),
        ("%pool open big --gpus-per-n", ["%pool open big --gpus-per-node"]),
        ("%pool open --priority low", ["%pool open --priority lowest"]),
        ("%pool open --scheduler=ht", ["%pool open --scheduler=htcondor"]),
        ("%pool open --idle-timeout n", ["%pool open --idle-timeout never"]),
        ("%pool open --files da", ["%pool open --files data/"]),
        ("%pool open --files data/", ["%pool open --files data/'a b.csv'"]),
        ("%pool doctor n", ["%pool doctor network"]),
        ("%pool priority ab", ["%pool priority above-normal"]),
        ("%%spmd --r|\nx = 1", ["%%spmd --ranks\nx = 1"]),
        ("%%parfor 2 --no", ["%%parfor 2 --no-progress"]),
        ("%%spmd\nx = f(spmd.bro|)", ["%%spmd\nx = f(spmd.broadcast)"]),
        ("%%spmd\nspmd.xp.zeros_", ["%%spmd\nspmd.xp.zeros_like"]),
        ("%%spmd\nspmd.gpu.me", ["%%spmd\nspmd.gpu.memory"]),
        ("%%parfor\nfor i in x: spmd.rng.unif", ["%%parfor\nfor i in x: spmd.rng.uniform"]),
        # Nothing to offer, and none of Python's names either.
        ("%pool open --account pri", ["%pool open --account pri"]),
    ],
)
def test_offers(notebook, typed, expected):
    assert complete(notebook, typed) == expected


def test_every_verb_option_and_profile_is_offered(notebook):
    assert last_words(notebook, "%pool ") == [*VERBS, "help"]
    assert last_words(notebook, "%pool open ")[:3] == ["big", "'my lab'", "local"]
    flags = {f"--{key.replace('_', '-')}" for key in OPTIONS}
    assert flags < set(last_words(notebook, "%pool open big 4 "))


def test_spmd_in_its_cell_is_ours_whatever_the_notebook_calls_so(notebook):
    notebook.run("spmd = 'text'")
    assert last_words(notebook, "%%spmd\nspmd.") == SPMD
    assert complete(notebook, "spmd.upp") == ["spmd.upper"]
    notebook.run("del spmd")
    assert last_words(notebook, "%%spmd 2\nif x:\n    spmd.") == SPMD
    notebook.run("from pool import spmd")


def test_completing_starts_no_program_and_opens_no_socket(notebook, folder):
    notebook.run("""
        import sys
        events, watched = [], ("subprocess.Popen", "os.fork", "os.posix_spawn", "socket.connect")
        sys.addaudithook(lambda event, _: event in watched and events.append(event))
    """)
    for verb in VERBS:
        assert complete(notebook, f"%pool {verb} ")
    for text in ("%pool open cluster --queue ", "%pool open --interface ", "spmd.", "spmd.xp."):
        assert complete(notebook, text)
    assert notebook.value("events") == []


def test_bad_input_prints_nothing(notebook, folder):
    (folder / "pool.toml").write_text("[profiles")
    try:
        for text in ("%pool open ", '%pool open --setup "module lo', "%pool opne "):
            complete(notebook, text)
    finally:
        (folder / "pool.toml").write_text(PROFILES)
    notebook.client.execute("")
    while (message := notebook.client.get_iopub_msg(timeout=60))["msg_type"] != "execute_input":
        assert message["msg_type"] == "status", message["content"]


def test_kept_pools_and_ranks(notebook):
    notebook.run("%pool open 2 --name for-completion --keep")
    try:
        assert complete(notebook, "%pool attach for-c") == ["%pool attach for-completion"]
        assert last_words(notebook, "%pool logs ") == ["0", "1"]
        notebook.run("%%spmd\nspmd.barrier()")
    finally:
        notebook.run("%pool close")
    shown = notebook.run("%pool timeline").outputs[0]["data"]
    assert "on 2 workers" in shown["text/plain"] and "<img" in shown["text/html"]


def page(notebook, source):
    reply = notebook.client.execute(source, reply=True, timeout=60)
    return reply["content"]["payload"][0]["data"]["text/plain"]


def test_help_names_everything(notebook):
    shown = page(notebook, "%pool?")
    assert all(f"\n%pool {verb} " in shown for verb in VERBS)
    shown = page(notebook, "%%spmd?")
    assert all(name in shown for name in ["--ranks", *SPMD])
    assert "--no-progress" in page(notebook, "%%parfor?")
    for verb in VERBS:
        assert VERBS[verb].summary in notebook.run(f"%pool help {verb}").text


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("%pool start 4", "did you mean open?"),
        ("%pool delete", "did you mean close?"),
        ("# a note\n%%spmd\nx = 1", "%%spmd must be the first line"),
        ("import os\n%%parfor\nfor i in []: pass", "%%parfor must be the first line"),
        ("spmd.bcast(1)", "Use spmd.broadcast(value)"),
        ("spmd.comm", "PoolError: spmd.comm needs a block in an MPI pool: use it in a %%spmd"),
    ],
)
def test_a_newcomers_slips_get_advice(notebook, source, advice):
    assert advice in notebook.attempt(source).traceback
