"""OpenPBS's commands, after its manual pages. One queue, workq, which allows 24 hours."""

import json
import os
import re
import sys
import time
from pathlib import Path

from tests.stand_ins import machine as m
from tests.stand_ins.commands import parse

DOWN = "Connection refused\n{}: cannot connect to server head (errno=15010)"
_OF_CHUNKS = {"ncpus", "mpiprocs", "ngpus", "mem", "gpu_type", "cpu_type"}
_DOMAIN = ".cluster.test"  # in the node file, but not in exec_host


def _clock(seconds):
    return time.strftime("%H:%M:%S", time.gmtime(seconds))


def _priority(command, text):
    if not re.fullmatch(r"-?\d+", text) or not -1024 <= int(text) <= 1023:
        sys.exit(f"{command}: illegal -p value")
    return int(text)


def qsub(state, words):
    flags, (script,) = parse(words, "-N -S -C -r -l -j -o -q -A -p")
    resources = dict(item.split("=", 1) for item in flags.get("-l", []))
    if "select" in resources and state.get("forbids_select"):
        sys.exit("qsub: Error: select statements are not supported here")
    if "select" in resources:
        count, *parts = resources.pop("select").split(":")
        chunk = dict(part.split("=") for part in parts)
    else:  # totals for the job become its one chunk
        count, chunk = 1, {name: resources.pop(name) for name in _OF_CHUNKS if name in resources}
    for name in resources.keys() & _OF_CHUNKS:
        sys.exit(
            f'qsub: "-lresource=" cannot be used with "select" or "place", resource is: {name}'
        )
    place, walltime = resources.pop("place", "free"), resources.pop("walltime", "0")
    for name in [*resources, *set(chunk) - _OF_CHUNKS]:
        sys.exit(f"qsub: Unknown resource: {name}")
    if flags.get("-q", ["workq"]) != ["workq"]:
        sys.exit("qsub: Unknown queue")
    limit = sum(int(part) * 60**power for power, part in enumerate(walltime.split(":")[::-1]))
    if limit > 24 * 3600:
        sys.exit("qsub: Job violates queue and/or server resource limits")
    job = m.add_job(
        state,
        flavour="pbs",
        words=words,
        name=flags.get("-N", ["STDIN"])[0],
        chunks=[(int(chunk["ncpus"]), int(chunk.get("ngpus", 0)))] * int(count),
        ranks=int(chunk.get("mpiprocs", 1)),
        place=place,
        limit=limit,
        priority=_priority("qsub", flags.get("-p", ["0"])[0]),
        script=Path(script).read_text(),
        output=flags.get("-o", ["/dev/null"])[0],
    )
    print(f"{job['id']}.head")


