import argparse
import json
import math
import shlex
from dataclasses import fields
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool._common.errors import ConfigError
from pool._config import (
    Options,
    Size,
    add_option_flags,
    format_flags,
    from_plain,
    resolve,
    to_plain,
)
from pool._config.table import OPTIONS

GIB = 2**30
quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def parse(line):
    parser = argparse.ArgumentParser()
    add_option_flags(parser)
    return vars(parser.parse_args(shlex.split(line)))


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("workers", np.int64(8), Size(8, 8)),
        ("workers", " 2 : 8", Size(2, 8)),
        ("workers", (2, 8), Size(2, 8)),
        ("nodes", "2", 2),
        ("memory_per_worker", "2G", 2 * GIB),
        ("memory_per_worker", "2 GB", 2 * GIB),
        ("memory_per_worker", "1.5gib", 3 * GIB // 2),
        ("memory_per_worker", "512M", GIB // 2),
        ("time", "90m", 5400),
        ("time", "1:30:00", 5400),
        ("time", "1.5 Hours", 5400),
        ("time", "1h30m", 5400),
        ("time", timedelta(minutes=90), 5400),
        ("time", "2-12", 60 * 3600),
        ("time", "1-00:30:00", 24.5 * 3600),
        ("idle_timeout", "Never", math.inf),
        ("account", 1234, "1234"),
        ("python", Path("~/bin/python"), str(Path.home() / "bin/python")),
        ("env", ["A=b=c", "B="], {"A": "b=c", "B": ""}),
        ("env", {"N": 4}, {"N": "4"}),
        ("setup", "module load a b", ("module load a b",)),
        ("scheduler", "Slurm", "slurm"),
        ("scheduler_args", "-C a --comment='b c'", ("-C", "a", "--comment=b c")),
        ("scheduler_args", ["--comment=b c"], ("--comment=b c",)),
        ("mpi", "false", False),
        ("seed", 0, 0),
        ("gpus_per_node", 0, 0),
        ("gpu_model", "a100_1g.5gb", "a100_1g.5gb"),
        ("gpu_model", 4090, "4090"),
        ("gpu_order", "Own_First", "own-first"),
        ("gpu_order", "host", "host"),
        ("poll", "2m", 120),
    ],
)
def test_values(key, value, expected):
    assert getattr(resolve(None, None, {key: value}), key) == expected


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("workers", 0, "1 or more"),
        ("workers", "-1", "1 or more"),
        ("workers", True, "whole number"),
        ("workers", 2.5, "whole number"),
        ("workers", "2-8", "like 2:8"),
        ("workers", "8:2", "Write 2:8"),
        ("workers", 10**12, "at most 100,000"),
        ("memory_per_worker", 2, "Write 2G"),
        ("memory_per_worker", "2000", "needs a unit"),
        ("memory_per_worker", "2 goats", "not an amount"),
        ("memory_per_worker", "1,5G", "not an amount"),
        ("memory_per_worker", "2K", "less than a megabyte"),
        ("time", 90, "Write 90m"),
        ("time", "1:30", "1:30:00 for hours or 0:1:30 for minutes"),
        ("time", "0s", "more than zero"),
        ("time", "3 months", "not a length of time"),
        ("time", "1h30", "not a length of time"),
        ("idle_timeout", 0, '"never"'),
        ("queue", "a\n#SBATCH -N9", "one line"),
        ("env", "A", "NAME=VALUE"),
        ("env", {"A;B": "x"}, "cannot set 'A;B'"),
        ("env", {"VERSION": 1.10}, "VERSION. Put its value in quotes"),
        ("scheduler", "slrum", "Did you mean 'slurm'"),
        ("scheduler_args", "--comment='a", "never closed"),
        ("mpi", "perhaps", "true or false"),
        ("gpu_model", "h100:2", "name alone, like h100"),
        ("gpu_order", "torchrun", "own-first or host"),
        ("poll", 60, "needs a unit"),
    ],
)
def test_bad_values_name_the_option_and_the_fix(key, value, message):
    with pytest.raises(ConfigError, match=f"^{key} .*{message}"):
        resolve(None, None, {key: value})


