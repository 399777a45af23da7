"""A pool's state, GPUs and stacks, put into words and tables."""

import time
from collections import defaultdict

from humanfriendly import format_timespan

from pool._client.connection import HeadConnection
from pool._common.frames import Frame, format_frames
from pool._common.ranks import format_ranks, group_ranks, name_ranks, plural, sentence
from pool._common.tables import Table, Text
from pool._transport.sockets import Message

_STACKS_SECONDS = 3


def time_left(state: Message) -> str:
    return str(format_timespan(max(0, round(state["job"]["ends"] - time.time())), max_units=2))


def progress(state: Message, size: int) -> str:
    job = state["job"]
    if job["id"] is None:
        return "Submitting the job"
    if state["state"] == "queued":
        return f"{job['title']} is {job['state']}" + (f": {job['reason']}" if job["reason"] else "")
    ready = sum(worker["state"] == "ready" for worker in state["workers"].values())
    return f"{job['title']} is running: {ready} of {plural(size, 'worker')} up"


def needs_repair(worker: Message) -> bool:
    """Whether the worker is lost or stopped, or its GPU has failed."""
    return worker["state"] in ("lost", "stopped") or "gpu_failure" in worker


def gpu_failure(worker: Message) -> str:
    """Empty unless the worker still runs, and its GPU has failed."""
    has_failed = worker["state"] == "ready" and "gpu_failure" in worker
    return f"its GPU has failed ({worker['gpu_failure']})" if has_failed else ""


def status_table(head: HeadConnection, size: int, remote: bool, stuck: list[int]) -> Table:
    state, name = head.state, head.record.name
    if ending := state["ending"]:
        return Table(f"Pool {name} is closed: {ending['reason']}")
    if state["state"] != "open":
        return Table(f"Pool {name} is not open yet. {progress(state, size)}.")
    workers = state["workers"]

    def row(rank: int) -> tuple[str, str, str]:
        worker = workers[rank]
        condition = ": ".join(filter(None, [worker["state"], worker["reason"]]))
        condition = gpu_failure(worker) or condition
        if rank in stuck:
            condition = "still running an earlier block"
        gpus = (
            f"{len(worker['gpus'])} of {worker['physical']}" if worker.get("physical") else "none"
        )
        return worker["host"], gpus, condition

    title = f"Pool {name}: {plural(size, 'worker')} "
    title += f"in {state['job']['title']}" if remote else "on this machine"
    if state["job"]["ends"]:
        title += f", {time_left(state)} left"
    rows = [[format_ranks(ranks), *cells] for cells, ranks in group_ranks(workers, row).items()]
    hurt = stuck or any(map(needs_repair, workers.values()))
    advice = "%pool repair replaces the workers that are not ready."
    if head.record.options.get("mpi"):
        advice = "%pool restart replaces all workers: MPI cannot take in new ones."
    alerts = [place for place, cells in enumerate(rows) if cells[-1] != "ready"] if hurt else []
    return Table(title, ["workers", "host", "GPUs", "state"], rows, advice if hurt else "", alerts)


def short_of_gpus(workers: dict[int, Message]) -> list[int]:
    # Workers that were each given their own share of a host's GPUs miss nothing.
    given: dict[str, set[str]] = defaultdict(set)
    for worker in workers.values():
        given[worker["host"]].update(gpu["uuid"] for gpu in worker.get("gpus", ()))
    return [r for r, own in workers.items() if len(given[own["host"]]) < own.get("physical", 0)]


def gpu_gap(workers: dict[int, Message]) -> str | None:
    def count(rank: int) -> tuple[int, int]:
        return len(workers[rank].get("gpus", ())), workers[rank].get("physical", 0)

    gaps = [
        f"{name_ranks(ranks)} can use {usable} of {'their' if len(ranks) > 1 else 'its'} host's "
        f"{plural(physical, 'GPU')}"
        for (usable, physical), ranks in group_ranks(short_of_gpus(workers), count).items()
    ]
    return f"{sentence('; '.join(gaps))}. %pool doctor says why." if gaps else None


def gpu_table(workers: dict[int, Message], own_count: int) -> Table:
    def row(rank: int) -> tuple[str, ...]:
        worker = workers[rank]
        if "gpus" not in worker:
            return worker["host"], "", worker["state"], ""
        names = [f"{gpu['name']} ({gpu['pci']})" for gpu in worker["gpus"]]
        usable = f"{len(names)} of {worker['physical']}"
        return worker["host"], usable, ", ".join(names[:1]) or "none", ", ".join(names[1:])

    rows = [[format_ranks(ranks), *cells] for cells, ranks in group_ranks(workers, row).items()]
    headers = ["workers", "host", "usable", "default GPU", "other GPUs"]
    if not any(cells[-1] for cells in rows):
        headers, rows = headers[:-1], [cells[:-1] for cells in rows]
    title = f"This process can use {plural(own_count, 'GPU')}."
    return Table(title, headers, rows, gpu_gap(workers) or "")


def stacks(head: HeadConnection, only: int | None = None) -> Text:
    workers = {rank: own for rank, own in head.state["workers"].items() if only in (None, rank)}
    asked = {rank for rank, worker in workers.items() if worker["state"] == "ready"}
    head.stacks = {}
    head.tell("stacks", ranks=sorted(asked))
    head.wait_until(lambda: asked <= head.stacks.keys(), _STACKS_SECONDS)

    def describe(rank: int) -> str:
        if rank not in asked:
            return ": ".join(filter(None, [workers[rank]["state"], workers[rank]["reason"]]))
        if not (found := head.stacks.get(rank)):
            return f"no answer from {workers[rank]['host']}"
        frames = [Frame(*frame) for frame in found]
        functions = {frame.function for frame in frames}
        if "run_users_code" in functions:
            return "\n".join(["running", *format_frames(frames)])
        if "next_request" in functions and not functions & {"do_apply", "do_execute"}:
            return "idle"
        return "\n".join(["busy", *format_frames(frames, whole=True)])

    groups = group_ranks(workers, describe)
    return Text(
        "\n".join(f"[{format_ranks(r)}] {text}" for text, r in groups.items()) or "No workers yet."
    )
