"""Run the real doctor in a process of its own."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "pool", "doctor"]


def run(*arguments, before=(), **env):
    """`before` is a command that starts the doctor, such as srun."""
    command = [*before, *COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)


def examine(*arguments, before=(), **env):
    result = run("--json", *arguments, before=before, **env)
    assert result.stdout, result.stderr
    [entry] = json.loads(result.stdout)["workers"]
    assert result.returncode == any(found["costs_gpu"] for found in entry["findings"])
    return entry


def examine_after(code, **env):
    """The doctor's entry for a process that has first run this code."""
    script = (
        "import ctypes, json, os, sys\nfrom pool._doctor.gpu import examine_here\n"
        f"{code}\nprint(json.dumps(examine_here().to_dict()['workers'][0]), flush=True)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def verdicts(entry):
    return [(found["cause"], found["confidence"]) for found in entry["findings"]]


def build_library(source, path):
    path.parent.mkdir(exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True, timeout=60)
    return path
