"""Cross-validation by new fits: for new groups, for the future, or for rows at random."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import Table, encode, read_table
from posteriori.distributions.correlated.rows import Correlated
from posteriori.errors import DataError, ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.pipeline import solve
from posteriori.inference.recipes import has_sampling_weights
from posteriori.inference.solution import by_symbol
from posteriori.model import Model
from posteriori.posterior.criticism.findings import require_count
from posteriori.posterior.criticism.outcomes import table_rows, uses_other_outcomes
from posteriori.posterior.criticism.pointwise import (
    LARGEST_ERROR,
    Points,
    averaged,
    count_of,
    observed,
    with_observations,
)
from posteriori.posterior.criticism.scores import HeldFit, Score, announced
from posteriori.posterior.criticism.summed_out import is_affordable, log_ratios
from posteriori.posterior.prediction.one_outcome import as_scored
from posteriori.posterior.prediction.residuals import log_densities_given
from posteriori.progress import progress_bar
from posteriori.reductions.reduction import Values

# The Monte Carlo error of a log density beyond which a new group's effect is integrated out
_ERROR_WORTH_MENDING = 0.1


class _Fold(NamedTuple):
    """The groups, times or rows (by their keys) that a fit does not see, and those it predicts.

    Of rows that count several times, a fold takes only some `counts`, out of all their `totals`.
    """

    withheld: IntArray
    predicted: IntArray
    counts: FloatArray | None = None
    totals: FloatArray | None = None

    def weights_among(self, chosen: IntArray, keys: IntArray, weights: FloatArray) -> FloatArray:
        """How much of each point's weight is withheld, or predicted."""
        if self.counts is None or self.totals is None:
            return weights * np.isin(keys, chosen)
        counts = np.bincount(chosen, self.counts, len(self.totals))[keys]
        return np.minimum(weights * counts / np.where(counts > 0, self.totals[keys], 1), weights)


def cv(
    fit: Fit,
    *,
    by: ArrayLike | None = None,
    ahead: int | None = None,
    time: ArrayLike | None = None,
    folds: int = 10,
    var: str | None = None,
    seed: int = 0,
) -> Score:
    """How well rows are predicted by `folds` new fits that have not seen them.

    `by="group"` holds out whole groups. `ahead=k, time="week"` predicts each of the last `folds`
    times from the rows up to k times before. Otherwise rows are held out at random, each count
    of a weighted row by itself. Folds follow `seed`, and not the fit's own, so that all models of
    the same data get the same ones.
    """
    fit.require_outcomes()
    fit.require_rows("cv()")
    require_count("folds", folds, 1 if time is not None else 2)
    if (ahead is None) != (time is None) or (by is not None and time is not None):
        raise ModelError('cv takes either by="group", or both ahead=1 and time="week".')
    fit, var = as_scored(fit, var)
    wanted = observed(fit.model, var, "cv()")
    variables = [Points(fit.model, observation) for observation in fit.model.observations]
    title, keys = _keys(fit, variables, by if time is None else time, time is not None)
    scored = [points for points in keys if points.observation in wanted]
    if not scored:
        raise ModelError(
            f"cv() cannot tell which row of the data each value of {wanted[0].name!r} comes from. "
            "Observe a whole column, and compute any lags as columns of the data."
        )
    if ahead != 1 and uses_other_outcomes(fit.model, fit.table):
        raise ModelError(
            "An observed column also serves as a predictor, as a lag does, so held-out outcomes "
            "would still be used. Only cv(ahead=1, time=...) is free of that."
        )
    present = np.unique(np.concatenate([keys[points][points.weights > 0] for points in scored]))
    if ahead is None:
        title = f"Cross-validation of {title}"
        totals = _counts_of_rows(keys) if by is None else np.ones(1)
        are_counted = totals.max() > 1 and not has_sampling_weights(fit.model)
        splits = (
            _among_counts(totals, folds, seed) if are_counted else _at_random(present, folds, seed)
        )
    else:
        require_count("ahead", ahead, 1)
        title = f"Cross-validation {ahead} ahead in {title}"
        splits = _forward(present, folds, ahead, max(int(x.max()) for x in keys.values()))

    estimates, fold_of, problems = _run_folds(fit, splits, keys, scored)
    places = {points: np.flatnonzero(fold_of[points] >= 0) for points in scored}

    def joined(parts: Mapping[Points, np.ndarray]) -> np.ndarray:
        return np.concatenate([parts[points][..., at] for points, at in places.items()], axis=-1)

    elpd, errors = joined(estimates)
    columns = {"elpd": elpd, "mcse": errors, "fold": joined(fold_of)}
    if rough := np.sum(errors > LARGEST_ERROR):
        problems.append(
            f"The density of {rough} of the {len(elpd)} held-out rows rests on a handful of draws, "
            "since they lie far from what was predicted; see mcse in .to_frame(). Raise draws=, "
            "or give the outcome heavier tails."
        )
    clusters = None if by is None and time is None else joined(keys)
    title += f", in {len(splits)} folds"
    return announced(Score(title, fit.table, places, columns, problems, (), clusters, HeldFit(fit)))


