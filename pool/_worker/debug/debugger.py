"""Python's debugger on a worker, with the notebook for its keyboard and screen."""

import contextlib
import io
import os
import pdb
import select
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType, TracebackType
from typing import Any, NoReturn

from pool._common.errors import PoolError
from pool._common.frames import Frame, users_frames
from pool._protocol.debug import PROMPT, RESUMED, Prompt
from pool._protocol.messages import REQUEST_HEADER
from pool._protocol.work import (
    FIRST_TASK_ID,
    Command,
    Done,
    PostMortem,
    decode_request,
    last_block_of_owner,
)
from pool._serialization import definitions
from pool._spmd.communicator import Communicator
from pool._spmd.current import use_communicator
from pool._worker.debug.kept import KeptErrors
from pool._worker.errors import describe_error
from pool._worker.notebook import Notebook
from pool._worker.output import WorkerOutput, no_keyboard

_LOOK_SECONDS = 0.2
_MOST_CHARACTERS = 200_000

Stack = list[tuple[FrameType, int]]


def _users_part(stack: Stack) -> Stack:
    frames = [Frame(f.f_code.co_filename, line, f.f_code.co_name) for f, line in stack]
    shown = set(map(id, users_frames(frames)))
    return [entry for entry, frame in zip(stack, frames, strict=True) if id(frame) in shown]


class _Terminal(io.StringIO):
    """Collects what is written. Reading a line shows that to the user, and returns the reply."""

    def __init__(self, ask: Callable[[str], str]) -> None:
        super().__init__()
        self._ask = ask

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        if len(text) > _MOST_CHARACTERS:
            text = f"{text[:_MOST_CHARACTERS]}\n... too much output. It ends:\n{text[-500:]}"
        return self._ask(text.encode(errors="backslashreplace").decode()) + "\n"


class _Pdb(pdb.Pdb):
    """Shows only the user's frames, and stops in no others."""

    def __init__(self, rank: int, terminal: _Terminal) -> None:
        super().__init__(stdin=terminal, stdout=terminal, nosigint=True, readrc=False)
        self.prompt = f"(Pdb rank {rank}) "

    def get_stack(self, f: FrameType | None, t: TracebackType | None) -> tuple[Stack, int]:
        whole, place = super().get_stack(f, t)
        if not (stack := _users_part(whole)):
            return whole, place
        return stack, stack.index(whole[place]) if whole[place] in stack else len(stack) - 1

    def stop_here(self, frame: FrameType) -> bool:
        if not super().stop_here(frame):
            return False
        return any(own is frame for own, _ in _users_part(super().get_stack(frame, None)[0]))

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        with contextlib.redirect_stdout(self.stdout), contextlib.redirect_stderr(self.stdout):
            super().interaction(frame, traceback)
        if frame is not None and self.quitting:
            raise KeyboardInterrupt  # since `except Exception` would catch pdb's own way out

    def do_interact(self, arg: str) -> None:
        self.error("There is no `interact` on a worker. Type statements at this prompt.")


class _NoMessages:
    """Stands for the transport of a block that is over."""

    def _refuse(self, *_: object) -> NoReturn:
        raise PoolError("The block is over, so its ranks cannot communicate. Use `rank N`.")

    shielded = send = take = wait = report_wait = _refuse


class Debugger:
    """Serves `breakpoint()`, and the notebook's `%debug`."""

    def __init__(
        self, rank: int, notebook: Notebook, output: WorkerOutput, kept: KeptErrors
    ) -> None:
        self._rank = rank
        self._notebook = notebook
        self._output = output
        self._interrupts = output.interrupts
        self._kept = kept
        self._pid = os.getpid()
        self._pdb: _Pdb | None = None
        sys.breakpointhook = self._breakpoint

    def _breakpoint(self, *_: object, **__: object) -> None:
        if os.environ.get("PYTHONBREAKPOINT") == "0":
            return
        is_main = threading.current_thread() is threading.main_thread() and os.getpid() == self._pid
        if not is_main or self._interrupts.work is None:
            raise PoolError(
                "breakpoint() works in blocks, loops and futures, but not in their threads or "
                "child processes, nor in Dask's tasks. Call this code in a %%spmd cell."
            )
        if not self._notebook.context.debugging.has_keyboard or self._is_orphan():
            no_keyboard()
        self._pdb = self._pdb or _Pdb(self._rank, _Terminal(self._ask))
        self._pdb.set_trace(sys._getframe(1))

    def post_mortem(self, request: PostMortem, done: Done) -> None:
        namespace = definitions.worker_namespace
        before = dict(namespace)
        try:
            kept = self._kept.find(request.key)
            comm = Communicator(0, kept.rank, kept.peers, _NoMessages() if kept.peers else None)
            self._pdb = debugger = _Pdb(self._rank, _Terminal(self._ask))
            debugger.reset()
            with use_communicator(comm):
                self._interrupts.run(
                    request.id, partial(debugger.interaction, None, kept.traceback)
                )
        except KeyboardInterrupt:
            done.interrupted = True
        except BaseException as error:
            done.failure = describe_error(error, "block", "opening the debugger", "")
        # No block reports these assignments, so later ones would silently differ on this rank.
        for name in namespace.keys() - before.keys():
            del namespace[name]
        namespace.update(before)

    def end_work(self) -> None:
        """Stop stepping, and drop the breakpoints that were set at the prompt."""
        if (debugger := self._pdb) is not None:
            sys.settrace(None)
            self._pdb = None
            debugger.clear_all_breaks()
            debugger.set_continue()
            # These refer to the user's variables, and the outermost frame still refers to pdb.
            vars(debugger).clear()
            for name in ("__return__", "__exception__"):
                definitions.worker_namespace.pop(name, None)
            self._output.announce(RESUMED, None)

    def _is_orphan(self) -> bool:
        """Whether this is a task whose notebook has gone. A block is interrupted then."""
        work = self._interrupts.work or 0
        return work >= FIRST_TASK_ID and self._interrupts.abandoned(last_block_of_owner(work))

    def _ask(self, text: str) -> str:
        """Show `text` in the notebook, and wait for the line that the user types."""
        work, interrupts = self._interrupts.work, self._interrupts
        assert work is not None
        try:
            if not interrupts.due:
                self._output.announce(PROMPT, Prompt(work, text))
            while not interrupts.due:
                if (line := self._take_command(work)) is not None:
                    return line
                if self._is_orphan():
                    return "continue"
                if select.select([self._notebook.line], [], [], _LOOK_SECONDS)[0]:
                    with interrupts:
                        if not self._notebook.receive():
                            break
        except KeyboardInterrupt:  # pdb would only prompt again
            pass
        return "quit"

    def _take_command(self, work: int) -> str | None:
        """Take this work's command out of the requests. The others wait for the work's end."""
        for data in self._notebook.requests:
            if data.startswith(REQUEST_HEADER.pack(work)):
                self._notebook.requests.remove(data)
                command = decode_request(data[REQUEST_HEADER.size :])
                assert isinstance(command, Command)
                return command.line
        return None
