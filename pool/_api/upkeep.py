"""`Pool`'s methods for looking at the workers, and for replacing them."""

from typing import TYPE_CHECKING, Literal, overload

from pool._api.base import BasePool
from pool._api.listings import gpu_count
from pool._client import reports
from pool._client.blocks.failures import RESTART_MPI, lost_error
from pool._client.blocks.runner import STRAGGLER_SECONDS
from pool._common.errors import ConfigError, WorkerLostError
from pool._common.logs import read_logs
from pool._common.ranks import name_ranks, parse_ranks, sentence
from pool._common.tables import Table, Text
from pool._doctor import AnyReport, check_topic, examine

if TYPE_CHECKING:
    from pool._client.timeline import Timeline
    from pool._doctor.bench.results import Benchmark
    from pool._doctor.environment import EnvironmentReport
    from pool._doctor.gpu import Report
    from pool._doctor.network.report import NetworkReport

_REPLACEMENT_SECONDS = 300
_NEWS_SECONDS = 0.5


class UpkeepMethods(BasePool):
    def logs(self, rank: int | str | None = None, lines: int = 50) -> str:
        """The last lines of one worker's log, or of all the pool's logs. Works after closing."""
        if lines < 1:
            raise ConfigError(f"Ask for 1 or more lines of each log, not {lines}.")
        if rank is not None:
            rank, *others = parse_ranks(rank, self._workers_asked)
            if others:
                raise ConfigError("Name one worker's log, or none for all of them.")
        return Text(read_logs(self._head.record.folder, rank, lines) or "The logs are empty.")

    def stacks(self) -> str:
        """Where each worker is right now, even inside compiled code."""
        self._raise_if_ended()
        return reports.stacks(self._head)

    def gpus(self) -> Table:
        """Which GPUs each worker was given."""
        self.wait()
        return reports.gpu_table(self._head.state["workers"], gpu_count())

    @overload
    def doctor(self, topic: Literal["gpu"] = "gpu", *, deep: bool = False) -> "Report": ...
    @overload
    def doctor(self, topic: Literal["env"], target: str | None = None) -> "EnvironmentReport": ...
    @overload
    def doctor(self, topic: Literal["network"]) -> "NetworkReport": ...
    @overload
    def doctor(self, topic: str, target: str | None = None, *, deep: bool = False) -> AnyReport: ...
    def doctor(
        self, topic: str = "gpu", target: str | None = None, *, deep: bool = False
    ) -> AnyReport:
        """A report on the workers.

        "gpu" accounts for each GPU that a worker cannot use; `deep` also makes a CUDA context.
        "env" shows how the workers differ from the notebook, or tries the module or program
        `target` on each host. "network" shows what carries the workers' messages.
        """
        check_topic(topic, target, deep)
        return examine(self._worker_group(), topic, target, deep)

    def bench(self, largest: int | str = "4MiB") -> "Benchmark":
        """Time ping-pong and allreduce between the workers, for messages up to `largest` bytes."""
        from pool._doctor import network

        return network.bench(self._worker_group(), largest)

    def timeline(self) -> "Timeline":
        """When each rank computed, communicated and waited in the last block."""
        from pool._client import timeline as _timeline

        return _timeline.of_last_block(self._runner)

    def repair(self) -> list[int]:
        """Replace workers that are lost or stuck, or whose GPU has failed, and return their ranks.

        The rest keep their variables.
        """
        self.wait()
        self._head.wait_until(lambda: not self._stuck(), STRAGGLER_SECONDS)
        if any(facts.get("gpus") for facts in self._head.state["workers"].values()):
            # A task's error can come ahead of the news that its GPU has failed.
            self._head.wait_until(self._hurt, _NEWS_SECONDS)
        if self._options.mpi and (hurt := self._hurt()):
            raise ConfigError(f"{sentence(name_ranks(hurt))} cannot be repaired. {RESTART_MPI}")
        return self._replace(self._hurt())

    def restart(self) -> None:
        """Replace every worker, inside the same job. All variables on the workers are lost."""
        self.wait()
        self._replace(list(range(self.size)), afresh=True)

    def _replace(self, ranks: list[int], *, afresh: bool = False) -> list[int]:
        head, workers = self._head, self._runner.workers

        def failed() -> dict[int, str]:
            facts = {rank: workers.facts(rank) for rank in ranks}
            return {rank: own["reason"] for rank, own in facts.items() if own["state"] == "lost"}

        if self._options.mpi and any(workers.facts(rank).get("beyond_repair") for rank in ranks):
            raise lost_error(failed(), head.state["workers"])
        with self._runner.turn():
            head.ask("replace", ranks=ranks, afresh=afresh)
            settled = head.wait_until(
                lambda: all(workers.is_free(rank) or rank in failed() for rank in ranks),
                _REPLACEMENT_SECONDS,
            )
            self._raise_if_ended()
            if replaced := [rank for rank in ranks if workers.is_free(rank)]:
                for hook in self._after_replacement:
                    hook(replaced)
        if reasons := failed():
            raise lost_error(reasons, head.state["workers"])
        if not settled:
            late = dict.fromkeys(set(ranks) - set(replaced), "its replacement has not started")
            raise WorkerLostError(
                f"No replacement came for {name_ranks(late)}. See %pool logs.", late
            )
        return replaced
