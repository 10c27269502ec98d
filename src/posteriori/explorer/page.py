"""What a page declares, and what it shows for a state."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import dedent, fill
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.explorer.controls import Button, Control, State
from posteriori.plots.chart import Chart

# The columns of each slot that is to be drawn, in the order of `charts.COLUMNS`
Marks: TypeAlias = dict[str, Sequence[ArrayLike] | FloatArray]
# What a page may keep besides its controls' values. The browser holds it as JSON.
Remembered: TypeAlias = bool | int | str | list[str]
Range: TypeAlias = tuple[float, float]


class Figure(NamedTuple):
    """A number, an interval or a name on the page, and the expression that gives it after the code.

    `form` is a format, or a function that writes a number.
    """

    label: str
    value: ArrayLike
    python: str
    form: str | Callable[[float], str] = ".3f"
    role: str = "posterior"

    @property
    def text(self) -> str:
        if isinstance(self.value, str):
            return self.value
        if not np.isfinite(self.value).all():
            return "undefined"
        write = self.form if callable(self.form) else f"{{:z{self.form}}}".format
        return " to ".join(map(write, np.ravel(self.value).tolist())).replace("-", "−")

    @property
    def printing(self) -> str:
        """A line of Python that prints it. In a tuple, NumPy's numbers would show their type."""
        plain = f"list(map(float, {self.python}))" if np.ndim(self.value) else self.python
        return f"print({self.label!r}, {plain})"


class Bars(NamedTuple):
    """A bar chart with room for any label. Each row has that, its value, and a length up to 1."""

    title: str
    role: str
    rows: Sequence[tuple[str, str, float]]


class Table(NamedTuple):
    """Rows of text, the first being the header."""

    caption: str
    rows: Sequence[Sequence[str]]


class Notice(NamedTuple):
    """Text that stands above the figures, in the colour of its kind."""

    kind: Literal["plain", "passed", "warning", "failed"]
    text: str


@dataclass(frozen=True)
class View:
    """The figures, the code behind them, and the columns of each mark that is to be drawn.

    `later` is a delay in seconds and an action, which is how a page moves by itself. `progress`
    says that this is to wait for work that is under way. A `problem` is shown with the view, where
    an error would be shown in its place.
    """

    figures: Sequence[Figure] = ()
    code: str = ""
    marks: Marks = field(default_factory=dict)
    note: str = ""
    later: tuple[float, Callable[[State], None]] | None = None
    progress: str = ""
    problem: str = ""
    notices: Sequence[Notice] = ()
    bars: Sequence[Bars] = ()
    tables: Sequence[Table] = ()
    # The x and y ranges of the charts, by position, that are not to fit all their marks
    ranges: Mapping[int, tuple[Range, Range]] = field(default_factory=dict)
    # What can be taken away: the address of a report, those of files by label, and a shell command
    report: str = ""
    downloads: Mapping[str, str] = field(default_factory=dict)
    command: str = ""
    # On controls, by name, and buttons, by label: each `Pick`'s list, what does nothing at present,
    # and what to ask before a press
    options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    disabled: Collection[str] = ()
    confirmations: Mapping[str, str] = field(default_factory=dict)
    # The server no longer has the upload, which the browser may send again.
    needs_file: bool = False

    @property
    def python(self) -> str:
        """A script that prints the figures."""
        prints = (figure.printing for figure in self.figures)
        return "\n".join([dedent(self.code).strip(), "", *prints]).strip()


@dataclass(frozen=True)
class Page:
    """`show` turns a state into a view. The state holds the controls' values and the `memory`.

    `click` gets the state, the place in the first chart, and whether a point is to be removed.
    `before_reset` ends what the state has started. The `summary` is for the list of pages, and
    `terms` explains words.
    """

    path: str
    title: str
    advice: str
    controls: Sequence[Control | Button]
    charts: Sequence[Chart]
    show: Callable[[State], View]
    memory: Mapping[str, Remembered] = field(default_factory=dict)
    click: Callable[[State, float, float, bool], None] | None = None
    before_reset: Callable[[State], None] | None = None
    summary: str = ""
    terms: Mapping[str, str] = field(default_factory=dict)

    @property
    def inputs(self) -> dict[str, Control]:
        return {control.name: control for control in self.controls if isinstance(control, Control)}

    @property
    def buttons(self) -> dict[str, Button]:
        return {button.label: button for button in self.controls if isinstance(button, Button)}

    def first_state(self) -> State:
        values = {name: control.value for name, control in self.inputs.items()}
        return State(**self.memory, **values)


def literal(values: FloatArray) -> str:
    """A list for a view's code, wrapped to sit in a block that is indented by eight."""
    return fill(repr(values.tolist()), 84, subsequent_indent=" " * 12, break_on_hyphens=False)
