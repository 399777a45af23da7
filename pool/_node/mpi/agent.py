"""`pool-rsh HOST COMMAND...`: run mpiexec's daemon on another node, through its supervisor.

So MPI needs no ssh and no support for the scheduler, and its ranks have the supervisor's GPUs,
limits and `setup`. The daemon ends when this process does.
"""

import os
import sys

from pool._node.mpi import node_socket


def main(words: list[str]) -> int:
    while words[0].startswith("-"):  # meant for ssh
        del words[0]
    host, *command = words
    with node_socket.enter(os.environ["POOL_MPI_FOLDER"], "run", host, " ".join(command)) as link:
        try:
            code, output = node_socket.hear(link)
        except EOFError:
            return 1
    print(output, end="", file=sys.stderr)
    return int(code)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
