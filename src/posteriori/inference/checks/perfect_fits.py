"""Data that a model's mean matches exactly, which leave an unknown noise nothing to measure."""

import numpy as np

from posteriori.distributions import Normal
from posteriori.errors import listed
from posteriori.graph import Node, evaluate, symbols_in
from posteriori.model import Model, Observation
from posteriori.reductions.analysis.linear import linear_gaussian

# As shares of the data's size: a noise that is mere rounding, and one that is worth a closer look
_ROUNDING, _SUSPECT = 1e-14, 1e-4
# Integrating out effects of unknown sd rounds their squares, which can pass for a noise this large.
_FLOOR, _SPARE_ROWS = 3e-6, 20
_MOST_NUMBERS = 5_000_000


def vanished_noise(model: Model, values: dict[Node, np.ndarray]) -> tuple[str, ...]:
    """The problem, if only rounding keeps some draws of a noise from 0."""
    for each in model.observations:
        sd = each.distribution.sd if type(each.distribution) is Normal else None
        symbols = symbols_in([sd])
        if sd is None or not symbols or not symbols <= values.keys() or each.values.size < 2:
            continue
        (typical,) = evaluate([sd], {node: np.median(values[node][:99], 0) for node in symbols})
        share = typical.max() / max(np.abs(each.values).max(), 1e-40)
        left, spare = _least_squares(model, each, symbols) if share < _SUSPECT else (np.inf, 0)
        names = listed(sorted(repr(x.value) for x in symbols))
        if share < _ROUNDING or left < _ROUNDING:
            return (
                f"The model gives {each.name!r} exactly, so {names} shrinks to 0 and the posterior "
                "is improper. Fix the noise at the precision of the data, or give it a prior that "
                "keeps away from 0, such as an InverseGamma.",
            )
        if share < _FLOOR and spare >= _SPARE_ROWS and left < share * (1 - 3 / np.sqrt(spare)):
            return (
                f"The model gives {each.name!r} to within {left:.0e} of its size, which is too "
                f"close for the arithmetic to measure {names}. Fix the noise at a known value, "
                "such as a millionth of that size.",
            )
    return ()


def _least_squares(model: Model, observed: Observation, noise: set[Node]) -> tuple[float, int]:
    """The residual sd as a share of the data's size, and the rows that are spare to measure it.

    The share is infinite if it is not known, or if the prior keeps the noise from 0.
    """
    priors = [each.log_prior() for each in model.unknowns if each.symbol in noise]
    near_zero = {node: np.full(node.shape, 1e-40) for node in noise}
    if not symbols_in(priors) <= noise or not sum(evaluate(priors, near_zero)) > -1e6:
        return np.inf, 0
    linear, rows = linear_gaussian(model), observed.values.size
    if linear is None or linear.observation is not observed:
        return np.inf, 0
    regressors = [*linear.effects, *linear.others]
    if not 0 < rows * sum(each.node.size for each in regressors) <= _MOST_NUMBERS:
        return np.inf, 0
    design = np.hstack([each.design(rows) for each in regressors])
    sizes = np.abs(design).max(0)
    design /= np.where(sizes > 0, sizes, 1)
    best, _, rank, _ = np.linalg.lstsq(design, linear.response)
    spare, residual = rows - int(rank), np.linalg.norm(linear.response - design @ best)
    return residual / np.sqrt(spare) / np.abs(observed.values).max() if spare else np.inf, spare
