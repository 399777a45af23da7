"""How many workers fit: on the nodes that are free now, or in the surrounding allocation."""

import os
import re
from typing import NamedTuple

from pool._common.errors import SchedulerError
from pool._config.options import Options
from pool._config.values import MEBIBYTE
from pool._schedulers.commands import UnreadableError, reading
from pool._schedulers.slurm import client

# ~ and # mark nodes that are powered down or starting. A planned one, also marked -, is promised
# to a waiting job but takes others until then. Other marks mean trouble.
_HAS_ROOM = r"(idle|mixed|planned)[~#-]*"


class SlurmNode(NamedTuple):
    """The CPUs, memory and GPUs that can be had on one node."""

    name: str
    cpus: int
    memory: int | None  # bytes; None where Slurm does not share out memory
    gpus: int

    def room(self, options: Options) -> int:
        if self.gpus < (options.gpus_per_node or 0):
            return 0
        limits = [self.cpus // options.cores_per_worker]
        if options.memory_per_worker and self.memory is not None:
            limits.append(self.memory // options.memory_per_worker)
        if options.gpus_per_worker:
            limits.append((options.gpus_per_node or self.gpus) // options.gpus_per_worker)
        return min(limits)


class Allocation(NamedTuple):
    """A running job, and its share of each node."""

    job_id: str
    queue: str
    account: str
    nodes: list[SlurmNode]
    gpu_model: str | None = None  # if all its GPUs are of one


def free_nodes(options: Options, cluster: str | None) -> list[SlurmNode]:
    """What is unallocated on each working node of the partition."""
    queue, model = options.queue or os.environ.get("SBATCH_PARTITION"), options.gpu_model
    fields = client.columns(
        "NodeList", "Partition", "StateLong", "CPUsState", "Memory", "AllocMem", "Gres", "GresUsed"
    )
    listing = client.run("sinfo", "--Node", "--all", "--noheader", fields, cluster=cluster)
    rows, nodes = client.rows(listing, 8), {}
    if not rows and not client.is_blank(listing):
        raise UnreadableError("sinfo", listing)
    for row in rows:
        name, partition, state, cpus, memory, used_memory, gres, used_gres = row
        wanted = partition.rstrip("*") in queue.split(",") if queue else partition.endswith("*")
        if wanted and re.fullmatch(_HAS_ROOM, state):
            with reading("sinfo", "|".join(row)):
                nodes[name] = SlurmNode(
                    name,
                    cpus=int(cpus.split("/")[1]),
                    memory=(int(memory) - int(used_memory)) * MEBIBYTE,
                    gpus=client.count_gpus(gres, model) - client.count_gpus(used_gres, model),
                )
    return list(nodes.values())


def has_nodes_out_of_service(queue: str, cluster: str | None) -> bool:
    """Whether some of the partition's nodes are down, drained or in a like state."""
    flags = ("--noheader", f"--partition={queue}", "--format=%F")  # allocated/idle/other/total
    listing = client.run("sinfo", *flags, cluster=cluster)
    if not (others := re.findall(r"(?m)^\s*\d+/\d+/(\d+)/\d+\s*$", listing)):
        raise UnreadableError("sinfo", listing)
    return any(map(int, others))


def surrounding_allocation() -> Allocation | None:
    """The job that this process runs in. A variable left over from an ended job is no job."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if not job_id.isdecimal():
        return None
    report = client.run_about_job("scontrol", "--details", "show", "job", job_id)
    # Asked about an array's last task, scontrol also lists its siblings.
    records = re.split(r"(?m)^(?=JobId=)", report)
    record = next((text for text in records if text.startswith(f"JobId={job_id} ")), "")
    facts = dict(re.findall(r"(?<!\S)(JobState|UserId|Partition|Account)=(\S*)", record))
    is_ours = facts.get("UserId", "").endswith(f"({os.getuid()})")
    if facts.get("JobState") != "RUNNING" or not is_ours:
        return None
    grants = re.findall(r"(?m)^\s+Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d+) GRES=(\S*)", record)
    if not grants:
        raise SchedulerError(
            f"{UnreadableError('scontrol', record).seen}, so what job {job_id} holds is unknown. "
            "To queue a separate job instead, first run: %env SLURM_JOB_ID="
        )
    with reading("scontrol", grants):
        nodes = [
            SlurmNode(
                name, _count_ids(ids), int(memory) * MEBIBYTE or None, client.count_gpus(gres)
            )
            for names, ids, memory, gres in grants
            for name in _expand_hosts(names)
        ]
    models = list(+client.gpus_by_model(",".join(gres for *_, gres in grants)))
    model = models[0] if len(models) == 1 else None
    return Allocation(job_id, facts.get("Partition", ""), facts.get("Account", ""), nodes, model)


def _count_ids(ids: str) -> int:
    """Count a list of ids: `0-3,8` is 5."""
    spans = (span.split("-") for span in ids.split(","))
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def _expand_hosts(names: str) -> list[str]:
    if "[" in names:
        return client.run("scontrol", "show", "hostnames", names).split()
    return names.split(",")
