import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool._client.output.merge import merge
from pool._client.output.transcript import Lines, Stream
from pool._common.ranks import parse_ranks
from pool._worker.pipes import EventReader, write_event


def by_rank(text, size=4):
    lines = {rank: [] for rank in range(size)}
    for label, line in re.findall(r"^\[([\d,-]+)\] (.*)$", text, re.MULTILINE):
        for rank in parse_ranks(label, size):
            lines[rank].append(line)
    return lines


def test_output_of_every_origin_arrives_labelled(cells, capsys):
    cells("""
        import ctypes, os, sys
        print('python é')
        ctypes.CDLL(None).puts(b'from C')
        os.system('echo a subprocess')
        os.write(1, b'bad \\xff byte\\n')
        print('trouble', file=sys.stderr)
        print('no newline', spmd.rank, end='')
    """)
    out, err = capsys.readouterr()
    common = ["python é", "from C", "a subprocess", "bad \ufffd byte"]
    assert by_rank(out) == {rank: [*common, f"no newline {rank}"] for rank in range(4)}
    assert by_rank(err)[3] == ["trouble"]


def test_thousands_of_flushed_lines_are_complete(cells, capsys):
    cells("for n in range(3000): print(spmd.rank, n, flush=True)")
    lines = by_rank(capsys.readouterr().out)
    assert lines == {rank: [f"{rank} {n}" for n in range(3000)] for rank in range(4)}


def test_a_flood_is_cut_and_the_rest_is_in_the_log(cells, capsys):
    cells("print('\\n'.join(f'line {n}' for n in range(1_000_000)))", workers=2)
    out = capsys.readouterr().out
    assert len(out) < 5_000_000  # if one worker is late, its lines are shown apart
    assert out.endswith("line 999999\n")
    log = Path(re.search(r"All of it is in (\S+)", out)[1])
    assert b"\nline 500000\n" in log.read_bytes()


def test_a_cell_may_close_or_replace_its_stdout(cells, capsys):
    cells("import sys; sys.stdout.close()")
    cells("print('back')", workers=1)
    assert capsys.readouterr().out == "[0] back\n"


@given(st.dictionaries(st.integers(0, 9), st.lists(st.sampled_from(["a", "b", "c", ""]))))
def test_merging_keeps_every_ranks_lines_in_order(outputs):
    merged = list(merge(outputs))
    for rank, lines in outputs.items():
        assert [line for ranks, line in merged if rank in ranks] == lines


def test_merging_joins_common_lines_and_keeps_the_rest_together():
    merged = merge(
        {0: ["go", "a", "b", "end"], 1: ["go", "c", "d", "end"], 2: ["go", "a", "b", "end"]}
    )
    assert list(merged) == [
        ((0, 1, 2), "go"),
        *[((0, 2), "a"), ((0, 2), "b"), ((1,), "c"), ((1,), "d")],
        ((0, 1, 2), "end"),
    ]


@pytest.mark.parametrize("step", [1, 3, 1000])
def test_text_and_events_survive_any_split(step, tmp_path):
    with open(tmp_path / "pipe", "wb", buffering=0) as file:
        file.write("\x1b[1mé 1%\r 50%\r100%\r\n".encode())
        write_event(file.fileno(), "display", "x" * 9000)
        file.write(b"after\n")
    data, reader, stream, events = (
        (tmp_path / "pipe").read_bytes(),
        EventReader("out"),
        Stream(0, Lines(1)),
        [],
    )
    for start in range(0, len(data), step):
        for kind, content in reader.feed(data[start : start + step]):
            stream.write(content) if kind == "out" else events.append((kind, content))
    assert (stream.items, events) == (["100%", "after"], [("display", "x" * 9000)])
