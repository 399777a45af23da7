"""An interrupt at each place in turn, where the soak's would take days to land on them all."""

import contextlib
import itertools
import sys
import threading

import pytest

from tests.support import until


def places(work, files):
    """Python takes a signal as a function begins, and as one written in C returns."""
    found = {}
    with watching(lambda place: found.setdefault(place)):
        work()
    return [place for place in found if place[0].co_filename.endswith(files)]


@contextlib.contextmanager
def watching(visit):
    def profile(frame, event, _):
        if event in ("call", "c_return"):
            visit((frame.f_code, frame.f_lineno, event))

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def interrupted(work, place):
    """The interrupt, which holds its frames as IPython's last error does."""

    def visit(here):
        if here == place:
            raise KeyboardInterrupt

    try:
        with watching(visit):
            work()
    except KeyboardInterrupt as error:
        return error


def test_a_block_can_be_interrupted_anywhere(cells):
    numbers, runner = itertools.count(), cells.pool._session.runner

    def block():
        cells["k"] = k = next(numbers)
        cells("x = [k]", workers=1)
        assert cells["x"].gather() == [[k]]

    block()
    found = places(block, ("runner.py", "execution.py", "results.py", "composite.py"))
    assert len(found) > 50
    for place in found:
        error = interrupted(block, place)
        block()
        assert not runner.is_running and not runner._unsettled, (place, error)


def test_an_interrupted_submit_leaves_no_task(p):
    def submit():
        assert p.submit(abs, -1).result(30) == 1

    submit()
    for place in places(submit, ("dispatcher.py", "connection.py", "io_thread.py")):
        interrupted(submit, place)
    until(lambda: not p._tasks._service.dispatcher.open, "the last task to end", 30)


@pytest.mark.parametrize("ask", ["done", "result"])
def test_asking_a_future_runs_no_python_while_taking_its_lock(p, ask):
    (future := p.submit(abs, -1)).result()
    visited = [code for code, _, _ in places(getattr(future, ask), ".py")]
    assert visited and threading.Condition.__enter__.__code__ not in visited
