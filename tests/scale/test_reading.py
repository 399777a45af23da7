"""What 128 ranks say must stay readable. These need no pool of that size."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool._client.output import ConsoleOutput
from pool._client.output.transcript import TEXT_LIMIT
from pool._common.ranks import format_ranks, parse_ranks

SIZE = 128


def read_ranks(text):
    if stride := re.fullmatch(r"(\d+),(\d+),\.\.\.,(\d+)", text):
        first, second, last = map(int, stride.groups())
        return set(range(first, last + 1, second - first))
    whole, _, gaps = text.partition(" except ")
    return set(parse_ranks(whole, SIZE)) - (read_ranks(gaps) if gaps else set())


RANKS = st.integers(0, SIZE - 1)
STRIDES = st.builds(lambda first, step: set(range(first, SIZE, step)), RANKS, st.integers(1, 9))


@given(st.sets(RANKS, min_size=1) | STRIDES, st.booleans())
def test_a_list_of_ranks_says_exactly_which(ranks, inverted):
    ranks = (set(range(SIZE)) - ranks or ranks) if inverted else ranks
    assert read_ranks(format_ranks(ranks)) == ranks


@pytest.mark.parametrize(
    ("ranks", "text"),
    [
        (range(0, 16, 2), "0,2,4,6,8,10,12,14"),
        (range(1, SIZE, 2), "1,3,...,127"),
        ([r for r in range(SIZE) if r % 4 != 1], "0-127 except 1,5,...,125"),
    ],
)
def test_regular_ranks_are_brief(ranks, text):
    assert format_ranks(ranks) == text


@pytest.fixture
def shown(tmp_path, capsys):
    def show(lines_of):
        output = ConsoleOutput(tmp_path, SIZE)
        for rank in range(SIZE):
            output.feed(rank, "stdout", "".join(f"{line}\n" for line in lines_of(rank)).encode())
        output.finish()
        return "".join(capsys.readouterr())

    return show


def test_one_rank_may_use_the_whole_limit(shown):
    lines = [f"epoch {n}" for n in range(20_000)]
    assert shown(lambda rank: lines * (rank == 0)).splitlines() == [f"[0] {s}" for s in lines]


def test_what_all_ranks_print_counts_once(shown):
    lines = [f"step {n:100}" for n in range(500)]
    assert shown(lambda rank: [rank, *lines]).splitlines()[SIZE:] == [f"[0-127] {s}" for s in lines]


def test_a_flood_does_not_silence_the_other_ranks(shown):
    text = shown(lambda rank: ["x" * 999] * 3000 if rank == 0 else [f"{rank} is well"])
    assert "lines of worker 0 left out" in text and "[127] 127 is well" in text


def test_repeats_that_do_not_merge_are_still_cut(shown):
    text = shown(lambda rank: [rank, *["x" * 999] * 100] if rank else ["other"])
    assert len(text) < 1.5 * TEXT_LIMIT and "too much output" in text


def test_a_long_label_stands_once(shown):
    primes = [n for n in range(2, SIZE) if all(n % d for d in range(2, n))]
    text = shown(lambda rank: ["a", "b"] * (rank in primes))
    assert text == f"[{format_ranks(primes)}]\n  a\n  b\n"