def processes(machine, job):
    script, nodes = machine.folder / f"{job['id']}.SC", machine.folder / f"{job['id']}.nodes"
    script.write_text(job["script"])
    nodes.write_text(
        "".join(f"{chunk['node']}{_DOMAIN}\n" * job["ranks"] for chunk in job["grant"])
    )
    first = job["grant"][0]["node"]
    env = {"PBS_JOBID": f"{job['id']}.head", "PBS_NODEFILE": str(nodes), "STAND_IN_NODE": first}
    env |= {"PBS_ENVIRONMENT": "PBS_BATCH", "CUDA_VISIBLE_DEVICES": m.gpus_on(job, first)}
    env["NCPUS"] = str(job["grant"][0]["cores"] // job["ranks"])
    return [(["/bin/bash", str(script)], env, job["output"])]


def _find(command, state, job_id, history=False):
    job = state["jobs"].get(job_id.removesuffix(".head"))
    if not job or (job["state"] == "ended" and not state.get("history", True)):
        sys.exit(f"{command}: Unknown Job Id {job_id}")
    if job["state"] == "ended" and not history:
        hint = ", use -x or -H to obtain historical job information" * (command == "qstat")
        sys.exit(f"{command}: {job_id} Job has finished{hint}")
    return job


def _describe(job):
    letter = {"queued": "H" if job["held"] else "Q", "running": "R", "ended": "F"}[job["state"]]
    facts = {"Job_Name": job["name"], "job_state": letter, "Priority": job["priority"]}
    facts |= {"Hold_Types": "u" if job["held"] else "n", "Resource_List": {}}
    facts |= {"Account_Name": "007", "Variable_List": {"A": "00", "B": "1e", "C": "a\\u b"}}
    if job["limit"]:
        facts["Resource_List"]["walltime"] = _clock(job["limit"])
    if letter == "Q":
        prefix = "Not Running" if m.place(job, m.free()) else "Can Never Run"
        name = "ngpus" if job["chunks"][0][1] else "ncpus"
        facts["comment"] = f"{prefix}: Insufficient amount of resource: {name} "
    if "grant" in job:
        facts["exec_host"] = "+".join(f"{c['node']}/0*{c['cores']}" for c in job["grant"])
        facts["resources_used"] = {"walltime": _clock(time.time() - job["started"])}
    if letter == "F":
        code = {"time": -29, "cancelled": 271}.get(job["why"]) or (job["codes"] or [0])[0]
        how = "terminated" if job["why"] == "cancelled" else "failed" if code else "finished"
        facts |= {"Exit_status": code, "comment": f"Job run on {job['chunks']} and {how}"}
    return facts


def _answer(flags, **content):
    if flags.get("-F") != ["json"]:
        sys.exit("this stand-in answers only in JSON")
    text = json.dumps({"pbs_version": "23.06.06", "pbs_server": "head", **content}, indent=4)
    # As PBS does, though neither is JSON: what looks like a number is bare, and \ stays single.
    print(re.sub(r': "(\d+e?)"', r":\1", text).replace("\\\\", "\\"))


def qstat(state, words):
    flags, ids = parse(words, "-F", "-f -x -B --version")
    if "--version" in flags:
        print("pbs_version = 23.06.06")
    elif "-B" in flags:
        _answer(flags, Server={"head": {"server_state": "Active"}})
    else:
        _answer(flags, Jobs={i: _describe(_find("qstat", state, i, "-x" in flags)) for i in ids})


def qdel(state, words):
    for job_id in parse(words)[1]:
        m.stop(_find("qdel", state, job_id), "cancelled")


def qalter(state, words):
    flags, (job_id,) = parse(words, "-p")
    _find("qalter", state, job_id)["priority"] = _priority("qalter", flags["-p"][0])


def _hold(command, held):
    def change(state, words):
        _find(command, state, parse(words, "-h")[1][0])["held"] = held

    return change


def qselect(state, words):
    (name,) = parse(words, "-N")[0]["-N"]
    for job in state["jobs"].values():
        if job["name"] == name and job["state"] != "ended":
            print(f"{job['id']}.head")


def pbsnodes(state, words):
    nodes = {
        node: {
            "state": "free" if left["cores"] else "job-busy",
            "resources_available": {"ncpus": m.CORES, "ngpus": m.GPUS, **state.get("listed", {})},
            "resources_assigned": {"ncpus": m.CORES - left["cores"]},
        }
        for node, left in m.free(state).items()
    }
    _answer(parse(words, "-F", "-a")[0], nodes=nodes)


def pbs_tmrsh(state, words):
    job = _find("pbs_tmrsh", state, os.environ["PBS_JOBID"])
    node, *command = parse(words, "", "-n")[1]
    if node not in Path(os.environ["PBS_NODEFILE"]).read_text().split():
        sys.exit(f'pbs_tmrsh: host "{node}" is not a node in job <{job["id"]}>')
    return lambda: m.become_task(job, node.removesuffix(_DOMAIN), command)


COMMANDS = {f.__name__: f for f in (qsub, qstat, qdel, qalter, qselect, pbsnodes, pbs_tmrsh)}
COMMANDS |= {"qhold": _hold("qhold", True), "qrls": _hold("qrls", False)}
