"""Data that a model's mean matches exactly, which leave an unknown noise nothing to measure."""

import numpy as np

from posteriori.distributions import Normal
from posteriori.graph import Node, evaluate, symbols_in
from posteriori.model import Model, Observation
from posteriori.reductions.linear import linear_gaussian
from posteriori.reductions.reduction import listed

# As shares of the data's size: a noise that is mere rounding, and one that is worth a closer look
_ROUNDING, _SUSPECT = 1e-14, 1e-4
_MOST_NUMBERS = 5_000_000


def vanished_noise(model: Model, values: dict[Node, np.ndarray]) -> tuple[str, ...]:
    """The problem, if only rounding keeps some draws of a noise from 0."""
    for each in model.observations:
        sd = each.distribution.sd if type(each.distribution) is Normal else None
        symbols = symbols_in([sd])
        if not symbols or not symbols <= values.keys() or each.values.size < 2:
            continue
        (typical,) = evaluate([sd], {node: np.median(values[node][:99], 0) for node in symbols})
        share = typical.max() / max(np.abs(each.values).max(), 1e-40)
        if share < _ROUNDING or (share < _SUSPECT and _can_vanish(model, each, symbols)):
            names = listed(sorted(repr(x.value) for x in symbols))
            return (
                f"The model gives {each.name!r} exactly, so {names} shrinks to 0 and the posterior "
                "is improper. Fix the noise at the precision of the data, or give it a prior that "
                "keeps away from 0, such as an InverseGamma.",
            )
    return ()


def _can_vanish(model: Model, observed: Observation, noise: set[Node]) -> bool:
    """Whether the prior allows a noise near 0, and least squares leaves spare rows no residual."""
    priors = [each.log_prior() for each in model.unknowns if each.symbol in noise]
    near_zero = {node: np.full(node.shape, 1e-40) for node in noise}
    if not symbols_in(priors) <= noise or not sum(evaluate(priors, near_zero)) > -1e6:
        return False
    linear, rows = linear_gaussian(model), observed.values.size
    if linear is None or linear.observation is not observed:
        return False
    regressors = [*linear.effects, *linear.others]
    if not 0 < rows * sum(each.node.size for each in regressors) <= _MOST_NUMBERS:
        return False
    design = np.hstack([each.design(rows) for each in regressors])
    sizes = np.abs(design).max(0)
    design /= np.where(sizes > 0, sizes, 1)
    best, _, rank, _ = np.linalg.lstsq(design, linear.response)
    residual = np.abs(linear.response - design @ best).max()
    return bool(rank < rows and residual < _ROUNDING * np.abs(observed.values).max())
