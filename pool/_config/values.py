"""One option's value, read from Python, TOML or a command line.

Each reader raises ValueError with the rest of a sentence that starts with the option and its value.
"""

import datetime
import math
import os
import re
import shlex
import unicodedata
from collections.abc import Mapping
from operator import index
from typing import SupportsIndex

from pool._config.options import Size

MAX_WORKERS = 100_000
MEBIBYTE = 2**20
YEAR = 365 * 86400
LEVELS = ("lowest", "below-normal", "normal", "above-normal", "highest")
SESSIONS = ("console", "keep-console", "attach", "try-attach")
GPU_ORDERS = ("own-first", "host")

_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"
_SPAN = rf"{_NUMBER} *[a-z]+"


def name_character(character: str) -> str:
    """Name a character for a message, such as `a no-break space`."""
    return f"a {unicodedata.name(character, ascii(character)).lower()}"


def read_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str):
        raise ValueError("must be text. Put it in quotes.")
    if "\0" in value:
        raise ValueError("holds a NUL character. Remove it.")
    return value


def read_name(value: object) -> str:
    name = str(value) if type(value) is int else read_text(value).strip()
    if len(name.splitlines()) != 1:
        raise ValueError("must be one line of text, and not empty.")
    if unseen := next((character for character in name if not character.isprintable()), None):
        raise ValueError(f"holds an invisible character, {name_character(unseen)}. Retype it.")
    return name


def read_path(value: object) -> str:
    return os.path.expanduser(read_name(read_text(value)))


def read_destination(value: object) -> str:
    if (name := read_name(value)).startswith("-") or " " in name:
        raise ValueError("must be only a host, like me@login. Put ssh's options in ~/.ssh/config.")
    return name


def read_ports(value: object) -> tuple[int, ...]:
    ends = value.replace(":", "-").split("-") if isinstance(value, str) else as_list(value)
    ports = tuple(read_integer(end, 1024, 65535) for end in ends)
    if len(ports) != 2 or ports[1] - ports[0] < 11:
        raise ValueError("must be a range of at least 12 ports. Write it like 50000-50100.")
    return ports


def write_ports(ports: tuple[int, ...]) -> str:
    return "{}-{}".format(*ports)


def read_integer(value: object, minimum: int = 1, maximum: int = MAX_WORKERS) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?\d{1,60}\s*", value):
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise ValueError(f"is not a whole number. Write it like {minimum + 1}.")
    if index(value) < minimum:
        raise ValueError(f"is too small. Use {minimum} or more.")
    if index(value) > maximum:
        raise ValueError(f"is past the limit. Use at most {maximum:,}.")
    return index(value)


def read_gpu_count(value: object) -> int:
    if typed := re.fullmatch(r"(?:gpu:)?(?!gpu:)([\w.+-]*[A-Za-z][\w.+-]*):(\d+)", str(value)):
        raise ValueError(
            f"takes only the number. Write {typed[2]}, and add --gpu-model {typed[1]}."
        )
    return read_integer(value, minimum=0, maximum=1024)


def read_gpu_model(value: object) -> str:
    """Read a name with no character that means something in a scheduler's lists or expressions."""
    name = read_name(value)
    if not re.fullmatch(r"\w[\w .+-]*", name, re.ASCII):
        raise ValueError(
            "must be the model's name alone, like h100. Give the number of GPUs with "
            "gpus_per_worker or gpus_per_node."
        )
    return name


def read_gpu_order(value: object) -> str:
    name = read_name(value).lower().replace("_", "-")
    if name not in GPU_ORDERS:
        raise ValueError(f"is not a way to number GPUs. Use {' or '.join(GPU_ORDERS)}.")
    return name


def read_renewals(value: object) -> int:
    return read_integer(value, 0, 1000)


def read_seed(value: object) -> int:
    return read_integer(value, minimum=0, maximum=2**128 - 1)


def read_size(value: object) -> Size:
    """Read a number of workers: N, or MIN:MAX."""
    if isinstance(value, Size):
        value = (value.minimum, value.maximum)
    if isinstance(value, str):
        if not re.fullmatch(r"\s*[+-]?\d+\s*(:\s*\d+\s*)?", value):
            raise ValueError("is not a pool size. Write a number like 8, or MIN:MAX like 2:8.")
        value = value.split(":")
    bounds = as_list(value)
    if len(bounds) not in (1, 2):
        raise ValueError("is not a pool size. Give one number, or a minimum and a maximum.")
    size = Size(read_integer(bounds[0]), read_integer(bounds[-1]))
    if size.minimum > size.maximum:
        raise ValueError(f"has its minimum last. Write {size.maximum}:{size.minimum}.")
    return size


