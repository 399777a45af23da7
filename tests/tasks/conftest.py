import textwrap

import pytest

from tests.support import Cells


class Notebook(Cells):
    """Ordinary cells and %%parfor cells, against a namespace of its own."""

    def __init__(self, pool):
        super().__init__(pool)
        self.here("import os, time\nimport numpy as np\nfrom pool import spmd")

    def parfor(self, source, **options):
        self.pool.parfor(textwrap.dedent(source), self.namespace, **options)


@pytest.fixture
def notebook(p):
    return Notebook(p)
