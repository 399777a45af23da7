"""What `map` gives back when items fail, or when it is stopped."""

import os
import pickle
import sys
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pool


def square_unless(bad):
    def square(i):
        if i in bad:
            raise ValueError(f"no {i}")
        return i * i

    return square


@settings(max_examples=25)
@given(count=st.integers(0, 3000), bad=st.sets(st.integers(0, 60) | st.integers(0, 3000)))
def test_each_exception_takes_its_items_place(p, count, bad):
    values = p.map(square_unless(bad), range(count), errors="return")
    seen = [value.args if isinstance(value, ValueError) else value for value in values]
    assert seen == [(f"no {i}",) if i in bad else i * i for i in range(count)]


def test_a_returned_exception_says_where_it_was_raised(p):
    first, error = p.map(lambda a, b: a / b, [1, 2], [1, 0], errors="return")
    assert first == 1 and type(error) is ZeroDivisionError
    assert "item 1 ((2, 0)) on worker" in error.__notes__[0]
    assert "lambda a, b: a / b" in error.__notes__[0]


def test_numpy_results_and_seeded_numbers_are_not_disturbed_by_failures(p):
    def draw(i, fails):
        value = np.float32(pool.spmd.rng.random())
        return 1 // 0 if fails and i % 7 == 0 else value

    whole = p.map(draw, range(500), [False] * 500, seed=1)
    holed = p.map(draw, range(500), [True] * 500, seed=1, errors="return")
    assert [i for i in range(500) if holed[i] != whole[i]] == list(range(0, 500, 7))
    assert {type(value) for value in holed} == {np.float32, ZeroDivisionError}


def test_an_exit_or_an_exception_that_cannot_travel_is_returned_too(p):
    def fail(kind):
        return sys.exit(3) if kind == "exit" else {}[threading.Lock()]

    exited, odd = p.map(fail, ["exit", "odd"], errors="return")
    assert isinstance(exited, pool.PoolError) and "exit(3)" in str(exited)
    assert isinstance(odd, KeyError) and "lock object" in str(odd)


def test_an_item_that_cannot_be_written_out_still_gets_its_error(p):
    one, error = p.map(float, [1, 10**5000], errors="return")
    assert (one, type(error)) == (1, OverflowError)


@pytest.mark.filterwarnings("error::pool.PoolWarning")
def test_a_warning_that_raises_has_the_results_too(p):
    with pytest.raises(pool.PoolWarning) as caught:
        p.map(list.pop, [[5]])
    assert caught.value.results == {0: 5}


def test_a_forked_child_still_ends_at_its_error(p):
    def status(_):
        if (child := os.fork()) == 0:
            sys.exit(5)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert p.map(status, range(2), errors="return") == [5, 5]


def test_another_word_is_refused(p):
    with pytest.raises(pool.ConfigError, match='"raise" or "return", not \'ignore\''):
        p.map(abs, [1], errors="ignore")


def test_an_error_has_the_results_that_had_finished(p):
    with pytest.raises(ValueError, match="990 of 1,000 items had finished") as caught:
        p.map(square_unless({990}), range(1000), workers=1)
    assert caught.value.results == {i: i * i for i in range(990)}
    assert pickle.loads(pickle.dumps(caught.value)).results == caught.value.results


def test_results_beyond_the_failed_item_are_kept(p, tmp_path):
    def first_fails_last(i):
        (tmp_path / str(i)).touch()
        while i == 0 and len(os.listdir(tmp_path)) < 4:
            time.sleep(0.005)
        return 6 // i

    with pytest.raises(pool.LoopError) as caught:
        p.map(first_fails_last, range(4))
    assert (caught.value.index, caught.value.results) == (0, {1: 6, 2: 3, 3: 2})


def test_a_result_that_cannot_be_sent_does_not_lose_the_earlier_ones(p):
    with pytest.raises(pool.TransferError) as caught:
        p.map(lambda i: threading.Lock() if i else "sent", range(2), workers=1, errors="return")
    assert caught.value.results == {0: "sent"}


def test_the_line_in_the_message_keeps_them_after_an_interrupt_or_an_error(no_pool, kernel):
    kernel.run("%pool open local 1")
    kernel.run("""
        import pool, time
        def work(i):
            print("at", i)
            time.sleep(600 if i else 0)
            return "done"
    """)
    kernel.start("pool.current().map(work, range(2))")
    kernel.read(lambda reply: "at 1" in reply.text)
    kernel.manager.interrupt_kernel()
    reply = kernel.read()
    assert reply.error == "KeyboardInterrupt" and "1 of 2 items had finished" in reply.text
    kernel.run(line := reply.stream("stderr").splitlines()[-1].strip())
    assert kernel.value("results") == {0: "done"}

    assert line in kernel.attempt("pool.current().map(float, ['1', 'x'])").traceback
    kernel.run(line)
    assert kernel.value("results") == {0: 1.0}
