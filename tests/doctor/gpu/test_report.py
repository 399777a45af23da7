"""How findings are grouped, shown, saved and read back."""

import json
import pickle
import re
from html.parser import HTMLParser

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool._common.errors import ConfigError
from pool._doctor.gpu import Report
from pool._doctor.gpu.facts import Facts
from pool._doctor.markup import RED
from tests.doctor.gpu.catalogue import EXAMPLES
from tests.doctor.gpu.hosts import (
    PCI,
    alone,
    as_worker,
    blocked,
    change,
    healthy,
    in_slurm,
    masked,
    pooled,
    without_gpus,
)


def granted(gpu, host="node1"):
    facts = masked("0", gpu, facts=blocked("EPERM", f"nvidia{1 - gpu}"), host=host)
    return in_slurm(facts, gpu)


def main_story():
    workers = [as_worker(granted(0), rank, 0) for rank in range(8)]
    return pooled(workers, scheduler="slurm", gpus_per_node=1)


def test_the_main_story():
    lines = str(main_story()).splitlines()
    assert lines[:7] == [
        "You asked for 1 GPU per node and have it. "
        "Workers 0-7 on node1 can use 1 of 2 GPUs. This notebook can use 2.",
        "To use both, open the pool again, which clears its workers' variables. Paste into a cell:",
        "",
        "%pool close",
        "%pool open cluster 8 --gpus-per-node 2",
        "",
        "  GPU 1 Quadro K4000: Slurm job 17 was granted 1 GPU per node "
        "(confirmed, cgroup-device-denied)",
    ]
    header, first, second = [line for line in lines if "NVML" in line or "0000:" in line][:3]
    assert second.index("not asked for") == header.index("device file")
    assert second.endswith("not asked for")
    assert first.split()[-6:] == ["ok"] * 6


def test_the_data_follows_the_schema():
    report = main_story()
    data = json.loads(json.dumps(report.to_dict()))
    assert data["schema"] == 1
    assert [(w["rank"], w["host"], w["physical"], w["usable"]) for w in data["workers"]] == [
        (rank, "node1", 2, 1) for rank in range(8)
    ]
    assert data["workers"][7]["findings"][0]["gpus"] == [PCI[1]]
    assert data["notebook"]["usable"] == 2
    assert repr(pickle.loads(pickle.dumps(report))) == str(report)


def test_workers_are_grouped_by_story_not_by_host():
    places = [granted(0, "a"), granted(1, "b"), granted(0, "c")]
    report = pooled(
        [as_worker(facts, r, r % 2) for r, facts in enumerate(places)], scheduler="slurm"
    )
    subjects = re.findall(r"(Worker.*?) can use", str(report))
    assert subjects == ["Workers 0,2 on a, c", "Worker 1 on b"]


@pytest.mark.parametrize(
    ("report", "line"),
    [
        (alone(healthy()), "This process on node1 can use 2 of 2 GPUs."),
        (alone(without_gpus()), "This process on node1 has no GPU to use"),
        (pooled([without_gpus(rank=r) for r in range(2)], without_gpus()), "Workers 0-1"),
        (
            pooled([as_worker(healthy(), 0, 0, 1)], without_gpus(surroundings__machine="login")),
            "can use 2 of 2 GPUs. This notebook, on node1, has no GPU",
        ),
        (
            pooled([as_worker(healthy(), r, r) for r in range(2)], gpus_per_worker=1),
            "Workers 0-1 on node1 can use 1 of 2 GPUs each, as --gpus-per-worker asks.",
        ),
    ],
)
def test_nothing_wrong_is_one_calm_line(report, line):
    assert line in str(report)
    assert "\n" not in str(report)
    assert "<table" not in report._repr_html_()
    assert report.ok


NO_GRANT = in_slurm(blocked("EPERM", "nvidia0", "nvidia1"))


@pytest.mark.parametrize(
    ("report", "opening", "advice"),
    [
        (main_story(), "You asked for 1 GPU per node and have it.", "--gpus-per-node 2"),
        (
            pooled([as_worker(healthy(), 0, 0)], gpus_per_worker=1),
            "You asked for 1 GPU per worker and have it.",
            "--gpus-per-worker 2",
        ),
        (
            pooled([change(NO_GRANT, rank=0)], scheduler="slurm"),
            "You asked for no GPU, so Slurm job 17 was granted none.",
            "--gpus-per-node 2",
        ),
        (alone(granted(0)), "Slurm job 17 was granted 1 GPU per node.", "--gres=gpu:2"),
    ],
)
def test_getting_what_was_asked_for_is_no_breakage(report, opening, advice):
    html = report._repr_html_()
    for text in (str(report), Page(html).text):
        assert text.startswith(opening)
        assert text.index(advice) < text.index("(confirmed")
        assert not re.search("lost|EPERM|error", text, re.IGNORECASE)
    assert RED not in html
    assert not report.ok


