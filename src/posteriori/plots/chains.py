"""Draws in the order in which they were made, and against each other."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from posteriori.plots import palette
from posteriori.plots.canvas import new_figure
from posteriori.plots.panels import WIDTH, label, no_height_axis, shared_legend, tidy, title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHAIN_COLOURS = (palette.POSTERIOR, palette.LIKELIHOOD, palette.PRIOR, "#a2569b")
_DIVERGENT = "#c62828"
_RANK_BINS, _MOST_POINTS = 20, 2000


def traces_and_ranks(draws: Mapping[str, np.ndarray], divergent: np.ndarray | None) -> "Figure":
    """For each array shaped (chain, draw), its trace and how each chain's draws rank among all."""
    size = (WIDTH, 1.35 * len(draws) + 0.7)
    figure, axes = new_figure(len(draws), 2, size, width_ratios=(5, 2))
    for (trace, ranks), (name, values) in zip(axes, draws.items(), strict=True):
        steps = np.arange(0, values.shape[1], max(values.shape[1] // _MOST_POINTS, 1))
        for chain, shares in enumerate(rank_shares(values)):
            colour = _CHAIN_COLOURS[chain % len(_CHAIN_COLOURS)]
            trace.plot(
                steps, values[chain, steps], color=colour, lw=0.5, alpha=0.7, rasterized=True
            )
            level = 1.6 * (len(values) - 1 - chain)
            edges, text = np.linspace(0, 1, _RANK_BINS + 1), f"chain {chain}" * (len(values) <= 4)
            ranks.stairs(level + shares, edges, baseline=level, fill=True, color=colour, label=text)
            ranks.axhline(level + 1, color=palette.INK, linewidth=0.6, linestyle=":")
        if divergent is not None and divergent.any():
            where = divergent.nonzero()
            trace.plot(where[1], values[where], "x", color=_DIVERGENT, ms=4, label="divergence")
        tidy(trace)
        title(trace, name)
        trace.margins(x=0)
        no_height_axis(ranks)
        ranks.set(xticks=[], xlim=(0, 1))
    axes[-1, 0].set_xlabel("Draw", fontsize="small")
    axes[-1, 1].set_xlabel("Rank among all chains", fontsize="small")
    shared_legend(figure)
    return figure


def rank_shares(draws: np.ndarray) -> np.ndarray:
    """Each chain's histogram of ranks, scaled so that chains that agree are level at 1."""
    ties = np.random.default_rng(0).random(draws.size)  # or equal draws would rank by chain
    ranks = np.lexsort((ties, draws.ravel())).argsort().reshape(draws.shape)
    bins = ranks * _RANK_BINS // draws.size
    counts = [np.bincount(chain, minlength=_RANK_BINS) for chain in bins]
    return np.array(counts) * _RANK_BINS / draws.shape[1]


def pairs(draws: Mapping[str, np.ndarray], divergent: np.ndarray | None) -> "Figure":
    """Each quantity against each other, below their histograms."""
    names, values = list(draws), [each.ravel() for each in draws.values()]
    side = min(WIDTH, 2.0 * len(names) + 1.5)
    figure, axes = new_figure(len(names), len(names), (side, 0.9 * side), sharex="col")
    some = slice(None, None, max(len(values[0]) // _MOST_POINTS, 1))
    for (row, column), panel in np.ndenumerate(axes):
        x, y = values[column], values[row]
        if column > row:
            panel.remove()
            continue
        tidy(panel)
        panel.locator_params(nbins=3)
        if row == len(names) - 1:
            panel.set_xlabel(label(names[column]), fontsize="small")
        if column == row:
            margin = 0 if np.ptp(x) > 1e-9 * abs(x[0]) else abs(x[0]) / 100 or 1  # a stuck value
            edges = np.linspace(x.min() - margin, x.max() + margin, 31)
            panel.stairs(*np.histogram(x, edges), fill=True, color=palette.POSTERIOR, alpha=0.7)
            no_height_axis(panel)
            continue
        dots = {"ms": 3, "mew": 0, "alpha": 0.25, "rasterized": True}
        panel.plot(x[some], y[some], "o", color=palette.POSTERIOR, **dots)
        if divergent is not None and (bad := divergent.ravel()).any():
            panel.plot(x[bad], y[bad], "x", color=_DIVERGENT, markersize=4, label="divergence")
        panel.tick_params(labelleft=column == 0)
        if column == 0:
            panel.set_ylabel(label(names[row]), fontsize="small")
    shared_legend(figure)
    return figure
