import pytest

from tests.cluster.conftest import slurm  # noqa: F401
from tests.mpi.libraries import options_for


@pytest.fixture(scope="module", params=["mpich", "openmpi"])
def library(request):
    return request.param


@pytest.fixture
def p(shared_pool, library):
    return shared_pool(4, **options_for(library))
