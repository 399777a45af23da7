import textwrap

import pytest


class Notebook:
    """Ordinary cells and %%parfor cells, against a namespace of its own."""

    def __init__(self, pool):
        self.pool = pool
        self.namespace = {"__name__": "__main__"}
        self.here("import os, time\nimport numpy as np\nfrom pool import spmd")

    def here(self, source):
        exec(textwrap.dedent(source), self.namespace)

    def parfor(self, source, **options):
        self.pool.parfor(textwrap.dedent(source), self.namespace, **options)

    def __getitem__(self, name):
        return self.namespace[name]

    def __setitem__(self, name, value):
        self.namespace[name] = value


@pytest.fixture
def notebook(p):
    return Notebook(p)
