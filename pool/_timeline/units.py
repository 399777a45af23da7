"""Times and sizes to about three digits, so that a column of them can be compared at a glance."""

from humanfriendly import format_size


def duration(seconds: float) -> str:
    if seconds < 0.00005:
        return "0"
    if seconds < 0.9995:
        return f"{seconds * 1000:.{int(seconds < 0.00995)}f} ms"
    for unit, length in (("s", 1), ("min", 60)):
        if seconds < length * 300:
            return f"{seconds / length:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    rounded = int(float(f"{count:.3g}"))
    if rounded < 1000:
        return f"{rounded} B" if rounded else "0"
    return str(format_size(rounded))
