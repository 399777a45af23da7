"""Driving pools and real kernels from tests."""

import contextlib
import os
import queue
import re
import tempfile
import textwrap
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from jupyter_client.manager import KernelManager


def until(condition, what, seconds=10):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return result


def descendants(pid=None):
    return set(psutil.Process(pid or os.getpid()).children(recursive=True))


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_naming(pool_name):
    """A pool's head, supervisors and workers, wherever the scheduler started them."""
    ticket = os.path.join(os.environ["POOL_STATE_DIR"], "pools", pool_name, "ticket.json")
    return {
        process
        for process in psutil.process_iter(["cmdline"])
        if (words := process.info["cmdline"] or [])
        and (ticket in words or words[-2:] == ["pool._head", pool_name])
    }


def lent_segments(process):
    names = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return [name for name in names if "memfd:pool" in name]


class Cells:
    """`cells("x = spmd.rank")` is a %%spmd cell, `cells.here(...)` an ordinary one."""

    def __init__(self, pool):
        self.pool = pool
        self.namespace = {"__name__": "__main__"}

    def __call__(self, source, **where):
        self.pool.run_cell(textwrap.dedent(source), self.namespace, **where)

    def here(self, source):
        exec(textwrap.dedent(source), self.namespace)

    def values(self, expression, **where):
        self(f"outcome = {expression}", **where)
        return self.namespace.pop("outcome").gather()

    def __getitem__(self, name):
        return self.namespace[name]

    def __setitem__(self, name, value):
        self.namespace[name] = value

    def __contains__(self, name):
        return name in self.namespace

    def clear(self):
        """Also rids the workers of what cells defined, so that no test leans on another."""
        self.namespace.clear()
        holdings = self.pool._session.runner.variable_cache
        holdings.drop([*holdings.definitions])


@dataclass
class Reply:
    """`outputs` is what a saved notebook would hold, and `messages` all that was sent."""

    messages: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    error: str | None = None
    traceback: str = ""

    def add(self, message):
        self.messages.append(message)
        kind, content = message["msg_type"], message["content"]
        if kind in ("stream", "display_data", "execute_result"):
            self.outputs.append(content)
        elif kind == "update_display_data":
            for output in self.outputs:
                if output.get("transient") == content["transient"]:
                    output["data"] = content["data"]
        elif kind == "error":
            self.error = content["ename"]
            self.traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))

    def stream(self, name):
        return "".join(output["text"] for output in self.outputs if output.get("name") == name)

    @property
    def text(self):
        pieces = (o.get("text") or o["data"].get("text/plain", "") for o in self.outputs)
        return "".join(p if p.endswith("\n") or not p else f"{p}\n" for p in pieces)


class Kernel:
    def __init__(self, cwd):
        # Over TCP, another process can take a port between its choice and the kernel's start.
        self._sockets = tempfile.TemporaryDirectory()
        self.manager = KernelManager(transport="ipc", ip=f"{self._sockets.name}/kernel")
        self.manager.start_kernel(cwd=str(cwd))
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=not self.manager.is_alive())
        self._sockets.cleanup()

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def start(self, source):
        self._request = self.client.execute(
            textwrap.dedent(source).lstrip("\n"), stop_on_error=False
        )
        self._reply = Reply()

    def read(self, enough=lambda reply: False, seconds=60):
        """The reply so far, once it is `enough` or the cell has ended."""
        while not enough(self._reply):
            try:
                message = self.client.get_iopub_msg(timeout=seconds)
            except queue.Empty:
                raise AssertionError(f"the kernel went quiet after: {self._reply.text}") from None
            if message["parent_header"].get("msg_id") == self._request:
                if message["content"].get("execution_state") == "idle":
                    break
                self._reply.add(message)
        return self._reply

    def attempt(self, source):
        self.start(source)
        return self.read()

    def run(self, source):
        reply = self.attempt(source)
        assert reply.error is None, reply.traceback
        return reply

    def value(self, expression):
        # On a line of its own, since what an earlier cell's task printed may still be arriving.
        reply = self.run(f"print('\\nvalue: %r\\n' % repr(({expression})), end='')")
        return eval(eval(re.search(r"(?m)^value: (.*)", reply.stream("stdout"))[1]))

    def restart(self):
        self.manager.restart_kernel()
        self.client.wait_for_ready(60)
