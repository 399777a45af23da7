"""Running a test's body as the testbed's ordinary user, who has none of root's rights."""

import fcntl
import functools
import os
import pwd
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import cloudpickle
import pytest

TESTBEDS = Path(__file__).parents[2] / "testbed"
_RUN = "import pickle, sys; call, *arguments = pickle.load(sys.stdin.buffer); call(*arguments)"


def private_folder():
    """A file system that ends with gpuhost.sh's namespaces, like anything mounted in it."""
    if "FAKEGPU_MACHINE" not in os.environ:
        pytest.fail("This test needs tests/testbed/gpuhost.sh. Run `make test-cluster` as root.")
    return Path(os.environ["FAKEGPU_MACHINE"]).parent


def run_testbed(script):
    """For a fixture: brings the testbed up, with its variables set, and takes it down."""
    private_folder()
    # Its state folder is shared by every namespace, so runs take turns.
    with open(f"/tmp/{script}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield from _up_and_down(["bash", str(TESTBEDS / script)])


def _up_and_down(command):
    try:
        subprocess.run([*command, "up"], check=True, timeout=100)
        listing = ["bash", "-c", 'eval "$("$@" env)" && env -0', "-", *command]
        variables = subprocess.check_output(listing, text=True).split("\0")[:-1]
        with pytest.MonkeyPatch.context() as patch:
            for name, _, value in (variable.partition("=") for variable in variables):
                if name.startswith(("TESTBED_", "CONDOR_")) or name == "PATH":
                    patch.setenv(name, value)
            yield
    finally:
        subprocess.run([*command, "down"], check=True, timeout=100)


@functools.cache
def _readable(folder):
    """Python and the checkout may lie in root's home, so the user gets read-only views of them."""
    view = Path(tempfile.mkdtemp(dir=private_folder()))
    subprocess.run(["mount", "--bind", "-o", "ro", folder, view], check=True)
    return view


def as_user(call, *arguments):
    user = pwd.getpwnam(os.environ["TESTBED_USER"])
    home = tempfile.mkdtemp(dir=private_folder())
    os.chown(home, user.pw_uid, user.pw_gid)
    base = Path(sys.base_prefix).resolve()
    python = _readable(base) / Path(sys.executable).resolve().relative_to(base)
    path = [_readable(Path(__file__).parents[3]), _readable(sysconfig.get_path("purelib"))]
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    env.pop("POOL_CONFIG", None)  # only root can read it
    env |= {
        "HOME": home,
        "USER": user.pw_name,
        "LOGNAME": user.pw_name,
        "PATH": os.pathsep.join(p for p in os.get_exec_path() if not p.startswith("/root/")),
        "POOL_STATE_DIR": f'{home}/it\'s "state", $(Process) #1',
        "IPYTHONDIR": home,
        "JUPYTER_RUNTIME_DIR": home,
        "JUPYTER_PATH": home,
        "TMPDIR": "/tmp",
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "LD_LIBRARY_PATH": f"{os.environ['LD_LIBRARY_PATH']}:{_readable(base)}/lib",
    }
    # A file, since a pipe would stay open for as long as any process that the body left behind.
    with tempfile.TemporaryFile("w+") as output:
        done = subprocess.run(
            [python, "-c", _RUN],
            input=cloudpickle.dumps((call, *arguments)),
            stdout=output,
            stderr=output,
            cwd=home,
            env=env,
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
        )
        output.seek(0)
        if done.returncode:
            pytest.fail(output.read(), pytrace=False)
