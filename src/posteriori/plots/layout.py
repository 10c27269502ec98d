"""A chart laid out anew: in one column for a phone, and in parts that each fit on a page."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posteriori.plots.chart import Areas, Axis, Chart, Mark, Panel, wrapped

# Inches: the 350 CSS pixels that a phone of 390 leaves between its margins
_NARROW_WIDTH = 3.65
# Inches. Shrunk to the width of A4, a part this high leaves room for its heading.
_PAGE_HEIGHT = 11.5
# Inches for the legend that each part repeats
_LEGEND_HEIGHT = 0.4
# Inches, of a panel with numbers on both axes: at least, and at most
_LOWEST = 1.6
_HIGHEST = 3.0
# Inches that a further line adds to a row's name
_LINE_HEIGHT = 0.16
# Letters in a line: of the whole chart, of a panel's title or label, and of a row's name
_LETTERS_ACROSS = 40
_LETTERS_OF_PANEL = 32
_LETTERS_BESIDE_NAMES = 20
# Letters of a name on the right, beyond which it joins the name on the left
_LONGEST_ON_RIGHT = 8
# Points of a trace or a cloud, about one for each pixel across; and curves of a bundle
_MOST_POINTS = 350
_MOST_CURVES = 20


def narrow(chart: Chart) -> Chart:
    """The panels in one column, with long labels in several lines. Letters keep their size."""
    if chart.stacked is None:
        rows = zip(chart.rows, _row_heights(chart), strict=True)
        sized = [(panel, height) for row, height in rows for panel in row if panel]
    else:
        sized = [(panel, _LOWEST) for panel in chart.stacked]
    panels, heights = zip(*(_narrowed(panel, height) for panel, height in sized), strict=True)
    # Margins are alike for all panels, so the ratios are those of what they leave.
    ratios = [max(height - 0.6, 0.25) for height in heights]
    title = wrapped(chart.title, _LETTERS_ACROSS)
    size = (_NARROW_WIDTH, sum(heights) + 0.2 * len(title.splitlines()) + 0.2 * len(chart.legend()))
    return Chart([[panel] for panel in panels], size, ratios, title=title, first=chart.first)


def pages(chart: Chart) -> list[Chart]:
    """The chart in parts of whole rows, so that a printer need not slice it."""
    heights = _row_heights(chart)
    starts, filled = [0], 0.0
    for row, height in enumerate(heights):
        if filled and round(filled + height, 3) > _PAGE_HEIGHT:
            starts.append(row)
            filled = 0.0
        filled += height
    if len(starts) == 1:
        return [chart]
    return [
        replace(
            chart,
            rows=chart.rows[start:stop],
            size=(chart.size[0], sum(heights[start:stop]) + _LEGEND_HEIGHT),
            heights=None if chart.heights is None else chart.heights[start:stop],
            title=chart.title if start == 0 else "",
        )
        for start, stop in zip(starts, [*starts[1:], len(heights)], strict=True)
    ]


def _row_heights(chart: Chart) -> Sequence[float]:
    """Inches for each row, with its margins. `heights` that are given are inches without them."""
    count, total = len(chart.rows), chart.size[1]
    if chart.heights is None:
        return [total / count] * count
    return (np.array(chart.heights) + (total - sum(chart.heights)) / count).tolist()


def _narrowed(panel: Panel, height: float) -> tuple[Panel, float]:
    letters = _LETTERS_BESIDE_NAMES if panel.y.ticks else _LETTERS_OF_PANEL
    x = replace(panel.x, label=wrapped(panel.x.label, letters), room=min(panel.x.room, 28))
    title = wrapped(panel.title, letters)
    notes = (wrapped(panel.notes[0], letters), wrapped(panel.notes[1], letters))
    narrowed = replace(panel, marks=list(map(_coarser, panel.marks)), x=x, title=title, notes=notes)
    if panel.y.ticks:
        narrowed = _with_wrapped_names(narrowed)
        names = [name for _, name in narrowed.y.ticks or ()]
        height += _LINE_HEIGHT * len(names) * max(name.count("\n") for name in names)
    else:
        height = float(np.clip(height, _LOWEST, _HIGHEST))
    height += _LINE_HEIGHT * (title + x.label).count("\n") + 0.5 * x.is_slanted
    return narrowed, height


def _coarser(mark: Mark) -> Mark:
    """A faint mark with no more detail than a phone can show, which keeps the page small."""
    if isinstance(mark, Areas) or mark.opacity == 1:
        return mark
    x, y = np.broadcast_arrays(mark.x, mark.y)
    is_bundle = x.ndim == 2 and x.shape[1] > 2  # of sampled curves, and not of single intervals
    if x.ndim != 1 and not is_bundle:
        return mark
    stride = math.ceil(len(x) / (_MOST_CURVES if is_bundle else _MOST_POINTS)) or 1
    return mark._replace(x=x[::stride], y=y[::stride])


def _with_wrapped_names(panel: Panel) -> Panel:
    """A panel with a name for each row."""
    ticks = [(at, wrapped(name, _LETTERS_BESIDE_NAMES)) for at, name in panel.y.ticks or ()]
    on_right = dict((panel.right or Axis()).ticks or ())
    if max(map(len, on_right.values()), default=0) <= _LONGEST_ON_RIGHT:
        return replace(panel, y=replace(panel.y, ticks=ticks))
    ticks = [(at, f"{name}\n{on_right[at]}") for at, name in ticks]
    return replace(panel, y=replace(panel.y, ticks=ticks), right=None)
