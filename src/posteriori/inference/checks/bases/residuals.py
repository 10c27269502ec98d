"""A curve's working residuals, as in a GLM, and the scale of any pattern that is left in them.

With the score g and the information h of the log density in the curve's value at each row, the
data act like observations of the curve at value + g/h, with the precision h. That holds for every
family, link and kind of censoring, and for a curve in any parameter.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node, evaluate, evaluate_draws, substitute, symbol, symbols_in
from posteriori.graph import value_and_gradient as with_gradient
from posteriori.kernels.curves import Curve
from posteriori.model import Model

# The step of a finite difference, in sds of a typical row's noise
_STEP = 1e-3
# Residuals are averaged over this many neighbours to find the typical information there.
_NEIGHBOURS = 9
# A squared residual, in variances. Beyond it, a point's own information is no guide.
_LARGE_SQUARE = 2.0
# Up to this many values of x, as with hours or days of the month, each may have its own level.
_FEW_VALUES = 31
# The share of the squared residuals that must lie within values of x to show true replicates
_LEAST_WITHIN = 1e-6
# Bands of frequencies end at powers of this.
_BAND_RATIO = 2**0.5
# In half cycles over the rows. Up to here, an octave is also tried without the slower ones.
_MOST_FOR_OCTAVES = 46
# Residuals are also compared between so many cells of equal width.
_CELLS = (16, 48)


class Pattern(NamedTuple):
    """Residuals have too much power below some number of `half_cycles` over the rows."""

    half_cycles: int
    gain: float  # in nats, from giving that band a variance of its own
    share: float  # of the residuals' variance that the pattern explains


class Residuals(NamedTuple):
    """At each value of x in order: the curve, and the sums of its rows' scores and information.

    Unless the noise `is_known`, its variance is taken from these points, so that overdispersion
    or repeated rows do not pass for detail of the curve.
    """

    x: FloatArray
    rows: IntArray  # one with each value of x
    values: FloatArray
    scores: FloatArray
    information: FloatArray
    is_known: bool
    # What binning has left out: a sum of squared standard residuals, and its degrees of freedom
    squares_within: float = 0.0
    count_within: int = 0

    def strongest_pattern(self) -> Pattern:
        """From the cosine transform of the residuals in the order of x."""
        typical = self.information if self.is_known else _running_mean(self.information)
        standard = self.scores / np.sqrt(typical)
        mirrored = np.concatenate([standard, standard[::-1]])
        count = len(standard) - 1
        power = np.abs(np.fft.rfft(mirrored)[1 : count + 1]) ** 2 / len(mirrored)
        below = np.concatenate([[0.0], np.cumsum(power)])
        steps = np.arange(2, np.log(count) / np.log(_BAND_RATIO) + 1)
        ends = np.minimum(np.rint(_BAND_RATIO**steps), count - (not self.is_known)).astype(int)
        octaves = ends[ends <= _MOST_FOR_OCTAVES]
        starts, ends = np.r_[0 * ends, octaves // 2], np.r_[ends, octaves]
        size, inside = ends - starts, below[ends] - below[starts]
        # The few rows in a long tail have a fine scale in that order, however smooth the curve.
        for cells in _CELLS:
            squares, degrees = _between_cells(self.x, standard, cells)
            if 0 < degrees < count // 2:
                size, inside = np.r_[size, degrees], np.r_[inside, squares]
                ends = np.r_[ends, cells]
        if self.is_known:
            ratio = np.maximum(inside / size, 1)
            gains = size / 2 * (ratio - 1 - np.log(ratio))
            best = gains.argmax()
            return Pattern(int(ends[best]), float(gains[best]), 0.0)
        level = below[-1] / count
        ratio, rest = inside / size / level, (below[-1] - inside) / (count - size) / level
        gains = np.where(ratio > 1, -(size * np.log(ratio) + (count - size) * np.log(rest)) / 2, 0)
        best = gains.argmax()
        return Pattern(int(ends[best]), float(gains[best]), float(1 - rest[best]))

    def binned(self, most: int) -> "Residuals":
        """At most so many points, each of which pools a run of neighbours."""
        if len(self.x) <= most:
            return self
        edges = np.arange(most + 1) * len(self.x) // most
        middles = (edges[:-1] + edges[1:]) // 2
        scores = np.add.reduceat(self.scores, edges[:-1])
        information = np.add.reduceat(self.information, edges[:-1])
        within = np.sum(self.scores**2 / self.information) - np.sum(scores**2 / information)
        pooled = self.x[middles], self.rows[middles], self.values[middles], scores, information
        return Residuals(*pooled, self.is_known, float(within), len(self.x) - most)


def residuals_of(curve: Curve, model: Model, draw: Mapping[Node, FloatArray]) -> Residuals | None:
    """The residuals at one draw from the posterior; None if the data say nothing of the curve."""
    (values,) = evaluate([curve.values], draw)
    scores, information = _derivatives(curve.values, values, model, draw)
    used = (scores != 0) | (information != 0)  # which leaves out rows of weight 0
    used &= np.isfinite(scores + information)
    if curve.rows is not None:
        used &= curve.rows
    x, first, places = np.unique(curve.x[used], return_index=True, return_inverse=True)
    if len(x) <= 3:
        return None
    scores, information = scores[used], information[used]
    if not (information > 0).any():  # as where the log density is made of straight pieces
        information = scores**2
    pooled_scores = np.bincount(places, scores).astype(float)
    pooled = np.maximum(np.bincount(places, information), 0)
    # Heavy tails, and a curve in a scale, give some rows next to no information by chance.
    pooled = np.maximum(pooled, np.minimum(pooled_scores**2 / _LARGE_SQUARE, _running_mean(pooled)))
    pooled = np.maximum(pooled, np.finfo(float).eps * pooled.max())

    is_known = False
    if len(x) <= _FEW_VALUES:
        within = scores - information * (pooled_scores / pooled)[places]
        has_replicates = len(x) < len(scores) and within @ within > _LEAST_WITHIN * scores @ scores
        is_discrete = all(observed.distribution.support.discrete for observed in model.observations)
        is_known = bool(has_replicates or is_discrete)
    rows = np.flatnonzero(used)[first]
    return Residuals(x, rows, values[rows], pooled_scores, pooled, is_known)


def _derivatives(
    curve: Node, values: FloatArray, model: Model, draw: Mapping[Node, FloatArray]
) -> tuple[FloatArray, FloatArray]:
    """The log density's gradient in the curve, and its fall as all of the curve rises."""
    terms = [observed.log_likelihood() for observed in model.observations]
    # In a model function, the curve may also enter the prior of another unknown.
    weights = set(symbols_in([curve]))
    terms += [
        unknown.log_prior()
        for unknown in model.unknowns
        if weights.intersection(symbols_in(unknown.prior.leaves()))
    ]
    free = symbol("curve", curve.shape)
    (log_density,) = substitute([as_node(sum([*terms, *model.factors]))], {**draw, curve: free})
    _, gradient = with_gradient(log_density, free)
    (scores,) = evaluate([gradient], {free: values})
    if not scores.any():
        return scores, scores
    step = _STEP / np.sqrt(np.nanmean(scores**2))
    shifted = np.stack([values - step, values + step])
    lower, higher = evaluate_draws([gradient], {free: shifted})[0]
    return scores, (lower - higher) / (2 * step)


def _between_cells(x: FloatArray, residuals: FloatArray, cells: int) -> tuple[float, int]:
    """The sum of squares between cells of equal width, and its degrees of freedom."""
    places = np.minimum((x - x[0]) / (x[-1] - x[0]) * cells, cells - 1).astype(int)
    counts, sums = np.bincount(places), np.bincount(places, residuals - residuals.mean())
    filled = counts > 0
    return float(np.sum(sums[filled] ** 2 / counts[filled])), int(filled.sum()) - 1


def _running_mean(values: FloatArray) -> FloatArray:
    padded = np.pad(values, _NEIGHBOURS // 2, mode="symmetric")
    return np.convolve(padded, np.full(_NEIGHBOURS, 1 / _NEIGHBOURS), "valid")
