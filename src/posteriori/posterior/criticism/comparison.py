"""Ranking models by how well they predict the same rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from posteriori.errors import DataError, ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.model import FunctionRecipe, Model
from posteriori.posterior.criticism.findings import Findings
from posteriori.posterior.criticism.leave_one_out import loo
from posteriori.posterior.criticism.outcomes import (
    censoring,
    has_probability,
    own_scale,
    row_numbers,
)
from posteriori.posterior.criticism.pointwise import Points
from posteriori.posterior.criticism.scores import Score

# A difference counts from this many standard errors, and from this size.
_CLEAR_ERRORS, _CLEAR_SIZE = 2, 4


def compare(*models: Any, **named: Any) -> Findings:
    """Rank fits of the same rows by `loo()`, best first; or results of `loo()` or `cv()` alike.

    Give them one by one, as a list, as a mapping by name, or as keywords. An outcome that one of
    them transformed is brought back to its own scale by the Jacobian.
    """
    scores = {name: _score(name, each) for name, each in _by_name(models, named).items()}
    (first, reference), *_ = scores.items()
    for name, score in scores.items():
        _require_same_rows(first, reference, name, score)
    figures, notes = _on_one_scale(scores)
    totals = {name: float(reference.weights @ x) for name, x in figures.items()}
    names = sorted(totals, key=lambda name: -np.nan_to_num(totals[name], nan=-np.inf))
    columns = {
        "elpd": [totals[name] for name in names],
        "se": [reference.error_of(figures[name]) for name in names],
        "difference": [totals[name] - totals[names[0]] for name in names],
        "se_difference": [reference.error_of(figures[x] - figures[names[0]]) for x in names],
        "p_loo": [scores[name].p_loo for name in names],
    }
    if np.isnan(reference.p_loo):
        del columns["p_loo"]
    for name, gap, error in zip(
        names, columns["difference"], columns["se_difference"], strict=True
    ):
        if name != names[0]:
            clear = -gap > _CLEAR_SIZE and not -gap <= _CLEAR_ERRORS * error
            verdict = "predicts better than" if clear else "cannot be told apart from"
            notes.append(f"{names[0]!r} {verdict} {name!r} ({-gap:z.1f} ± {error:.1f}).")
    problems = [f"{name!r}: {each}" for name in names for each in scores[name].problems]
    table = {key: np.array(column) for key, column in columns.items()}
    return Findings(f"{reference.title}, best first", "model", names, table, problems, notes)


def _by_name(models: Any, named: dict[str, Any]) -> dict[str, Any]:
    if len(models) == 1 and isinstance(models[0], Mapping):
        models, named = (), {str(name): each for name, each in models[0].items()} | named
    elif len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    found: dict[str, Any] = {}
    holders = [next(iter(each.scored)) if isinstance(each, Score) else each for each in models]
    fitted = [getattr(holder, "model", None) for holder in holders]
    formulas = [formula_of(model) if isinstance(model, Model) else None for model in fitted]
    families = {formula.statement.family for formula in formulas if formula is not None}
    for position, (each, model, formula) in enumerate(
        zip(models, fitted, formulas, strict=True), 1
    ):
        if formula is not None:
            name = formula.text
            if len(families) > 1:
                name = f"{formula.statement.family}: {name}"
        elif isinstance(model, Model) and isinstance(model.recipe, FunctionRecipe):
            name = getattr(model.recipe.function, "__name__", "model")
        else:
            name = "model"
        found[f"{name} #{position}" if name in found or name in named else name] = each
    if len(found) + len(named) < 2:
        raise ModelError('compare needs at least two fits, as in po.compare({"a": a, "b": b}).')
    return found | named


def _score(name: str, given: Any) -> Score:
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
    sizes = [[len(at) for at in each.scored.values()] for each in (a, b)]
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
        sides = censoring(pair[0]).ravel()[here], censoring(pair[1]).ravel()[there]
        if not np.array_equal(sides[0] != 0, sides[1] != 0):
            raise DataError(f"{first!r} and {second!r} censor different rows. Censor both alike.")


def _on_one_scale(scores: dict[str, Score]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each model's pointwise figures, with Jacobians for a variable whose values differ."""
    shifts: dict[str, list[np.ndarray]] = {name: [] for name in scores}
    notes = []
    for variable in zip(*(each.scored.items() for each in scores.values()), strict=True):
        parts = dict(zip(scores, variable, strict=True))
        values = {x: _picked(p, p.observation.values, at) for x, (p, at) in parts.items()}
        jacobians = {name: np.zeros(len(x)) for name, x in values.items()}
        if _mismatch(values) is not None:
            for name, (points, at) in parts.items():
                column, jacobian = own_scale(points.model, points.observation, scores[name].table)
                values[name], jacobians[name] = _picked(points, column, at), jacobian.ravel()[at]
                if jacobian.any():
                    notes.append(f"{name!r} includes the Jacobian of {points.observation.name}.")
        if (found := _mismatch(values)) is not None:
            (first, (points, at)), (other, place) = next(iter(parts.items())), found
            row = row_numbers(points, scores[first].table)[at[place]]
            raise DataError(
                f"{first!r} and {other!r} have different outcomes, first in row {row} (counting "
                "from 0). Fit both to the same rows in the same order, and write any "
                "transformation in the model, as in log(y) ~ x."
            )
        for name in scores:
            shifts[name].append(jacobians[name])
    return {x: each.pointwise + np.concatenate(shifts[x]) for x, each in scores.items()}, notes


def _picked(points: Points, values: np.ndarray, at: np.ndarray) -> np.ndarray:
    return np.reshape(values, (points.term.size, -1))[at]


def _mismatch(values: dict[str, np.ndarray]) -> tuple[str, int] | None:
    """The first model whose outcomes differ from the first one's, and where."""
    first = next(iter(values.values()))
    for name, each in values.items():
        if each.shape != first.shape:
            return name, 0
        if not (same := np.isclose(each, first, rtol=1e-12, atol=0).all(1)).all():
            return name, int(same.argmin())
    return None
