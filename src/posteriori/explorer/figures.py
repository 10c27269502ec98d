"""A declared chart as a Bokeh figure, whose sources and ranges each reply fills."""

from typing import Any

from bokeh.models import ColumnDataSource, Range1d
from bokeh.plotting import figure

from posteriori.explorer.charts import COLOURS, COLUMNS, Chart, Mark
from posteriori.plots import palette

_FONT = "system-ui, sans-serif"
# Each kind of mark is one or more of Bokeh's glyphs.
_GLYPHS: dict[str, dict[str, dict[str, Any]]] = {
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


def figure_of(chart: Chart, name: str) -> Any:
    """The figure, with nothing drawn yet."""
    scale = "log" if chart.logarithmic else "linear"
    plot: Any = figure(
        name=name,
        x_range=Range1d(start=1, end=10, syncable=False),
        y_range=Range1d(start=1, end=10, syncable=False),
        x_axis_type=scale,  # type: ignore[arg-type]
        y_axis_type=scale,  # type: ignore[arg-type]
    )
    plot.update(sizing_mode="stretch_both", toolbar_location=None, outline_line_color=None)
    plot.update(tools=[], context_menu=None, min_border_right=12)
    # Room for the longest tick label, so that the frame stands still when the range moves.
    plot.min_border_left = 60 if chart.y_label else 12
    for axis, grid, label in zip(plot.axis, plot.grid, (chart.x_label, chart.y_label), strict=True):
        axis.update(axis_label=label, visible=bool(label), minor_tick_line_color=None)
        axis.update(axis_line_color=palette.GUIDE, major_tick_line_color=palette.GUIDE)
        axis.update(axis_label_text_font_style="normal", major_tick_in=0)
        for text in ("axis_label_text", "major_label_text"):
            style = {"font": _FONT, "font_size": "12px", "color": palette.INK}
            axis.update(**{f"{text}_{key}": value for key, value in style.items()})
        grid.update(grid_line_color=palette.GRID, visible=bool(label))
    plot.yaxis.ticker.desired_num_ticks = 2 + chart.height // 110
    if chart.logarithmic:
        plot.axis.formatter.min_exponent = 5
    if chart.ticks:
        plot.xaxis.ticker = list(range(len(chart.ticks)))
        plot.xaxis.major_label_overrides = dict(enumerate(chart.ticks))
        plot.xgrid.visible = False
    for mark in chart.marks:
        _draw(plot, mark)
    return plot


def _draw(plot: Any, mark: Mark) -> None:
    columns = COLUMNS[mark.kind]
    source = ColumnDataSource({name: [] for name in columns}, name=mark.name, syncable=False)
    for glyph, style in _GLYPHS[mark.kind].items():
        fields = {name: name for name in columns if name not in style.values()}
        paint = {"color": COLOURS[mark.role], "alpha": mark.opacity}
        getattr(plot, glyph)(source=source, **fields, **paint, **style)
