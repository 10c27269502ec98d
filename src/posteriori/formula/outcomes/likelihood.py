"""The likelihood of one outcome, by the kind of its family, and the parameters that it has."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial

from posteriori.formula.design.memory import settled_levels, settled_variable
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.outcomes.amounts import of_amounts
from posteriori.formula.outcomes.categories import of_classes, of_ordered
from posteriori.formula.outcomes.cox.likelihood import (
    baseline_parameter,
    of_hazards,
    require_cox_for_strata,
)
from posteriori.formula.outcomes.limits import limited
from posteriori.formula.outcomes.parts import Likelihood, OutcomeParts
from posteriori.formula.outcomes.quantile.likelihood import of_quantile
from posteriori.formula.outcomes.residuals import correlated, correlation_term, latent_parameters
from posteriori.formula.outcomes.stated import LIMITS, LOCATION, StatedOutcome
from posteriori.formula.outcomes.weights import weights_of
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.predictor import Parameters, predictor_parameters

# For each kind of outcome that a family may have
LIKELIHOODS: dict[str, Callable[[OutcomeParts], Likelihood]] = {
    "numbers": of_amounts,
    "events": of_amounts,
    "ordered": of_ordered,
    "classes": of_classes,
}
# For the families that make theirs in a way of their own
_OF_FAMILY: dict[str, Callable[[OutcomeParts], Likelihood]] = {
    "cox": of_hazards,
    "quantile": of_quantile,
}


def likelihood_of(parts: OutcomeParts) -> Likelihood:
    """Declare the unknowns of an outcome, and give its distribution."""
    parts.rows.weights = weights_of(parts)
    parts.priors.builder.notes += parts.outcome.notes
    bounds_coefficients = _is_least_squares(parts) and not parts.predicting
    parts.priors.outcome_growth = parts.growth() if bounds_coefficients else math.inf
    require_cox_for_strata(parts)
    make = _OF_FAMILY.get(parts.family.name, LIKELIHOODS[parts.family.outcome])
    distribution, values = make(parts)
    return Likelihood(correlated(limited(distribution, parts), parts), values)


def observe(parts: OutcomeParts, likelihood: Likelihood) -> None:
    """Add the outcome to the model."""
    parts.priors.builder.observe(
        parts.outcome.name,
        likelihood.values,
        likelihood.distribution,
        weights=parts.rows.weights,
        columns=frozenset(parts.stated.left.columns),
        row_numbers=parts.rows.row_numbers,
    )


def possible_responses(stated: StatedOutcome, memory: Mapping[str, object]) -> list[Response]:
    """All of a fitted outcome that has a linear predictor, or could be given one."""
    further = [Response(x.name, outcome=stated.label) for x in stated.family.parameters]
    return [Response(outcome=stated.label), *_locations(stated, memory), *further]


def outcome_parameters(
    stated: StatedOutcome, sides: Mapping[str, RightSide], memory: Mapping[str, object]
) -> Parameters:
    """The parameters of a fitted outcome."""
    further = [Response(x.name, outcome=stated.label) for x in stated.family.parameters]
    responses = [*_locations(stated, memory), *(x for x in further if x.formula in sides)]
    # A variable that is spaced in two ways is known by the first, as in the model.
    variable_of = cache(partial(settled_variable, memory))
    with_priors, derived = [], []
    for response in responses:
        found = predictor_parameters(sides[response.formula], response, variable_of)
        with_priors += found.with_priors
        derived += found.derived
    with_priors += latent_parameters(stated, sides[LOCATION])
    with_priors += [Parameter("family", x) for x in further if x.formula not in sides]
    if stated.family.outcome == "ordered":
        cutpoints = Parameter("cutpoints", Response(outcome=stated.label))
        with_priors = [cutpoints if x.kind == "intercept" else x for x in with_priors]
    if stated.family.predicts_hazards:
        with_priors = [x for x in with_priors if x.kind != "intercept"]
        derived.append(baseline_parameter(Response(outcome=stated.label)))
    return Parameters(with_priors, derived)


def _locations(stated: StatedOutcome, memory: Mapping[str, object]) -> list[Response]:
    """What the main formula is for: the location, or each category but the first."""
    if stated.family.outcome != "classes":
        return [Response(outcome=stated.label)]
    _, *others = settled_levels(memory, stated.left)
    return [Response(category=level, outcome=stated.label) for level in others]


def _is_least_squares(parts: OutcomeParts) -> bool:
    is_normal = parts.family.has_normal_noise and parts.family.link == "identity"
    has_one_noise = len(parts.sides) == 1 and not parts.options.keys() & LIMITS
    is_independent = correlation_term(parts) is None
    return is_normal and has_one_noise and is_independent
