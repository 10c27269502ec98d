"""The likelihood of the quantile family."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.regression.quantiles import AsymmetricLaplace, WorkingLaplace
from posteriori.errors import DataError
from posteriori.formula.design.matrix import design
from posteriori.formula.outcomes.families import OF_ALL_ROWS
from posteriori.formula.outcomes.parts import Likelihood, OutcomeParts
from posteriori.formula.outcomes.quantile.scale import Pilot, WorkingScale, scales_of
from posteriori.formula.outcomes.stated import LOCATION
from posteriori.formula.terms.predictor import offset_of
from posteriori.notes import Topic

SCALE_KEY = f"the working scale of {OF_ALL_ROWS}"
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
    columns = design(parts.sides[LOCATION].terms, parts.rows).matrix
    working = parts.rows.recall(SCALE_KEY, lambda: _first_scale(parts, columns))
    parts.priors.from_data = True
    parts.note(
        "Each row's loss is weighed by the density of the residuals at the quantile, so that "
        "intervals cover. New outcomes are drawn with the shape of the residuals."
    )
    shape = {"residuals": tuple(working["residuals"]), "mean_loss": working["mean_loss"]}
    return Likelihood(WorkingLaplace(centre, scales_of(working, columns), level=tau, **shape), y)


def _first_scale(parts: OutcomeParts, columns: FloatArray) -> WorkingScale:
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
    zeros = columns.shape[1]
    spread = scales_of(pilot.working_scale(residuals, zeros), columns)
    return pilot.working_scale(pilot.residuals(y, spread), zeros)
