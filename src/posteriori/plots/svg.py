"""A `Chart` as SVG, in a hundredth of Matplotlib's time. Labels stay text, in the reader's fonts.

Lengths are in points, and marks are placed to a tenth of one.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from html import escape
from typing import Any
from unicodedata import east_asian_width

import numpy as np

from posteriori.plots import palette
from posteriori.plots.chart import DOTTED, Areas, Axis, Chart, Dots, Lines, Mark, Panel, days

_SMALL = 9  # the size of letters
_LARGE = 10.5  # and of those in a title
_LINE = 14  # the height of a line of text
_LEADING = 11  # from one line of a label to the next
_GAP = 8  # around a panel, and between the entries of a legend
_TICK = 3.5  # the length of a tick
_KEY = 20  # the length of a mark's sample in the legend
_SLANT = math.radians(35)
# The path of each dot that is no circle, from its centre
_OUTLINES = {
    "cross": "m-{half}-{half}l{whole} {whole}m0-{whole}l-{whole} {whole}",
    "tick": "m0-{half}v{whole}",
    "up": "m0-{half}l{half} {whole}h-{whole}z",
    "down": "m0 {half}l{half}-{whole}h-{whole}z",
}


def as_svg(chart: Chart) -> str:
    """The drawing. It is higher than the chart's size if its labels need that."""
    width, height = (72 * inches for inches in chart.size)
    frames = [[_Frame(panel) if panel else None for panel in row] for row in chart.rows]
    margins = np.array([[frame.margins if frame else [0] * 4 for frame in row] for row in frames])
    legend, legend_height = _legend(chart.legend(), width)
    top = 1.5 * _height(chart.title)
    columns = _spans(0, width, margins[..., :2].max(0), chart.widths)
    rows = _spans(top, height - legend_height, margins[..., 2:].max(1), chart.heights)
    bottom = sum(rows[-1]) + margins[-1, :, 3].max()
    width = max(width, sum(columns[-1]) + margins[:, -1, 1].max())
    parts = [_text(chart.title, width / 2, _height(chart.title), "middle", _LARGE)]
    for (y, high), row in zip(rows, frames, strict=True):
        for (x, wide), frame in zip(columns, row, strict=True):
            parts += [_moved(x, y, "".join(frame.drawn(wide, high)))] if frame else []
    size = (round(width), round(bottom + legend_height))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}pt" height="{size[1]}pt" '
        f'viewBox="0 0 {size[0]} {size[1]}" font-family="system-ui, sans-serif" '
        f'fill="{palette.INK}" stroke-linejoin="round">'
        f"{''.join(parts)}{_moved(0, bottom, legend)}</svg>"
    )


def _spans(
    start: float, end: float, margins: np.ndarray, ratios: Sequence[float] | None
) -> list[tuple[float, float]]:
    """Where each row or column of panels starts, and its length."""
    shares = np.ones(len(margins)) if ratios is None else np.array(ratios, float)
    lengths = max(end - start - margins.sum(), 0.4 * (end - start)) * shares / shares.sum()
    ends = start + np.cumsum(margins.sum(1) + lengths) - margins[:, 1]
    return list(zip(ends - lengths, lengths, strict=True))


