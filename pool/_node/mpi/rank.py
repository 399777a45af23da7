"""`python -m pool._node.mpi.rank GENERATION COUNT:FOLDER...`: the launcher starts one per rank.

It joins its node's supervisor and forks the worker, which inherits its place in the MPI job. It
stays as the worker's parent. So the supervisor learns why a worker died, and the launcher does not
end the other workers, whose variables can still be read.
"""

import os
import sys

from pool._node.mpi import node_socket

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID")


def main(generation: str, *nodes: str) -> None:
    named = [os.environ[name] for name in _RANK_VARIABLES if name in os.environ]
    if not named:
        sys.exit(
            f"The launcher set none of {', '.join(_RANK_VARIABLES)}, so it is no MPI launcher."
        )
    rank = int(named[0])
    counts_and_folders = (node.split(":", 1) for node in nodes)
    folders = [folder for count, folder in counts_and_folders for _ in range(int(count))]

    from pool._node.forker import Parent
    from pool._worker.main import preload

    preload()
    try:
        link = node_socket.enter(folders[rank], "rank", int(generation), rank)
    except (OSError, IndexError) as error:
        sys.exit(f"The launcher put rank {rank} on a host that the pool did not ask for ({error}).")
    Parent(link).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
