"""The three doctors, `gpu`, `environment` and `network`, and `bench`, which is `%pool bench`.

Each doctor collects facts, mostly on the workers. In the client, its `rules` turn the facts into
findings (`finding.py`), which it arranges into sections (`report.py`). A doctor is imported only
when it is asked.
"""

from typing import TYPE_CHECKING, Literal, TypeAlias, overload

from pool._common.errors import ConfigError

if TYPE_CHECKING:
    from pool._client.worker_group import WorkerGroup
    from pool._doctor.environment import EnvironmentReport
    from pool._doctor.gpu import Report
    from pool._doctor.network.report import NetworkReport

AnyReport: TypeAlias = "Report | EnvironmentReport | NetworkReport"


def check_topic(topic: str, target: str | None = None, deep: bool = False) -> None:
    """Raise ConfigError unless the topic exists, and takes these arguments."""
    if topic not in ("gpu", "env", "network"):
        raise ConfigError(
            f"The doctor has no topic {topic!r}. It has: gpu, env, network. To try a module or "
            "program, put `env` before its name."
        )
    if target is not None and topic != "env":
        raise ConfigError(f"Only `doctor env` takes a module or program, such as {target!r}.")
    if deep and topic != "gpu":
        raise ConfigError("Only `doctor gpu` has a deep check.")


@overload
def doctor(topic: Literal["gpu"] = "gpu", *, deep: bool = False) -> "Report": ...
@overload
def doctor(topic: Literal["env"], target: str | None = None) -> "EnvironmentReport": ...
@overload
def doctor(topic: Literal["network"]) -> "NetworkReport": ...
@overload
def doctor(topic: str, target: str | None = None, *, deep: bool = False) -> AnyReport: ...
def doctor(topic: str = "gpu", target: str | None = None, *, deep: bool = False) -> AnyReport:
    """Report on the calling process, as `Pool.doctor` does on the workers.

    `topic` is "gpu", "env" or "network". The report has `ok` and `to_dict()`.
    """
    check_topic(topic, target, deep)
    return examine(None, topic, target, deep)


def examine(
    group: "WorkerGroup | None", topic: str, target: str | None = None, deep: bool = False
) -> AnyReport:
    """Run one doctor on a pool's workers, or with no group on the calling process."""
    if topic == "env":
        from pool._doctor import environment as env

        return env.examine_pool(group, target) if group else env.examine_here(target)
    if topic == "network":
        from pool._doctor import network

        return network.examine_pool(group) if group else network.examine_here()
    from pool._doctor import gpu

    return gpu.examine_pool(group, deep) if group else gpu.examine_here(deep)
