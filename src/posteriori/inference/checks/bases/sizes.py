"""The number of knots, or the range of lengths, that the evidence asks for."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError
from posteriori.formula.design.bases import fit_spline, spline
from posteriori.graph import Node, Operand, evaluate, is_symbolic, symbol
from posteriori.inference.checks.bases.evidence import (
    Evidence,
    LogPrior,
    WorkingModel,
    log_prior_of,
)
from posteriori.inference.checks.bases.residuals import Pattern, Residuals
from posteriori.kernels import RBF, Matern
from posteriori.kernels.basis import Region
from posteriori.kernels.curves import SLACK_ABOVE, Process, Spline
from posteriori.model import Model

# Residuals are pooled into at most this many points, whose cube the time follows.
MOST_POINTS = 600
# Between the sizes, and the lengths, that are tried
_RATIO = 1.4
# In nats. A basis that loses less against a larger one is as good.
_NEGLIGIBLE_LOSS = 1.0
# Knots for each half cycle of a pattern. Up to so many are tried, and more while they gain.
_KNOTS_PER_HALF_CYCLE = 2
# The log density of log(sd) under a half-normal prior whose scale is that sd
_BEST_LOG_PRIOR = -0.73
# In spans of x. Longer processes are as good as straight lines.
_LONGEST_LENGTH = 30
# In nats. Once the evidence has fallen so far beyond the pattern's scale, no length is tried.
_HOPELESS = 20
# The quantiles of a length that set its range, and the factors that leave them room
_LOWEST, _ROOM_FOR_LOWEST = 0.02, 1.6
_LOW, _ROOM_FOR_LOW = 0.25, 1 / 1.2
_HIGHEST, _ROOM_FOR_HIGHEST = 0.99, SLACK_ABOVE


class SplineSize(NamedTuple):
    """A spline's number of knots with its most probable sd, and the nats that they would gain."""

    knots: int
    sd: float
    gain: float


class Lengths(NamedTuple):
    """A range of lengths, and the nats that the exact process gains on the present basis."""

    shortest: float
    longest: float
    gain: float = 0.0


def knots_wanted(
    term: Spline,
    residuals: Residuals,
    pattern: Pattern,
    sd_prior: LogPrior,
    limit: int,
) -> tuple[SplineSize, SplineSize]:
    """The fewest knots that do as well as any number: within the `limit`, and without it."""
    working = WorkingModel(residuals.binned(MOST_POINTS), with_line=True)
    x = term.curve.x
    most = min(len(np.unique(x)), MOST_POINTS)
    fewest_tried = _KNOTS_PER_HALF_CYCLE * pattern.half_cycles * len(x) / _rows_of(term)

    def columns(count: int) -> FloatArray:
        if count == term.knots:
            return term.columns[working.residuals.rows]
        return spline(working.x, fit_spline(_thinned(x), count, reaches_tails=True))

    present = working.of_columns(columns(term.knots), sd_prior)
    if term.spread_key is not None:  # a default prior widens as far as the sd needs
        sd_prior = _widened(sd_prior, present.sd)
    found: dict[int, Evidence] = {}
    count, is_gaining = term.knots, True
    while count not in found and (is_gaining or max(found) < fewest_tried):
        best = max((evidence.nats for evidence in found.values()), default=-np.inf)
        found[count] = working.of_columns(columns(count), sd_prior)
        is_gaining = found[count].nats > best + _NEGLIGIBLE_LOSS
        count = min(math.ceil(count * _RATIO), limit if count < limit else most, max(most, count))

    def fewest(counts: list[int]) -> SplineSize:
        best = max(found[count].nats for count in counts)
        count = next(count for count in counts if found[count].nats >= best - _NEGLIGIBLE_LOSS)
        return SplineSize(count, found[count].sd, found[count].nats - present.nats)

    return fewest([count for count in found if count <= limit]), fewest(list(found))


def _rows_of(term: Spline) -> int:
    return len(term.curve.x) if term.curve.rows is None else int(term.curve.rows.sum())


def _thinned(x: FloatArray) -> FloatArray:
    """Enough of x for nearly the same knots and scale."""
    most = 8 * MOST_POINTS
    return x if len(x) <= most else np.sort(x)[np.linspace(0, len(x) - 1, most).astype(int)]