def read_memory(value: object) -> int:
    """Read an amount with a unit, such as `4G`, as bytes."""
    from humanfriendly import parse_size

    text = str(value).strip()
    if text == "0":
        return 0
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"needs a unit. Write {text}G for gigabytes or {text}M for megabytes.")
    # parse_size reads only a unit's first letter, and would take "2 goats" for 2G.
    unit = r"b|bytes|[kmgt](i?b?)|(kilo|mega|giga|tera)bytes?"
    if not re.fullmatch(rf"{_NUMBER} *({unit})", text, re.IGNORECASE):
        raise ValueError("is not an amount of memory. Write it like 500M or 1.5G.")
    size: int = parse_size(text, binary=True)
    if 0 < size < MEBIBYTE:
        raise ValueError("is less than a megabyte. Write it like 500M or 1.5G.")
    return size


def read_duration(value: object) -> float:
    """Read a length of time, as seconds."""
    if isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
    else:
        seconds = _seconds_in(str(value).strip().lower())
    if not 0 < seconds <= YEAR:
        raise ValueError("must be more than zero and at most a year. Write it like 90m.")
    return seconds


def _seconds_in(text: str) -> float:
    from humanfriendly import InvalidTimespan, parse_timespan

    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"needs a unit. Write {text}m for minutes, {text}h or {text}s.")
    if re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(f"is ambiguous. Write {text}:00 for hours or 0:{text} for minutes.")
    clock = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d\d?)(?::(\d\d?))?)?", text)
    if clock and (clock[1] or clock[4]):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    wrong = ValueError("is not a length of time. Write it like 90m, 2h or 1:30:00.")
    if not re.fullmatch(rf"({_SPAN} *)+", text):
        raise wrong
    try:
        return float(sum(parse_timespan(span) for span in re.findall(_SPAN, text)))
    except InvalidTimespan:
        raise wrong from None


def read_timeout(value: object) -> float:
    """Read a duration, or `never` as infinity."""
    if str(value).strip().lower() in ("never", "inf"):
        return math.inf
    try:
        return read_duration(value)
    except ValueError as error:
        raise ValueError(f'{error} To turn it off, write "never".') from None


def read_switch(value: object) -> bool:
    from humanfriendly import coerce_boolean

    try:
        return bool(coerce_boolean(str(value)))
    except ValueError:
        raise ValueError("must be true or false.") from None


def read_priority(value: object) -> str | int:
    name = str(value).strip()
    if re.fullmatch(r"[+-]?\d{1,18}", name):
        return int(name)
    for level in LEVELS:
        if re.sub(r"[-_ ]", "", name.lower()) == level.replace("-", ""):
            return level
    raise ValueError(f"is not a level. Use {', '.join(LEVELS)}, or the scheduler's own number.")


def read_session(value: object) -> str:
    name = read_name(value).lower().replace("_", "-")
    if name not in SESSIONS:
        raise ValueError(f"is not a kind of Windows session. Use {', '.join(SESSIONS)}.")
    return name


def as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def read_commands(value: object) -> tuple[str, ...]:
    return tuple(command for item in as_list(value) if (command := read_text(item).strip()))


def read_paths(value: object) -> tuple[str, ...]:
    return tuple(read_path(item) for item in as_list(value))


def read_names(value: object) -> tuple[str, ...]:
    return tuple(read_name(name) for item in as_list(value) for name in read_name(item).split(","))


def read_arguments(value: object) -> tuple[str, ...]:
    """Read a command's arguments.

    Text is split as a shell would. A list's items are already single arguments.
    """
    if not isinstance(value, str):
        return tuple(read_name(item) for item in as_list(value))
    try:
        words = shlex.split(value)
    except ValueError:
        raise ValueError("has a quote that is never closed. Close it.") from None
    return read_arguments(words)


def read_environment(value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        parts = [read_text(item).partition("=") for item in as_list(value)]
        if not all(equals for _, equals, _ in parts):
            raise ValueError("must be written NAME=VALUE.")
        pairs = [(name, text) for name, _, text in parts]
    for name, text in pairs:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(name)):
            raise ValueError(f"cannot set {name!r}. Use letters, digits and _ in a name.")
        # 1.10 and true have no single spelling as text.
        if type(text) is not int and not isinstance(text, str | os.PathLike):
            raise ValueError(f"needs text for {name}. Put its value in quotes.")
    return {name: str(text) if type(text) is int else read_text(text) for name, text in pairs}


def write_memory(size: int) -> str:
    """Write bytes in the largest unit that divides them."""
    for unit, scale in (("G", 2**30), ("M", MEBIBYTE)):
        if size % scale == 0:
            return f"{size // scale}{unit}"
    return f"{size}B"


def write_duration(seconds: float) -> str:
    """Write seconds in the largest unit that divides them."""
    if seconds == math.inf:
        return "never"
    for unit, scale in (("h", 3600), ("m", 60), ("s", 1)):
        if seconds % scale == 0:
            return f"{int(seconds // scale)}{unit}"
    return f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"
