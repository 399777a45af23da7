"""Choosing pairs, and judging their times."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool._doctor.bench import slowness, timing
from pool._doctor.bench.slowness import Times
from pool._doctor.network import pairing


def hosts_with(counts):
    return dict(enumerate(f"n{at}" for at, count in enumerate(counts) for _ in range(count)))


@settings(max_examples=40)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=12).filter(lambda c: sum(c) > 1))
def test_every_host_and_worker_is_tried_and_none_twice_at_once(counts):
    hosts = hosts_with(counts)
    sample, survey = pairing.sample_pairs(hosts), pairing.survey_pairs(hosts)
    assert {hosts[rank] for pair in sample for rank in pair} == set(hosts.values())
    assert {rank for pair in survey for rank in pair} == set(hosts)
    for pairs in (sample, survey):
        rounds = pairing.in_rounds(pairs, hosts)
        assert sorted(pair for pairs in rounds for pair in pairs) == sorted(set(pairs))
        assert all(len({rank for pair in now for rank in pair}) == 2 * len(now) for now in rounds)


@pytest.mark.parametrize("counts", [[256], [64] * 64, [1] * 2000])
def test_a_large_pool_takes_few_rounds(counts):
    hosts = hosts_with(counts)
    assert len(pairing.in_rounds(pairing.sample_pairs(hosts), hosts)) <= 4
    assert len(pairing.in_rounds(pairing.survey_pairs(hosts), hosts)) <= 20


def timed(hosts, slow):
    usual = {"within a host": Times(4e-7, 5e-5), "between hosts": Times(2e-5, 9e-4)}
    times = {}
    for pair in pairing.survey_pairs(hosts):
        small, large = usual[pairing.kind_of(pair, hosts).value]
        times[pair] = Times(
            small * (1 + pair[1] % 3), large * (5 if slow(pair) else 1 + pair[0] % 2)
        )
    return times


@pytest.mark.parametrize("count", [3, 4, 8, 50])
def test_one_bad_host_is_named(count):
    hosts = hosts_with([1] * count)
    times = timed(hosts, lambda pair: 2 in pair)
    assert {slow.pair for slow in slowness.slow_pairs(times, hosts)} == {p for p in times if 2 in p}
    assert slowness.suspects(times, hosts) == ["n2"]


def test_pairs_are_compared_only_with_their_own_kind():
    hosts = hosts_with([8, 8, 8])
    assert not slowness.slow_pairs(timed(hosts, lambda _: False), hosts)
    assert slowness.suspects(timed(hosts, lambda pair: 5 in pair), hosts) == ["worker 5"]


def test_repetitions_are_those_of_the_intel_mpi_benchmarks():
    printed = {0: 1000, 32768: 1000, 65536: 640, 1048576: 40, 4194304: 10}
    assert {size: timing.repetitions_for(size) for size in printed} == printed


@pytest.mark.parametrize(("each", "least", "most"), [(1e-6, 1000, 1000), (1e-3, 45, 50), (3, 1, 1)])
def test_a_size_keeps_to_its_budget(monkeypatch, each, least, most):
    spent = []

    def run(count):
        spent.append(count * each)
        return spent[-1]

    monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent))
    measured = timing._mean(timing._batches(run, int, 1000, 0.05))
    assert least <= measured.repetitions <= most
    assert measured.seconds == pytest.approx(each)
