"""An ipyparallel engine that serves its own clients while the pool has no work for it.

The pool's work runs with no event loop and none of the kernel's bookkeeping: no history, no `Out`
cache, no aborted queue.
"""

import asyncio
import contextlib
import json
import logging
import os
import select
import selectors
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from ipykernel.iostream import OutStream
from ipyparallel import util
from ipyparallel.engine.app import IPEngine
from IPython.core.displaypub import DisplayPublisher
from traitlets.config import Config

from pool._transport.sockets import Keys

_PAUSE_SECONDS = 0.1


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
        self._selector = selectors.DefaultSelector()
        self._loop = asyncio.SelectorEventLoop(self._selector)
        asyncio.set_event_loop(self._loop)
        self.before_client_request: Callable[[], object] = lambda: None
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
        app.kernel.pre_handler_hook = self._before_client_request
        app.kernel.post_handler_hook = self._after_client_request

    def _before_client_request(self) -> None:
        self.before_client_request()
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

    def serve_clients_until(self, line: int) -> Iterator[None]:
        """Serve ipyparallel's own clients until `line` is readable, and yield whenever it is.

        Starting the event loop costs as much as a small task. So it stays stopped for a moment,
        unless one of its descriptors stirs.
        """
        asyncio.set_event_loop(self._loop)
        is_readable = False

        def stop() -> None:
            nonlocal is_readable
            is_readable = True
            self._loop.stop()

        self._loop.add_reader(line, stop)
        while not is_readable:  # a client's code may stop the loop too
            self._loop.run_forever()
        self._loop.remove_reader(line)
        yield
        if hasattr(self._selector, "fileno") and hasattr(select, "poll"):
            watch, deadline = select.poll(), time.monotonic() + _PAUSE_SECONDS
            watch.register(line, select.POLLIN)
            watch.register(self._selector.fileno(), select.POLLIN)
            while (left := deadline - time.monotonic()) > 0:
                ready = watch.poll(left * 1000)
                if len(ready) != 1 or ready[0][0] != line:
                    return
                yield
