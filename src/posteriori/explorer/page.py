"""What a page declares, and what it shows for a state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import dedent, fill
from typing import Any, NamedTuple

import numpy as np

from posteriori.explorer.controls import Button, Control, State
from posteriori.plots.chart import Chart


class Figure(NamedTuple):
    """A number or an interval on the page, and the expression that gives it after the code."""

    label: str
    value: Any
    python: str
    form: str = ".3f"
    role: str = "posterior"

    @property
    def text(self) -> str:
        if not np.isfinite(self.value).all():
            return "undefined"
        ends = [format(each, "z" + self.form) for each in np.ravel(self.value).tolist()]
        return " to ".join(ends).replace("-", "−")


@dataclass(frozen=True)
class View:
    """The figures, the code behind them, and the columns of each mark that is to be drawn.

    `later` is a delay in seconds and an action, which is how a page moves by itself.
    """

    figures: Sequence[Figure] = ()
    code: str = ""
    marks: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    note: str = ""
    table: Sequence[Sequence[str]] = ()
    report: str = ""
    later: tuple[float, Callable[[State], None]] | None = None

    @property
    def python(self) -> str:
        """A script that prints the figures."""
        prints = (f"print({each.label!r}, {each.python})" for each in self.figures)
        return "\n".join([dedent(self.code).strip(), "", *prints]).strip()


@dataclass(frozen=True)
class Page:
    """`show` turns a state into a view. The state holds the controls' values and the `memory`.

    `click` gets the state, the place in the first chart, and whether a point is to be removed.
    """

    path: str
    title: str
    advice: str
    controls: Sequence[Control | Button]
    charts: Sequence[Chart]
    show: Callable[[State], View]
    memory: Mapping[str, Any] = field(default_factory=dict)
    click: Callable[[State, float, float, bool], None] | None = None

    @property
    def inputs(self) -> dict[str, Control]:
        return {each.name: each for each in self.controls if isinstance(each, Control)}

    @property
    def buttons(self) -> dict[str, Button]:
        return {each.label: each for each in self.controls if isinstance(each, Button)}

    def first_state(self) -> State:
        return State(**self.memory, **{name: each.value for name, each in self.inputs.items()})


def literal(values: np.ndarray) -> str:
    """A list for a view's code, wrapped to sit in a block that is indented by eight."""
    return fill(repr(values.tolist()), 84, subsequent_indent=" " * 12, break_on_hyphens=False)
