import pytest

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


def test_a_local_pool_on_windows(wine):
    printed = wine("winpy", "-m", "tests.cluster.windows_pool")
    assert "é from a worker" in printed
    assert printed.strip().endswith("nothing is left")
