"""Draws in the order in which they were made, and against each other."""

from collections.abc import Mapping

import numpy as np

from posteriori.plots import palette
from posteriori.plots.chart import (
    DOTTED,
    WIDTH,
    Axis,
    Chart,
    Dots,
    Lines,
    Panel,
    bare,
    label,
    stairs,
)

_CHAIN_COLOURS = palette.SERIES[:4]
_RANK_BINS = 20  # in each chain's histogram of ranks
_MOST_POINTS = 2000  # about, in a trace or a scatter; more only make the file larger


def traces_and_ranks(draws: Mapping[str, np.ndarray], divergent: np.ndarray | None) -> Chart:
    """For each array shaped (chain, draw), its trace and how each chain's draws rank among all."""
    rows, edges = [], np.linspace(0, 1, _RANK_BINS + 1)
    for name, values in draws.items():
        trace = Panel(x=Axis(margin=0), title=label(name))
        ranks = Panel(x=Axis(margin=0, ticks=()), y=bare())
        steps = np.arange(0, values.shape[1], max(values.shape[1] // _MOST_POINTS, 1))
        for chain, shares in enumerate(rank_shares(values)):
            colour = _CHAIN_COLOURS[chain % len(_CHAIN_COLOURS)]
            trace.marks.append(Lines(steps, values[chain, steps], colour, 0.5, 0.7))
            level, text = 1.6 * (len(values) - 1 - chain), f"chain {chain}" * (len(values) <= 4)
            ranks.marks.append(stairs(edges, level, level + shares, colour, 1.0, text))
            ranks.marks.append(Lines(edges[[0, -1]], level + 1, palette.INK, 0.6, dashes=DOTTED))
        if divergent is not None and divergent.any():
            trace.marks.append(_divergences(divergent.nonzero()[1], values[divergent]))
        rows.append([trace, ranks])
    trace.x.label, ranks.x.label = "Draw", "Rank among all chains"
    return Chart(rows, (WIDTH, 1.35 * len(draws) + 0.7), widths=(5, 2))


def _divergences(x: np.ndarray, y: np.ndarray) -> Dots:
    return Dots(x, y, palette.ALARM, shape="cross", label="divergence")


def rank_shares(draws: np.ndarray) -> np.ndarray:
    """Each chain's histogram of ranks, scaled so that chains that agree are level at 1."""
    mixed = np.random.default_rng(0).permutation(draws.size)  # or equal draws would rank by chain
    chains = mixed[draws.ravel()[mixed].argsort()] // draws.shape[1]
    cells = chains * _RANK_BINS + np.arange(draws.size) * _RANK_BINS // draws.size
    counts = np.bincount(cells, minlength=len(draws) * _RANK_BINS).reshape(-1, _RANK_BINS)
    return counts * _RANK_BINS / draws.shape[1]


def pairs(draws: Mapping[str, np.ndarray], divergent: np.ndarray | None) -> Chart:
    """Each quantity against each other, below their histograms."""
    names = [label(name, min(90 // len(draws), 24)) for name in draws]
    values = [quantity.ravel() for quantity in draws.values()]
    some = slice(None, None, max(len(values[0]) // _MOST_POINTS, 1))
    rows: list[list[Panel | None]] = [[None] * len(names) for _ in names]
    stacked = []
    for column, x in enumerate(values):
        margin = 0 if np.ptp(x) > 1e-9 * abs(x[0]) else abs(x[0]) / 100 or 1  # a stuck value
        edges = np.linspace(x.min() - margin, x.max() + margin, 31)
        own = Panel([stairs(edges, 0, np.histogram(x, edges)[0], opacity=0.7)], y=bare())
        for row, y in list(enumerate(values))[column:]:
            panel = own
            if row > column:
                panel = Panel([Dots(x[some], y[some], palette.POSTERIOR, 3, 0.25)])
                panel.y = Axis(ticks=()) if column else Axis(names[row], most_ticks=4)
                if divergent is not None and (bad := divergent.ravel()).any():
                    panel.marks.append(_divergences(x[bad], y[bad]))
                stacked.append(
                    Panel(panel.marks, Axis(names[column]), Axis(names[row], most_ticks=4))
                )
            is_last, limits = row == len(names) - 1, own.limits("x")
            panel.x = Axis(
                names[column] * is_last, limits, ticks=None if is_last else (), most_ticks=3
            )
            rows[row][column] = panel
    side = min(WIDTH, 2.0 * len(names) + 1.5)
    return Chart(rows, (side, 0.9 * side), stacked=stacked or None)
