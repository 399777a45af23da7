"""The doctor and the benchmark on a real local pool."""

import base64
import json
import pickle
import re
from xml.etree import ElementTree

import pytest

import pool
from pool._doctor import network
from pool._doctor.bench.benchmark import read_largest, sizes_up_to
from tests.doctor.network.cases import findings, routes
from tests.doctor.network.interrupting import interrupt_bench


def test_a_local_pool_shares_memory_and_proves_nothing_about_rdma(p):
    report = p.doctor("network")
    told = report.to_dict()
    assert routes(told) == [("within", "shared-memory", [], "confirmed")]
    assert list(findings(told)) == ["one-host"] and report.ok
    assert [worker["mpi"] for worker in told["workers"]] == [None] * 4
    for shown in (repr(report), report._repr_html_()):
        assert "Within a host: shared memory" in shown and "proves nothing about RDMA" in shown


def test_the_counters_see_it_when_memory_cannot_be_shared(p):
    def refuse_memfd(refusing):
        from pool._transport import mailbox, shared_memory

        def refuse(_):
            raise PermissionError

        mailbox.Segment = refuse if refusing else shared_memory.Segment

    p.spmd(refuse_memfd, True)
    try:
        told = p.doctor("network").to_dict()
    finally:
        p.spmd(refuse_memfd, False)
    assert routes(told) == [("within", "tcp", ["lo"], "confirmed")]
    assert findings(told)["no-shared-memory"]["problem"]


def test_bench(p):
    result = pickle.loads(pickle.dumps(p.bench(largest=70)))
    told = json.loads(json.dumps(result.to_dict()))
    [curve] = told["ping_pong"]
    assert (told["schema"], told["library"], curve["transport"]) == (1, None, "shared-memory")
    assert [row["bytes"] for row in curve["rows"]] == [0, 1, 2, 4, 8, 16, 32, 64, 70]
    assert [row["bytes"] for row in told["allreduce"]] == [0, 4, 8, 16, 32, 64, 68]
    for row in curve["rows"]:
        assert row["mbytes_per_sec"] == pytest.approx(row["bytes"] / row["t_usec"])
    assert all(0 < r["t_min_usec"] <= r["t_avg_usec"] <= r["t_max_usec"] for r in told["allreduce"])
    assert len(told["pairs"]) == 6
    assert re.search(r"#bytes +#repetitions +t\[usec\] +Mbytes/sec", repr(result))
    assert "within a host, by shared memory (a pipe or TCP under 128 KiB)" in repr(result)
    assert "says nothing about the network" in repr(result)

    charts = [
        ElementTree.fromstring(base64.b64decode(image))
        for image in re.findall(r'svg\+xml;base64,([^"]+)', result._repr_html_())
    ]
    lines = [[line.get("points").split() for line in c.findall("{*}polyline")] for c in charts]
    assert [[len(line) for line in chart] for chart in lines] == [[8, 6], [8]]
    places = [tuple(map(float, point.split(","))) for point in lines[0][0]]
    assert all(0 < x < 400 and 0 < y < 250 for x, y in places)
    times = [row["t_usec"] for row in curve["rows"][1:]]
    assert places[times.index(max(times))][1] == min(y for _, y in places)


@pytest.mark.parametrize("loop", ["round_trips", "sums"])
def test_bench_can_be_interrupted(p, loop):
    interrupt_bench(p, "_Plain", loop)
    assert p.spmd(lambda: pool.spmd.plus(1)).gather() == [4] * 4


@pytest.mark.parametrize("largest", ["2 goats", "", "-4", 3, 0, 2.5, None, True, "2G", "9" * 99])
def test_a_bad_size_is_refused(p, largest):
    with pytest.raises(pool.ConfigError, match="largest"):
        p.bench(largest)


def test_sizes():
    assert [read_largest(size) for size in ("4MiB", "64k", "1.5 MB", "100", 100)] == [
        *(4194304, 65536, 1572864, 100, 100)
    ]
    assert sizes_up_to(8) == [0, 1, 2, 4, 8]


def test_messages_that_would_not_fit_are_refused(p):
    crew = p._session.worker_group()
    limited = crew._replace(options=type(crew.options)(memory_per_worker=2**28))
    with pytest.raises(pool.ConfigError, match=r"there is 256 MiB\. Give a smaller --largest"):
        network.bench(limited, "128M")


def test_one_worker_has_no_pair(p):
    crew = p._session.worker_group()
    alone = crew._replace(facts={0: crew.facts[0]})
    assert "there is no pair to try" in repr(network.examine_pool(alone))
    with pytest.raises(pool.ConfigError, match=r"needs two workers.*%pool open local 2"):
        network.bench(alone, "4M")


def test_with_no_pool_and_no_library(monkeypatch, tmp_path):
    tried = [f"{name}: cannot open shared object file" for name in ("/a/libmpi.so", "libmpi.so")]
    (tmp_path / "mpi4py.py").write_text(f"raise RuntimeError('\\n'.join({tried}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    report = network.examine_here()
    told = report.to_dict()
    found = findings(told)["no-library"]
    assert found["evidence"] == ["mpi4py is installed, but cannot find libmpi.so"]
    assert "pip install mpi4py" not in found["fix"]
    assert told["workers"][0]["rank"] is None and not told["routes"]
    assert "lo" in [interface["name"] for interface in told["hosts"][0]["interfaces"]]
