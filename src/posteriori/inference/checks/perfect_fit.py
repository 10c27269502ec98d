"""The check for data that a model's mean matches exactly, which leave no noise to measure."""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Normal
from posteriori.errors import listed
from posteriori.graph import Node, evaluate, symbols_in
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.problems import PASSED, Kind, Verdict, failed, skipped
from posteriori.inference.solution import Solution, by_symbol
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.linear import linear_gaussian

# Sizes of the noise, as shares of the largest outcome.
_ROUNDING = 1e-14  # what 64-bit arithmetic leaves of an exact fit
_SUSPECT = 1e-4  # small enough to be worth a least-squares fit
_ROUNDING_OF_SQUARES = 3e-6  # what is left when effects of unknown sd are integrated out

_LEAST_SPARE_ROWS = 20  # for least squares to measure the noise within a sixth
_MOST_DESIGN_NUMBERS = 5_000_000  # for that fit to take under a second
_DRAWS_FOR_A_MEDIAN = 99
_NEAR_ZERO = 1e-40
_IMPOSSIBLE = -1e6  # a log prior below this keeps the noise from 0


class _Residual(NamedTuple):
    """The residual sd as a share of the largest outcome, and the rows left to measure it."""

    share: float = np.inf
    spare_rows: int = 0


def check_perfect_fit(plan: Plan, solution: Solution) -> Verdict:
    """Fail if only rounding keeps the draws of a noise from 0."""
    if plan.method is Method.EXACT:
        return skipped("a closed form refuses an improper posterior itself")
    if solution.reduced_draws is None:
        return skipped("the draws come from runs that had this check")
    values = by_symbol(plan.reduced_model, solution.reduced_draws())
    for observed in plan.model.observations:
        if (message := _vanished_noise(plan.model, observed, values)) is not None:
            return failed(Kind.IMPROPER, message)
    return PASSED


def _vanished_noise(
    model: Model, observed: Observation, values: dict[Node, FloatArray]
) -> str | None:
    if type(observed.distribution) is not Normal or observed.values.size < 2:
        return None
    sd = observed.distribution.sd
    noise = symbols_in([sd])
    if not noise or not noise <= values.keys():
        return None
    medians = {node: np.median(values[node][:_DRAWS_FOR_A_MEDIAN], 0) for node in noise}
    (typical_sd,) = evaluate([sd], medians)
    share = typical_sd.max() / max(np.abs(observed.values).max(), _NEAR_ZERO)
    if not share < _SUSPECT:
        return None
    residual = _least_squares(model, observed) if _may_vanish(model, noise) else _Residual()
    names = listed(sorted(repr(node.value) for node in noise))
    if min(share, residual.share) < _ROUNDING:
        return (
            f"The model gives {observed.name!r} exactly, so {names} shrinks to 0 and the posterior "
            "is improper. Fix the noise at the precision of the data, or give it a prior that "
            "keeps away from 0, such as an InverseGamma."
        )
    if share >= _ROUNDING_OF_SQUARES or residual.spare_rows < _LEAST_SPARE_ROWS:
        return None
    least_by_chance = share * (1 - 3 / np.sqrt(residual.spare_rows))
    if residual.share < least_by_chance:
        return (
            f"The model gives {observed.name!r} to within {residual.share:.0e} of its size, which "
            f"is too close for the arithmetic to measure {names}. Fix the noise at a known value, "
            "such as a millionth of that size."
        )
    return None


def _may_vanish(model: Model, noise: set[Node]) -> bool:
    """Whether the priors of the noise's unknowns stand by themselves, and allow values near 0."""
    log_priors = [unknown.log_prior() for unknown in model.unknowns if unknown.symbol in noise]
    if not symbols_in(log_priors) <= noise:
        return False
    near_zero = {node: np.full(node.shape, _NEAR_ZERO) for node in noise}
    return bool(sum(evaluate(log_priors, near_zero)) > _IMPOSSIBLE)


def _least_squares(model: Model, observed: Observation) -> _Residual:
    """The residual of the best fit with no priors; infinite if the mean is not linear."""
    linear, rows = linear_gaussian(model), observed.values.size
    if linear is None or linear.observation is not observed:
        return _Residual()
    regressors = [*linear.effects, *linear.others]
    columns = sum(regressor.node.size for regressor in regressors)
    if not 0 < rows * columns <= _MOST_DESIGN_NUMBERS:
        return _Residual()
    design = np.hstack([regressor.design(rows) for regressor in regressors])
    sizes = np.abs(design).max(0)
    design /= np.where(sizes > 0, sizes, 1)
    best, _, rank, _ = np.linalg.lstsq(design, linear.response)
    spare_rows = rows - int(rank)
    if not spare_rows:
        return _Residual()
    sd = np.linalg.norm(linear.response - design @ best) / np.sqrt(spare_rows)
    return _Residual(sd / np.abs(observed.values).max(), spare_rows)
