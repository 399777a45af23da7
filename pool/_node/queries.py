"""Questions about a node that its supervisor answers, whatever its workers are doing."""

import contextlib
import socket
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import psutil

from pool._gpu import Assignment
from pool._gpu.runner import ProbeRequest, patience, run_probe
from pool._protocol.control import GetGpuFacts, GetUsage, GpuFacts, NodeReply, Usage

# Several onlookers share one reading.
_FRESH_SECONDS = 1.0
# CPU use is averaged since the last reading, unless that is older than this.
_STALE_SECONDS = 10.0
_FIRST_SAMPLE_SECONDS = 0.2
_GPU_SECONDS = 4.0
# A driver that hangs or crashes is left alone for this long.
_GPU_REST_SECONDS = 60.0


class QueriedWorker(NamedTuple):
    """What a query needs to know of a worker."""

    pid: int
    gpus: Assignment


class Queries:
    """Answers on a thread of its own, so that a slow answer never holds up the supervisor."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._woken, self._wake = socket.socketpair()
        self._replies: deque[NodeReply] = deque()
        self._usage: tuple[Any, ...] = ()
        self._read_at = -_STALE_SECONDS
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self._gpu_trouble = ""
        self._gpu_rest_ends = 0.0

    def fileno(self) -> int:
        """A descriptor that is readable when there are replies."""
        return self._woken.fileno()

    def ask(self, query: GetUsage | GetGpuFacts, workers: Mapping[int, QueriedWorker]) -> None:
        def answer() -> None:
            try:
                reply = self._answer(query, workers)
            except Exception as error:
                reply = NodeReply(error=f"{type(error).__name__}: {error}", **query.reply_fields())
            self._replies.append(reply)
            self._wake.send(b".")

        self._thread.submit(answer)

    def replies(self) -> Iterator[NodeReply]:
        self._woken.recv(4096)
        while self._replies:
            yield self._replies.popleft()

    def _answer(
        self, query: GetUsage | GetGpuFacts, workers: Mapping[int, QueriedWorker]
    ) -> NodeReply:
        if isinstance(query, GetGpuFacts):
            from pool._doctor.gpu.examine import describe_node

            facts = describe_node({rank: worker.gpus.env for rank, worker in workers.items()})
            return GpuFacts(facts, **query.reply_fields())
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            self._usage = self._processes(workers), self._gpus(workers), self._gpu_trouble
        return Usage(*self._usage, **query.reply_fields())

    def _processes(self, workers: Mapping[int, QueriedWorker]) -> dict[int, tuple[int, int]]:
        """By rank: percent of one core, and resident bytes. Programs that it started count too."""
        families = _families(workers)
        if time.monotonic() - self._read_at > _STALE_SECONDS:
            self._measure(families)
            time.sleep(_FIRST_SAMPLE_SECONDS)
        return self._measure(families)

    def _measure(self, families: Mapping[int, list[psutil.Process]]) -> dict[int, tuple[int, int]]:
        before, self._cpu_seconds = self._cpu_seconds, {}
        since, self._read_at = self._read_at, time.monotonic()
        usage = {}
        for rank, family in families.items():
            seconds, memory = 0.0, 0
            for process in family:
                with contextlib.suppress(psutil.Error):
                    times = process.cpu_times()
                    total = self._cpu_seconds[process] = times.user + times.system
                    seconds += total - before.get(process, total)
                    memory += process.memory_info().rss
            usage[rank] = round(100 * seconds / (self._read_at - since)), memory
        return usage

    def _gpus(self, workers: Mapping[int, QueriedWorker]) -> list[dict[str, Any]]:
        uuids = sorted({gpu.uuid for worker in workers.values() for gpu in worker.gpus.gpus})
        if not uuids or time.monotonic() < self._gpu_rest_ends:
            return []
        answer = run_probe(ProbeRequest("load", {"uuids": uuids}), patience(_GPU_SECONDS))
        self._gpu_trouble = answer.get("trouble", "")
        if self._gpu_trouble:
            self._gpu_rest_ends = time.monotonic() + _GPU_REST_SECONDS
        return list(answer.get("devices", []))


def _families(workers: Mapping[int, QueriedWorker]) -> dict[int, list[psutil.Process]]:
    """Each worker's process and its descendants, from one pass over the host's processes."""
    processes = {process.pid: process for process in psutil.process_iter(["ppid"])}
    children: dict[int, list[psutil.Process]] = {}
    for process in processes.values():
        children.setdefault(process.info["ppid"], []).append(process)
    families = {rank: [processes[w.pid]] for rank, w in workers.items() if w.pid in processes}
    for family in families.values():
        for member in family:  # it grows on the way
            family += children.pop(member.pid, [])
    return families
