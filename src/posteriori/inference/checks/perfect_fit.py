"""The check for data that a model's mean matches exactly, which leave no noise to measure."""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import listed
from posteriori.graph import Node, evaluate, evaluate_draws, symbols_in
from posteriori.inference.density.locations import Location, location_of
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
_GAUSS_NEWTON_STEPS = 5  # each gains about six digits
_RELATIVE_STEP = 1e-7  # of finite differences
_OUTLYING = 100  # times the median residual; a heavy tail explains such rows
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
    for observed in plan.model.observations:
        if (message := _vanished_noise(plan, solution, observed)) is not None:
            return failed(Kind.IMPROPER, message)
    return PASSED


def _vanished_noise(plan: Plan, solution: Solution, observed: Observation) -> str | None:
    assert solution.reduced_draws is not None
    location = location_of(observed.distribution, observed.values)
    if location is None or observed.values.size < 2:
        return None
    in_spread = symbols_in([location.spread])
    if not in_spread:
        return None
    values = by_symbol(plan.reduced_model, solution.reduced_draws())
    if not in_spread <= values.keys():
        values = solution.few_draws(1)
    if not in_spread <= values.keys():
        return None
    typical = {node: np.median(values[node][:_DRAWS_FOR_A_MEDIAN], 0) for node in in_spread}
    (spread,) = evaluate([location.spread], typical)
    share = spread.max() / location.size
    if not share < _SUSPECT:
        return None

    noise, limit = _noise_and_its_limit(location, typical)
    residual = _Residual()
    if _may_reach(plan.model, noise, limit):
        residual = _least_squares(plan.model, observed, location) or _gauss_newton(
            location, solution.few_draws(1), noise
        )
    names = listed(sorted(repr(node.value) for node in noise))
    if min(share, residual.share) < _ROUNDING:
        if limit > 1:
            return (
                f"The model gives {observed.name!r} exactly, so {names} grows without bound. Fix "
                "it at a value that suits the precision of the data, or give it a prior with a "
                "light tail, such as a Gamma."
            )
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


def _noise_and_its_limit(
    location: Location, typical: dict[Node, FloatArray]
) -> tuple[set[Node], float]:
    """The unknowns that set the spread, and where they go as it vanishes: a shape goes up."""
    (spread,) = evaluate([location.spread], typical)
    has_centre = symbols_in([location.centre]) <= typical.keys()
    noise, grows = set(), False
    for node in typical:
        doubled = typical | {node: 2 * typical[node]}
        if has_centre:
            before, after = (evaluate([location.centre], x)[0] for x in (typical, doubled))
            if not np.allclose(before, after, rtol=_RELATIVE_STEP, atol=0):
                continue
        noise.add(node)
        grows |= bool(evaluate([location.spread], doubled)[0].max() < spread.max())
    return noise or set(typical), 1 / _NEAR_ZERO if grows else _NEAR_ZERO


def _may_reach(model: Model, noise: set[Node], limit: float) -> bool:
    """Whether the priors of the noise's unknowns stand by themselves, and allow the limit."""
    log_priors = [unknown.log_prior() for unknown in model.unknowns if unknown.symbol in noise]
    if not symbols_in(log_priors) <= noise:
        return False
    at_limit = {node: np.full(node.shape, limit) for node in noise}
    return bool(sum(evaluate(log_priors, at_limit)) > _IMPOSSIBLE)


def _least_squares(model: Model, observed: Observation, location: Location) -> _Residual | None:
    """The residual of the best fit with no priors; None unless it is a Gaussian regression."""
    linear, rows = linear_gaussian(model), observed.values.size
    if linear is None or linear.observation is not observed:
        return None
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
    return _Residual(sd / location.size, spare_rows)


@np.errstate(all="ignore")
def _gauss_newton(location: Location, draw: dict[Node, FloatArray], noise: set[Node]) -> _Residual:
    """The same for any centre, from a draw that fits nearly. Outlying rows are left out."""
    used = symbols_in([location.centre])
    free = [node for node in draw if node in used - noise]
    size, y = sum(node.size for node in free), location.values.ravel()
    if not used <= draw.keys() or y.size * size > _MOST_DESIGN_NUMBERS:
        return _Residual()

    def residuals(points: FloatArray) -> FloatArray:
        given = {node: draw[node].repeat(len(points), axis=0) for node in used}
        parts = np.split(points, np.cumsum([node.size for node in free]), axis=1)
        given |= {node: x.reshape(-1, *node.shape) for node, x in zip(free, parts, strict=False)}
        return y - location.at_rows(evaluate_draws([location.centre], given)[0])

    point = np.concatenate([np.zeros(0), *(draw[node].ravel() for node in free)])
    (residual,) = residuals(point[None])
    is_kept = np.abs(residual) <= _OUTLYING * np.median(np.abs(residual))
    steps = _RELATIVE_STEP * np.maximum(np.abs(point), np.abs(point).max(initial=0) or 1.0)
    changes = (residual - residuals(point + np.diag(steps))).T[is_kept] if size else None
    rank = 0
    if changes is not None and np.isfinite(changes).all():
        for _ in range(_GAUSS_NEWTON_STEPS):
            move, _, rank, _ = np.linalg.lstsq(changes, np.nan_to_num(residual[is_kept]))
            point = point + move * steps
            (residual,) = residuals(point[None])
    spare_rows = int(is_kept.sum() - rank)
    if spare_rows <= 0:
        return _Residual()
    sd = np.linalg.norm(residual[is_kept]) / np.sqrt(spare_rows)
    # No spare rows are reported, since only a collapsed Gaussian loses digits to its squares.
    return _Residual(sd / location.size)
