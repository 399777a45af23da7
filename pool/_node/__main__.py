"""`python -m pool._node TICKET`: be this node's supervisor. A TICKET of - is a line of stdin."""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pool._common.logs import start_logging
from pool._common.machine import HASH_SEED, THREAD_VARIABLES
from pool._config import from_plain
from pool._gpu import inventory
from pool._state.release import pin_release


def _parts(*, mpi: bool) -> tuple[Any, Any]:
    """The supervisor's class, and that of its `Starter`."""
    from pool._node.supervisor import Supervisor

    if sys.platform == "win32":
        from pool._node.spawner import Spawner

        return Supervisor, Spawner
    if mpi:
        from pool._node.mpi.starter import MpiStarter
        from pool._node.mpi.supervisor import MpiSupervisor

        return MpiSupervisor, MpiStarter
    from pool._node.forker import Forker

    return Supervisor, Forker


def main(ticket_path: str) -> None:
    start_logging()
    try:
        ticket = json.loads(
            sys.stdin.readline() if ticket_path == "-" else Path(ticket_path).read_text()
        )
    except OSError as error:
        sys.exit(
            f"This node cannot read {ticket_path}: {error.strerror}. In the notebook's "
            "environment, set POOL_STATE_DIR to a folder that the compute nodes share."
        )
    if ticket.get("keep"):
        pin_release()
    options = from_plain(ticket["options"])
    for name, value in options.env.items() if options.wrapper else ():
        os.environ.setdefault(name, value)  # the wrapper may have cleaned them away
    # Before NumPy loads: left alone, every worker would start a thread for every core.
    threads = options.env.get("OMP_NUM_THREADS", str(options.cores_per_worker))
    for name in THREAD_VARIABLES:
        os.environ[name] = options.env.get(name, threads)

    with ThreadPoolExecutor(1) as background:
        gpus = background.submit(inventory)
        from pool._worker.main import preload

        supervisor, make_starter = _parts(mpi=options.mpi)
        if sys.platform != "win32" and not options.mpi:
            preload()
    folder = tempfile.mkdtemp(prefix="pool-")
    starter = make_starter(folder)
    try:
        supervisor(ticket, options, gpus.result(), starter, folder).run()
    finally:
        starter.close()


def _hash_as_other_nodes_do() -> None:
    """Or a set of strings would have another order on each node."""
    if not os.environ.get(HASH_SEED, "").isdigit():
        os.environ[HASH_SEED] = "0"
        if sys.platform != "win32":  # there, workers are not forked from this process
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


if __name__ == "__main__":
    _hash_as_other_nodes_do()
    main(sys.argv[1])
    os._exit(0)
