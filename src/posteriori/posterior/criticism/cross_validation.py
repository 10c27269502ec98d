"""Cross-validation by new fits: for new groups, for the future, or for rows at random."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.data import Table, encode, read_table
from posteriori.errors import DataError, ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.pipeline import solve
from posteriori.inference.solution import by_symbol
from posteriori.model import Model
from posteriori.posterior.criticism.findings import require_count
from posteriori.posterior.criticism.outcomes import table_rows, uses_other_outcomes
from posteriori.posterior.criticism.pointwise import (
    LARGEST_ERROR,
    Points,
    averaged,
    observed,
    with_observations,
)
from posteriori.posterior.criticism.scores import Score, announced
from posteriori.posterior.criticism.summed_out import is_affordable, log_ratios
from posteriori.progress import progress_bar
from posteriori.reductions.reduction import Values

_ROUGH = 0.1  # a Monte Carlo error that is worth mending


def cv(
    post: Fit,
    *,
    by: Any = None,
    ahead: int | None = None,
    time: Any = None,
    folds: int = 10,
    var: str | None = None,
    seed: int = 0,
) -> Score:
    """How well rows are predicted by `folds` new fits that have not seen them.

    `by="group"` holds out whole groups. `ahead=k, time="week"` predicts each of the last `folds`
    times from the rows up to k times before. Otherwise rows are held out at random. Folds follow
    `seed`, and not the fit's own, so that all models of the same data get the same ones.
    """
    post.require_outcomes()
    post.require_rows("cv()")
    require_count("folds", folds, 1 if time is not None else 2)
    if (ahead is None) != (time is None) or (by is not None and time is not None):
        raise ModelError('cv takes either by="group", or both ahead=1 and time="week".')
    wanted = observed(post.model, var, "cv()")
    every = [Points(post.model, each) for each in post.model.observations]
    title, keys = _keys(post, every, by if time is None else time, time is not None)
    scored = [points for points in keys if points.observation in wanted]
    if not scored:
        raise ModelError(
            f"cv() cannot tell which row of the data each value of {wanted[0].name!r} comes from. "
            "Observe a whole column, and compute any lags as columns of the data."
        )
    if ahead != 1 and uses_other_outcomes(post.model, post.table):
        raise ModelError(
            "An observed column also serves as a predictor, as a lag does, so held-out outcomes "
            "would still be used. Only cv(ahead=1, time=...) is free of that."
        )
    present = np.unique(np.concatenate([keys[each][each.weights > 0] for each in scored]))
    if ahead is None:
        title = f"Cross-validation of {title}"
        plans = _at_random(present, folds, seed)
    else:
        require_count("ahead", ahead, 1)
        title = f"Cross-validation {ahead} ahead in {title}"
        plans = _forward(present, folds, ahead, max(int(x.max()) for x in keys.values()))

    figures = {each: np.full((2, each.term.size), np.nan) for each in scored}
    fold_of = {each: np.full(each.term.size, -1) for each in scored}
    problems, settings = [], replace(post.settings, progress=False)
    with progress_bar("Cross-validating", post.settings.progress) as report:
        for fold, (hidden, tested) in enumerate(plans):
            weights = {x: x.weights * ~np.isin(own, hidden) for x, own in keys.items()}
            solution = solve(_weighted(post.model, weights), settings)
            problems += [f"The fit of fold {fold} is in doubt. {x}" for x in solution.problems[:1]]
            values = by_symbol(post.model, solution.draws())
            for each in scored:
                at = np.flatnonzero(np.isin(keys[each], tested) & (each.weights > 0))
                figures[each][:, at], fold_of[each][at] = (
                    _predicted(each, at, weights, values),
                    fold,
                )
            report((fold + 1) / len(plans))

    places = {each: np.flatnonzero(fold_of[each] >= 0) for each in scored}

    def joined(parts: dict[Points, np.ndarray]) -> np.ndarray:
        return np.concatenate([parts[each][..., at] for each, at in places.items()], axis=-1)

    elpd, errors = joined(figures)
    columns = {"elpd": elpd, "mcse": errors, "fold": joined(fold_of)}
    if rough := np.sum(errors > LARGEST_ERROR):
        problems.append(
            f"The density of {rough} of the {len(elpd)} held-out rows rests on a handful of draws, "
            "since they lie far from what was predicted; see mcse in .to_frame(). Raise draws=, "
            "or give the outcome heavier tails."
        )
    clusters = None if by is None and time is None else joined(keys)
    title += f", in {len(plans)} folds"
    return announced(Score(title, post.table, places, columns, problems, (), clusters))


def _weighted(model: Model, weights: dict[Points, np.ndarray]) -> Model:
    """Only outcomes are withheld, so groups and times without any keep their unknowns."""
    return with_observations(model, {x.observation: x.with_weights(w) for x, w in weights.items()})


def _predicted(
    points: Points, at: np.ndarray, weights: dict[Points, np.ndarray], values: Values
) -> np.ndarray:
    """Log densities and their errors. Where draws of a new effect are too coarse, it is summed."""
    found, model = points.log_predictive(at, values), points.model
    rough = np.flatnonzero(~(found[1] < _ROUGH))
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
    post: Fit, every: list[Points], column: Any, ordered: bool
) -> tuple[str, dict[Points, np.ndarray]]:
    """For the variables that have a value per row: each point's group, time or row, as a rank."""
    found = {each: table_rows(post.model, each.observation, post.table) for each in every}
    rows = {each: x for each, x in found.items() if x is not None}
    if column is None:
        title, count = "rows", max((x[1] for x in rows.values()), default=0)
        codes = np.arange(count)
    else:
        is_named = isinstance(column, str)
        title = column if is_named else "the given times" if ordered else "the given groups"
        codes = _ranks(post.table if is_named else read_table({title: column}), title, ordered)
    keys = {}
    for each, (at, count) in rows.items():
        if count != len(codes):
            continue
        if codes[at].min() < 0:
            raise DataError(
                f"{title!r} is missing in row {at[codes[at].argmin()]} (counting from 0). Fill it "
                "in, or leave that row out of the fit."
            )
        keys[each] = np.repeat(codes[at], each.term.size // len(at))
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


def _at_random(present: np.ndarray, folds: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The keys that each fit does not see, and those that it predicts."""
    if len(present) < 2:
        raise DataError("Cross-validation needs at least 2 groups or rows, and there is 1.")
    shuffled = np.random.default_rng(seed).permutation(present)
    return [(each, each) for each in np.array_split(shuffled, min(folds, len(present)))]


def _forward(
    present: np.ndarray, folds: int, ahead: int, last: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each fit keeps at least half of the times."""
    targets = [x for x in present[-folds:] if np.sum(present <= x - ahead) >= len(present) / 2]
    if not targets:
        raise DataError(
            f"There are {len(present)} times, too few to fit half of them and predict {ahead} "
            "ahead. Lower ahead=."
        )
    return [(np.arange(each - ahead + 1, last + 1), np.array([each])) for each in targets]
