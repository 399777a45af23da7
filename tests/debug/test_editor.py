"""Tab and Shift+Tab in a `%%spmd` cell."""

import time

import pytest

from tests.magics.test_completion import complete


@pytest.fixture(scope="module", autouse=True)
def names(shared):
    shared.run("""
        %%spmd
        import fractions as only_there
        worker_array = np.zeros((3, 5))
        table = {"height": worker_array, "width": 2}
        def worker_function(depth):
            "Digs that deep."
    """)
    shared.run("%%spmd --ranks 1\nlonely = 'text'")
    shared.run("alias = p.spmd(lambda: {1})")


def inspect(notebook, text):
    return notebook.client.inspect(text, reply=True, timeout=60)["content"]["data"]["text/plain"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("y = f(worker_array.resh", ["y = f(worker_array.reshape"]),
        ("worker_array.ga", ["worker_array.ga"]),
        ("only_there.Fraction.limit", ["only_there.Fraction.limit_denominator"]),
        ("table['he", ["table['height"]),
        ("table['height'].T.ndi", ["table['height'].T.ndim"]),
        ("lonely.upp", ["lonely.upper"]),
        ("alias.isdis", ["alias.isdisjoint"]),
        ("table.missing.x", ["table.missing.x"]),
    ],
)
def test_offers(notebook, typed, expected):
    assert complete(notebook, f"%%spmd\n{typed}") == [f"%%spmd\n{text}" for text in expected]


def test_the_workers_definitions_join_the_notebooks_names(notebook):
    notebook.run("%config Completer.use_jedi = False\nworker_fee = 1")  # Jedi is slow to start
    offers = complete(notebook, "%%spmd\nworker_f")
    notebook.run("%config Completer.use_jedi = True")
    assert sorted(offers) == ["%%spmd\nworker_fee", "%%spmd\nworker_function"]


def test_help(notebook):
    assert "Digs that deep." in inspect(notebook, "%%spmd\nworker_function(")
    assert "ndarray" in inspect(notebook, "%%spmd 2\nworker_array")
    assert "Composite" in inspect(notebook, "worker_array")
    assert "Digs that deep." in notebook.run("%%spmd\nworker_function?").text


def test_a_busy_pool_is_not_waited_for(notebook):
    notebook.run("futures = [p.submit(time.sleep, 99) for _ in range(2)]")
    notebook.await_value("all(future.running() for future in futures)")
    began = time.monotonic()
    assert complete(notebook, "%%spmd\nworker_array.") == ["%%spmd\nworker_array."]
    assert "No free worker" in inspect(notebook, "%%spmd\nworker_array")
    assert time.monotonic() - began < 1.5  # each would wait 1 s for a worker that it had asked
    notebook.run("for future in futures: future.cancel()")
