"""The likelihood of an outcome that is an amount, a count or an event."""

import numpy as np

from posteriori.distributions import Distribution, Normal, StudentT
from posteriori.formula.notation.dialects import WITH_SIGMA
from posteriori.formula.outcomes.families import INVERSE_LINKS, FamilyParameter
from posteriori.formula.outcomes.parts import Likelihood, OutcomeParts
from posteriori.formula.outcomes.residuals import correlation_term, latent_residuals
from posteriori.graph import Operand
from posteriori.notes import Topic


def of_amounts(parts: OutcomeParts) -> Likelihood:
    """The family's distribution in each row."""
    return Likelihood(_distribution(parts), parts.outcome.values)


def _distribution(parts: OutcomeParts) -> Distribution:
    family = parts.family
    if family.link != "identity":
        parts.note(f"Coefficients are on the {family.link} scale.", Topic.ESTIMATES)
    elif family.predicts_logs:
        parts.note("Coefficients and sigma are on the log scale.", Topic.ESTIMATES)
    location = INVERSE_LINKS[family.link](parts.location() + latent_residuals(parts))
    if parts.outcome.trials is not None:
        assert family.of_trials is not None
        further = map(parts.further, family.parameters)
        return family.of_trials(parts.outcome.trials, location, *further)
    if "se" in parts.stated.given:
        return _with_known_errors(parts, location, *family.parameters)
    return family.make(location, *map(parts.further, family.parameters))


def _with_known_errors(
    parts: OutcomeParts,
    location: Operand,
    sigma: FamilyParameter,
    df: FamilyParameter | None = None,
) -> Distribution:
    """The noise is the standard error, plus sigma where the formula or a prior asks for that."""
    scale: Operand = parts.errors if "se" in parts.options else np.zeros(parts.rows.count)
    note = f"The sd of each row's noise is {parts.stated.given['se']}"
    is_stated = sigma.name in parts.sides or parts.stated_prior(sigma.name) is not None
    if is_stated or WITH_SIGMA in parts.stated.given or correlation_term(parts) is not None:
        scale = np.sqrt(scale**2 + parts.further(sigma) ** 2)
        note += ", with sigma added in quadrature"
    parts.note(f"{note}; new rows without it are predicted free of that.")
    # Unchecked, since a new row without a standard error has a scale of 0.
    if df is None:
        return Normal.unchecked(mean=location, sd=scale)
    degrees = parts.further(df)
    if isinstance(degrees, float):
        degrees = np.asarray(degrees)
    return StudentT.unchecked(df=degrees, loc=location, scale=scale)
