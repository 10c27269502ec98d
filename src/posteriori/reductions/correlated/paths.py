"""Latent correlated residuals as one path through all groups, which a Kalman smoother can take."""

from dataclasses import replace

import numpy as np

from posteriori.distributions.correlated.rows import Correlated, Gaussian
from posteriori.distributions.paths import Path
from posteriori.graph import symbol
from posteriori.graph.structure import take
from posteriori.model import Model, Unknown
from posteriori.reductions.reduction import Reduction
from posteriori.reductions.restoring import restorer

# In rows. The code of a smoother grows with the cube of its state.
_WIDEST_WINDOW = 12


def residuals_as_paths(model: Model) -> Reduction | None:
    """The model in which such residuals are sorted by group and time."""
    paths = {
        unknown: Unknown(unknown.name, symbol(unknown.name, unknown.symbol.shape), _path(prior))
        for unknown in model.unknowns
        if isinstance(prior := unknown.prior, Correlated)
        and 1 < prior.whitening.width <= _WIDEST_WINDOW
    }
    if not paths:
        return None
    values = {
        unknown.symbol: take(path.symbol, np.argsort(unknown.prior.whitening.sorting))
        for unknown, path in paths.items()
    }
    unknowns = tuple(paths.get(unknown, unknown) for unknown in model.unknowns)
    in_paths = replace(model, unknowns=unknowns, recorded={}).substituted(values)
    return Reduction(in_paths, "Sorted the latent residuals into one series.", restorer(values))


def _path(prior: Correlated) -> Path:
    """Row i of W z = ε, solved for z[i]. The residuals have the mean 0 and one sd."""
    whitening = prior.whitening
    pivots = take(prior.weights, whitening.diagonal)
    lags = []
    for lag in range(1, whitening.width):
        is_in_window = lag < whitening.widths
        weights = take(prior.weights, whitening.diagonal - lag * is_in_window)
        lags.append(-weights / pivots * is_in_window)
    scale = Gaussian.of(prior.distribution).sd / pivots
    return Path(lags, scale, np.arange(float(len(whitening.widths))), "correlated residuals")
