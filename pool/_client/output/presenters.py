"""Showing a block's output while it runs, and when it ends.

Lines can be merged only once every rank has had its say. So a notebook shows a live view of the
latest lines, which gives way to the whole merged output at the end. A console cannot take lines
back, and prints what has come twice a second.
"""

import json
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from pool._client.output.merge import merge
from pool._client.output.notices import LiveDisplay, in_notebook, say
from pool._client.output.transcript import LINE_COST, STREAMS, TEXT_LIMIT, Display, Item, Transcript
from pool._common.logs import worker_log
from pool._common.ranks import format_ranks, name_ranks, plural

_LIVE_LINES = 40
_LIVE_DISPLAYS = 8
_LONGEST_LABEL = 40
# A transcript holds more than this only where lines that it took for repeats did not merge.
_MOST_CHARACTERS = TEXT_LIMIT * 5 // 4


@lru_cache(maxsize=1024)
def _label(ranks: tuple[int, ...]) -> str:
    return f"[{format_ranks(ranks)}]"


def _labelled(merged: Iterable[tuple[tuple[int, ...], str]]) -> Iterator[str]:
    """Put the ranks' labels on their lines. A long label stands once, above its lines."""
    for ranks, group in groupby(merged, key=itemgetter(0)):
        label = _label(ranks)
        if len(label) > _LONGEST_LABEL:
            yield label
            label = " "
        yield from (f"{label} {line}" for _, line in group)


def _write(name: str, outputs: Mapping[int, Sequence[Item]], *, rich: bool) -> None:
    lines: list[tuple[tuple[int, ...], str]] = []
    room, cut = _MOST_CHARACTERS, set[int]()

    def flush() -> None:
        if lines:
            print("\n".join(_labelled(lines)), file=getattr(sys, name), flush=True)
            lines.clear()

    for ranks, item in merge(outputs):
        if not isinstance(item, Display):
            if (room := room - len(item) - LINE_COST) >= 0:
                lines.append((ranks, item))
            else:
                cut.update(ranks)
            continue
        data, metadata = json.loads(item.bundle)
        if rich and data.keys() != {"text/plain"}:
            from IPython.display import publish_display_data

            flush()
            print(_label(ranks), file=getattr(sys, name), flush=True)
            publish_display_data(data, metadata)
        else:
            lines += [(ranks, line) for line in data.get("text/plain", "").splitlines()]
    flush()
    if cut:
        say(f"... too much output: the rest of {name_ranks(cut)} is in %pool logs.", error=True)


class ConsoleOutput:
    """Shows a block's output on a console.

    `feed` is called on the I/O thread, and the rest on the caller's.
    """

    _rich = False
    _interval = 0.5

    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder
        self._size = size
        self._transcript = Transcript(size)
        self._lock = threading.RLock()
        self._shown_version = 0
        self._next_refresh = time.monotonic() + self._interval

    def feed(self, rank: int, kind: str, content: Any) -> None:
        with self._lock:
            self._transcript.feed(rank, kind, content)

    def refresh(self) -> None:
        version = self._transcript.version
        if version != self._shown_version and time.monotonic() >= self._next_refresh:
            self._shown_version = version
            self._show_news()
            self._next_refresh = time.monotonic() + self._interval

    def _show_news(self) -> None:
        for name in STREAMS:
            with self._lock:
                items = self._transcript.take_items(name)
            _write(name, items, rich=False)

    def finish(self) -> None:
        """Print all that has come. What comes later begins afresh, as after a debugger's prompt."""
        if not self._transcript.version:
            return
        with self._lock:
            transcript, self._transcript = self._transcript, Transcript(self._size)
            self._shown_version = 0
        for name in STREAMS:
            streams, items = transcript.streams[name], transcript.take_items(name)
            rest = {rank: stream.unfinished() for rank, stream in streams.items()}
            cut = {rank: stream for rank, stream in streams.items() if stream.is_cut}
            for rank in streams.keys() - cut.keys():
                items[rank] += rest.pop(rank)
            _write(name, items, rich=self._rich)
            if cut:
                count = sum(stream.cut_lines + 1 for stream in cut.values())
                log = worker_log(self._folder, min(cut))
                say(
                    f"... too much output: {plural(count, 'line')} of {name_ranks(cut)} left out. "
                    f"All of it is in {log}{' and the logs beside it' * (len(cut) > 1)}. It ends:",
                    error=name == "stderr",
                )
                _write(name, rest, rich=self._rich)
            if count := sum(stream.cut_displays for stream in streams.values()):
                say(f"... too much output: {plural(count, 'display')} left out. Use files.")


class NotebookOutput(ConsoleOutput):
    """Shows a block's output in a notebook, where a display can be rewritten."""

    _rich = True
    _interval = 0.2

    def __init__(self, folder: Path, size: int) -> None:
        super().__init__(folder, size)
        self._text = LiveDisplay()
        self._displays: dict[int, LiveDisplay] = defaultdict(LiveDisplay)

    def _show_news(self) -> None:
        lines: list[str] = []
        latest: dict[int, Display] = {}
        for name in STREAMS:
            with self._lock:
                streams = self._transcript.streams[name]
                share = max(2, _LIVE_LINES // max(1, len(streams)))
                recent = {r: [*s.items[-_LIVE_LINES:], *s.unfinished()] for r, s in streams.items()}
            texts = {r: [i for i in items if isinstance(i, str)] for r, items in recent.items()}
            merged = list(merge(texts))
            if len(merged) > _LIVE_LINES:
                merged = list(merge({rank: own[-share:] for rank, own in texts.items()}))
            lines += _labelled((ranks, line[:500]) for ranks, line in merged[:_LIVE_LINES])
            latest |= {r: i for r, items in recent.items() for i in items if isinstance(i, Display)}
        if lines:
            self._text.show({"text/plain": "\n".join(lines)})
        for rank in sorted(latest):
            if rank in self._displays or len(self._displays) < _LIVE_DISPLAYS:
                self._displays[rank].show(*json.loads(latest[rank].bundle))

    def finish(self) -> None:
        for display in (self._text, *self._displays.values()):
            display.erase()
        super().finish()


def new_output(folder: Path, size: int) -> ConsoleOutput:
    """Make the kind of `ConsoleOutput` that suits this process."""
    return (NotebookOutput if in_notebook() else ConsoleOutput)(folder, size)


class BetweenBlocks:
    """Prints what workers say while no block runs: from their threads, or from Dask tasks."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._output: ConsoleOutput | None = None
        self._last_heard = 0.0

    def printed(self, rank: int, kind: str, content: Any) -> None:
        if kind in STREAMS:
            self._output = self._output or ConsoleOutput(self._folder, 8)
            self._output.feed(rank, kind, content)
            self._last_heard = time.monotonic()

    def flush(self, *, at_once: bool = False) -> None:
        """Print what has arrived.

        Called on the I/O thread. A pause ends a stretch of output, and its limit.
        """
        output = self._output
        try:
            if output is not None and (at_once or time.monotonic() - self._last_heard > 0.1):
                self._output = None
                output.finish()
            elif output is not None:
                output.refresh()
        except (OSError, ValueError):
            pass  # the owner's stdout is closed; the workers' logs have it all