def _widened(log_prior: LogPrior, present: float) -> LogPrior:
    return lambda sds: np.where(sds > present, _BEST_LOG_PRIOR, log_prior(sds))


def lengths_of_draws(lengths: FloatArray, weights: FloatArray | None = None) -> Lengths:
    """The range that serves a posterior of the length."""
    levels = [_LOWEST, _LOW, _HIGHEST]
    lowest, low, highest = np.quantile(lengths, levels, weights=weights, method="inverted_cdf")
    shortest = min(_ROOM_FOR_LOWEST * lowest, _ROOM_FOR_LOW * low)
    return Lengths(float(shortest), float(_ROOM_FOR_HIGHEST * highest))


def lengths_wanted(
    term: Process,
    median: float,
    residuals: Residuals,
    pattern: Pattern,
    model: Model,
    draw: Mapping[Node, FloatArray],
) -> Lengths:
    """The range for the exact process's posterior, which is found on a grid of lengths."""
    assert term.curve is not None
    working = WorkingModel(residuals.binned(MOST_POINTS), with_line=False)
    sd_prior = log_prior_of(term.curve.sd, model, draw)
    length_prior = log_prior_of(term.length, model, draw)

    points = working.x if term.plane is None else term.plane.inputs[working.residuals.rows]

    def kernel(length: Operand) -> RBF | Matern:
        return RBF(length) if term.nu == np.inf else Matern(length, nu=term.nu)

    def exact(length: float) -> float:
        correlations = np.asarray(kernel(length)(points))
        return working.of_correlations(correlations, sd_prior).nats

    def by_basis(length: float, shortest: float, longest: float, is_fourier: bool = True) -> float:
        # As an unknown, since a known length would get a basis of its own.
        unknown = kernel(symbol("length"))
        if term.plane is None:
            basis = unknown.basis(
                Region.of_one(unknown, term.over, (shortest, longest), is_fourier)
            )
        else:
            basis = term.plane.basis(unknown, shortest, longest)
        (sds,) = evaluate([basis.sds], {unknown.length: length})
        evidence = working.of_columns if term.plane is None else working.of_many_columns
        return evidence(basis.columns(points.reshape(len(points), -1)) * sds, sd_prior).nats

    def prior_at(length: float) -> float:
        # A range that holds the length says nothing of how probable the lengths beyond it are.
        return 0.0 if term.is_held else float(length_prior(np.array(length)))

    lengths, nats = [median], [exact(median) + prior_at(median)]
    span = float(np.ptp(points, axis=0).max())
    spacing = float(np.median(np.diff(working.x)))
    of_pattern = span / pattern.half_cycles / math.pi
    if term.plane is not None:
        spacing = span / math.sqrt(len(points))
        of_pattern = span / math.sqrt(pattern.half_cycles) / math.pi
    for ratio in (1 / _RATIO, _RATIO) if is_symbolic(term.length) else ():
        length = median * ratio
        while (length > spacing / 2) if ratio < 1 else (length < _LONGEST_LENGTH * span):
            lengths.append(length)
            nats.append(exact(length) + prior_at(length))
            if nats[-1] < max(nats) - _HOPELESS and (ratio > 1 or length < of_pattern):
                break
            length *= ratio
    best, best_nats = lengths[int(np.argmax(nats))], max(nats)
    if not np.isfinite(best_nats):
        return Lengths(term.shortest, term.longest)
    shortest, longest, _ = lengths_of_draws(np.array(lengths), np.exp(np.array(nats) - best_nats))
    # Precise data see frequencies that have next to no share in the prior.
    try:
        while by_basis(best, shortest, longest) + prior_at(best) < best_nats - _NEGLIGIBLE_LOSS:
            if shortest < spacing / 2:
                break
            shortest /= _RATIO
    except ModelError:  # too many functions, so the last range stands
        shortest *= _RATIO
    # The ends of a range must differ, which those of a known length do not.
    present = by_basis(median, term.shortest, np.nextafter(term.longest, np.inf), term.is_fourier)
    present += prior_at(median)
    return Lengths(shortest, longest, best_nats - present)
