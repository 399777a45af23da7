"""An ipyparallel engine whose shell channel also carries the pool's own requests.

Requests from an `ipyparallel.Client` go to the stock kernel. The pool's requests are handed to the
caller of `next_request`, with no event loop running and none of the kernel's bookkeeping: no
history, no `Out` cache, no aborted queue.
"""

import asyncio
import contextlib
import json
import logging
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import zmq
from ipykernel.iostream import OutStream
from ipyparallel import util
from ipyparallel.engine.app import IPEngine
from IPython.core.displaypub import DisplayPublisher
from traitlets.config import Config

from pool._transport.sockets import POOL_FRAME, Keys


def preload() -> None:
    """Import what each engine would import for itself, so that forked ones share it."""
    # Engines have no debugger channel, and loading debugpy would take a third of the start.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    try:
        import ipykernel.debugger
    finally:
        del sys.modules["debugpy"]
    import ipykernel.displayhook  # noqa: F401
    import IPython.core.completerlib
    import IPython.extensions.storemagic  # noqa: F401


def _raise_again(*_: object, **__: object) -> None:
    """Raise the error that IPython was about to show.

    Some magics print an error and go on, which would pass off a failed block as a good one.
    """
    if error := sys.exception():
        raise error


@contextlib.contextmanager
def _ipython_folder(folder: str) -> Iterator[None]:
    """Give the shell a folder.

    The shell ignores its configured folder, and would go to a home that may be read-only.
    """
    before = os.environ.get("IPYTHONDIR")
    os.environ["IPYTHONDIR"] = folder
    try:
        yield
    finally:
        del os.environ["IPYTHONDIR"]
        if before is not None:
            os.environ["IPYTHONDIR"] = before


class _App(IPEngine):
    """An engine without the parts that the pool replaces.

    The supervisor stands in for the nanny and the heart, and owns signals and output.
    """

    def start_heartbeat(self, *_: object) -> None:
        pass

    def init_signal(self) -> None:
        pass

    def redirect_output(self, iopub_socket: object) -> None:
        self.client_streams = [
            OutStream(self.session, iopub_socket, name, watchfd=False)
            for name in ("stdout", "stderr")
        ]


class Engine:
    """A worker's connection to the controller, and its IPython shell."""

    def __init__(
        self, rank: int, info: dict[str, Any], keys: Keys, folder: str, publisher: DisplayPublisher
    ) -> None:
        self._loop = asyncio.SelectorEventLoop()
        asyncio.set_event_loop(self._loop)
        self._requests: deque[tuple[list[bytes], bytes]] = deque()
        self._route: list[bytes] = []
        self.after_client_request: Callable[[], object] = lambda: None

        config = Config()
        config.BaseIPythonApplication.ipython_dir = folder
        config.HistoryManager.enabled = False
        config.InteractiveShellApp.exec_PYTHONSTARTUP = False
        util._disable_session_extract_dates()
        self._app = app = _App.instance(
            config=config,
            id=rank,
            enable_nanny=False,
            log_level=logging.ERROR,
            timeout=60,
            connection_info_env=json.dumps(info),
            curve_publickey=keys.public.encode(),
            curve_secretkey=keys.secret.encode(),
        )
        app.load_connection_file()
        with _ipython_folder(folder):
            self._loop.run_until_complete(app.register())
        self.identity: str = app.ident
        self.shell = app.kernel.shell
        # tqdm takes this key to mean that widgets work, which they do not on a worker.
        self.shell.config.pop("IPKernelApp", None)

        self._client_publisher, self.shell.display_pub = self.shell.display_pub, publisher
        publisher.set_parent = self._client_publisher.set_parent  # type: ignore[attr-defined]
        self.shell.showtraceback = self.shell.showsyntaxerror = _raise_again
        self._stream = app.kernel.shell_stream
        self._to_kernel = self._stream._recv_callback
        self._stream.on_recv(self._sort, copy=False)
        app.kernel.pre_handler_hook = self._before_client_request
        app.kernel.post_handler_hook = self._after_client_request

    def _sort(self, frames: list[zmq.Frame]) -> Any:
        if (
            len(frames) > 2
            and len(frames[-2]) == len(POOL_FRAME)
            and frames[-2].bytes == POOL_FRAME
        ):
            self._requests.append(([frame.bytes for frame in frames[:-1]], frames[-1].bytes))
            self._loop.stop()
            return None
        return self._to_kernel(frames)

    def _before_client_request(self) -> None:
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        self._own = (sys.stdout, sys.stderr, self.shell.display_pub, handler)
        sys.stdout, sys.stderr = self._app.client_streams
        self.shell.display_pub = self._client_publisher
        del self.shell.showtraceback, self.shell.showsyntaxerror
        for stream in self._app.client_streams:
            stream.set_parent(self._app.kernel.get_parent("shell"))

    def _after_client_request(self) -> None:
        for stream in self._app.client_streams:
            stream.flush()
        sys.stdout, sys.stderr, self.shell.display_pub, handler = self._own
        self.shell.showtraceback = self.shell.showsyntaxerror = _raise_again
        signal.signal(signal.SIGINT, handler)
        self.after_client_request()

    def when_idle_and_readable(self, fd: int, callback: Callable[[], object]) -> None:
        self._loop.add_reader(fd, callback)

    def next_request(self) -> bytes:
        """Serve ipyparallel's own clients until the pool has a request."""
        while not self._requests:
            asyncio.set_event_loop(self._loop)
            self._loop.run_forever()
        self._route, request = self._requests.popleft()
        return request

    def reply(self, data: bytes) -> None:
        self._stream.socket.send_multipart([*self._route, data])
        # A send can swallow the edge that announces the next request.
        self._stream._rebuild_io_state()