def test_all_mistakes_are_reported_together():
    with pytest.raises(ConfigError) as caught:
        resolve(None, None, {"gpu_per_node": 1, "partition": "a", "mem": "2G", "time": 5})
    lines = str(caught.value).splitlines()
    hints = ["'gpus_per_node'?", "'queue'?", "'memory_per_worker'?", "5s."]
    assert all(line.endswith(hint) for line, hint in zip(lines, hints, strict=True))


def test_size_mix_ups():
    with pytest.raises(ConfigError, match="workers=8"):
        resolve(8, None, {})
    with pytest.raises(ConfigError, match="twice"):
        resolve(None, 8, {"workers": "4"})


@quick
@given(
    st.sampled_from(list(OPTIONS)),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
        max_leaves=4,
    ),
)
def test_any_value_is_accepted_or_refused_cleanly(key, value):
    try:
        options = resolve(None, None, {key: value})
    except ConfigError as error:
        assert str(error).lstrip("`").startswith(key)
    else:
        assert from_plain(json.loads(json.dumps(to_plain(options), allow_nan=False))) == options


texts = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)
words = st.text("ab -='\"$%#", min_size=1, max_size=8).filter(lambda w: w.strip(" -"))


@quick
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "workers": st.sampled_from([3, "2:8", (1, 4)]),
            "gpus_per_node": st.integers(0, 8),
            "memory_per_worker": st.sampled_from(["2G", "1.3G", "700M", 0]),
            "time": st.sampled_from(["90m", "0.25s", "1-00:00:01"]),
            "idle_timeout": st.sampled_from(["never", "2h"]),
            "queue": words,
            "gpu_model": st.sampled_from(["h100", "Tesla V100"]),
            "gpu_order": st.sampled_from(["own-first", "host"]),
            "poll": st.sampled_from(["2m", "0.5s"]),
            "priority": st.integers(-9, 9),
            "setup": st.lists(texts.filter(lambda t: t.strip() != "--"), max_size=2),
            "env": st.dictionaries(st.sampled_from(["A", "b_2"]), texts),
            "scheduler_args": st.lists(words, max_size=3),
            "mpi": st.booleans(),
        },
    )
)
def test_options_survive_flags_and_json(overrides):
    options = resolve(None, None, overrides)
    assert resolve(None, None, parse(format_flags(overrides))) == options
    assert from_plain(json.loads(json.dumps(to_plain(options), allow_nan=False))) == options


def test_options_stored_by_the_first_release_open_and_are_stored_alike():
    stored = json.loads(
        """{"profile": "slurm", "scheduler": "slurm", "workers": {"minimum": 2, "maximum": 2},
        "nodes": null, "cores_per_worker": 1, "memory_per_worker": null, "gpus_per_node": 1,
        "gpus_per_worker": null, "require_gpus": null, "time": null, "queue": null,
        "account": null, "priority": null, "setup": [], "env": {}, "python": null, "files": [],
        "interface": null, "hosts": [], "idle_timeout": null, "mpi": false, "mpi_launcher": [],
        "seed": null, "scheduler_args": [], "server": null, "user": null, "ca_file": null,
        "shared_folder": null, "session": null}"""
    )
    options = from_plain(stored)
    assert (options.gpu_model, options.gpu_order, options.poll) == (None, "own-first", None)
    assert to_plain(options) == stored


def test_flags_read_as_people_type_them():
    assert parse("") == {}
    assert format_flags({"gpus_per_node": "2", "time": "1:30:00"}) == "--gpus-per-node 2 --time 90m"
    flags = parse("--scheduler-args=--qos=a --scheduler-args='-C b' --env A=1 --env B=2")
    options = resolve(None, None, flags)
    assert options.scheduler_args == ("--qos=a", "-C", "b")
    assert options.env == {"A": "1", "B": "2"}


def test_every_field_is_an_option_and_is_documented():
    assert set(OPTIONS) == {field.name for field in fields(Options)} - {"profile"}
    manual = (Path(__file__).parents[2] / "docs" / "profiles.md").read_text()
    assert [key for key in OPTIONS if f"| `{key}` |" not in manual] == []
