"""The likelihood of the quantile family."""

from typing import cast

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.regression.quantiles import AsymmetricLaplace, WorkingLaplace
from posteriori.errors import DataError
from posteriori.formula.design.matrix import Design, design
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.notation.functions import MONOTONIC
from posteriori.formula.outcomes.families import OF_ALL_ROWS
from posteriori.formula.outcomes.parts import Likelihood, OutcomeParts
from posteriori.formula.outcomes.quantile.scale import Pilot, Stretch, WorkingScale, scales_of
from posteriori.formula.outcomes.stated import LOCATION
from posteriori.formula.terms.coefficients import coefficient_parameters
from posteriori.formula.terms.predictor import offset_of
from posteriori.graph import Operand
from posteriori.notes import Topic

SCALE_KEY = f"the working scale of {OF_ALL_ROWS}"
_STRETCH_KEY = f"the stretch of the loss of {OF_ALL_ROWS}"
# Rows that must be expected beyond the quantile. With fewer, the data cannot bound it on that side.
_FEWEST_BEYOND = 2
# As a share of the outcome's size, residuals below this are rounding.
_ROUNDING = 1e-12


def of_quantile(parts: OutcomeParts) -> Likelihood:
    """The working likelihood, or the asymmetric Laplace if sigma has a prior or a formula."""
    tau, (sigma,), y = parts.family.quantile, parts.family.parameters, parts.outcome.values
    parts.note(
        f"The predictor, and so any mean or effect, is the {tau:g} quantile of "
        f"{parts.outcome.name}.",
        Topic.ESTIMATES,
    )
    centre = parts.location()
    if sigma.name in parts.sides or parts.stated_prior(sigma.name) is not None:
        parts.note(
            "With sigma stated, the noise is asymmetric Laplace. If it has another shape, the "
            "intervals are mostly too narrow.",
            Topic.ESTIMATES,
        )
        return Likelihood(AsymmetricLaplace(centre, parts.further(sigma), level=tau), y)
    fixed = design(parts.sides[LOCATION].terms, parts.rows)
    if SCALE_KEY not in parts.rows.memory:
        _settle(parts, fixed.matrix)
    working = cast("WorkingScale", parts.rows.memory[SCALE_KEY])
    parts.priors.from_data = True
    parts.note(
        "The pinball loss is calibrated by the density of the residuals at the quantile, so that "
        "intervals cover. New outcomes are drawn with the shape of the residuals."
    )
    scale = scales_of(working, fixed.matrix)
    adjusted, loss_scale, mean_loss = centre, scale, working["mean_loss"]
    if _STRETCH_KEY in parts.rows.memory and not parts.predicting:
        stretch = cast("Stretch", parts.rows.memory[_STRETCH_KEY])
        adjusted = _stretched(parts, fixed, stretch)
        loss_scale, mean_loss = np.array(stretch["scale"]), stretch["mean_loss"]
    shape = {"level": tau, "residuals": tuple(working["residuals"]), "mean_loss": mean_loss}
    loss = {"adjusted": adjusted, "loss_scale": loss_scale}
    return Likelihood(WorkingLaplace(centre, scale, **loss, **shape), y)


def has_other_terms(side: RightSide) -> bool:
    """Whether the predictor has more unknowns than the coefficients of its design."""
    has_simplex = any(tree.is_call(MONOTONIC) for term in side.terms for tree in term)
    return bool(side.groups or side.calls) or has_simplex


def _stretched(parts: OutcomeParts, fixed: Design, stretch: Stretch) -> Operand:
    parameters = coefficient_parameters(fixed.columns, parts.response())
    coefficients = np.stack([parts.priors.builder.named[x.name] for x in parameters])
    moved = coefficients + np.array(stretch["matrix"]) @ coefficients - np.array(stretch["shift"])
    return fixed.matrix @ moved + offset_of(parts.sides[LOCATION], parts.rows)


def _settle(parts: OutcomeParts, columns: FloatArray) -> None:
    """From the population-level terms. A check of the fit corrects it for any others."""
    rows, tau, name = parts.rows, parts.family.quantile, parts.outcome.name
    assert tau is not None
    weights = np.ones(rows.count) if rows.weights is None else rows.weights
    needed = _FEWEST_BEYOND / min(tau, 1 - tau) + columns.shape[1]
    if weights.sum() < needed:
        raise DataError(
            f"The {tau:g} quantile of {name!r} needs {needed:,.0f} rows, and there are "
            f"{weights.sum():,.0f}. Choose a family with a shape, and take a quantile of its "
            "predictions."
        )
    y = parts.outcome.values - offset_of(parts.sides[LOCATION], rows)
    pilot = Pilot(columns, weights, tau)
    residuals = pilot.residuals(y)
    if not np.average(np.abs(residuals), weights=weights) > _ROUNDING * np.abs(y).max():
        raise DataError(f"The formula gives {name!r} exactly, so it has no quantiles to estimate.")
    working = rows.memory[SCALE_KEY] = pilot.working_scale(residuals, zeros=columns.shape[1])
    is_linear_in_design = not has_other_terms(parts.sides[LOCATION]) and not rows.uncertain
    if any(working["slopes"]) and is_linear_in_design:
        rows.memory[_STRETCH_KEY] = pilot.stretch(y, residuals, scales_of(working, columns))
