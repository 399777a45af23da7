"""The real MPI libraries that tests/testbed/prepare-mpi.sh installs."""

import socket
from pathlib import Path

import pytest

_ENVIRONMENTS = Path(__file__).parents[2] / ".venv-mpi"


def program(library, name):
    # mpiexec listens on every interface.
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.fail("MPI tests need a private network. Run `make test-cluster` as root.")
    return str(_ENVIRONMENTS / library / "bin" / name)


def options_for(library):
    return {"mpi": True, "python": program(library, "python")}
