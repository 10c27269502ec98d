"""The probability of the data under the model: as the method found it, or by bridge sampling."""

from __future__ import annotations

import math
from weakref import WeakKeyDictionary

import numpy as np

from posteriori.errors import ModelError, listed
from posteriori.inference.density.label_switching import order_among
from posteriori.inference.density.symmetries import with_components
from posteriori.inference.density.unconstrained import Sampled, space_of
from posteriori.inference.fit import Fit
from posteriori.inference.solution import Solution
from posteriori.model import Model
from posteriori.reductions.discrete.enumeration import sum_out_discrete

_SMALL_ERROR, _GREATEST_ERROR = 0.02, 0.5
_FEWEST_DRAWS = 200
_BRIDGED: WeakKeyDictionary[Solution, tuple[float, float]] = WeakKeyDictionary()


def log_evidence(post: Fit) -> float:
    """The log probability of the data under the priors, which must be proper and your own."""
    return _estimate(post)[0]


def log_evidence_error(post: Fit) -> float:
    """The standard error of `log_evidence`; 0 for a closed form."""
    return _estimate(post)[1]


def _estimate(post: Fit) -> tuple[float, float]:
    _require_meaning(post.model)
    solution = post.solution
    found = [] if solution.log_evidence is None else [solution.log_evidence]
    own = [(value, solution.log_evidence_error) for value in found]
    may_improve = post.ok and isinstance(solution.state, Sampled)
    if own and (own[0][1] < _SMALL_ERROR or not may_improve):
        return own[0]
    if not post.ok:
        raise ModelError("The posterior failed its checks, so its draws give no evidence.")
    if solution not in _BRIDGED:
        _BRIDGED[solution] = _bridged(post)
    value, error = min([*own, _BRIDGED[solution]], key=lambda each: each[1])
    if not error <= _GREATEST_ERROR:
        raise ModelError(
            "The draws are too few, for this many unknowns, to give the evidence within "
            f"{_GREATEST_ERROR} nats. Raise draws=, or compare models by loo()."
        )
    return value, error


def _require_meaning(model: Model) -> None:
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


def _bridged(post: Fit) -> tuple[float, float]:
    from posteriori.methods.approximate.bridge import bridge  # loads Numba

    found, shape = post.solution.state, post.solution.shape
    if not isinstance(found, Sampled):
        post.require_rows("log_evidence")
        summed = sum_out_discrete(post.model)
        space = space_of(post.model if summed is None else summed.model)
        points = space.points(post.solution.draws(), math.prod(shape))
        found = Sampled(space, points.reshape(*shape, -1))
    if found.points[..., 0].size < _FEWEST_DRAWS:
        return math.nan, math.inf
    space, threads = found.space, post.settings.threads
    points, order = found.points, found.labelling
    if order is None and post.solution.copies > 1:
        order = order_among(with_components(space, post.model), points, post.settings)
        points = points if order is None else order.of(points)

    def heights(x: np.ndarray) -> np.ndarray:
        return np.where(order is None or order.holds(x), space.heights(x, threads), -np.inf)

    with space.exploring():
        value, error = bridge(heights, points, post.settings.generator("evidence"))
    return value + math.log(post.solution.copies), error