def _run_folds(
    fit: Fit, folds: list[_Fold], keys: Mapping[Points, IntArray], scored: list[Points]
) -> tuple[dict[Points, FloatArray], dict[Points, IntArray], list[str]]:
    """Each point's log density with its error, its fold (or -1), and the problems of the fits.

    A row that counts several times has the mean over its counts, and the last of their folds.
    """
    estimates: dict[Points, FloatArray] = {}
    fold_of: dict[Points, IntArray] = {}
    for points in scored:
        estimates[points] = np.zeros((2, points.term.size))
        fold_of[points] = np.full(points.term.size, -1)
    problems, settings = [], replace(fit.settings, progress=False)
    with progress_bar("Cross-validating", fit.settings.progress) as report:
        for number, fold in enumerate(folds):
            weights = {
                points: points.weights - fold.weights_among(fold.withheld, own, points.weights)
                for points, own in keys.items()
            }
            solution = solve(_weighted(fit.model, weights), settings)
            if solution.problems:
                problems.append(f"The fit of fold {number} is in doubt. {solution.problems[0]}")
            values = by_symbol(fit.model, solution.draws())
            for points in scored:
                held_out = fold.weights_among(fold.predicted, keys[points], points.weights)
                at = np.flatnonzero(held_out)
                shares = held_out[at] / points.weights[at]
                estimates[points][:, at] += shares * _predicted(points, at, weights, values)
                fold_of[points][at] = number
            report((number + 1) / len(folds))
    return estimates, fold_of, problems


def _weighted(model: Model, weights: dict[Points, np.ndarray]) -> Model:
    """Only outcomes are withheld, so groups and times without any keep their unknowns."""
    return with_observations(model, {x.observation: x.with_weights(w) for x, w in weights.items()})


def _predicted(
    points: Points, at: np.ndarray, weights: dict[Points, np.ndarray], values: Values
) -> np.ndarray:
    """Log densities and their errors. Where draws of a new effect are too coarse, it is summed."""
    model, seen = points.model, np.flatnonzero(weights[points])
    if isinstance(points.observation.distribution, Correlated):
        blocks = points.blocks(at, count_of(values))
        given = (log_densities_given(points.observation, seen, rows, values) for rows in blocks)
        found = np.hstack(list(map(averaged, given)))
    else:
        found = points.log_predictive(at, values)
    rough = np.flatnonzero(~(found[1] < _ERROR_WORTH_MENDING))
    if is_affordable(rough, model):
        places = np.arange(points.term.size)
        more = (weights | {points: weights[points] + (places == row)} for row in at[rough])
        ratios = log_ratios(_weighted(model, weights), (_weighted(model, x) for x in more), values)
        if ratios is not None:
            summed = averaged(-ratios)
            better = np.isfinite(summed[1]) & ~(found[1, rough] < summed[1])
            found[:, rough[better]] = summed[:, better]
    return found


