"""How CUDA reads CUDA_VISIBLE_DEVICES. The driver says what is visible; this says why."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Flaw = Literal["empty", "invalid", "out-of-range", "duplicate", "trailing"]
# What people and schedulers write to hide every GPU on purpose.
_HIDE_ALL = ("", "-1", "NoDevFiles")


@dataclass(frozen=True)
class MaskReading:
    places: tuple[int, ...]  # of the GPUs that it selects
    flaw: Flaw | None = None
    entry: str = ""  # the one with the flaw


def names_uuids(mask: str) -> bool:
    return mask.startswith(("GPU-", "MIG-"))


def read_mask(mask: str, gpus: Sequence[Sequence[str]]) -> MaskReading:
    """`gpus` holds, in CUDA's order, the UUIDs of each GPU and of its MIG instances."""
    if mask in _HIDE_ALL:
        return MaskReading((), "empty")
    chosen: dict[str, int] = {}
    trailing = None
    for entry in mask.split(","):
        places = tuple(dict.fromkeys(chosen.values()))
        if names_uuids(mask):
            prefix = entry.removeprefix("MIG-").partition("/")[0] if "/" in entry else entry
            found = [(u, p) for p, uuids in enumerate(gpus) for u in uuids if u.startswith(prefix)]
            if len(found) != 1 or len(prefix) <= len("GPU-"):
                return MaskReading(places, "invalid", entry)
            name, place = found[0][0] + entry.partition("/")[2], found[0][1]
        else:
            number = re.match(r"\s*([+-]?[0-9]{1,18})(.*)", entry, re.DOTALL)
            if not number or (place := int(number[1])) < 0:
                return MaskReading(places, "invalid", entry)
            if place >= len(gpus):
                return MaskReading(places, "out-of-range", entry)
            name, trailing = str(place), trailing or (entry if number[2].strip() else None)
        if name in chosen:
            return MaskReading((), "duplicate", entry)
        chosen[name] = place
    places = tuple(dict.fromkeys(chosen.values()))
    return MaskReading(places, "trailing", trailing) if trailing else MaskReading(places)
