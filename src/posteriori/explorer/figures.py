"""A declared chart as a Bokeh figure, whose sources and ranges each reply fills."""

from typing import Any

from bokeh.models import ColumnDataSource, Range1d
from bokeh.plotting import figure

from posteriori.explorer.charts import COLOURS, COLUMNS, size_on_page
from posteriori.plots import palette
from posteriori.plots.chart import Chart, Slot

_FONT = "system-ui, sans-serif"
# Each kind of slot is one or more of Bokeh's glyphs.
_GLYPHS: dict[str, dict[str, dict[str, object]]] = {
    "line": {"line": {"line_width": 2.5}},
    "dashes": {"line": {"line_width": 2, "line_dash": [6, 4]}},
    "curve": {"varea": {"y1": 0, "y2": "y", "fill_alpha": 0.14}, "line": {"line_width": 2.5}},
    "dots": {"scatter": {"size": 10, "line_color": "white"}},
    "specks": {"scatter": {"size": 4}},
    "rings": {"scatter": {"size": 11, "fill_color": "white", "line_width": 2.5}},
    "band": {"varea": {"fill_alpha": palette.BAND_OPACITY}},
    "bars": {"quad": {"line_color": None}},
    "segments": {"segment": {"line_width": 2.5}},
    "text": {"text": {"text_font": {"value": _FONT}, "text_font_size": "13px", "y_offset": -3}},
    "lines": {"multi_line": {"line_width": 1.2}},
    "regions": {"patches": {"fill_alpha": palette.BAND_OPACITY, "line_color": None}},
    "outlines": {"multi_line": {"line_width": 1.5, "line_dash": "dashed"}},
}


def figure_of(chart: Chart, name: str) -> figure:
    """The figure, with nothing drawn yet."""
    (panel,) = chart.panels
    # Bokeh's stubs do not know that setting a property of all axes sets it on each.
    plot: Any = figure(
        name=name,
        x_range=Range1d(start=1, end=10),
        y_range=Range1d(start=1, end=10),
        x_axis_type="log" if panel.x.logarithmic else "linear",
        y_axis_type="log" if panel.y.logarithmic else "linear",
    )
    plot.update(sizing_mode="stretch_both", toolbar_location=None, outline_line_color=None)
    plot.update(tools=[], context_menu=None, min_border_right=12)
    # Room for the longest tick label, so that the frame stands still when the range moves.
    plot.min_border_left = 60 if panel.y.label else 12
    for axis, grid, label in zip(plot.axis, plot.grid, (panel.x.label, panel.y.label), strict=True):
        axis.update(axis_label=label, visible=bool(label), minor_tick_line_color=None)
        axis.update(axis_line_color=palette.GUIDE, major_tick_line_color=palette.GUIDE)
        axis.update(axis_label_text_font_style="normal", major_tick_in=0)
        for text in ("axis_label_text", "major_label_text"):
            style = {"font": _FONT, "font_size": "12px", "color": palette.INK}
            axis.update(**{f"{text}_{key}": value for key, value in style.items()})
        grid.update(grid_line_color=palette.GRID, visible=bool(label))
    plot.yaxis.ticker.desired_num_ticks = 2 + size_on_page(chart)[1] // 110
    for drawn, axis in ((plot.xaxis, panel.x), (plot.yaxis, panel.y)):
        if axis.logarithmic:
            drawn.formatter.min_exponent = 5
    if panel.x.ticks:
        plot.xaxis.ticker = [at for at, _ in panel.x.ticks]
        plot.xaxis.major_label_overrides = dict(panel.x.ticks)
        plot.xgrid.visible = False
    for slot in panel.slots:
        _draw(plot, slot)
    return plot


def _draw(plot: figure, slot: Slot) -> None:
    columns = COLUMNS[slot.kind]
    source = ColumnDataSource({name: [] for name in columns}, name=slot.name)
    for glyph, style in _GLYPHS[slot.kind].items():
        fields = {name: name for name in columns if name not in style.values()}
        paint = {"color": COLOURS[slot.role], "alpha": slot.opacity}
        getattr(plot, glyph)(source=source, **fields, **paint, **style)
