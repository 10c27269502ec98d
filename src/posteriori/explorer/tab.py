"""The state of one browser tab, and the reply to each thing that happens in it."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.errors import DataError, ModelError, UnreliableError
from posteriori.explorer.charts import COLUMNS, Columns, filled
from posteriori.explorer.controls import State
from posteriori.explorer.page import Page, View

# Plain values, which pass to or from the browser as JSON
Message: TypeAlias = Mapping[str, object]


class Tab:
    """A request has the key `set`, `press`, `click`, `later` or `reset`; with none, it redraws.

    Each reply has the whole `state`, and a tab that is made with that as `saved` goes on from it.
    """

    def __init__(self, page: Page, saved: Message | None = None) -> None:
        self.page, self.state, self.view = page, _restored(page, saved or {}), View()

    def reply(self, request: Message) -> Message:
        """What the browser is to show, once any fit has ended. Bad input gives a `problem`."""
        reply = self.reply_at_once(request)
        while reply.get("progress") and self.view.later:
            time.sleep(self.view.later[0])
            reply = self.reply_at_once({"later": True})
        return reply

    @one_blas_thread()  # idle BLAS threads spin, and would take the browser's processor
    def reply_at_once(self, request: Message) -> Message:
        """The same, with the `progress` of a fit that is still under way."""
        problem = ""
        try:
            self._act(request)
        except (DataError, ModelError) as error:
            problem = str(error)  # the action was refused, and the view still holds
        try:
            self.view = self.page.show(self.state)
        except (DataError, ModelError, UnreliableError) as error:
            return {"state": dict(vars(self.state)), "problem": str(error)}
        reply = {"state": dict(vars(self.state)), **self._described(self.view)}
        problem = problem or self.view.problem
        return reply | {"problem": problem} if problem else reply

    def _act(self, request: Message) -> None:
        page = self.page
        match request:
            case {"set": [str(name), sent]}:
                setattr(self.state, name, page.inputs[name].read(sent))
            case {"press": str(label)}:
                page.buttons[label].press(self.state)
            case {"click": [int(x) | float(x), int(y) | float(y), remove]} if page.click:
                page.click(self.state, x, y, bool(remove))
            case {"later": _} if later := page.show(self.state).later:
                later[1](self.state)
            case {"reset": _}:
                if page.before_reset:
                    page.before_reset(self.state)
                self.state = page.first_state()

    def _described(self, view: View) -> dict[str, object]:
        slots = (slot for chart in self.page.charts for slot in chart.panels[0].slots)
        drawn = {slot.name: _columns(slot.kind, view.marks.get(slot.name)) for slot in slots}
        ranges = [
            view.ranges.get(place) or tuple(map(filled(chart, drawn).panels[0].limits, "xy"))
            for place, chart in enumerate(self.page.charts)
        ]
        return {
            **{name: getattr(view, name) for name in _PASSED_AS_THEY_ARE},
            "figures": [[figure.label, figure.text, figure.role] for figure in view.figures],
            "marks": drawn,
            "ranges": ranges,
            "disabled": list(view.disabled),
            "later": view.later and view.later[0],
        }


_PASSED_AS_THEY_ARE = (
    *("python", "note", "progress", "notices", "bars", "tables"),
    *("report", "downloads", "command", "options", "confirmations", "needs_file"),
)


def _restored(page: Page, saved: Message) -> State:
    """The saved state. What does not fit the page, as after an upgrade, has its first value."""
    state = page.first_state()
    for name, control in page.inputs.items():
        if name in saved:
            with suppress(DataError):
                setattr(state, name, control.read(saved[name]))
    for name, first in page.memory.items():
        if type(saved.get(name)) is type(first):
            setattr(state, name, saved[name])
    return state


def _columns(kind: str, given: Sequence[ArrayLike] | FloatArray | None) -> Columns:
    names = COLUMNS[kind]
    if given is None:
        return {name: [] for name in names}
    if names[0] == "xs":
        lists = [_lines(column) for column in given]
    else:
        lists = [column.tolist() for column in np.broadcast_arrays(*map(np.atleast_1d, given))]
    return dict(zip(names, lists, strict=True))


def _lines(column: ArrayLike) -> list[ArrayLike]:
    """Lines may differ in length."""
    lines = column if isinstance(column, Sequence) else np.asarray(column)
    return [np.asarray(line).tolist() for line in lines]
