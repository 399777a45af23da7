"""The cluster behind every stand-in: two nodes, a queue, and real processes on this host.

Its state is a JSON file, so that commands, the REST server and running jobs can all share it.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

NODES = ("node1", "node2")
CORES, GPUS = 8, 2  # on each node


class Machine:
    def __init__(self, folder):
        self.folder = Path(folder)

    def create(self, **settings):
        self.folder.mkdir(exist_ok=True)
        # Jobs start from this, as from a node's own environment: gpuhost.sh's driver, and no more.
        kept = ("PATH", "HOME", "LD_LIBRARY_PATH", "FAKEGPU_MACHINE")
        env = {name: os.environ[name] for name in kept if name in os.environ}
        state = {"jobs": {}, "env": env, "down": False, **settings}
        (self.folder / "state.json").write_text(json.dumps(state))

    @contextmanager
    def state(self):
        with open(self.folder / "state.json", "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            state = json.load(file)
            try:
                yield state
            finally:
                self._dispatch(state)
                file.seek(0)
                file.truncate()
                json.dump(state, file)

    def set(self, **settings):
        with self.state() as state:
            state.update(settings)

    def job(self, job_id):
        with self.state() as state:
            return state["jobs"][job_id.partition(".")[0]]

    def living(self):
        with self.state() as state:
            return [key for key, job in state["jobs"].items() if job["state"] != "ended"]

    def clear(self):
        with self.state() as state:
            for job in state["jobs"].values():
                stop(job, "cancelled", signal.SIGKILL)

    @contextmanager
    def full(self, cores=(CORES, CORES)):
        """Somebody else's job takes that many cores on each node."""
        grant = [
            {"node": n, "cores": c, "gpus": []} for n, c in zip(NODES, cores, strict=True) if c
        ]
        with self.state() as state:
            job = add_job(state, state="running", grant=grant, name="other", properties={})
        try:
            yield
        finally:
            with self.state() as state:
                state["jobs"][job["id"]]["state"] = "ended"

    def _dispatch(self, state):
        waiting = [job for job in state["jobs"].values() if job["state"] == "queued"]
        for job in sorted(waiting, key=lambda job: -job["priority"]):
            if not job["held"] and (grant := place(job, free(state))):
                job.update(state="running", grant=grant, started=time.time())
                runner = [sys.executable, "-I", "-S", __file__, str(self.folder), job["id"]]
                quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
                subprocess.run(runner, start_new_session=True, check=True, **quiet)


def add_job(state, /, **facts):
    """`chunks` are (cores, GPUs) that each fit on one node; `place` is free, scatter or pack."""
    job_id = str(len(state["jobs"]) + 101)
    job = {"id": job_id, "state": "queued", "held": False, "priority": 0, "limit": None}
    job |= {"place": "free", "why": None, "groups": [], "codes": [], "env": {}}
    state["jobs"][job_id] = job | facts
    return state["jobs"][job_id]


def free(state=None):
    left = {node: {"cores": CORES, "gpus": list(range(GPUS))} for node in NODES}
    for job in state["jobs"].values() if state else ():
        for chunk in job["grant"] if job["state"] == "running" else ():
            left[chunk["node"]]["cores"] -= chunk["cores"]
            for gpu in chunk["gpus"]:
                left[chunk["node"]]["gpus"].remove(gpu)
    return left


def place(job, left):
    grant = []
    for cores, gpus in job["chunks"]:
        used = [chunk["node"] for chunk in grant]
        allowed = {"scatter": [n for n in NODES if n not in used], "pack": used[:1] or NODES}
        for node in allowed.get(job["place"], NODES):
            room = left[node]
            if room["cores"] >= cores and len(room["gpus"]) >= gpus:
                grant.append({"node": node, "cores": cores, "gpus": room["gpus"][:gpus]})
                room.update(cores=room["cores"] - cores, gpus=room["gpus"][gpus:])
                break
        else:
            return None
    return grant


def gpus_on(job, node):
    return ",".join(str(gpu) for c in job["grant"] if c["node"] == node for gpu in c["gpus"])


def cores_by_node(job):
    nodes = dict.fromkeys(chunk["node"] for chunk in job["grant"])
    return {n: sum(c["cores"] for c in job["grant"] if c["node"] == n) for n in nodes}


def stop(job, why, signum=signal.SIGTERM):
    if job["state"] == "ended":
        return
    job["why"] = job["why"] or why
    if job["state"] != "running":
        job["state"] = "ended"
    for group in job["groups"]:
        with suppress(ProcessLookupError):
            os.killpg(group, signum)


def become_task(job, node, command):
    """What pbs_tmrsh and blaunch do: the node gives the task the job's own environment."""
    if node not in cores_by_node(job):
        sys.exit(f'host "{node}" is not a node in job <{job["id"]}>')
    env = {**job["node_env"], "CUDA_VISIBLE_DEVICES": gpus_on(job, node), "STAND_IN_NODE": node}
    os.execve(command[0], command, env)


def _run(machine, job_id):
    """A node's daemon, for the life of one job."""
    import importlib

    sys.path.insert(0, str(Path(__file__).parents[2]))
    with machine.state() as state:
        job, children = state["jobs"][job_id], []
        flavour = importlib.import_module(f"tests.stand_ins.{job['flavour']}")
        for command, env, output in [] if job["why"] else flavour.processes(machine, job):
            job["node_env"] = {**state["env"], **job["env"], **env}
            with open(output, "ab") as log:
                where = {"cwd": "/", "env": job["node_env"], "stdout": log, "stderr": log}
                children.append(subprocess.Popen(command, start_new_session=True, **where))
        job["groups"] = [child.pid for child in children]
    while None in (codes := [child.poll() for child in children]) and not any(codes):
        if job["limit"] and time.time() > job["started"] + job["limit"]:
            with machine.state() as state:
                stop(state["jobs"][job_id], "time")
            job["limit"] = None
        time.sleep(0.05)
    with machine.state() as state:
        job = state["jobs"][job_id]
        stop(job, None, signal.SIGKILL)
        job.update(state="ended", codes=codes, groups=[])


if __name__ == "__main__" and not os.fork():
    _run(Machine(sys.argv[1]), sys.argv[2])
