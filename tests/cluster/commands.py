"""Asking the testbed's Slurm directly."""

import subprocess


def ask(*command):
    return subprocess.check_output(command, text=True, timeout=30).strip()


def state_of(job_id):
    return ask("squeue", "-h", "-t", "all", "-j", job_id, "-o", "%T")
