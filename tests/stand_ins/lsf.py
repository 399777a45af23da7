"""LSF 10.1's commands, after IBM's command reference. One queue, normal."""

import json
import math
import os
import re
import sys
import time

from tests.stand_ins import machine as m
from tests.stand_ins.commands import parse

DOWN = "{}: LSF is down. Please wait ..."
_REASONS = {
    "cancelled": "TERM_OWNER: job killed by owner",
    "time": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
}


def _priority(state, text, outcome):
    if not state.get("top_priority"):
        sys.exit(f"Job priority control undefined. Job not {outcome}.")
    if not text.isdecimal() or not 1 <= int(text) <= state["top_priority"]:
        sys.exit(f"Bad user priority. Job not {outcome}.")
    return int(text)


def bsub(state, words):
    flags, command = parse(words, "-J -n -cwd -o -R -M -gpu -W -q -P -sp", "-rn -V")
    if "-V" in flags:
        print("IBM Spectrum LSF Standard 10.1.0.14", file=sys.stderr)
        return
    one = {flag: values[-1] for flag, values in flags.items()}
    needs = r"(?:span\[(ptile|block)=(\d+)\])? ?(?:rusage\[mem=\d+MB/task\])?"
    span = re.fullmatch(needs, one.get("-R", ""))
    gpu = re.fullmatch(r"num=(\d+)/(host|task)(:\w+=\w+)*", one.get("-gpu", "num=0/task"))
    if int(one.get("-M", "0").removesuffix("MB")) > 64 * 1024:
        sys.exit("MEMLIMIT: Cannot exceed queue's hard limit(s). Job not submitted.")
    if not span or not gpu:
        sys.exit("Bad resource requirement syntax. Job not submitted.")
    if one.get("-q", "normal") != "normal":
        sys.exit(f"{one['-q']}: No such queue. Job not submitted.")
    slots, size = int(one.get("-n", 1)), int(span[2] or 1)
    if slots > m.CORES * len(m.NODES):
        sys.exit("Too many processors requested. Job not submitted.")
    normal = (state.get("top_priority") or 0) // 2
    job = m.add_job(
        state,
        flavour="lsf",
        words=words,
        name=one.get("-J", ""),
        chunks=[(size, int(gpu[1]) * (size if gpu[2] == "task" else 1))] * math.ceil(slots / size),
        place="scatter" if span[1] == "ptile" else "free",
        limit=int(one.get("-W", 0)) * 60,
        priority=_priority(state, one["-sp"], "submitted") if "-sp" in one else normal,
        command=" ".join(command),
        output=one.get("-o", "/dev/null"),
        env=dict(os.environ),
    )
    print(f"Job <{job['id']}> is submitted to {'' if '-q' in one else 'default '}queue <normal>.")


def processes(machine, job):
    first = job["grant"][0]["node"]
    hosts = "".join(f"{node} {cores} " for node, cores in m.cores_by_node(job).items())
    env = {"LSB_JOBID": job["id"], "LSB_MCPU_HOSTS": hosts, "STAND_IN_NODE": first}
    env["CUDA_VISIBLE_DEVICES"] = m.gpus_on(job, first)
    return [(["/bin/sh", "-c", job["command"]], env, job["output"])]


def _find(state, job_id):
    job = state["jobs"].get(job_id)
    if not job or job["state"] == "ended":
        sys.exit(
            f"Job <{job_id}>: {'Job has already finished' if job else 'No matching job found'}"
        )
    return job


def _describe(state, job):
    ending = "EXIT" if job["why"] or any(job["codes"]) else "DONE"
    running = "USUSP" if job["held"] else "RUN"
    stat = {"queued": "PSUSP" if job["held"] else "PEND", "running": running, "ended": ending}
    facts = {"stat": stat[job["state"]], "exit_reason": _REASONS.get(job["why"], "")}
    facts["pend_reason"] = "Not enough job slot(s): 2 hosts;" if facts["stat"] == "PEND" else ""
    facts["job_priority"] = str(job["priority"]) if state.get("top_priority") else ""
    facts["time_left"] = ""
    if job["limit"] and job["state"] == "running":
        minutes = int(job["started"] + job["limit"] - time.time()) // 60
        facts["time_left"] = f"{minutes // 60}:{minutes % 60} L"
    return facts


def bjobs(state, words):
    flags, (job_id,) = parse(words, "-o", "-json")
    record = {"JOBID": job_id, "ERROR": f"Job <{job_id}> is not found"}
    if job := state["jobs"].get(job_id):
        record = {field.upper(): _describe(state, job)[field] for field in flags["-o"][0].split()}
    print(json.dumps({"COMMAND": "bjobs", "JOBS": 1, "RECORDS": [record]}, indent=2))


def bkill(state, words):
    flags, ids = parse(words, "-J")
    for job_id in ids or [i for i, job in state["jobs"].items() if [job["name"]] == flags["-J"]]:
        m.stop(_find(state, job_id), "cancelled")
        print(f"Job <{job_id}> is being terminated")


def bmod(state, words):
    flags, (job_id,) = parse(words, "-sp")
    if (job := _find(state, job_id))["state"] == "running":
        sys.exit("Job has already started. Job not modified.")
    job["priority"] = _priority(state, flags["-sp"][0], "modified")
    print(f"Parameters of job <{job_id}> are being changed")


def bstop(state, words):
    _find(state, *parse(words)[1])["held"] = True
    print(f"Job <{words[0]}> is being stopped")


def bresume(state, words):
    _find(state, *parse(words)[1])["held"] = False
    print(f"Job <{words[0]}> is being resumed")


def bparams(state, words):
    parse(words, "", "-a")
    print("lsb.params configuration\n\tDEFAULT_QUEUE = normal")
    print(f"\tMAX_USER_PRIORITY = {state.get('top_priority') or -1}")


def bhosts(state, words):
    parse(words, "", "-w")
    print("HOST_NAME  STATUS  JL/U  MAX  NJOBS  RUN  SSUSP  USUSP  RSV")
    for node, left in m.free(state).items():
        used, status = m.CORES - left["cores"], "ok" if left["cores"] else "closed_Full"
        print(f"{node}  {status}  -  {m.CORES}  {used}  {used}  0  0  0")


def blaunch(state, words):
    job = _find(state, os.environ["LSB_JOBID"])
    flags, (node, *command) = parse(words, "", "-n -no-shell")
    command = command if "-no-shell" in flags else ["/bin/sh", "-c", " ".join(command)]
    return lambda: m.become_task(job, node, command)


COMMANDS = {
    f.__name__: f for f in (bsub, bjobs, bkill, bmod, bstop, bresume, bparams, bhosts, blaunch)
}
