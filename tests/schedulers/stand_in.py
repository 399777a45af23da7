"""Takes a supervisor's place in a job: reports what it was given, then waits for its end.

Arguments: the job's folder, its options as JSON, and how to behave.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from pool._config import from_plain
from pool._schedulers import get_scheduler

folder, options, behaviour = Path(sys.argv[1]), from_plain(json.loads(sys.argv[2])), sys.argv[3]
placement = get_scheduler(options.scheduler).placement(options)


def can_open(device: Path) -> bool:
    try:
        device.open("rb").close()
    except OSError:
        return False
    return True


def leave(*_: object) -> None:
    time.sleep(0.3)  # a real supervisor needs a moment to end its workers
    (folder / f"terminated-{placement.node}").touch()
    sys.exit(0)


signal.signal(signal.SIGTERM, signal.SIG_IGN if behaviour == "stubborn" else leave)
child = subprocess.Popen(["sleep", "300"]).pid if behaviour in ("stubborn", "parent") else None
report = {
    "pid": os.getpid(),
    "child": child,
    "host": placement.host,
    "node": placement.node,
    "workers_per_node": placement.workers_per_node,
    "gpus": sum(map(can_open, Path("/dev").glob("nvidia[0-9]"))),
    "cwd": os.getcwd(),
    "env": dict(os.environ),
}
draft = folder / f"draft-{placement.node}"
draft.write_text(json.dumps(report))
draft.rename(folder / f"report-{placement.node}-{os.getpid()}.json")
print("to stdout", flush=True)
print("to stderr", file=sys.stderr, flush=True)
if behaviour.isdecimal():
    sys.exit(int(behaviour))
time.sleep(300)
