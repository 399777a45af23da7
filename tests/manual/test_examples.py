"""Every example of the README and the manual is run, unless it is listed here with a reason.

A comment `# -> value` or `# [0-3] text` must be a line of what the example shows. A `text` block
right below an example must be in it too. Examples that are not run must still parse.
"""

import ast
import contextlib
import os
import re
import shlex
import shutil
import sys
import tomllib

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from magics.parsing import split
from pool._config import resolve
from pool._config.table import OPTIONS
from tests.batch.commands import outputs, parameterised
from tests.cluster.conftest import occupy, slurm  # noqa: F401
from tests.cluster.test_torch import LIBRARY as TORCH
from tests.manual.pages import PAGES
from tests.manual.reader import Reader, agrees
from tests.manual.surface import PARSERS
from tests.support import Kernel

pytestmark = pytest.mark.timeout(300)

# By page, and by a text that the example holds.
NOT_RUN = {
    ("README.md", "make test"): "installs the project and runs these tests",
    ("docs/batch.md", "--sweep"): "four more kernels; tests/examples runs a sweep",
    ("docs/batch.md", "--renew"): "needs a queue; see tests/batch/test_renewal.py",
    ("docs/cluster.md", "pip install"): "installs the project; see tests/test_install.py",
    ("docs/tutorial.md", "pip install"): "installs the project, and starts JupyterLab",
    ("docs/lab.md", "pip install"): "installs the project; see tests/test_install.py",
    ("docs/matlab.md", "parpool(4);"): "is MATLAB",
    ("docs/mpi.md", "%pool open"): "needs an MPI library; tests/mpi opens such pools",
    ("docs/mpi.md", "%%spmd"): "needs that pool",
    ("docs/schedulers.md", "%pool open ssh"): "needs those hosts; see tests/schedulers/conformance",
    (
        "docs/schedulers.md",
        "entry-points",
    ): "is installed by tests/schedulers/conformance/test_plugins.py",
    (
        "docs/schedulers.md",
        "# my_queue.py",
    ): "is run by tests/schedulers/conformance/test_plugins.py",
}
# These are run, but the `text` below them holds another machine's names or times.
NOT_COMPARED = {("docs/debugging.md", "%%spmd 2 --prun")}
# These pages need a testbed, and have tests of their own below.
ON_TESTBEDS = {
    "README.md",
    "docs/cluster.md",
    "docs/laptop.md",
    "docs/pytorch.md",
    "docs/schedulers.md",
}

EXAMPLES = [example for page in PAGES.values() for example in page.examples]


def among(example, listed):
    return any(example.page == page and text in example.source for page, text in listed)


def runnable(page):
    return [example for example in PAGES[page].examples if not among(example, NOT_RUN)]


def stand_ins(folder):
    """What the tests have in place of a site's own hosts, paths and programs."""
    return {
        "me@login.example.org": "login",
        "~/env/bin/python": sys.executable,
        "/opt/env/bin/python": sys.executable,
        "/scratch/$USER": str(folder),
        "apptainer exec --nv /opt/images/pool.sif": "env -i",
    }


def read(reader, page, folder):
    reader.begin(folder)
    return {
        example.source: reader.follow(
            example.with_replaced(stand_ins(folder)),
            compare_output=not among(example, NOT_COMPARED),
        )
        for example in runnable(page)
    }


def test_each_exception_above_names_one_example():
    for entry in [*NOT_RUN, *NOT_COMPARED]:
        assert sum(among(example, [entry]) for example in EXAMPLES) == 1, entry


def test_a_wrong_result_would_be_noticed():
    assert agrees("job 17 has ... GPUs", "job 2 has  two GPUs\nand more")
    assert not agrees("job 17 has 2 GPUs", "job 17 has 1 GPUs")
    assert agrees("2 GPUs", "a notice\n2 GPUs") and not agrees("2 GPUs", "12 GPUs")
    assert sum(len(example.promised_lines) for example in EXAMPLES) >= 10


def parse_command(words):
    length = 1 if words[0].startswith("%%") else 2
    given = vars(PARSERS[" ".join(words[:length])].parse_intermixed_args(words[length:]))
    resolve(None, None, {key: value for key, value in given.items() if key in OPTIONS})


