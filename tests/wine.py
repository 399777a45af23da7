"""Running Windows Python under Wine."""

import contextlib
import os
import subprocess
from pathlib import Path

TESTBED = Path(__file__).parent / "testbed"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


@contextlib.contextmanager
def desktop_runner():
    """Run a Windows command on a desktop of its own."""
    script = str(TESTBED / "wine.sh")
    display = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(display, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as screen:
        env = os.environ | {"DISPLAY": f":{int(screen.stdout.readline())}"}
        env.pop("LD_LIBRARY_PATH", None)
        env |= {"PYTHONPATH": windows_path(TESTBED.parents[1]), "PYTHONUTF8": "1"}
        env["POOL_STATE_DIR"] = windows_path(env["POOL_STATE_DIR"])

        def run(*command):
            inside = ["bash", "-c", 'eval "$(bash "$0" env)"; exec "$@"', script, *command]
            result = subprocess.run(
                inside, env=env, cwd=TESTBED.parents[1], capture_output=True, text=True, timeout=400
            )
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        try:
            subprocess.run(["bash", script, "up"], env=env, check=True, timeout=200)
            yield run
        finally:
            subprocess.run(["bash", script, "down"], env=env, timeout=60)
            screen.terminate()
