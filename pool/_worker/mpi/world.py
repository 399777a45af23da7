"""Starting MPI in a worker, and checking that all workers are in one world."""

import importlib
import os
import re
import shlex
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pool._common.errors import StartError
from pool._mpi import errors
from pool._mpi.launchers import Launcher, LaunchNode, is_rank_variable
from pool._schedulers.sizing import usable_cores


class Launch(NamedTuple):
    """How the pool's MPI job was started."""

    launcher: Launcher
    nodes: tuple[LaunchNode, ...]
    hidden: dict[str, str]  # the scheduler's variables, which the launcher was not to see


def load_library() -> tuple[Any, dict[str, str]]:
    """mpi4py's `MPI`, ready to be started, and facts about the library."""
    try:
        import mpi4py

        mpi4py.rc.initialize = mpi4py.rc.finalize = False
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI execution")  # judged below
            mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise StartError(errors.no_library(error)) from None
    library = describe_library(mpi)
    # From pip or conda, Intel MPI finds no network unless its environment was activated.
    if library["file"] and (providers := Path(library["file"]).with_name("libfabric")).is_dir():
        guess = str(providers.parent)  # mpi4py's
        if os.environ.get("FI_PROVIDER_PATH", guess) == guess:
            os.environ["FI_PROVIDER_PATH"] = str(providers)
    return mpi, library


def join_world(launch: Launch, rank: int, announce: Callable[[dict[str, str]], None]) -> Any:
    """Start MPI, and return facts about the library.

    They are announced first: MPI_Init can end the process.
    """
    launcher = launch.launcher
    mpi, library = load_library()
    announce(library)
    _yield_if_crowded(launch, rank)
    threads = mpi.Init_thread(mpi.THREAD_MULTIPLE)
    world, wanted = mpi.COMM_WORLD, sum(node.workers for node in launch.nodes)
    if (world.rank, world.size) != (rank, wanted):
        raise StartError(errors.separate_worlds(launcher, library, world.size, wanted))
    if threads < mpi.THREAD_MULTIPLE:
        raise StartError(errors.no_threads(launcher, library))
    for communicator in (world, mpi.COMM_SELF):
        communicator.Set_errhandler(mpi.ERRORS_RETURN)
    world.Barrier()
    _keep_running(mpi)
    # Only MPI_Finalize would remove these, and a worker that is killed never calls it.
    for file in _mapped_files():
        if file.startswith(("/dev/shm/mpich_shm_", "/dev/shm/Intel_MPI_")):
            Path(file).unlink(missing_ok=True)
    for name in filter(is_rank_variable, list(os.environ)):
        del os.environ[name]
    os.environ.update(launch.hidden)
    return library | {
        "launcher": shlex.join(launcher.words),
        "launcher_kind": launcher.kind,
        "launcher_version": launcher.version,
    }


def _keep_running(mpi: Any) -> None:
    """Make `Init` and `Finalize` do nothing.

    Code from an MPI script starts and ends MPI itself, and either would kill the worker.
    """
    mpi.Init = mpi.Finalize = lambda: None
    mpi.Init_thread = lambda required=None: mpi.Query_thread()


def _yield_if_crowded(launch: Launch, rank: int) -> None:
    neighbours = [node.workers for node in launch.nodes for _ in range(node.workers)][rank]
    if neighbours > usable_cores():  # a rank that spins would keep the awaited one off its core
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")


def _mapped_files() -> list[str]:
    if sys.platform != "linux":
        return []
    return [mapping.path for mapping in psutil.Process().memory_maps()]


def describe_library(mpi: Any) -> dict[str, str]:
    """Give the vendor, version and file of the library that mpi4py loaded."""
    vendor, numbers = mpi.get_vendor()
    files = _mapped_files()
    return {
        "vendor": vendor,
        "name": f"{vendor} {'.'.join(map(str, numbers))}",
        "library": mpi.Get_library_version().strip("\0\n "),
        "file": next((file for file in files if re.search(r"/libmpi(ch|_\w+)?\.so", file)), ""),
    }
