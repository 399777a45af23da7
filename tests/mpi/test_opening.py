"""Launchers and libraries that do and do not belong together."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import pool
from pool import spmd
from tests.mpi.libraries import options_for, program
from tests.support import descendants, is_running, until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("no_pool")]

NAMES = {"mpich": "MPICH", "openmpi": "Open MPI", "intel": "Intel"}


def open_with(library, launcher, **options):
    words = shlex.quote(program(launcher, "mpiexec"))
    return pool.open("local", 2, mpi_launcher=words, **options_for(library), **options)


@pytest.mark.parametrize(
    ("launcher", "library", "sign"),
    [
        ("mpich", "openmpi", "2 separate MPI jobs of one rank"),
        ("intel", "openmpi", "2 separate MPI jobs of one rank"),
        ("openmpi", "intel", "2 separate MPI jobs of one rank"),
        ("openmpi", "mpich", "unsupported PMI version"),
    ],
)
def test_a_mismatch_is_refused_with_both_names_and_the_right_launcher(launcher, library, sign):
    with pytest.raises(pool.StartError, match="does not match the MPI library") as caught:
        open_with(library, launcher)
    text = str(caught.value)
    assert sign in text
    assert re.search(f"library: +{NAMES[library]}", text)
    assert re.search(rf"launcher: .*\({NAMES[launcher]}", text)
    assert f"--mpi-launcher {shlex.quote(program(library, 'mpiexec'))}" in text


@pytest.mark.parametrize(("launcher", "library"), [("mpich", "intel"), ("intel", "mpich")])
def test_different_names_alone_are_no_fault_and_no_shared_memory_is_left(launcher, library):
    def look():
        maps = psutil.Process().memory_maps()
        return spmd.comm.allreduce(1), [m.path for m in maps if m.path.startswith("/dev/shm/")]

    with open_with(library, launcher) as p:
        size, files = p.spmd(look)[0]
    assert size == 2
    assert files and not [file for file in files if os.path.exists(file)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mpi_launcher": "no-such-mpiexec"}, "'no-such-mpiexec' was not found"),
        ({"mpi_launcher": "mpiexec --no-such-flag"}, "(?s)exited with code.*no-such-flag"),
        ({"mpi_launcher": "srun"}, "only in a Slurm pool"),
        ({"env": {"MPI4PY_LIBMPI": "/no/libmpi.so"}}, "(?s)cannot load an MPI library.*/no/lib"),
        (
            {"env": {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "verbs"}},
            "(?s)MPI did not start.*getinfo",
        ),
    ],
)
def test_what_is_missing_is_named(options, message):
    with pytest.raises(pool.StartError, match=message):
        pool.open("local", 2, **options_for("mpich"), **options)


def test_without_mpi4py_the_error_says_how_to_get_it(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ModuleNotFoundError(name='mpi4py')")
    with pytest.raises(pool.StartError, match="-m pip install mpi4py"):
        pool.open("local", 1, env={"PYTHONPATH": str(tmp_path)}, **options_for("mpich"))


def test_everything_else_works_too_and_a_killed_supervisor_leaves_nothing():
    before = descendants()
    p = pool.open("local", 2, **options_for("openmpi"))
    assert p.map(abs, [-1, -2]) == [1, 2]
    assert p.distribute(np.arange(10), device="cpu").sum().compute() == 45
    # A program that a worker starts is no rank of the pool's job.
    command = ["-c", "from mpi4py import MPI; print(MPI.COMM_WORLD.size)"]
    ask = lambda: __import__("subprocess").check_output([sys.executable, *command])  # noqa: E731
    assert p.spmd(ask, workers=1)[0] == b"1\n"
    started = descendants() - before
    (agent_folder,) = {
        own.environ()["POOL_MPI_FOLDER"]
        for own in started
        if "pool._node.mpi.rank" in own.cmdline()
    }
    os.kill(int(p.job.id), signal.SIGKILL)
    until(lambda: not any(map(is_running, started)), "the pool's processes to end", 20)
    assert not Path(agent_folder).exists()


def test_ranks_that_slurm_has_refused_are_not_waited_for(tmp_path):
    """Slurm's own refusal comes only now and then, so a launcher repeats its words."""
    launcher, mpiexec = tmp_path / "mpiexec", program("mpich", "mpiexec")
    launcher.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec {mpiexec} --version\n'
        "echo 'slurmstepd-node1: error: mpi/pmi2: invalid client request'\n"
        f'exec {mpiexec} "$@" : -n 1 sleep 300\n'  # a rank that never joins
    )
    launcher.chmod(0o755)
    with pytest.raises(
        pool.StartError, match=f"(?s)Slurm could not read.*--mpi-launcher {mpiexec}"
    ):
        pool.open("local", 1, mpi_launcher=str(launcher), **options_for("mpich"))
