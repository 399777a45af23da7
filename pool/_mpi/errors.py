"""What to say when the workers do not become one MPI job."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent

from pool._mpi.launchers import Launcher

Library = Mapping[str, str]

# Slurm cuts a rank's request at 1,024 bytes, which MPICH's UCX addresses can exceed.
PMI_REFUSAL = "mpi/pmi2: invalid client request"


def _both(launcher: Launcher, library: Library) -> str:
    place = f" ({library['file']})" if library["file"] else ""
    return f"  library:  {library['name']}{place}\n  launcher: {launcher}"


def _advice(launcher: Launcher, library: Library) -> str:
    own = Path(library["file"]).parent.with_name("bin") / "mpiexec" if library["file"] else None
    if own is not None and own.is_file() and not own.samefile(launcher.words[0]):
        return f"Use the library's own launcher: --mpi-launcher {shlex.quote(str(own))}"
    if launcher.kind == "srun":
        interface = "pmix" if library["vendor"] == "Open MPI" else "pmi2"
        return f'Try --mpi-launcher "srun --mpi={interface}"; `srun --mpi=list` has the choices.'
    return f"Name the mpiexec of {library['vendor']} with --mpi-launcher, or load it with --setup."


def _quoted(heading: str, output: str) -> str:
    return f"{heading}\n{indent(output.strip(), '    ')}\n" if output.strip() else ""


def separate_worlds(launcher: Launcher, library: Library, size: int, wanted: int) -> str:
    """Explain ranks that started as an MPI job of the wrong size."""
    found = (
        f"{wanted} separate MPI jobs of one rank" if size == 1 else f"an MPI job of {size} ranks"
    )
    return (
        f"the launcher does not match the MPI library: it started {found}, not one job of "
        f"{wanted}. No result would have been right.\n{_both(launcher, library)}\n"
        f"{_advice(launcher, library)}"
    )


def aborted(launcher: Launcher, library: Library, reason: str, output: str) -> str:
    """Explain a worker that ended while MPI was starting."""
    cause = "MPI did not start"
    advice = "Check the MPI variables in `env`, and in `setup`'s modules."
    if "PMI" in output:
        cause, advice = "the launcher does not match the MPI library", _advice(launcher, library)
    elif launcher.kind == "srun":
        advice += " If they are right, srun may not suit this library: try --mpi-launcher mpiexec."
    return (
        f"{cause}: a worker ended in MPI_Init ({reason}).\n{_both(launcher, library)}\n"
        f"{_quoted('It printed:', output)}{advice}"
    )


def launcher_exited(launcher: Launcher, code: int, output: str) -> str:
    """Explain a launcher that ended before the workers were ready."""
    return (
        f"the MPI launcher {launcher} exited with code {code} before the workers were ready.\n"
        f"{_quoted('It printed:', output)}Correct --mpi-launcher, or see %pool logs."
    )


def refused_by_slurm(launcher: Launcher, library: Library) -> str:
    """Explain ranks whose messages Slurm could not read."""
    return (
        f"Slurm could not read what the ranks sent it ({PMI_REFUSAL}).\n"
        f"{_both(launcher, library)}\n{_advice(launcher, library)}"
    )


def never_started(launcher: Launcher, library: Library, seconds: int) -> str:
    """Explain workers that were not ready in time."""
    if not library:
        return (
            f"the MPI launcher {launcher} has started no worker in {seconds} s. Try it by hand in "
            "a job, or name another with --mpi-launcher."
        )
    return (
        f"MPI has not connected the workers in {seconds} s.\n{_both(launcher, library)}\n"
        "It may have chosen a network that the hosts do not share. Name one in `env`, with "
        "UCX_NET_DEVICES, FI_TCP_IFACE or OMPI_MCA_btl_tcp_if_include."
    )


def no_library(error: BaseException) -> str:
    """Explain why mpi4py could not load an MPI library."""
    python = shlex.quote(sys.executable)
    if isinstance(error, ModuleNotFoundError) and error.name == "mpi4py":
        return f"--mpi needs mpi4py in the workers' Python. Run: {python} -m pip install mpi4py"
    return (
        f"mpi4py cannot load an MPI library.\n{_quoted('It says:', str(error))}Load the cluster's, "
        f'as in --setup "module load openmpi", or run: {python} -m pip install mpich'
    )


def no_threads(launcher: Launcher, library: Library) -> str:
    """Explain a library that lacks the support for threads that the pool needs."""
    return (
        f"this MPI does not grant MPI_THREAD_MULTIPLE, which spmd.send needs.\n"
        f"{_both(launcher, library)}\nLoad a build with threads (MVAPICH needs --env "
        "MV2_ENABLE_AFFINITY=0), or leave --mpi out."
    )
