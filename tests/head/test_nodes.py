"""The head's account of its nodes, with no clock and no sockets."""

import asyncio
import sys
from unittest.mock import AsyncMock, Mock

import pool
from pool._common.timeouts import SILENT_TICKS
from pool._head.lifecycle import Lifecycle
from pool._head.nodes import Nodes
from pool._schedulers import JobStatus


async def lose_a_worker_and_then_its_node(folder):
    job = Mock(refresh=AsyncMock(return_value=JobStatus("running")))
    job.request.folder, job.request.options.mpi = folder, False
    life = Lifecycle(folder / "head.log")
    nodes = Nodes(life, Mock(), job, Mock(engine_info={}), lambda: None)
    common = {"versions": [*sys.version_info[:2], pool.__version__], "workers_per_node": [1, 2]}
    for index, host in enumerate(["well", "silent"]):
        nodes.welcome(host.encode(), {"host": host, "node": index, **common})
    life.is_open = True
    well, silent = nodes.roster.nodes.values()
    death = {"state": "lost", "reason": "it crashed", "terminated": False}
    nodes.hear(silent, {"kind": "worker", "rank": 1, "facts": death})
    while not silent.gone:
        well.silent_ticks = 0
        nodes.tick()
        await asyncio.sleep(0)
        assert silent.silent_ticks <= SILENT_TICKS
    assert life.ending is None
    return nodes.roster.workers


def test_a_dead_worker_is_beyond_repair_once_its_node_falls_silent(tmp_path):
    workers = asyncio.run(lose_a_worker_and_then_its_node(tmp_path))
    assert [facts.get("beyond_repair") for facts in workers.values()] == [None, True, True]
    assert workers[1]["reason"] == "it crashed"
    assert "silent is unreachable" in workers[2]["reason"]
