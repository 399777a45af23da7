"""Differences that one machine cannot stage, from this process's real facts with one changed."""

from dataclasses import replace
from importlib.metadata import version

import pytest

from pool._client.worker_group import WorkerGroup
from pool._config import Options
from pool._doctor.environment import examine_pool
from pool._doctor.environment.collect.describe import describe
from pool._doctor.environment.collect.packages import requirements
from pool._doctor.environment.facts import Target, Trial
from pool._doctor.environment.rules import diagnose
from pool._doctor.environment.rules.differences import compare
from pool._protocol.control import WorkerInfo, WorkerState


@pytest.fixture(scope="module")
def notebook():
    return replace(
        describe(),
        threads={"OMP_NUM_THREADS": "1"},
        cpus=(0, 1),
        host_cpus=64,
        limits={"memory": None, "open_files": 4096},
        writable=True,
        search_paths={"PATH": ("/opt/tools", "/bin")},
        late_library_path=False,
    )


def found(notebook, **changes):
    worker = replace(notebook, **changes)
    return compare(worker, notebook, [worker, worker], Options())


@pytest.mark.parametrize(
    ("changes", "cause", "words"),
    [
        ({"python": "3.11.0"}, "python-differs", "Python is 3.11.0"),
        ({"glibc": "2.17"}, "system-differs", "glibc 2.17"),
        ({"writable": False}, "folder-read-only", "cannot be written"),
        ({"cpus": (0,)}, "cpus-confined", "only 1 of the host's 64 CPUs"),
        ({"threads": {}}, "too-many-threads", "4 threads share 2 CPUs"),
        (
            {"threads": {"MKL_NUM_THREADS": "2"}, "cpus": (0, 1, 2, 3)},
            "threads-differ",
            "2 threads",
        ),
        ({"limits": {"memory": 2**31, "open_files": 8192}}, "limit-lower", "is 2 GiB"),
        ({"encoding": "cp037"}, "encoding-differs", "cp037"),
        ({"search_paths": {"PATH": ("/bin", "/more")}}, "search-path-differs", "lacks /opt/tools"),
        ({"late_library_path": True}, "library-path-late", "LD_LIBRARY_PATH"),
    ],
)
def test_one_change_is_one_finding(notebook, changes, cause, words):
    [finding] = found(notebook, **changes)
    assert (finding.cause, words in finding.summary) == (cause, True)


def test_a_builds_label_is_no_difference(notebook):
    ours = replace(notebook, packages={"torch": "2.9.1+cpu"}, loaded={})
    assert found(ours, packages={"torch": "2.9.1+cu128"}) == []


def test_a_package_in_use_is_missed_though_its_module_has_another_name():
    import yaml  # noqa: F401

    def call(fn, args, ranks):
        answer = fn(*args)
        if fn is describe:
            answer.packages.pop("pyyaml", None)
        return [answer]

    [group] = examine_pool(
        WorkerGroup(call, {0: WorkerInfo("a", WorkerState.READY)}, Options(), str)
    ).to_dict()["groups"]
    told = {found["cause"]: found["summary"] for found in group["findings"]}
    assert told["package-missing"] == "pyyaml, which the notebook uses, is not installed"


def test_pip_is_asked_only_for_what_came_from_an_index(notebook):
    packages = {"mine": "0.1", "tqdm": "4.0"}
    ours = replace(
        notebook, packages=packages, loaded={}, imported=(*packages,), from_source=("mine",)
    )
    [finding] = found(ours, packages={})
    assert (
        "pip install tqdm==4.0` there and install mine there from the same source"
        in finding.fix.words
    )

    here = Trial("works", requirements=requirements(["yaml", "pool", "absent"]))
    assert here.requirements == {"yaml": f"pyyaml=={version('pyyaml')}"}
    there = Trial("raised", python="python", missing_module="yaml")
    [finding] = diagnose(Target("module", "yaml"), there, here)
    assert f"`python -m pip install pyyaml=={version('pyyaml')}`" in finding.fix.words
