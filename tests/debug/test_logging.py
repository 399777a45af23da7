"""The workers' log records in the notebook."""

import logging
import re

import pytest

from pool._common.logging_internals import levels_have_changed


@pytest.fixture
def written(notebook, tmp_path):
    """The lines in the file of the notebook's `log`, as they are when an expression returns."""
    path = tmp_path / "study.log"
    notebook.run(f"""
        log = logging.getLogger({tmp_path.name!r})
        log.setLevel(logging.INFO)
        log.addHandler(handler := logging.FileHandler(path := {str(path)!r}))
    """)
    return lambda call="0": sorted(notebook.value(f"({call}, open(path).read().splitlines())[1]"))


def test_records_reach_the_notebooks_file_once_each(written):
    assert written("p.map(lambda i: log.info('item %s', i), range(2))") == ["item 0", "item 1"]
    assert written("p.submit(lambda: log.info('later')).result()")[2:] == ["later"]


def test_levels_follow_the_notebook(notebook, written):
    notebook.run("%%spmd 1\nlog.debug('hidden')")
    notebook.run("log.setLevel(logging.DEBUG)")
    notebook.run("%%spmd 1\nlog.getChild('part').debug('shown')")
    notebook.run("log.setLevel(logging.ERROR)")
    assert notebook.run("%%spmd 1\nlog.warning('hidden')").text == ""
    assert written() == ["shown"]


def test_a_record_keeps_its_rank_extras_and_traceback(notebook, written):
    notebook.run("handler.setFormatter(logging.Formatter('%(rank)s %(run)s %(message)s'))")
    notebook.run("""
        %%spmd --ranks 1
        try: 1 / 0
        except Exception: log.exception("100%% of %s", (x for x in ()).__name__, extra={"run": 7})
    """)
    assert {"1 7 100% of <genexpr>", "ZeroDivisionError: division by zero"} < set(written())


def test_a_handler_that_both_sides_have_writes_once(notebook, written):
    notebook.run("%%spmd 1\nlog.addHandler(logging.FileHandler(path))\nlog.info('once')")
    assert written() == ["once"]


def test_a_stream_handler_writes_in_the_running_cell(notebook, written):
    notebook.run("log.addHandler(logging.StreamHandler())")
    for word in ("first", "second"):
        assert notebook.run(f"%%spmd 1\nlog.info({word!r})").stream("stderr") == f"{word}\n"


def test_with_no_handler_a_warning_is_printed_and_logged(notebook):
    reply = notebook.run("%%spmd\nlogging.getLogger('bare').warning('hm')")
    assert re.fullmatch(r"\[0-1\] (WARNING:bare:)?hm\n", reply.stream("stderr"))
    assert notebook.run("%pool logs 1").text.count("hm") == 1


def test_basic_config_still_works_in_a_block(notebook):
    reply = notebook.run("""
        %%spmd
        logging.basicConfig(level=logging.INFO, format="own %(message)s")
        logging.info("note")
        logging.root.handlers.clear()
        logging.root.setLevel(logging.WARNING)
    """)
    assert reply.stream("stderr") == "[0-1] own note\n"


def test_the_roots_shortcuts_use_the_notebooks_handlers_alone(notebook):
    block = "%%spmd 1\nlogging.warning('note')"
    notebook.run("logging.basicConfig(format='mine %(message)s')")
    assert notebook.run(block).stream("stderr") == "mine note\n"
    notebook.run("logging.root.handlers.clear()")
    assert notebook.run(block).stream("stderr") == "[0] WARNING:root:note\n"


def test_the_engines_own_records_stay_on_the_workers(notebook):
    notebook.run("""
        import logging.handlers
        logging.root.addHandler(seen := logging.handlers.BufferingHandler(999))
        logging.root.setLevel(logging.DEBUG)
        p.spmd(lambda: 0), p.client[:].apply_sync(lambda: 0)
        p.spmd(lambda: logging.root.debug("own"))
        logging.root.setLevel(logging.WARNING)
        logging.root.removeHandler(seen)
    """)
    assert notebook.value("[r.msg for r in seen.buffer if hasattr(r, 'rank')]") == ["own"] * 2


def test_a_change_of_level_is_noticed():
    levels_have_changed()
    assert not levels_have_changed()
    logging.getLogger(__name__).setLevel(logging.INFO)
    assert levels_have_changed()
