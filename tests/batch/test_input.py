"""What users type: notebooks, parameters, sweeps and names of outputs."""

import json

import nbformat
import pytest

from pool import ConfigError
from pool._batch.notebooks import read_notebook
from pool._batch.outputs import name_outputs
from pool._batch.parameters import combinations, inject
from pool._batch.sizing import job_options
from tests.batch.commands import parameterised
from tests.notebooks import QUICKSTART, write_notebook

DEFAULTS = """
n = 4  # a = b
rate: float = 0.1
label = "a=b"
fast = True
shape = (2, 2)
other = None
"""


@pytest.fixture
def notebook(project):
    return read_notebook(parameterised(project / "in.ipynb", DEFAULTS))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("n", "007", 7),
        ("n", "1e6", 1_000_000),
        ("n", "1e23", 10**23),
        ("n", "None", None),
        ("rate", "-inf", float("-inf")),
        ("label", "1.10", "1.10"),
        ("label", "a'\"\\\n$(b)", "a'\"\\\n$(b)"),
        ("fast", "false", False),
        ("shape", "(3, 4)", (3, 4)),
        ("other", "false", False),
        ("other", "[1, 'a']", [1, "a"]),
        ("other", "data/x.csv", "data/x.csv"),
    ],
)
def test_a_value_is_read_like_its_default(notebook, name, text, value):
    (values,) = combinations(notebook, [(name, text)], [], [])
    namespace = {}
    for cell in inject(notebook, values).cells:
        exec(cell.source, namespace)
    assert repr(namespace[name]) == repr(value)


def test_a_function_or_an_import_in_the_parameters_cell_sets_no_parameter(project):
    source = "import os\nversion = '1.9'\ndef path(version): folder = 'v' + version"
    notebook = read_notebook(parameterised(project / "in.ipynb", source))
    assert combinations(notebook, [("version", "1.10")], [], []) == [{"version": "1.10"}]
    with pytest.raises(ConfigError, match=r"cell sets: version\.$"):
        combinations(notebook, [("folder", "x")], [], [])


def test_a_default_may_be_set_by_unpacking(project):
    source = "code, (n, [label]) = '001', (2, ['a'])\nfirst, *rest = 'x', 'y'"
    notebook = read_notebook(parameterised(project / "in.ipynb", source))
    typed = [("code", "1.10"), ("n", "1e3"), ("label", "007"), ("rest", "[1]")]
    values = {"code": "1.10", "n": 1000, "label": "007", "rest": [1]}
    assert repr(combinations(notebook, typed, [], [])) == repr([values])


def test_sweeps_make_a_grid_with_a_file_for_each_point(notebook):
    swept = [("label", 'a/b, "c,d"'), ("shape", "[(1, 2), (3, 4)]")]
    runs = combinations(notebook, [], [("n", "x")], swept)
    assert runs == [
        {"n": "x", "label": label, "shape": shape}
        for label in ("a/b", "c,d")
        for shape in ((1, 2), (3, 4))
    ]
    names = [path.name for path in name_outputs("{label}.ipynb", runs, ["label", "shape"])]
    assert names == [f"{a}-shape={b}.ipynb" for a in ("a_b", "c_d") for b in ("1_2", "3_4")]
    alike = name_outputs("{x}.ipynb", [{"x": "a/b"}, {"x": "A B"}], ["x"])
    assert [path.name for path in alike] == ["a_b-1.ipynb", "A_B-2.ipynb"]


