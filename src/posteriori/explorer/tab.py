"""The state of one browser tab, and the reply to each thing that happens in it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posteriori.blas import one_blas_thread
from posteriori.errors import DataError, ModelError, UnreliableError
from posteriori.explorer.charts import COLUMNS, filled
from posteriori.explorer.controls import Upload
from posteriori.explorer.page import Page, View


class Tab:
    """A request has the key `set`, `press`, `click`, `later` or `reset`; with none, it redraws."""

    def __init__(self, page: Page) -> None:
        self.page, self.state, self.view = page, page.first_state(), View()

    @one_blas_thread()  # idle BLAS threads spin, and would take the browser's processor
    def reply(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """What the browser is to show, as plain values. Bad input gives a `problem` instead."""
        before, report = dict(vars(self.state)), self.view.report
        try:
            self._act(request)
            self.view = self.page.show(self.state)
        except (DataError, ModelError, UnreliableError) as error:
            reply: dict[str, Any] = {"problem": str(error)}
        else:
            reply = self._described(self.view)
            if self.view.report != report:
                reply["report"] = self.view.report
        # What the user has just set is not sent back: they may have moved on.
        reply["values"] = {
            name: None if isinstance(control, Upload) else getattr(self.state, name)
            for name, control in self.page.inputs.items()
            if "reset" in request
            or (getattr(self.state, name) != before[name] and "set" not in request)
        }
        return reply

    def _act(self, request: Mapping[str, Any]) -> None:
        match request:
            case {"set": [name, sent]}:
                setattr(self.state, name, self.page.inputs[name].read(sent))
            case {"press": label}:
                self.page.buttons[label].press(self.state)
            case {"click": [x, y, remove]} if self.page.click:
                self.page.click(self.state, x, y, remove)
            case {"later": _} if self.view.later:
                self.view.later[1](self.state)
            case {"reset": _}:
                self.state = self.page.first_state()

    def _described(self, view: View) -> dict[str, Any]:
        slots = (slot for chart in self.page.charts for slot in chart.panels[0].slots)
        drawn = {slot.name: _columns(slot.kind, view.marks.get(slot.name)) for slot in slots}
        panels = [filled(chart, drawn).panels[0] for chart in self.page.charts]
        return {
            "figures": [[each.label, each.text, each.role] for each in view.figures],
            "marks": drawn,
            "ranges": [[list(panel.limits(side)) for side in "xy"] for panel in panels],
            "python": view.python,
            "note": view.note,
            "table": view.table,
            "later": view.later and view.later[0],
        }


def _columns(kind: str, given: Sequence[Any] | None) -> dict[str, list[Any]]:
    names = COLUMNS[kind]
    if given is None:
        return {name: [] for name in names}
    if names[0] == "xs":
        lists = [[np.asarray(line).tolist() for line in column] for column in given]
    else:
        lists = [column.tolist() for column in np.broadcast_arrays(*map(np.atleast_1d, given))]
    return dict(zip(names, lists, strict=True))