def test_a_broken_gpu_comes_before_one_that_was_not_asked_for():
    facts = change(granted(0), survey__nvml__devices__0__mode="prohibited")
    text = str(pooled([as_worker(facts, 0, 0)], scheduler="slurm", gpus_per_node=1))
    assert text.startswith("Worker 0 on node1 can use 0 of 2 GPUs")
    assert text.index("compute-prohibited") < text.index("cgroup-device-denied")
    assert "LOST" in text


def test_a_grant_below_the_request_is_a_fault_that_asking_again_does_not_mend():
    text = str(pooled([as_worker(granted(0), 0, 0)], scheduler="slurm", gpus_per_node=2))
    assert "was granted 1 GPU per node, though the pool asked for 2" in text
    assert "LOST" in text
    assert "%pool open" not in text


def test_a_fix_is_one_block_in_html():
    cell = re.search(r"(?s)<pre[^>]*>(.*?)</pre>", main_story()._repr_html_())[1]
    assert cell == "%pool close\n%pool open cluster 8 --gpus-per-node 2"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_workers_text_stays_text():
    markup = "<img src=x>`<script>\x1b[2J\n"
    facts = masked(markup, host=markup, survey__nvml__devices__0__name=markup)
    report = alone(change(facts, process__misspelt=(markup,)))
    page = Page(report._repr_html_())
    assert not page.tags & {"img", "script"}
    assert page.text.count("<img src=x>") >= 3
    assert "\x1b" not in str(report)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.cause)
def test_saved_facts_give_the_same_report(example, tmp_path):
    report = alone(example.facts)
    report.save(tmp_path / "facts.json")
    loaded = Report.load(tmp_path / "facts.json")
    assert (loaded.to_dict(), str(loaded)) == (report.to_dict(), str(report))


def test_a_pools_saved_facts_give_the_fix_in_words(tmp_path):
    main_story().save(tmp_path / "facts.json")
    assert "open it again with `--gpus-per-node 2`" in str(Report.load(tmp_path / "facts.json"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_facts_survive_a_windows_editor(tmp_path, encoding):
    path = tmp_path / "facts.json"
    main_story().save(path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert "Slurm job 17" in str(Report.load(path))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is not JSON, or is damaged"),
        (lambda text: "", "is not JSON"),
        (lambda text: "[" * 100_000, "is not JSON"),
        (lambda text: "[]", "holds no facts"),
        (lambda text: json.dumps(main_story().to_dict()), "a report, not the facts"),
        (lambda text: text.replace('"version": 1,', '"version": 2,'), "version 2"),
        (lambda text: text.replace('"minor": 1', '"minor": "x"'), r"damaged.*minor"),
        (lambda text: text.replace('"workers"', '"wrokers"'), "damaged.*w..kers"),
        (lambda text: text.replace('"unmasked"', '"unmaskde"'), "damaged.*unmaskde"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    path = tmp_path / "facts.json"
    main_story().save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ConfigError, match=message):
        Report.load(path)


def leaves(value, path=()):
    if isinstance(value, dict) and path[-1:] != ("env",):
        return [leaf for key in value for leaf in leaves(value[key], (*path, key))]
    return [(path, value)]


KNOWN = [facts for example in EXAMPLES for facts in (example.facts, example.near_miss)]
PIECES = [leaf for facts in KNOWN for leaf in leaves(msgspec.to_builtins(facts))]
PIECES = list({repr(piece): piece for piece in PIECES}.values())


@settings(max_examples=200, deadline=None)
@given(
    st.sampled_from(KNOWN),
    st.lists(st.sampled_from(PIECES), max_size=8),
    st.none() | st.text("01,- xGPU", max_size=6),
)
def test_any_mixture_of_facts_accounts_for_every_gpu(facts, pieces, mask):
    document = msgspec.to_builtins(change(facts, process__mask=mask or facts.process.mask))
    for (*parents, last), value in pieces:
        place = document
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = value
    try:
        mixed = msgspec.convert(document, Facts)
    except msgspec.ValidationError:  # a piece of a record, without its required fields
        mixed = facts
    for report in (alone(mixed), pooled([change(mixed, rank=r) for r in range(2)], facts)):
        entry = report.to_dict()["workers"][0]
        lost = [gpu for found in entry["findings"] if found["costs_gpu"] for gpu in found["gpus"]]
        assert len(lost) == entry["physical"] - entry["usable"]
        assert str(report) and report._repr_html_()
