"""What each rank has printed and displayed, as a terminal would leave it, up to a limit."""

import codecs
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

STREAMS = ("stdout", "stderr")
# For all ranks together. Jupyter itself stops sending a cell's text at about 3 MB.
TEXT_LIMIT = 2_000_000
DISPLAY_LIMIT = 50_000_000
# Lines that repeat another rank's will be merged with them, and cost only the notebook's memory.
_MOST_REPEATS = 1_000_000
LINE_COST = 8  # its label
_TAIL_CHARACTERS = 1500
_ALL_TAILS_CHARACTERS = 24_000
_CURSOR_MOVES = re.compile(r"\x1b\[\??\d*[ABKhl]")


class Display(NamedTuple):
    """Something that a worker displayed, as a MIME bundle."""

    bundle: str  # JSON: the data and the metadata


Item = str | Display


def _overwritten(line: str) -> str:
    """What a progress bar leaves of a line."""
    if "\r" not in line:
        return line
    return _CURSOR_MOVES.sub("", line).rstrip("\r").rpartition("\r")[2]


class Allowance:
    """A limit on output that all ranks share.

    Any one rank may use it all. The others then still have a small reserve each.
    """

    def __init__(self, limit: int, size: int) -> None:
        self._left = limit
        self._reserve = limit // 8 // size
        self._spent: Counter[int] = Counter()

    def room(self, rank: int) -> int:
        return max(self._left, self._reserve - self._spent[rank])

    def spend(self, rank: int, amount: int) -> None:
        self._left -= amount
        self._spent[rank] += amount

    def refund(self, rank: int) -> None:
        self._left += self._spent.pop(rank, 0)


class Lines(Allowance):
    """One stream's allowance. A line that several ranks print in the same place counts once."""

    def __init__(self, size: int) -> None:
        super().__init__(TEXT_LIMIT, size)
        self.tail_characters = min(_TAIL_CHARACTERS, max(200, _ALL_TAILS_CHARACTERS // size))
        self._repeats = Allowance(_MOST_REPEATS, size)
        self._counts: Counter[int] = Counter()
        self._known: dict[tuple[int, str], str] = {}
        self._brought: dict[int, list[tuple[int, str]]] = defaultdict(list)

    def admit(self, rank: int, line: str) -> str | None:
        """The string to keep for this line, if there is room."""
        key = self._counts[rank], line
        self._counts[rank] += 1
        if key in self._known:
            if self._repeats.room(rank) <= 0:
                return None
            self._repeats.spend(rank, 1)
            return self._known[key]
        if len(line) + LINE_COST > self.room(rank):
            return None
        self.spend(rank, len(line) + LINE_COST)
        self._known[key] = line
        self._brought[rank].append(key)
        return line

    def refund(self, rank: int) -> None:
        super().refund(rank)
        self._repeats.refund(rank)
        self._counts[rank] = 0
        for key in self._brought.pop(rank, ()):
            del self._known[key]


class Stream:
    """What one rank has written to one stream."""

    def __init__(self, rank: int, lines: Lines) -> None:
        self.items: list[Item] = []
        self.cut_lines = 0
        self.cut_displays = 0
        self.is_cut = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rank = rank
        self._lines = lines
        self._partial = ""
        self._tail = ""

    def write(self, data: bytes) -> None:
        text = self._partial + self._decoder.decode(data)
        self._partial = ""
        if not self.is_cut:
            *lines, text = text.split("\n")
            for index, line in enumerate(lines):
                if (kept := self._lines.admit(self._rank, _overwritten(line))) is None:
                    text = "\n".join([*lines[index:], text])
                    self.is_cut = True
                    break
                self.items.append(kept)
            else:
                self._partial = text[max(0, text.rstrip("\r").rfind("\r")) :]
                if len(self._partial) <= self._lines.room(self._rank):
                    return
                self.is_cut, self._partial = True, ""
        text = self._tail + text
        self._tail = text[-self._lines.tail_characters :]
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
        self.is_cut, self.cut_lines = False, 0
        self._lines.refund(self._rank)


class _Streams(dict[int, Stream]):
    """Each rank's `Stream`, made at its first use."""

    def __init__(self, size: int) -> None:
        self._lines = Lines(size)

    def __missing__(self, rank: int) -> Stream:
        return self.setdefault(rank, Stream(rank, self._lines))


class Transcript:
    """The output of all ranks in one block."""

    def __init__(self, size: int) -> None:
        self.streams: dict[str, dict[int, Stream]] = {name: _Streams(size) for name in STREAMS}
        self.version = 0
        self._displays = Allowance(DISPLAY_LIMIT, size)
        self._places: dict[tuple[int, str], int] = {}  # of displays that can be updated
        self._clear_next: set[int] = set()

    def feed(self, rank: int, kind: str, content: Any) -> None:
        if kind not in (*STREAMS, "display", "update", "clear"):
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
        self._displays.refund(rank)
        self._places = {key: place for key, place in self._places.items() if key[0] != rank}
        for name in STREAMS:
            self.streams[name][rank].clear()

    def _display(self, rank: int, bundle: str, display_id: str | None, *, update: bool) -> None:
        stream = self.streams["stdout"][rank]
        if update and (place := self._places.get((rank, display_id or ""))) is not None:
            stream.items[place] = Display(bundle)
        elif self._displays.room(rank) < 0:
            stream.cut_displays += 1
        else:
            self._displays.spend(rank, max(len(bundle), 5000))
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