def _keys(
    fit: Fit, variables: list[Points], column: ArrayLike | None, ordered: bool
) -> tuple[str, dict[Points, np.ndarray]]:
    """For the variables that have a value per row: each point's group, time or row, as a rank."""
    found = {points: table_rows(fit.model, points.observation, fit.table) for points in variables}
    rows = {points: x for points, x in found.items() if x is not None}
    if column is None:
        title, count = "rows", max((x[1] for x in rows.values()), default=0)
        codes = np.arange(count)
    else:
        fit.table.require_row_order("time=" if ordered else "by=", column)
        is_named = isinstance(column, str)
        unnamed = "the given times" if ordered else "the given groups"
        title = column if isinstance(column, str) else unnamed
        codes = _ranks(fit.table if is_named else read_table({title: column}), title, ordered)
    keys = {}
    for points, (at, count) in rows.items():
        if count != len(codes):
            continue
        if codes[at].min() < 0:
            raise DataError(
                f"{title!r} is missing in row {at[codes[at].argmin()]} (counting from 0). Fill it "
                "in, or leave that row out of the fit."
            )
        keys[points] = np.repeat(codes[at], points.term.size // len(at))
    if rows and not keys:
        counts = sorted({count for _, count in rows.values()})
        raise DataError(f"{title!r} has {len(codes)} values, but the data have {counts[0]} rows.")
    return title, keys


def _ranks(table: Table, name: str, ordered: bool) -> np.ndarray:
    """The place of each row's value among the sorted values; -1 where it is missing."""
    values = np.atleast_1d(table.column(name) if ordered else table.labels(name))
    if ordered and values.dtype.kind not in "iufM":
        raise DataError(
            f"{name!r} holds text such as {values[0]!r}, which has no order in time. Give numbers "
            "or dates."
        )
    known, codes = ~np.atleast_1d(table.missing(name)), np.full(len(values), -1)
    codes[known] = encode(values[known])[1]
    return codes


def _at_random(present: np.ndarray, folds: int, seed: int) -> list[_Fold]:
    """Folds of nearly equal size."""
    if len(present) < 2:
        raise DataError("Cross-validation needs at least 2 groups or rows, and there is 1.")
    shuffled = np.random.default_rng(seed).permutation(present)
    return [_Fold(part, part) for part in np.array_split(shuffled, min(folds, len(present)))]


def _counts_of_rows(keys: Mapping[Points, IntArray]) -> FloatArray:
    """How often each row of the data counts: as often as the heaviest of its values does."""
    totals = np.zeros(max(int(own.max()) for own in keys.values()) + 1)
    for points, own in keys.items():
        np.maximum.at(totals, own, points.weights)
    return totals


def _among_counts(totals: FloatArray, folds: int, seed: int) -> list[_Fold]:
    """Each count of a row falls into a fold by chance, as if the rows were written out."""
    rng = np.random.default_rng(seed)
    left = np.floor(totals).astype(np.int64)
    fractions, fold_of_fraction = totals - left, rng.integers(folds, size=len(totals))
    found = []
    for fold in range(folds):
        whole = rng.binomial(left, 1 / (folds - fold))
        left -= whole
        counts = whole + fractions * (fold_of_fraction == fold)
        if (rows := np.flatnonzero(counts)).size:
            found.append(_Fold(rows, rows, counts[rows], totals))
    return found


def _forward(present: np.ndarray, folds: int, ahead: int, last: int) -> list[_Fold]:
    """Each fit keeps at least half of the times."""
    targets = [x for x in present[-folds:] if np.sum(present <= x - ahead) >= len(present) / 2]
    if not targets:
        raise DataError(
            f"There are {len(present)} times, too few to fit half of them and predict {ahead} "
            "ahead. Lower ahead=."
        )
    return [_Fold(np.arange(time - ahead + 1, last + 1), np.array([time])) for time in targets]
