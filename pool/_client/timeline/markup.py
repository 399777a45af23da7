"""The timeline for a notebook.

An untrusted notebook loses scripts, style sheets and inline SVG, and keeps images. So each bar is
an SVG image, in colours that suit light and dark pages and colour-blind readers, and all words are
HTML in the page's own colour.
"""

from base64 import b64encode
from collections.abc import Sequence
from html import escape
from itertools import groupby

import numpy as np

from pool._client.timeline.lanes import Lane
from pool._client.timeline.rows import GROUPED, HEADERS, TimelineRow, duration, size
from pool._common.tables import ALERT_STYLE
from pool._spmd.meter import COMMUNICATION, COMPUTE, LOADING, WAITING

_WIDTH, _COLUMNS = 360, 180
_HEIGHT, _THIN_HEIGHT = 16, 3
# From the bottom of a bar to its top.
_LAYERS = {
    COMPUTE: ("compute", "#3584cf"),
    COMMUNICATION: ("communication", "#1fbf8f"),
    LOADING: ("loading variables", "#cc79a7"),
    WAITING: ("waiting", "#f0b040"),
}
_CELL = "padding:2px 7px;white-space:nowrap;vertical-align:middle"
_QUIET = "opacity:0.75"


def _image(shapes: str, width: int, height: int, columns: int, words: str = "") -> str:
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {columns} {height}" '
        f'preserveAspectRatio="none" shape-rendering="crispEdges">{shapes}</svg>'
    )
    return (
        f'<img src="data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}" '
        f'alt="{escape(words)}" title="{escape(words)}" width="{width}" height="{height}" '
        f'style="width:{width}px;min-width:{width}px;height:{height}px;margin:0;'
        'vertical-align:middle">'
    )


def _areas(lane: Lane, seconds: float, floor: int, height: int) -> str:
    """Stacked areas, the tallest first. A stretch of one level is one stroke."""
    tops = np.rint(lane.shares(seconds, _COLUMNS)[list(_LAYERS)].cumsum(axis=0) * height)
    paths = []
    for (_, colour), levels in zip(_LAYERS.values(), tops.astype(int).tolist(), strict=True):
        strokes = "".join(f"V{floor - level}h{len(list(run))}" for level, run in groupby(levels))
        paths.append(f'<path fill="{colour}" d="M0 {floor}{strokes}V{floor}z"/>')
    return "".join(reversed(paths))


def _bar(row: TimelineRow, seconds: float) -> str:
    each = max(_THIN_HEIGHT, _HEIGHT // len(row.lanes))
    height = each * len(row.lanes)
    shapes = f'<rect width="{_COLUMNS}" height="{height}" fill="#888" opacity=".15"/>'
    for place, lane in enumerate(row.lanes, 1):
        shapes += _areas(lane, seconds, place * each, each) if lane.is_known else ""
    words = f"{row.label} on {row.hosts}"
    if len(row.lanes) == 1 and (lane := row.lanes[0]).is_known:
        trace = lane.trace
        parts = [f"{name} {duration(trace.totals[kind])}" for kind, (name, _) in _LAYERS.items()]
        words += f": {', '.join(parts)}; CPU {duration(trace.cpu)}; variables {size(trace.loaded)}"
    return _image(shapes, _WIDTH, height, _COLUMNS, words)


def _cell(content: str, align: str, tag: str = "td") -> str:
    return f'<{tag} style="{_CELL};text-align:{align}">{content}</{tag}>'


def _row(row: TimelineRow, seconds: float, with_hosts: bool) -> str:
    cells = [
        _cell(row.label, "right"),
        _cell(escape(row.hosts), "left") * with_hosts,
        _cell(_bar(row, seconds), "left"),
        *(_cell(figure, "right") for figure in row.figures),
        _cell(row.remark, "left"),
    ]
    look = f"{ALERT_STYLE};font-weight:bold"
    return f'<tr style="{look if row.is_straggler else "background:none"}">{"".join(cells)}</tr>'


def _axis(seconds: float) -> str:
    ticks = {"left": "0", "center": duration(seconds / 2), "right": duration(seconds)}
    style = f"display:inline-block;width:{_WIDTH // 3}px;font-weight:normal;{_QUIET}"
    return "".join(f'<span style="{style};text-align:{s}">{t}</span>' for s, t in ticks.items())


def _legend() -> str:
    return " ".join(
        '<span style="white-space:nowrap;margin-right:12px">'
        + _image(f'<rect width="10" height="10" fill="{colour}"/>', 10, 10, 10)
        + f" {name}</span>"
        for name, colour in _LAYERS.values()
    )


def as_html(title: str, verdict: Sequence[str], rows: Sequence[TimelineRow], seconds: float) -> str:
    with_hosts = len({lane.host for row in rows for lane in row.lanes}) > 1
    head = [
        _cell("worker", "right", "th"),
        _cell("host", "left", "th") * with_hosts,
        _cell(_axis(seconds), "left", "th"),
        *(_cell(header, "right", "th") for header in HEADERS),
        _cell("", "left", "th"),
    ]
    headline, rest = escape(" ".join(verdict[:1])), escape(" ".join(verdict[1:]))
    grouped = GROUPED if any(len(row.lanes) > 1 for row in rows) else ""
    return (
        '<div class="pool-timeline tex2jax_ignore mathjax_ignore" style="line-height:1.5">'
        f"<div>{escape(title)}</div><div><b>{headline}</b> {rest}</div>"
        '<div style="overflow-x:auto">'
        '<table style="border-collapse:collapse;margin:6px 0;color:inherit;width:auto">'
        f'<thead><tr style="background:none">{"".join(head)}</tr></thead>'
        f"<tbody>{''.join(_row(row, seconds, with_hosts) for row in rows)}</tbody></table></div>"
        f'<div style="font-size:90%">{_legend()} {grouped}</div></div>'
    )
