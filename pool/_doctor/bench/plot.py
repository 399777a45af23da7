"""Log-log line charts over message sizes, with no plotting library.

Each is an SVG in an `img`, because JupyterLab strips inline SVG from a notebook that it does not
trust. An image cannot take the page's colours, so these are ones that show on white and on black.
"""

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pool._doctor import markup

_COLOURS = ("#2f81d6", "#d9730d", "#1f9d6b", "#b05cc7", "#d1495b")
_DASHES = ("none", "7 3", "2 3", "9 3 2 3", "4 4")
_SYMBOLS = "●■▲◆▼"
_INK = "#888888"
_WIDTH, _HEIGHT = 400, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 20, 26, 40


class Curve(NamedTuple):
    """One line of a chart."""

    label: str
    points: Sequence[tuple[int, float]]  # bytes and a value, both positive


def as_html(charts: Mapping[str, Sequence[Curve]]) -> str:
    """Draw the charts, given by title.

    Lines with the same label look the same, and share one legend.
    """
    labels = list(dict.fromkeys(line.label for lines in charts.values() for line in lines))
    styles = {label: place % len(_COLOURS) for place, label in enumerate(labels)}
    images = "".join(
        f'<img alt="{markup.text(title)} by message size" width="{_WIDTH}" style="max-width:100%" '
        f'src="data:image/svg+xml;base64,{_encoded(chart(title, lines, styles))}">'
        for title, lines in charts.items()
    )
    legend = "".join(
        f'<div><span style="color:{_COLOURS[style]}">{_SYMBOLS[style]}</span> '
        f"{markup.text(label)}</div>"
        for label, style in styles.items()
    )
    return f'<div style="margin:8px 0">{images}<div style="font-size:90%">{legend}</div></div>'


def _encoded(svg: str) -> str:
    return base64.b64encode(svg.encode()).decode()


def chart(title: str, lines: Sequence[Curve], styles: Mapping[str, int]) -> str:
    sizes, values = zip(*(point for line in lines for point in line.points), strict=True)
    doublings = max(math.log2(max(sizes)), 1)
    low = math.floor(math.log10(min(values)))
    high = max(math.ceil(math.log10(max(values))), low + 1)

    def x(size: int) -> float:
        return round(_LEFT + math.log2(size) / doublings * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(
            _TOP + (high - math.log10(value)) / (high - low) * (_HEIGHT - _TOP - _BOTTOM), 1
        )

    parts = [_text(_LEFT, 14, title, "start", 'font-weight="bold"')]
    for value in (10.0**power for power in range(low, high + 1)):
        parts.append(_rule(_LEFT, y(value), _WIDTH - _RIGHT, y(value)))
        label = f"{value:,.0f}" if 1 <= value < 1e6 else f"{value:g}"
        parts.append(_text(_LEFT - 6, y(value) + 4, label, "end"))
    for size, label in _size_ticks(int(doublings)):
        parts.append(_rule(x(size), _TOP, x(size), _HEIGHT - _BOTTOM))
        parts.append(_text(x(size), _HEIGHT - _BOTTOM + 16, label, "middle"))
    parts.append(
        _text((_LEFT + _WIDTH - _RIGHT) / 2, _HEIGHT - 5, "Message size (bytes)", "middle")
    )
    for line in lines:
        style, places = styles[line.label], [(x(size), y(value)) for size, value in line.points]
        parts.append(
            f'<polyline points="{" ".join(f"{a},{b}" for a, b in places)}" fill="none" '
            f'stroke="{_COLOURS[style]}" stroke-width="1.5" stroke-dasharray="{_DASHES[style]}"/>'
        )
        look = f'fill="{_COLOURS[style]}" font-size="8"'
        parts += [_text(a, round(b + 2.7, 1), _SYMBOLS[style], "middle", look) for a, b in places]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">{"".join(parts)}</svg>'
    )


def _size_ticks(doublings: int) -> Iterator[tuple[int, str]]:
    for power in range(0, doublings + 1, max(1, -(-doublings // 6))):
        yield 2**power, f"{2 ** (power % 10)}{('', 'K', 'M', 'G')[power // 10]}"


def _text(x: float, y: float, words: str, anchor: str, look: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {look}>{markup.text(words)}</text>'


def _rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{_INK}" stroke-opacity=".3"/>'
