"""Ranking models by how well they predict the same rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.regression.quantiles import WorkingLaplace
from posteriori.errors import DataError, ModelError
from posteriori.formula.outcomes.jacobians import has_probability
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.model import FunctionRecipe, Model
from posteriori.posterior.criticism.leave_one_out import loo
from posteriori.posterior.criticism.outcomes import (
    censoring,
    own_scale,
    row_numbers,
)
from posteriori.posterior.criticism.pointwise import Points
from posteriori.posterior.criticism.same_rows import require_paired_rows
from posteriori.posterior.criticism.scores import Score
from posteriori.posterior.criticism.stacking import Comparison, stacking_weights

# A difference in elpd is clear beyond this many of its standard errors ...
_CLEAR_STANDARD_ERRORS = 2
# ... and beyond this size, below which two models predict nearly alike.
_CLEAR_DIFFERENCE = 4


def compare(*models: object, **named: object) -> Comparison:
    """Rank fits of the same rows by `loo()`, best first; or results of `loo()` or `cv()` alike.

    Give them one by one, as a list, as a mapping by name, or as keywords. An outcome that one of
    them transformed is brought back to its own scale by the Jacobian.
    """
    scores = {name: _score(name, model) for name, model in _by_name(models, named).items()}
    (first, reference), *_ = scores.items()
    for name, score in scores.items():
        _require_same_rows(first, reference, name, score)
    pointwise, notes, outcomes_differ = _on_one_scale(scores)
    for name in list(scores)[1:]:
        require_paired_rows(first, reference, name, scores[name])
    elpd = {name: float(reference.weights @ values) for name, values in pointwise.items()}
    names = sorted(elpd, key=lambda name: -np.nan_to_num(elpd[name], nan=-np.inf))
    best = names[0]
    difference = {name: elpd[name] - elpd[best] for name in names}
    difference_se = {name: reference.error_of(pointwise[name] - pointwise[best]) for name in names}
    columns = {
        "elpd": np.array([elpd[name] for name in names]),
        "se": np.array([reference.error_of(pointwise[name]) for name in names]),
        "difference": np.array(list(difference.values())),
        "se_difference": np.array(list(difference_se.values())),
    }
    if not np.isnan(reference.p_loo):
        columns["p_loo"] = np.array([scores[name].p_loo for name in names])
    columns["weight"] = stacking_weights(np.array([pointwise[x] for x in names]), reference.weights)
    notes += [_verdict(best, name, -difference[name], difference_se[name]) for name in names[1:]]
    problems = [f"{name!r}: {problem}" for name in names for problem in scores[name].problems]
    title, fits = f"{reference.title}, best first", {name: scores[name].held for name in names}
    return Comparison(title, "model", names, columns, problems, notes, fits, outcomes_differ)


def _verdict(best: str, other: str, lead: float, standard_error: float) -> str:
    is_within_error = lead <= _CLEAR_STANDARD_ERRORS * standard_error
    is_clear = lead > _CLEAR_DIFFERENCE and not is_within_error
    verdict = "predicts better than" if is_clear else "cannot be told apart from"
    return f"{best!r} {verdict} {other!r} ({lead:z.1f} ± {standard_error:.1f})."


def _by_name(given: Sequence[object], named: dict[str, object]) -> dict[str, object]:
    """The fits or scores by name. Those that came without one are named after their model."""
    only = given[0] if len(given) == 1 else None
    if isinstance(only, Mapping):
        named = {str(name): item for name, item in only.items()} | named
        given = []
    elif isinstance(only, list | tuple):
        given = only
    models = [_model_of(item) for item in given]
    formulas = [formula_of(model) for model in models if model is not None]
    families = {formula.statement.family for formula in formulas if formula is not None}
    found: dict[str, object] = {}
    for position, (item, model) in enumerate(zip(given, models, strict=True), 1):
        name = _default_name(model, with_family=len(families) > 1)
        is_taken = name in found or name in named
        found[f"{name} #{position}" if is_taken else name] = item
    if len(found) + len(named) < 2:
        raise ModelError('compare needs at least two fits, as in po.compare({"a": a, "b": b}).')
    return found | named


def _model_of(given: object) -> Model | None:
    if isinstance(given, Score):
        return next(iter(given.scored)).model
    return given.model if isinstance(given, Fit) else None


def _default_name(model: Model | None, with_family: bool) -> str:
    if model is None:
        return "model"
    if (formula := formula_of(model)) is not None:
        return f"{formula.statement.family}: {formula.text}" if with_family else formula.text
    if isinstance(model.recipe, FunctionRecipe):
        return getattr(model.recipe.function, "__name__", "model")
    return "model"


def _score(name: str, given: object) -> Score:
    if isinstance(given, Score):
        return given
    if not isinstance(given, Fit):
        raise ModelError(
            f"compare takes fits, or results of loo() or cv(), but {name!r} is a "
            f"{type(given).__name__}. Fit it first."
        )
    return loo(given)


def _require_same_rows(first: str, a: Score, second: str, b: Score) -> None:
    if len(a.pointwise) != len(b.pointwise):
        raise DataError(
            f"{first!r} predicts {len(a.pointwise)} rows and {second!r} {len(b.pointwise)}, so "
            "their scores cannot be compared. Fit both to the same rows; a formula drops those in "
            "which one of its columns is missing."
        )
    if a.title != b.title or not np.array_equal(a.columns.get("fold", 0), b.columns.get("fold", 0)):
        raise ModelError(
            f"{first!r} and {second!r} held out different rows ({a.title}; {b.title}). Score both "
            "with the same call."
        )
    sizes = [[len(at) for at in score.scored.values()] for score in (a, b)]
    if sizes[0] != sizes[1] or not np.array_equal(a.weights, b.weights):
        raise DataError(
            f"{first!r} and {second!r} weight or split their rows differently. Observe the same "
            "variables, in the same order and with the same weights."
        )
    for (ours, here), (theirs, there) in zip(a.scored.items(), b.scored.items(), strict=True):
        pair = ours.observation, theirs.observation
        kinds = has_probability(pair[0]).ravel()[here], has_probability(pair[1]).ravel()[there]
        if not np.array_equal(*kinds):
            raise ModelError(
                f"One of {first!r} and {second!r} gives {pair[0].name!r} probabilities and the "
                "other densities, which have different units. Use families of one kind."
            )
        losses = [x.distribution for x in pair if isinstance(x.distribution, WorkingLaplace)]
        if len({float(loss.level) for loss in losses}) > 1:
            raise ModelError(
                f"{first!r} and {second!r} are fits of different quantiles, whose losses cannot be "
                "compared. Give both the same quantile=."
            )
        sides = censoring(pair[0]).ravel()[here], censoring(pair[1]).ravel()[there]
        if not np.array_equal(sides[0] != 0, sides[1] != 0):
            raise DataError(f"{first!r} and {second!r} censor different rows. Censor both alike.")


def _on_one_scale(scores: dict[str, Score]) -> tuple[dict[str, FloatArray], list[str], bool]:
    """Each model's pointwise elpd with any Jacobians, notes on those, and whether values differ."""
    log_jacobians: dict[str, list[FloatArray]] = {name: [] for name in scores}
    notes, outcomes_differ = [], False
    for variable in zip(*(score.scored.items() for score in scores.values()), strict=True):
        by_model = dict(zip(scores, variable, strict=True))
        outcomes = {
            name: _picked(points, points.observation.values, at)
            for name, (points, at) in by_model.items()
        }
        is_transformed = _mismatch(outcomes) is not None
        outcomes_differ |= is_transformed
        for name, (points, at) in by_model.items():
            if not is_transformed:
                log_jacobians[name].append(np.zeros(len(at)))
                continue
            column, log_jacobian = own_scale(points.model, points.observation, scores[name].table)
            outcomes[name] = _picked(points, column, at)
            log_jacobians[name].append(log_jacobian.ravel()[at])
            if log_jacobian.any():
                notes.append(f"{name!r} includes the Jacobian of {points.observation.name}.")
        if (mismatch := _mismatch(outcomes)) is not None:
            other, position = mismatch
            first, (points, at) = next(iter(by_model.items()))
            row = row_numbers(points, scores[first].table)[at[position]]
            raise DataError(
                f"{first!r} and {other!r} have different outcomes, first in row {row} (counting "
                "from 0). Fit both to the same rows in the same order, and write any "
                "transformation in the model, as in log(y) ~ x."
            )
    pointwise = {
        name: score.pointwise + np.concatenate(log_jacobians[name])
        for name, score in scores.items()
    }
    return pointwise, notes, outcomes_differ


def _picked(points: Points, values: np.ndarray, at: np.ndarray) -> np.ndarray:
    return np.reshape(values, (points.term.size, -1))[at]


def _mismatch(values: dict[str, np.ndarray]) -> tuple[str, int] | None:
    """The first model whose outcomes differ from the first one's, and where."""
    first = next(iter(values.values()))
    for name, outcomes in values.items():
        if outcomes.shape != first.shape:
            return name, 0
        same = np.isclose(outcomes, first, rtol=1e-10, atol=0, equal_nan=True).all(1)
        if not same.all():
            return name, int(same.argmin())
    return None
