"""The controller's overrides, on ipyparallel's real hub and scheduler.

If ipyparallel stopped calling one, nothing would fail at once: the head would only grow, or fail a
replacement's work. Each case runs in a process of its own, since a controller's threads never end.
"""

import asyncio
import subprocess
import sys

import pytest
import zmq
from jupyter_client.session import Session

from pool._ipyparallel.controller import Controller
from pool._transport.sockets import LOOPBACK, Keys, connect, is_readable, new_socket

KEYS, SESSION = Keys.generate(), Session(key=b"")


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def dial(port, identity):
    socket = new_socket(zmq.DEALER)
    socket.identity = identity.encode()
    connect(socket, KEYS, LOOPBACK, port)
    return socket


async def join(controller, identity):
    """Register as engine 0, and return the socket on which its tasks come."""
    tasks, hub = (dial(controller.engine_info[c], identity) for c in ("task", "registration"))
    SESSION.send(hub, "registration_request", {"uuid": identity, "id": 0})
    await until(lambda: is_readable(hub))
    controller.admit(identity)
    await until(lambda: identity.encode() in controller._schedulers[0].targets)
    return tasks


async def a_dead_engine_is_forgotten(controller):
    await join(controller, "first")
    controller.dismiss(0)
    await join(controller, "second")
    assert list(controller._schedulers[0].pending) == [b"second"]


async def a_death_does_not_fail_the_replacements_work(controller):
    hub = controller._hub
    await join(controller, "first")
    hub.registration_timeout = 0
    controller.dismiss(0)
    hub.queues[0] = ["work"]
    hub.pending.add("work")
    ran = asyncio.Event()
    hub.loop.call_later(0.01, ran.set)  # behind the hub's own timer
    await ran.wait()
    assert controller.is_busy


CASES = {
    case.__name__: case
    for case in (
        a_dead_engine_is_forgotten,
        a_death_does_not_fail_the_replacements_work,
    )
}


@pytest.mark.parametrize("case", CASES)
def test_the_controller(case):
    subprocess.run([sys.executable, "-P", __file__, case], check=True, timeout=60)


async def main(case):
    await CASES[case](Controller(KEYS, LOOPBACK))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
