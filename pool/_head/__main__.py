"""`python -m pool._head NAME`: run the recorded pool. Prints its port and its pid."""

import os
import signal
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import psutil
import zmq

from pool._common.logs import start_logging
from pool._schedulers import get_scheduler
from pool._state.jobs import cancel_jobs, job_request, write_ticket
from pool._state.pools import read_record
from pool._state.release import pin_release
from pool._transport.sockets import Keys, allow_many_files, listen, new_socket, use_ports
from pool._version import __version__


class _ThreadPerCall(ThreadPoolExecutor):
    """For `asyncio.to_thread`, whose own executor keeps as many threads as were ever busy."""

    def __init__(self) -> None:
        super().__init__()
        self._running: set[Future[Any]] = set()

    def submit(self, *call: Any, **keywords: Any) -> Future[Any]:
        self._running.add(future := (once := ThreadPoolExecutor(1)).submit(*call, **keywords))
        future.add_done_callback(self._running.discard)
        once.shutdown(wait=False)
        return future

    def shutdown(self, *_: object, **__: object) -> None:
        wait(self._running.copy())


def main(name: str) -> None:
    # Until the head takes signals over, this one must still get the job cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    owner = psutil.Process(int(sys.stdin.readline()))
    start_logging()
    allow_many_files()
    record = read_record(name)
    if record.opened_by.version != __version__:
        sys.exit(
            f"jupyter-pool {__version__} was installed while this notebook or script was running "
            f"{record.opened_by.version}. Restart its kernel, and open the pool again."
        )
    if record.keep:
        pin_release()
    socket = new_socket(zmq.ROUTER)
    socket.router_mandatory = socket.router_handover = True  # a far client comes back as itself
    use_ports(record.options.get("ports", ()))
    record.pid, record.port = os.getpid(), listen(socket, Keys(*record.keys), record.listen)
    record.save()
    write_ticket(record, 0, request := job_request(record))
    scheduler = get_scheduler(request.options.scheduler)

    def submit() -> str:
        record.jobs.append(scheduler.submit(request))
        record.save()
        return record.jobs[-1]

    print(f"\nport {record.port} {record.pid}", flush=True)
    os.dup2(2, 1)  # nobody reads the pipe any more
    # The job is submitted first, so that it starts while this process imports ipyparallel.
    submission = ThreadPoolExecutor(1).submit(submit)
    try:
        import asyncio

        from pool._head.server import run_pool

        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.get_loop().set_default_executor(_ThreadPerCall())
            runner.run(run_pool(record, socket, owner, submission))
    finally:
        if not record.closed and submission.exception() is None:
            cancel_jobs(record)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)  # the relay threads never end