class _Frame:
    """A panel with its ticks chosen, and the `margins` left, right, above and below it."""

    def __init__(self, panel: Panel) -> None:
        self.panel, self.x, self.y = panel, panel.limits("x"), panel.limits("y")
        self.across, self.up = _ticks(panel.x, *self.x), _ticks(panel.y, *self.y)
        right = panel.right or Axis(ticks=())
        self.beside = _ticks(right, *self.y)
        below = _longest(self.across) * math.sin(_SLANT) if panel.x.is_slanted else 0
        # Names along the bottom may reach past the panel's sides.
        reach = [_longest(end) / 2 for end in (self.across[:1], self.across[-1:])]
        reach = [2 * reach[0] * math.cos(_SLANT), 0] if panel.x.is_slanted else reach
        self.margins = [
            _GAP + max(_longest(self.up) + _GAP + _height(panel.y.label), reach[0]),
            _GAP + max(_longest(self.beside) + 1.5 * _LINE * bool(right.label), reach[1]),
            _GAP + _height(panel.title),
            _GAP + below + _LINE * bool(self.across) + _height(panel.x.label),
        ]

    def drawn(self, width: float, height: float) -> Iterator[str]:
        panel = self.panel

        to_x = _scale(panel.x, self.x[0], self.x[1], width)
        to_y = _scale(panel.y, self.y[1], self.y[0], height)

        rules = [] if panel.x.rule is None else [Lines(panel.x.rule, np.array(self.y))]
        rules += [] if panel.y.rule is None else [Lines(np.array(self.x), panel.y.rule)]
        guides = [rule._replace(colour=palette.GUIDE, width=1, dashes=DOTTED) for rule in rules]
        marks = "".join(_mark(mark, to_x, to_y) for mark in [*guides, *panel.marks])
        for words in panel.words:
            for x, y, text in zip(words.x, words.y, words.texts, strict=True):
                marks += f'<g fill="{words.colour}">{_text(text, to_x(x), to_y(y))}</g>'
        yield f'<svg width="{width:.1f}" height="{height:.1f}">{marks}</svg>'
        strokes = [
            f"M0 {height:.1f}h{width:.1f}" * panel.x.line,
            f"M0 0v{height:.1f}" * panel.y.line,
        ]
        across = self.across
        are_numbers = panel.x.ticks is None or panel.x.logarithmic
        if are_numbers and len(across) > 1:  # those that would touch are left out
            apart = np.abs(np.diff([to_x(at) for at, _ in across])).min()
            stride = math.ceil((_longest(across) + _TICK) / apart)
            kept = next((k for k, (at, _) in enumerate(across) if at == panel.x.rule), 0)
            across = across[kept % stride :: stride]
        for at, name in across:
            strokes.append(f"M{to_x(at):.1f} {height:.1f}v{_TICK}")
            slant = panel.x.is_slanted
            yield _text(
                name, to_x(at), height + _LINE, "end" if slant else "middle", turn=35 * slant
            )
        for at, name in self.up:
            strokes.append(f"M0 {to_y(at):.1f}h{-_TICK}" * panel.y.line)
            yield _text(name, -2 * _TICK, to_y(at) + (_further_lines(name) + 6) / 2, "end")
        for at, name in self.beside:
            yield _text(name, width + _TICK, to_y(at) + _SMALL / 3)
        yield f'<path d="{"".join(strokes)}" stroke="{palette.GUIDE}" stroke-width=".8"/>'
        yield _text(panel.title, 0, -6, size=_LARGE)
        yield _text(panel.x.label, width / 2, height + self.margins[3] - _GAP, "middle")
        yield _text(panel.y.label, -_longest(self.up) - _LINE, height / 2, "middle", turn=90)
        if panel.right:
            far = width + _longest(self.beside) + 1.5 * _LINE
            yield _text(panel.right.label, far, height / 2, "middle", turn=90)
        above, below = panel.notes
        yield _text(above, width - 4, _SMALL + _further_lines(above), "end")
        yield _text(below, 4, height - 5)


def _scale(axis: Axis, start: float, end: float, length: float) -> Callable[[Any], Any]:
    """The distance in points from the `start` of an axis, for a value or an array of them."""
    if axis.logarithmic:
        return lambda value: np.log(value / start) / math.log(end / start) * length
    return lambda value: (value - start) / (end - start) * length


def _ticks(axis: Axis, start: float, end: float) -> Sequence[tuple[float, str]]:
    if axis.ticks is not None:
        return axis.ticks
    low, high = sorted((start, end))
    if axis.dates:
        return _dates(low, high, axis.most_ticks)
    if axis.logarithmic:
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        return [(10.0**power, f"{10.0**power:g}") for power in powers]
    least = max((high - low) / axis.most_ticks, 1.0 * axis.whole, 1e-300)
    power = math.floor(math.log10(least))
    factors = (1, 2, 5, 10) if axis.whole else (1, 2, 2.5, 5, 10)
    factor = next(x for x in factors if x * 10.0**power >= least * (1 - 1e-9))
    step, last = factor * 10.0**power, power + (factor == 10) - (factor == 2.5)
    places = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    digits = math.floor(math.log10(max(-low, high, step))) - last
    comma = "," * (max(-low, high) >= 10_000)  # years have none
    form = f"z{comma}.{max(-last, 0)}f" if -7 < last < 7 else f"z.{max(digits, 0)}e"
    names = (re.sub(r"e\+?(-?)0?", r"e\1", format(at, form)) if at else "0" for at in places)
    return [(at, name.replace("-", "−")) for at, name in zip(places, names, strict=True)]


