"""What each rank has printed and displayed, as a terminal would leave it, up to a limit."""

import codecs
import re
from collections import defaultdict
from typing import Any, NamedTuple

STREAMS = ("stdout", "stderr")
# For all ranks together. Jupyter itself stops sending a cell's text at about 3 MB.
TEXT_LIMIT = 2_000_000
DISPLAY_LIMIT = 50_000_000
_LINE_COST = 8  # its label
_TAIL_CHARACTERS = 1500
_CURSOR_MOVES = re.compile(r"\x1b\[\??\d*[ABKhl]")


class Display(NamedTuple):
    bundle: str  # JSON: the data and the metadata


Item = str | Display


def _overwritten(line: str) -> str:
    """What a progress bar leaves of a line."""
    if "\r" not in line:
        return line
    return _CURSOR_MOVES.sub("", line).rstrip("\r").rpartition("\r")[2]


class Stream:
    def __init__(self, limit: int) -> None:
        self.items: list[Item] = []
        self.cut_lines = 0
        self.cut_displays = 0
        self.is_cut = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._limit = self._room = limit
        self._partial = ""
        self._tail = ""

    def write(self, data: bytes) -> None:
        text = self._partial + self._decoder.decode(data)
        self._partial = ""
        if not self.is_cut:
            *lines, text = text.split("\n")
            for index, line in enumerate(lines):
                line = _overwritten(line)
                if len(line) + _LINE_COST > self._room:
                    text = "\n".join([*lines[index:], text])
                    self.is_cut = True
                    break
                self._room -= len(line) + _LINE_COST
                self.items.append(line)
            else:
                self._partial = text[max(0, text.rstrip("\r").rfind("\r")) :]
                if len(self._partial) <= self._room:
                    return
                self.is_cut, self._partial = True, ""
        text = self._tail + text
        self._tail = text[-_TAIL_CHARACTERS:]
        self.cut_lines += text.count("\n") - self._tail.count("\n")

    def end_line(self) -> None:
        if line := _overwritten(self._partial):
            self.items.append(line)
        self._partial = ""

    def unfinished(self) -> list[Item]:
        """What follows `items`: an unended line, or the last lines of a flood."""
        text = self._tail.partition("\n")[2] or self._tail if self.is_cut else self._partial
        lines = [_overwritten(line) for line in text.split("\n")]
        return list(lines if lines[-1].strip() else lines[:-1])

    def clear(self) -> None:
        self.items.clear()
        self._partial = self._tail = ""
        self._room, self.is_cut, self.cut_lines = self._limit, False, 0


class Transcript:
    def __init__(self, size: int) -> None:
        share = TEXT_LIMIT // size
        self.streams: dict[str, dict[int, Stream]] = {
            name: defaultdict(lambda: Stream(share)) for name in STREAMS
        }
        self.version = 0
        self._display_share = DISPLAY_LIMIT // size
        self._display_bytes: dict[int, int] = defaultdict(int)
        self._places: dict[tuple[int, str], int] = {}  # of displays that can be updated
        self._clear_next: set[int] = set()

    def feed(self, rank: int, kind: str, content: Any) -> None:
        if kind == "log":
            return
        self.version += 1
        if kind == "clear" and content:
            self._clear_next.add(rank)
            return
        if kind == "clear" or (rank in self._clear_next and kind != "update"):
            self._clear(rank)
        if kind in STREAMS:
            self.streams[kind][rank].write(content)
        elif kind in ("display", "update"):
            self._display(rank, *content, update=kind == "update")

    def _clear(self, rank: int) -> None:
        self._clear_next.discard(rank)
        self._display_bytes[rank] = 0
        self._places = {key: place for key, place in self._places.items() if key[0] != rank}
        for name in STREAMS:
            self.streams[name][rank].clear()

    def _display(self, rank: int, bundle: str, display_id: str | None, *, update: bool) -> None:
        stream = self.streams["stdout"][rank]
        if update and (place := self._places.get((rank, display_id or ""))) is not None:
            stream.items[place] = Display(bundle)
        elif self._display_bytes[rank] > self._display_share:
            stream.cut_displays += 1
        else:
            self._display_bytes[rank] += max(len(bundle), 5000)
            stream.end_line()
            if display_id is not None:
                self._places[rank, display_id] = len(stream.items)
            stream.items.append(Display(bundle))

    def take_items(self, name: str) -> dict[int, list[Item]]:
        """The finished lines and displays, which are then forgotten."""
        taken = {}
        for rank, stream in self.streams[name].items():
            taken[rank], stream.items = stream.items, []
        self._places.clear()
        return taken
