"""The meter and the layout, on a clock that the tests move."""

import base64
import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool._client.blocks.execution import History, RankOutcome
from pool._client.timeline import Timeline
from pool._client.timeline.lanes import Lane, lay_out
from pool._client.timeline.rows import duration
from pool._spmd import meter
from pool._spmd.meter import ACTIVITIES, COMMUNICATION, COMPUTE, WAITING


def record(spells, clock=0.0):
    now = [clock]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meter, "perf_counter", lambda: now[0])
        made = meter.Meter()
        for activity, seconds in spells:
            made.turn_to(activity)
            now[0] += seconds
        return made.trace()


def timeline(traces, hosts=None, outcomes=(), starts=(), mpi=False):
    """Requests and answers take 1 ms each way."""
    ranks = range(len(traces))
    history = History("a cell", dict(zip(ranks, hosts or "a" * len(traces), strict=True)), {})
    for rank, trace in enumerate(traces):
        history.asked[rank] = 50.0
        heard = 50.002 + dict(starts).get(rank, 0) + sum(trace.totals)
        history.answers[rank] = RankOutcome(heard, dict(outcomes).get(rank, "finished"), trace)
    return Timeline("a cell", *lay_out(history, ()), mpi=mpi)


def computing(*seconds):
    return [record([(COMPUTE, own), (WAITING, max(seconds) - own)]) for own in seconds]


def test_a_million_messages_take_no_more_room_than_a_few():
    trace = record([(COMMUNICATION, 1e-5), (WAITING, 3e-5)] * 1_000_000)
    assert len(pickle.dumps(trace)) < 4500
    assert trace.totals == pytest.approx([0, 0, 10, 30])
    shares = Lane(0, "a", "finished", 0, trace).shares(40, 100)
    np.testing.assert_allclose(shares[WAITING], 0.75, atol=0.001)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(ACTIVITIES), st.floats(1e-3, 1e5)), min_size=1))
def test_the_picture_is_the_spells_to_within_a_slice(spells):
    seconds = sum(length for _, length in spells)
    shares = Lane(0, "a", "finished", 0, record(spells)).shares(seconds, 50)
    ends = np.cumsum([0, *(length for _, length in spells)])
    for activity in ACTIVITIES:
        sums = np.cumsum([0, *(length * (own == activity) for own, length in spells)])
        exact = np.interp(np.linspace(0, seconds, 51)[1:], ends, sums) / seconds
        np.testing.assert_allclose(
            shares[activity].cumsum() / 50, exact, atol=max(0.01, 2e-4 / seconds)
        )


@pytest.mark.parametrize("hosts", ["abc", "aaa"], ids=["hosts", "containers"])
def test_clocks_that_differ_change_nothing(hosts):
    traces = [record([(COMPUTE, 1)], clock) for clock in (-3e6, 50.5, 7e8)]
    shown = timeline(traces, hosts, starts={1: 0.001})
    assert [worker["start"] for worker in shown.workers] == pytest.approx([0.001] * 3, abs=0.001)
    assert shown.seconds == pytest.approx(1, abs=0.002)
    assert shown.stragglers == []


def test_an_answer_that_is_slow_to_arrive_does_not_move_its_worker():
    shown = timeline(computing(1, 1, 1), starts={1: 2})
    assert shown.seconds == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize(
    ("seconds", "stragglers", "words"),
    [
        ((1, 1.1, 0.9, 1), [], "No straggler.\n  worker"),
        ((0.001, 0.02), [], "No straggler.\n  worker"),
        ((1, 3), [1], "it computed for 3.00 s, against 1.00 s for the median worker"),
        ((1, 2, 3, 1), [2, 1], "Workers 1-2 are the stragglers: worker 2 computed"),
        ((0, 2, 2, 2), [], "Worker 0 had less than half"),
        ((5,), [], "on 1 worker\n  worker"),
    ],
)
def test_verdicts(seconds, stragglers, words):
    shown = timeline(computing(*seconds))
    assert shown.stragglers == stragglers
    assert words in repr(shown)


def test_workers_that_are_slow_in_turns_are_not_accused():
    turns = [(COMPUTE, 1), (WAITING, 1)]
    shown = timeline([record(turns * 5), record(turns[::-1] * 5)])
    assert "No straggler.\nThe workers waited for 50% of the time" in repr(shown)


def test_an_mpi_pool_is_not_cleared_of_waits_that_cannot_be_seen():
    assert "No straggler.\nWaits inside your own MPI" in repr(timeline(computing(1, 1), mpi=True))


def test_an_early_failure_does_not_make_the_others_stragglers():
    traces = [record([(COMPUTE, seconds)]) for seconds in (0.001, 0.4)]
    assert timeline(traces, outcomes={0: "failed", 1: "stopped"}).stragglers == []


def test_128_busy_workers_fit_on_a_screen_and_the_straggler_has_its_own_row():
    rng = np.random.default_rng(0)
    traces = [
        record([(turn % 4, length) for turn, length in enumerate(rng.exponential(0.002, 400))])
        for _ in range(128)
    ]
    traces[77] = record([(COMPUTE, 1)])
    shown = timeline(traces, [f"node{rank // 32}" for rank in range(128)])
    text, html = repr(shown), shown._repr_html_()
    assert "Worker 77 on node2 is the straggler" in text
    assert re.search(r"^ +77  \|#{32}\|.*straggler$", text, re.MULTILINE)
    assert len(text.splitlines()) < 28 and len(html) < 400_000
    bars = [ElementTree.fromstring(base64.b64decode(s)) for s in re.findall('base64,(.*?)"', html)]
    assert sum(len(bar.findall("{*}path")) for bar in bars) == 128 * len(ACTIVITIES)


def test_a_hosts_name_stays_text():
    html = timeline(computing(1, 3), ["a", '"><i>b'])._repr_html_()
    assert "<i>" not in html and "&quot;&gt;&lt;i&gt;b" in html


def test_durations():
    seconds = (0, 0.0004, 0.00999, 0.25, 0.9999, 99.99, 400, 86400)
    expected = ["0", "0.4 ms", "10 ms", "250 ms", "1.00 s", "100 s", "6.67 min", "24.0 h"]
    assert list(map(duration, seconds)) == expected