@pytest.mark.parametrize("page", sorted({example.page for example in EXAMPLES}))
def test_examples_parse(page, tmp_path, monkeypatch):
    monkeypatch.setenv("POOL_CONFIG", str(config := tmp_path / "pool.toml"))
    config.touch()
    for example in PAGES[page].examples:
        if example.language == "toml":
            config.write_text(example.source)
            for profile in tomllib.loads(example.source).get("profiles", ()):
                resolve(profile, None, {})
        elif example.language == "python":
            cell = re.sub(r"\A%%(spmd|parfor).*", "", example.source)
            ast.parse(TransformerManager().transform_cell(cell))
            for line in re.findall(r"(?m)^(?:%pool (?!help)\w|%%spmd|%%parfor).*", example.source):
                parse_command(split(line))
        elif example.language == "sh":
            for line in re.findall(r"(?m)^pool \w.*", example.source):
                parse_command(shlex.split(line, comments=True))
        else:
            assert among(example, NOT_RUN), example


@contextlib.contextmanager
def reader_with_no_scheduler(programs):
    """Whatever this machine has, the reader finds only the programs of a new folder."""
    programs.mkdir()
    for name in ("sh", "bash", "env"):
        (programs / name).symlink_to(shutil.which(name))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{programs}")
        for name in ("SLURM_JOB_ID", "CCP_SCHEDULER", "_CONDOR_JOB_AD", "POOL_CONFIG"):
            patch.delenv(name, raising=False)
        with Kernel(programs) as kernel:
            yield Reader(kernel)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with reader_with_no_scheduler(tmp_path_factory.mktemp("reader") / "bin") as made:
        yield made


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if runnable(p) and p not in ON_TESTBEDS])
def test_examples_run_and_show_what_they_say(page, reader, tmp_path):
    if page == "docs/batch.md":
        parameterised(tmp_path / "train.ipynb", "epochs = 1", "print(epochs, 'epochs')")
    shown = read(reader, page, tmp_path)
    if page == "docs/batch.md":
        assert re.findall(r"(?m)^(\d+) epochs", "".join(shown.values())) == ["5", "500"]
        assert outputs(tmp_path / "out.ipynb") == "500 epochs\n"


@pytest.mark.cluster
def test_examples_under_slurm(occupy, tmp_path):  # noqa: F811
    with Kernel(tmp_path) as kernel:
        reader = Reader(kernel)
        shown = read(reader, "README.md", tmp_path)
        (report,) = (text for source, text in shown.items() if "%pool doctor" in source)
        promised = re.search(r"(?s)```text\n(You asked.*?)```", PAGES["docs/gpus.md"].text)[1]
        assert agrees(promised, report), report
        reader.close()
        occupy("--nodes=2", "--exclusive")  # so that the next pool queues
        read(reader, "docs/schedulers.md", tmp_path)
        reader.close()


@pytest.mark.cluster
@pytest.mark.parametrize("page", ["docs/cluster.md", "docs/site.md"])
def test_a_guide_under_slurm(page, slurm, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    with Kernel(tmp_path) as kernel:
        shown = read(reader := Reader(kernel), page, tmp_path)
        reader.close()
    trials = [text for source, text in shown.items() if "pool validate" in source]
    assert trials and all("Slurm job" in text for text in trials), trials


@pytest.mark.laptop
def test_the_guide_for_a_laptop(tmp_path, monkeypatch):
    monkeypatch.setenv("POOL_STATE_DIR", str(tmp_path / "state"))  # which remembers `python`
    with Kernel(tmp_path) as kernel:
        reader = Reader(kernel)
        try:
            shown = read(reader, "docs/laptop.md", tmp_path)
        finally:
            reader.close()
    assert "4 workers in Slurm job" in "".join(shown.values())


@pytest.mark.cluster
def test_the_guide_for_pytorch(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TORCH))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # the testbed's GPUs cannot compute
    *_, training = runnable("docs/pytorch.md")
    with reader_with_no_scheduler(tmp_path / "bin") as reader:
        read(reader, "docs/pytorch.md", tmp_path)
        reader.follow(training.with_replaced({'"10m"': "0", "200": "2"}))
        resumed = reader.follow(training.with_replaced({"train_step()": "print('step', step)"}))
        reader.close()
    assert re.findall(r"\[0-1\] step (\d+)", resumed)[0] == "2"
