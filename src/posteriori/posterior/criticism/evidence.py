"""The probability of the data under the model: as the method found it, or by bridge sampling."""

import math
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError, listed
from posteriori.inference.density import density_of
from posteriori.inference.density.label_switching import order_of_first_draw
from posteriori.inference.density.sample import Sample
from posteriori.inference.density.symmetries import with_components
from posteriori.inference.fit import Fit
from posteriori.inference.pipeline import solve_plan
from posteriori.inference.plan.choice import with_nuts
from posteriori.inference.repairs.changes import afresh
from posteriori.inference.solution import Solution
from posteriori.model import Model
from posteriori.reductions.discrete.enumeration import sum_out_discrete

# Standard errors in nats: one that moves a Bayes factor by 2%, and one that hides its meaning.
_SMALL_ERROR = 0.02
_GREATEST_ERROR = 0.5
_FEWEST_DRAWS = 200  # for bridge sampling, which fits its proposal to half of them


class _Estimate(NamedTuple):
    value: float
    error: float


_BRIDGED: WeakKeyDictionary[Solution, _Estimate] = WeakKeyDictionary()


def log_evidence(fit: Fit) -> float:
    """The log probability of the data under the priors, which must be proper and your own."""
    return _estimate(fit).value


def log_evidence_error(fit: Fit) -> float:
    """The standard error of `log_evidence`; 0 for a closed form."""
    return _estimate(fit).error


def _estimate(fit: Fit) -> _Estimate:
    """The method's own estimate, unless bridge sampling can give a better one."""
    _require_meaning(fit.model)
    solution = fit.solution
    estimates = []
    if solution.log_evidence is not None:
        own = _Estimate(solution.log_evidence, solution.log_evidence_error)
        can_bridge = fit.ok and solution.sample is not None
        if own.error < _SMALL_ERROR or not can_bridge:
            return own
        estimates.append(own)
    if not fit.ok:
        raise ModelError("The posterior failed its checks, so its draws give no evidence.")
    if solution not in _BRIDGED:
        _BRIDGED[solution] = _by_bridge_sampling(fit)
    best = min([*estimates, _BRIDGED[solution]], key=lambda estimate: estimate.error)
    if not best.error <= _GREATEST_ERROR:
        raise ModelError(
            "The draws are too few, for this many unknowns, to give the evidence within "
            f"{_GREATEST_ERROR} nats. Raise draws=, or compare models by loo()."
        )
    return best


def _require_meaning(model: Model) -> None:
    of_unknowns = {unknown.name.lstrip("_"): unknown.prior for unknown in model.unknowns}
    priors = of_unknowns | dict(model.priors)
    # An unknown may hold several stated priors. Those have the names that the user knows.
    for named in (model.priors, priors):
        if improper := [repr(name) for name, prior in named.items() if not prior.proper]:
            raise ModelError(
                f"The prior of {listed(improper)} is improper, so it gives the data no probability "
                "and there is no evidence. Use a proper prior."
            )
    if unnormalised := [repr(name) for name, prior in priors.items() if not prior.normalised]:
        raise ModelError(
            f"The prior of {listed(unnormalised)} is known only up to a constant, and so is the "
            "evidence. Use a prior whose density integrates to 1."
        )
    if model.priors_from_data:
        raise ModelError(
            "Some priors were scaled to the data, so the evidence would count the data twice. "
            "State every prior with numbers of your own."
        )


def _by_bridge_sampling(fit: Fit) -> _Estimate:
    """The integral over one order of any mixture's components, times the number of orders."""
    from posteriori.methods.approximate.bridge import bridge  # loads Numba

    sample = fit.solution.sample or _sample_by_nuts(fit) or _sample_from_draws(fit)
    if len(sample.rows) < _FEWEST_DRAWS:
        return _Estimate(math.nan, math.inf)
    density, labelling = sample.density, sample.labelling

    def log_densities(points: FloatArray) -> FloatArray:
        values = density.log_densities(points, fit.settings.threads)
        return values if labelling is None else np.where(labelling.holds(points), values, -np.inf)

    points = sample.points if labelling is None else labelling.of(sample.points)
    with density.tolerating_errors():
        value, error = bridge(log_densities, points, fit.settings.generator("evidence"))
    return _Estimate(value + math.log(fit.solution.copies), error)


def _sample_by_nuts(fit: Fit) -> Sample | None:
    """For a fit by HMC, whose draws lie in funnels: those of a run in coordinates without them."""
    plan = fit.solution.plan
    if plan is None or plan.whitened is None:
        return None
    fresh = replace(afresh(plan), first_draw=0, draws=fit.solution.shape[1], repairs=())
    solution = solve_plan(with_nuts(replace(fresh, table=None, replan=None, widening=None)))
    return None if solution.problems else solution.sample


def _sample_from_draws(fit: Fit) -> Sample:
    """The draws as points of the stated model, with only its discrete unknowns summed out."""
    fit.require_rows("log_evidence")
    summed = sum_out_discrete(fit.model)
    density = density_of(fit.model if summed is None else summed.model)
    shape = fit.solution.shape
    points = density.points(fit.solution.draws(), math.prod(shape)).reshape(*shape, -1)
    if fit.solution.copies == 1:
        return Sample(density, points)
    labelling = order_of_first_draw(with_components(density, fit.model), points, fit.settings)
    return Sample(density, points, labelling=labelling)
