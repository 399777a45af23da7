"""Which workers the head gives tasks to."""

import pytest

from pool._head.tasks import Tasks
from pool._protocol.control import Submit, TaskOrder, WorkerInfo, WorkerState


@pytest.mark.parametrize(
    "before",
    [
        None,
        WorkerInfo("node", WorkerState.STARTING),
        WorkerInfo("node", WorkerState.READY, identity="replaced"),
        WorkerInfo("node", WorkerState.READY, identity="new", is_silent=True),
    ],
    ids=["absent", "starting", "replaced", "silent"],
)
def test_a_worker_gets_no_task_until_the_owner_has_heard_of_it(before):
    workers, sent, told = {0: before} if before else {}, [], []
    tasks = Tasks(workers, sent.append, told.extend)
    tasks.workers_changed()

    workers[0] = WorkerInfo("node", WorkerState.READY, identity="new")
    tasks.obey(Submit([TaskOrder(7, b"request", [], None, False, 1, "")]))
    assert sent == told == []

    tasks.workers_changed()
    assert [message.requests for message in sent] == [[({0: "new"}, b"request")]]
    assert told == [(0, "started", 7)]
