import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

import pool
from tests.support import Cells, Kernel, descendants, is_running, until
from tests.wine import desktop_runner

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts its background jobs with Ctrl-C ignored, and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if "slurm" in item.fixturenames:
        item.add_marker("slurm")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """A pool takes seconds to open, so tests that can share one run together."""
    order = ("p", "gpu_pool", "shared_pool")
    items.sort(key=lambda item: [name not in item.fixturenames for name in order])


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POOL_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        patch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
        patch.setenv("JUPYTER_PATH", os.path.join(sys.prefix, "share", "jupyter"))
        yield
        close_current()


@pytest.fixture(autouse=True)
def lasting_timeout():
    """Hypothesis takes a timeout for a failure, and would replay a hang with no limit at all."""
    left, _ = signal.getitimer(signal.ITIMER_REAL)
    signal.setitimer(signal.ITIMER_REAL, left, 30)


def close_current():
    if (last := pool.current(closed=True)) is not None:
        last.close()


@pytest.fixture
def shared_pool():
    """`shared_pool(n)` is a local pool that the next test gets too, if it is still whole."""

    def get(workers, **options):
        wanted = (workers, options)
        found = pool.current()
        if found is None or found.state != "open" or getattr(found, "shared_as", None) != wanted:
            close_current()
            found = pool.open("local", workers, **options)
            found.shared_as = wanted
        return found

    return get


@pytest.fixture
def p(shared_pool):
    return shared_pool(4)


@pytest.fixture
def cells(p):
    """Runs `%%spmd` cells on four workers, against a namespace of its own."""
    made = Cells(p)
    yield made
    made.clear()


@pytest.fixture
def no_pool():
    """For tests that open their own. Fails the test if a process is left at the end."""
    close_current()
    before = descendants()
    yield
    started = descendants() - before
    close_current()
    until(lambda: not any(map(is_running, started)), "the pool's processes to end")


@pytest.fixture
def kernel(tmp_path):
    """A real IPython kernel with the extension loaded."""
    with Kernel(tmp_path) as started:
        started.run("%load_ext pool")
        yield started


@pytest.fixture(scope="module")
def wine():
    with desktop_runner() as run:
        yield run
