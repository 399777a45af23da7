import pytest

from tests.schedulers.jobs import job_starter


@pytest.fixture(autouse=True)
def no_profiles(tmp_path_factory, monkeypatch):
    empty = tmp_path_factory.mktemp("config") / "pool.toml"
    empty.touch()
    monkeypatch.setenv("POOL_CONFIG", str(empty))


@pytest.fixture
def start(tmp_path):
    with job_starter(tmp_path) as start:
        yield start
