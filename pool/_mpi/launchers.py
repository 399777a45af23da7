"""Finding an MPI launcher, and telling it to start ranks on the pool's nodes."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pool._common.errors import StartError
from pool._common.processes import run_child
from pool._schedulers.slurm.supervisors import STEP_FLAGS

_AGENT = "pool-rsh"
_VERSION_SECONDS = 60
# By what `--version` prints. Intel's comes first, being a kind of Hydra.
_KINDS = {
    "Intel(R) MPI": "intel",
    "HYDRA": "hydra",
    "Open MPI": "openmpi",
    "OpenRTE": "openmpi",
    "slurm": "srun",
}
# These make a process a rank of some job, which no process started from it may think it is.
_RANK_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL")
# With these, mpiexec would ask the scheduler for nodes that the supervisors already hold.
_SCHEDULER_PREFIXES = ("SLURM", "PBS_", "LSB_", "PE_", "SGE_", "NSLOTS")
_FOR_SRUN = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_MPI_TYPE")
# Open MPI 4 and 5 name the same settings differently.
_OPEN_MPI = {
    "OMPI_MCA_plm_rsh_agent": _AGENT,
    "PRTE_MCA_plm_ssh_agent": _AGENT,
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
    "OMPI_MCA_orte_leave_session_attached": "1",
    "PRTE_MCA_prte_leave_session_attached": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


class LaunchNode(NamedTuple):
    """A node on which the launcher is to start ranks."""

    name: str  # no two are the same, even on one host
    address: str
    workers: int
    folder: str


def is_rank_variable(name: str) -> bool:
    """Whether a variable tells a process its place in an MPI job."""
    return name.startswith(_RANK_PREFIXES) and not name.startswith("PMIX_MCA_")


def scheduler_variables() -> dict[str, str]:
    return {key: text for key, text in os.environ.items() if key.startswith(_SCHEDULER_PREFIXES)}


@dataclass(frozen=True)
class Launcher:
    """A program that starts MPI jobs, such as mpiexec or srun."""

    words: tuple[str, ...]
    kind: str  # hydra, intel, openmpi, srun or other
    version: str

    def __str__(self) -> str:
        return f"{shlex.join(self.words)} ({self.version})"

    def environment(self, folder: str) -> dict[str, str]:
        """Give the variables of the launcher and its daemons, on the node that has `folder`."""
        hidden = set() if self.kind == "other" else set(scheduler_variables())
        if self.kind == "srun":
            hidden -= set(_FOR_SRUN)
        kept = {k: v for k, v in os.environ.items() if k not in hidden and not is_rank_variable(k)}
        # Pinned, the ranks of two pools on one host would share the same cores.
        defaults = {"I_MPI_PIN": "0"} if self.kind == "intel" else {}
        path = os.pathsep.join([*os.get_exec_path(), str(Path(__file__).with_name("bin"))])
        own = {"PATH": path, "POOL_MPI_PYTHON": sys.executable, "POOL_MPI_FOLDER": folder}
        return defaults | kept | own | (_OPEN_MPI if self.kind == "openmpi" else {})

    def command(
        self, nodes: Sequence[LaunchNode], program: Sequence[str], variables: Mapping[str, str]
    ) -> list[str]:
        """Write the command to run on the first node.

        `variables` must be in its environment too.
        """
        hosts = ",".join(f"{node.name}:{node.workers}" for node in nodes)
        size = str(sum(node.workers for node in nodes))
        if len(nodes) == 1:
            hosts = f"localhost:{size}"
        if self.kind == "srun":
            flags = _srun_flags(nodes)
        elif self.kind == "openmpi":
            flags = ["--host", hosts, "--map-by", "slot", "--bind-to", "none"]
            flags += [word for name in variables for word in ("-x", name)]
        elif self.kind == "other" or len(nodes) == 1:
            flags = []
        else:
            way = "-bootstrap" if self.kind == "intel" else "-launcher"
            flags = [way, "rsh", f"{way}-exec", _AGENT, "-localhost", nodes[0].address]
            flags += ["-machinefile", _write_hosts(nodes[0].folder, hosts.split(","))]
            # Each rank has its own node's environment: its GPUs and its TMPDIR, for one.
            flags += ["-genvnone"]
            flags += [word for pair in variables.items() for word in ("-genv", *pair)]
        return [*self.words, *flags, "-n", size, *program]


def _write_hosts(folder: str, lines: Sequence[str]) -> str:
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
        file.write("".join(f"{line}\n" for line in lines))
    return file.name


def _srun_flags(nodes: Sequence[LaunchNode]) -> list[str]:
    gpus = os.environ.get(STEP_FLAGS, "").split()
    if any(flag.startswith("--gpus=") for flag in gpus):
        raise StartError(
            "srun cannot start one MPI job on nodes that were granted different numbers of GPUs. "
            "Use --mpi-launcher mpiexec, or as many workers on each node."
        )
    return [
        *("--overlap", "--whole", "--overcommit", "--mem=0", "--cpu-bind=none", "--export=ALL"),
        *("--kill-on-bad-exit=1", *_srun_layout(nodes), *gpus),
    ]


def _srun_layout(nodes: Sequence[LaunchNode]) -> list[str]:
    """Write srun's flags that place the ranks.

    An arbitrary layout is the last resort: PMI-2 then tells each rank that it is alone.
    """
    counts = [node.workers for node in nodes]
    if counts == sorted(counts, reverse=True) and counts[0] - counts[-1] <= 1:
        hosts = _write_hosts(nodes[0].folder, [node.name for node in nodes])
        return ["--distribution=block,NoPack", f"--nodes={len(nodes)}", f"--nodelist={hosts}"]
    hosts = _write_hosts(nodes[0].folder, [n.name for n in nodes for _ in range(n.workers)])
    return ["--distribution=arbitrary", f"--nodelist={hosts}"]


def find_launcher(wanted: Sequence[str]) -> Launcher:
    """Find the launcher that is wanted, or else the likeliest to match mpi4py's library."""
    # An MPI from pip or conda lies beside its Python, which may not be on the PATH.
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    in_slurm = "SLURM_JOB_ID" in os.environ
    names = wanted[:1] or ["mpiexec", "mpirun", *["srun"] * in_slurm]
    if os.path.basename(names[0]) == "srun" and not in_slurm:
        raise StartError("srun starts MPI ranks only in a Slurm pool. Use --mpi-launcher mpiexec.")
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    if found is None and wanted:
        raise StartError(
            f"The MPI launcher {wanted[0]!r} was not found. Give its full path to --mpi-launcher, "
            "or load its module with --setup."
        )
    if found is None:
        raise StartError(
            "--mpi needs an MPI library and its mpiexec, and there is none. Load the cluster's, as "
            'in --setup "module load openmpi", or run: pip install mpi4py mpich'
        )
    return _identify((os.path.abspath(found), *wanted[1:]))


def _identify(words: tuple[str, ...]) -> Launcher:
    try:
        result = run_child([words[0], "--version"], _VERSION_SECONDS, merged=True)
        if result.code is None:
            raise TimeoutError(f"it gave no answer in {_VERSION_SECONDS} s")
        answer = result.output.strip()
    except OSError as error:
        raise StartError(
            f"The MPI launcher {words[0]} does not run ({error}). Name another with --mpi-launcher."
        ) from None
    kind = next((kind for sign, kind in _KINDS.items() if sign in answer), "other")
    lines = [" ".join(line.split()) for line in answer.splitlines()] or ["no version"]
    hydra = "MPICH's Hydra " + "".join(lines[1:2]).removeprefix("Version: ")
    return Launcher(words, kind, hydra if kind == "hydra" else lines[0][:200])
