"""A closed form as a `Solution`, and the figures that only some solutions have."""

from functools import cache
from typing import Any

import numpy as np

from posteriori.errors import ModelError
from posteriori.graph import evaluate
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution, by_symbol
from posteriori.model import Model
from posteriori.reductions.conjugacy import Exact
from posteriori.reductions.reduction import listed


def exact_solution(exact: Exact, model: Model, settings: Settings) -> Solution:
    """Figures come from the closed form; joint draws are made when first needed."""
    exact.require_proper()
    count = settings.chains * settings.draws
    proper = all(each.prior.proper for each in model.unknowns)
    return Solution(
        "exact",
        (settings.chains, settings.draws),
        cache(lambda: exact.draw(settings.generator("draws"), count)),
        exact.steps,
        independent=True,
        closed_form=exact,
        log_evidence=exact.log_evidence if proper else None,
    )


def log_evidence(model: Model, solution: Solution) -> float:
    """The log probability of the data under the priors, where that has a meaning and is known."""
    priors = {each.name.lstrip("_"): each.prior for each in model.unknowns} | dict(model.priors)
    shown = model.priors if not all(each.proper for each in model.priors.values()) else priors
    if vague := [repr(name) for name, prior in shown.items() if not prior.proper]:
        raise ModelError(
            f"The prior of {listed(vague)} is improper, so it gives the data no probability and "
            "there is no evidence. Use a proper prior."
        )
    if loose := [repr(name) for name, prior in priors.items() if not prior.normalised]:
        raise ModelError(
            f"The prior of {listed(loose)} is known only up to a constant, and so is the evidence. "
            "Use a prior whose density integrates to 1."
        )
    if model.priors_from_data:
        raise ModelError(
            "Some priors were scaled to the data, so the evidence would count the data twice. "
            "State every prior with numbers of your own."
        )
    if solution.log_evidence is None:
        raise ModelError(
            f"The method {solution.method!r} gives no evidence. A closed form does, and so does "
            "the grid, for up to three unknowns besides Gaussian coefficients."
        )
    return solution.log_evidence


def joint_mode(model: Model, solution: Solution) -> dict[str, Any]:
    """Each reported name's value at the joint mode of the declared unknowns."""
    if solution.closed_form is None:
        raise ModelError(
            "The mode is known only for a closed form. Use the posterior's mean or median."
        )
    mode = solution.closed_form.mode()
    if unbounded := [repr(name) for name, x in mode.items() if not np.isfinite(x).all()]:
        raise ModelError(
            f"The density has no greatest value: it is unbounded or level towards the edge of "
            f"{listed(unbounded)}, so there is no mode. Use the mean or the median."
        )
    values = evaluate(list(model.recorded.values()), by_symbol(model, mode))
    return {name: x if x.ndim else float(x) for name, x in zip(model.recorded, values, strict=True)}
