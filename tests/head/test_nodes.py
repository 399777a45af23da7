"""The head's account of its nodes, with no clock and no sockets."""

import asyncio
from unittest.mock import AsyncMock, Mock

from pool._common.timeouts import TICK_SECONDS
from pool._config import Options
from pool._head.lifecycle import Lifecycle
from pool._head.nodes import Nodes
from pool._protocol.control import WorkerState
from pool._protocol.messages import PROTOCOL
from pool._protocol.node import Join, WorkerChanged
from pool._schedulers import JobStatus
from pool._state.release import own_release


async def lose_a_worker_and_then_its_node(folder):
    job = Mock(number=0, ranks=[0, 1, 2], refresh=AsyncMock(return_value=JobStatus("running")))
    fleet = Mock(first=job, options=Options(patience=60), numbered=lambda number: job)
    job.request.folder = folder
    life = Lifecycle(folder / "head.log")
    nodes = Nodes(life, Mock(), fleet, Mock(engine_info={}), lambda: None)
    release = own_release(with_source=False)
    for index, host in enumerate(["well", "silent"]):
        join = Join(PROTOCOL, release.version, release.python, host, index, [1, 2])
        nodes.admit(host.encode(), join)
    life.is_open = True
    well, silent = nodes.roster.nodes.values()
    nodes.receive(silent, WorkerChanged(1, WorkerState.LOST, "it crashed"))
    while not silent.gone:
        well.silent_ticks = 0
        nodes.tick()
        await asyncio.sleep(0)
        assert silent.silent_ticks <= 60 / TICK_SECONDS
    assert life.ending is None
    return nodes.roster.workers


def test_a_dead_worker_is_beyond_repair_once_its_node_falls_silent(tmp_path):
    workers = asyncio.run(lose_a_worker_and_then_its_node(tmp_path))
    assert [worker.beyond_repair for worker in workers.values()] == [False, True, True]
    assert workers[1].reason == "it crashed"
    assert "silent is unreachable: it has been silent for 60 s" in workers[2].reason