@pytest.mark.parametrize("verb", ["run", "submit"])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.ipynb out.ipynb", "Cannot read missing.ipynb: No such file"),
        ("cut.ipynb out.ipynb", "cut.ipynb is not a valid notebook"),
        ("list.ipynb out.ipynb", "list.ipynb is not a valid notebook"),
        ("in.ipynb ./in.ipynb --overwrite", "is the input too"),
        ("in.ipynb plain.ipynb", "add --overwrite"),
        ("in.ipynb out.txt", "ends in .ipynb"),
        ("in.ipynb plain.ipynb/out.ipynb", "Cannot save in"),
        ("in.ipynb {m}.ipynb -p n 1", "{m}, which is not given"),
        ("plain.ipynb out.ipynb -p n 1", "the tag `parameters`"),
        ("in.ipynb out.ipynb -p rat 1", "Did you mean 'rate'?"),
        ("in.ipynb out.ipynb -p rate 0,5", "Give a number"),
        ("in.ipynb out.ipynb -p fast maybe", "Give True or False"),
        ("in.ipynb out.ipynb -p n 1 --sweep n 1,2", "given twice"),
        ("in.ipynb out.ipynb --sweep n 1,,2", "Cannot sweep n"),
        ("in.ipynb out.ipynb --sweep n 1,2,1", "a value twice"),
        ("in.ipynb out.ipynb --sweep n 1..5", "Give a number"),
        (f"in.ipynb out.ipynb --sweep n {','.join(map(str, range(1001)))}", "the limit is 1,000"),
        ("in.ipynb out.ipynb --profile clutser", "Did you mean 'cluster'?"),
        ("in.ipynb out.ipynb --workers many", "workers = 'many'"),
        ("in.ipynb out.ipynb --kernel julia", "Choose one with --kernel"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_is_explained_and_changes_nothing(project, notebook, cli, verb, words, message):
    write_notebook(project / "plain.ipynb", "n = 1")
    (project / "cut.ipynb").write_text((project / "in.ipynb").read_text()[:100])
    (project / "list.ipynb").write_text("[]")
    before = {path: path.read_bytes() for path in project.iterdir()}
    refused = cli(verb, *words.split())
    assert (refused.code, refused.out) == (2, "")
    assert message in refused.err
    assert {path: path.read_bytes() for path in project.iterdir()} == before


def test_a_sweep_cannot_swamp_a_machine_without_a_scheduler(project, notebook, cli):
    values = ",".join(map(str, range(51)))
    refused = cli("submit", "in.ipynb", "out.ipynb", "--sweep", "n", values, "--dry-run")
    assert "at most 50" in refused.err


def test_old_and_windows_saved_notebooks_are_read(project):
    content = json.loads(write_notebook(project / "in.ipynb", "x = 'é'").read_text("utf-8"))
    del content["cells"][0]["id"]
    content["metadata"]["kernelspec"] = {"name": "python3"}
    text = json.dumps({**content, "nbformat_minor": 2}, ensure_ascii=False, indent=1)
    (project / "in.ipynb").write_text(text, "utf-8-sig", newline="\r\n")
    notebook = read_notebook(project / "in.ipynb")
    nbformat.validate(notebook)
    assert notebook.cells[0].source == "x = 'é'"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: "", "it is empty"),
        (lambda text: f"<<<<<<< HEAD\n{text}", "its JSON is broken at line 1"),
        (lambda text: text.replace('"code"', '"Code"'), "cell 1 has the unknown type 'Code'"),
    ],
)
def test_a_damaged_notebook_is_refused_with_the_cause(project, change, cause):
    path = write_notebook(project / "in.ipynb", "x = 1")
    path.write_text(change(path.read_text()))
    with pytest.raises(ConfigError, match=cause):
        read_notebook(path)


def size_job(project, source, profile=None, **flags):
    notebook = read_notebook(parameterised(project / "in.ipynb", DEFAULTS, source))
    return job_options(inject(notebook, {"n": 6}), profile, flags)[0]


@pytest.mark.parametrize(
    ("source", "scheduler", "size"),
    [
        ("%pool open slurm 8  # --workers 3", "slurm", "8"),
        ("def f(n): m = n\n%pool open slurm $n", "slurm", "6"),
        ("%pool open 2:5", "cluster", "2:5"),
        ("%pool open slurm $n --setup 'ls $HOME ${PWD}'", "slurm", "6"),
        ("m = n\nif fast:\n    %pool open --workers {m} --keep --name a", "cluster", "6"),
        ("with pool.open('slurm', workers=n, wait=False, seed=f()) as p: pass", "slurm", "6"),
        ("from pool import open as start\np = start('slurm', (2, 3))", "slurm", "2:3"),
        ("%pool open slurm 9 --dry-run\n# %pool open 8\nopen('slurm', 7)", "cluster", "1"),
    ],
)
def test_the_job_is_sized_by_the_notebooks_open_line(project, source, scheduler, size):
    options = size_job(project, source)
    assert (options.scheduler, str(options.workers)) == (scheduler, size)


def test_the_job_holds_the_largest_of_several_pools():
    options, _ = job_options(read_notebook(QUICKSTART), None, {})
    assert (str(options.workers), options.gpus_per_node) == ("8", 1)


@pytest.mark.parametrize(
    "source",
    [
        "%pool open slurm {n * 2}",
        "n += 1\n%pool open slurm $n",
        "from settings import n\n%pool open slurm $n",
        "import settings\n%pool open slurm $settings.size",
        "for n in (1, 2): pool.open('slurm', n)",
        "def start(n): return pool.open('slurm', n)",
    ],
)
def test_a_computed_size_is_asked_for_and_never_guessed(project, source):
    with pytest.raises(ConfigError, match="Give --workers"):
        size_job(project, source)
    assert str(size_job(project, source, workers="3").workers) == "3"


def test_the_commands_options_win_and_the_rest_of_the_line_stays(project):
    line = "%pool open cluster 8 --scheduler lsf --time 2h --queue a --env A=1 --env B=1"
    options = size_job(project, line, "slurm", queue="b", env=["B=2"])
    assert (options.scheduler, options.queue, options.time) == ("slurm", "b", 7200)
    assert options.env == {"A": "1", "B": "2"}
