"""Bayes' rule over a few hypotheses."""

from typing import Any

import numpy as np

from posteriori.conjugate import Hypotheses
from posteriori.errors import DataError
from posteriori.explorer.charts import live_chart
from posteriori.explorer.controls import Button, State, Text, number_in, setter
from posteriori.explorer.page import Figure, Page, View
from posteriori.plots.chart import Chart, Slot

_MOST = 8
_COINS = "fair, 0.6, 0.125\nbent, 0.3, 0.512\ntwo-headed, 0.1, 1"
_TEST = "ill, 0.001, 0.99\nwell, 0.999, 0.01"
_STAGES = {"prior": "Prior", "likelihood": "Prior × likelihood", "posterior": "Posterior"}


def _read(text: str) -> tuple[dict[str, float], dict[str, float]]:
    priors: dict[str, float] = {}
    likelihoods: dict[str, float] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        name, *cells = (cell.strip() for cell in line.split(","))
        if len(cells) != 2 or not name:
            raise DataError(f"Line {number} needs a name, a prior and a likelihood: fair, 0.5, 0.1")
        if name in priors:
            raise DataError(f"Line {number} repeats the name {name[:40]!r}. Choose another.")
        priors[name], likelihoods[name] = (number_in(cell, f"Line {number}") for cell in cells)
    if not 1 <= len(priors) <= _MOST:
        raise DataError(f"List from 1 to {_MOST} hypotheses, one on each line.")
    return priors, likelihoods


def _show(state: State) -> View:
    priors, likelihoods = _read(state.hypotheses)
    after = Hypotheses(priors).update(likelihoods)
    rows = -np.arange(len(priors))
    marks: dict[str, Any] = {}
    for role, shares in zip(_STAGES, (after.prior, after.joint, after), strict=True):
        values = np.array([shares[name] for name in priors])
        # The products are often tiny, so their bars fill the chart.
        lengths = values / (values.max() or 1) if role == "likelihood" else values
        words = [f"{name[:18]}: {x:.3g}" for name, x in zip(priors, values, strict=True)]
        marks[f"{role}_room"] = (0, 1, rows - 0.4, rows)
        marks[role] = (0, lengths, rows - 0.4, rows)
        marks[f"{role}_words"] = (0, [*rows, 0.4], [*words, ""])  # with room above the first
    return View(
        [
            Figure("Evidence", after.evidence, "after.evidence", ".4g", "likelihood"),
            *(Figure(f"P({k} | data)", after[k], f"after[{k!r}]", ".1%") for k in priors),
        ],
        f"""
        import posteriori as po

        before = po.Hypotheses({priors!r})
        after = before.update({likelihoods!r})
        """,
        marks,
        "The products sum to the evidence, and dividing by it gives the posterior. Their bars are "
        "drawn relative to the largest.",
    )


def _chart(role: str, title: str) -> Chart:
    room = Slot(f"{role}_room", "bars", "guide", opacity=0.12)
    marks = [room, Slot(role, "bars", role), Slot(f"{role}_words", "text", "ink")]
    return live_chart(title, "", "", marks, x=(0, 1), y=(None, None), width=2, height=270)


PAGE = Page(
    "hypotheses",
    "Discrete Bayes",
    "A coin has landed heads three times. Each hypothesis has a prior, and a likelihood: the "
    "chance of those data if it were true. Edit either, or add a line. Then try the medical test, "
    "which is right 99% of the time, and see why a positive result is still usually a false alarm.",
    [
        Text("hypotheses", "Name, prior, likelihood", _COINS, rows=6),
        Button("Three coins", setter(hypotheses=_COINS)),
        Button("Medical test", setter(hypotheses=_TEST)),
    ],
    [_chart(role, title) for role, title in _STAGES.items()],
    _show,
)
