"""The check that a quantile regression's loss has the scale that its own residuals ask for."""

import numpy as np

from posteriori.distributions.regression.quantiles import WorkingLaplace
from posteriori.graph import evaluate_draws, symbols_in
from posteriori.inference.checks.priors.probes import some_draws
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, Kind, MisjudgedScale, Verdict, skipped
from posteriori.inference.recipes import formula_of
from posteriori.inference.solution import Solution

# Draws whose residuals are pooled. Those of the posterior mean would understate the noise.
_DRAWS = 4
# The root mean square log ratio of two scales that calls for another fit. Intervals move by half.
_LARGEST_LOG_RATIO = 0.2


def check_working_scale(plan: Plan, solution: Solution) -> Verdict:
    """The first scale comes from the population-level terms, and so misses groups and curves."""
    formula, observations = formula_of(plan.model), plan.model.observations
    family = observations[0].distribution if len(observations) == 1 else None
    if formula is None or not isinstance(family, WorkingLaplace):
        return skipped("the model is no quantile regression of one outcome")
    if plan.table is None or plan.covers_one_mode or plan.first_draw:
        return skipped("the scale is that of another fit")
    from posteriori.formula.outcomes.quantile.likelihood import SCALE_KEY, has_other_terms
    from posteriori.formula.outcomes.quantile.scale import Pilot, scales_of

    if not has_other_terms(formula.statement.settled_sides(formula.memory)[""]):
        return PASSED
    (observed,) = observations
    draws = some_draws(plan, solution, set(symbols_in([family.centre])))
    few = {
        x: values[np.linspace(0, len(values) - 1, _DRAWS, dtype=int)] for x, values in draws.items()
    }
    residuals = observed.values - evaluate_draws([family.centre], few)[0]
    assert formula.fitted is not None
    columns = formula.design_of(formula.fitted).matrix
    weights = np.ones(len(columns)) if observed.weights is None else observed.weights
    pilot = Pilot(np.tile(columns, (_DRAWS, 1)), np.tile(weights, _DRAWS) / _DRAWS, family.level)
    working = pilot.working_scale(residuals.ravel())
    log_ratios = np.log(scales_of(working, columns) / family.scale)
    if np.average(log_ratios**2, weights=weights) < _LARGEST_LOG_RATIO**2:
        return PASSED
    message = "The residuals asked for another scale of the quantile's loss."
    return Verdict(doubts=(MisjudgedScale(Kind.MISJUDGED_SCALE, message, {SCALE_KEY: working}),))