def _dates(low: float, high: float, most: int) -> list[tuple[float, str]]:
    """Starts of years, months, days or shorter units."""
    ends = np.array([low * 864e5, high * 864e5]).astype("datetime64[ms]")
    for unit in ("Y", "M", "D", "m", "s", "ms"):
        first, last = ends.astype(f"datetime64[{unit}]")
        if (count := int((last - first).astype(int))) >= 3:
            break
    steps = np.arange(1, count + 1, max(-(-count // (most if unit in "YMD" else 3)), 1))
    times = first + steps.astype(f"timedelta64[{unit}]")
    return list(zip(days(times), (str(time).replace("T", " ") for time in times), strict=True))


def _mark(
    mark: Mark, to_x: Callable[[np.ndarray], np.ndarray], to_y: Callable[[np.ndarray], np.ndarray]
) -> str:
    x, y = mark.outlines() if isinstance(mark, Areas) else (mark.x, mark.y)
    points = np.empty((*(1, 1, *np.broadcast(x, y).shape)[-2:], 2))
    with np.errstate(all="ignore"):
        points[..., 0], points[..., 1] = to_x(np.asarray(x)), to_y(np.asarray(y))
        points *= 10
        known = np.isfinite(points[..., 0] + points[..., 1])
        points = np.rint(np.minimum(np.maximum(points, -1e6), 1e6)).astype(int)
    colour, size = mark.colour, 0 if isinstance(mark, Areas) else 10 * mark.width
    paint = f'fill="none" stroke="{colour}" stroke-opacity="{mark.opacity:.2g}"'
    if isinstance(mark, Areas) or (isinstance(mark, Dots) and mark.shape == "disc"):
        paint = f'fill="{colour}" fill-opacity="{mark.opacity:.2g}"'
    if isinstance(mark, Dots):
        shape = f'<circle cx="%d" cy="%d" r="{size / 2:.0f}"/>'
        if mark.shape in _OUTLINES:
            outline = _OUTLINES[mark.shape].format(half=round(size / 2), whole=round(size))
            shape = f'<path d="M%d %d{outline}"/>'
        body, size = shape * known.sum() % tuple(points[known].ravel().tolist()), 10
    elif known.all():
        shape = f'<path d="M{" %d" * (2 * points.shape[1])}"/>'
        body = shape * len(points) % tuple(points.ravel().tolist())
    else:
        follows = np.roll(known, 1, -1) & (np.arange(known.shape[1]) > 0)
        steps = "".join(["L%d %d" if joined else "M%d %d" for joined in follows[known].tolist()])
        body = f'<path d="{steps % tuple(points[known].ravel().tolist())}"/>'
    if isinstance(mark, Lines) and mark.dashes:
        paint += f' stroke-dasharray="{" ".join(f"{size * x:.0f}" for x in mark.dashes)}"'
    return f'<g transform="scale(.1)" {paint} stroke-width="{size:.0f}">{body}</g>'


def _legend(entries: dict[str, Mark], width: float) -> tuple[str, float]:
    """Centred rows of keys, and their height."""
    rows: list[list[str]] = []
    lengths: list[float] = []
    for name, mark in entries.items():
        length = _KEY + _length(name) + 2 * _GAP
        if not rows or lengths[-1] + length > width:
            rows.append([])
            lengths.append(0)
        places: dict[str, Any] = {"x": _KEY / 2 if isinstance(mark, Dots) else np.array([0, _KEY])}
        places |= {"low": -7, "high": 0} if isinstance(mark, Areas) else {"y": -3}
        key = _mark(mark._replace(**places), np.asarray, np.asarray)
        rows[-1].append(_moved(lengths[-1], 0, key + _text(name, _KEY + 6, 0)))
        lengths[-1] += length
    lines = (
        _moved((width - length) / 2 + _GAP / 2, _LINE * (k + 1), "".join(row))
        for k, (row, length) in enumerate(zip(rows, lengths, strict=True))
    )
    return "".join(lines), _LINE * len(rows) + _GAP


def _text(
    words: str, x: float, y: float, anchor: str = "start", size: float = _SMALL, turn: int = 0
) -> str:
    """A label whose last line stands at the point."""
    place = f'transform="translate({x:.1f} {y:.1f}) rotate({-turn})" text-anchor="{anchor}"'
    lines = words.split("\n") if words else []
    return "".join(
        f'<text {place} y="{_LEADING * (k + 1 - len(lines))}" font-size="{size}">{escape(x)}</text>'
        for k, x in enumerate(lines)
    )


def _further_lines(words: str) -> float:
    """The height that a label has beyond that of one line."""
    return _LEADING * words.count("\n")


def _height(words: str) -> float:
    return _LINE + _further_lines(words) if words else 0


def _moved(x: float, y: float, content: str) -> str:
    return f'<g transform="translate({x:.1f} {y:.1f})">{content}</g>'


@lru_cache(maxsize=1024)
def _length(words: str) -> float:
    """Generous, since the font is not known."""
    if "\n" in words:
        return max(map(_length, words.split("\n")))
    wide = (east_asian_width(x) in "WF" or x in "MWmw@%" for x in words)
    letters = (
        1 if is_wide else 0.75 if x.isupper() else 0.6
        for x, is_wide in zip(words, wide, strict=True)
    )
    return _SMALL * sum(letters)


def _longest(ticks: Sequence[tuple[float, str]]) -> float:
    return max((_length(name) for _, name in ticks), default=0)
