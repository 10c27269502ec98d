"""A row's density given the other rows, with whatever the reductions can sum or integrate out.

p(y | other rows, rest) = p(all rows | rest) / p(other rows | rest). This serves a series, a system
too wide to factorise densely, and discrete unknowns, under which plain weights fall into clusters
and have no tail to judge.
"""

from collections.abc import Iterable

import numpy as np

from posteriori.graph import symbol
from posteriori.inference.plan.reductions import reduce
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.model.coordinates import add_up
from posteriori.posterior.criticism.pointwise import count_of, thinned
from posteriori.reductions.discrete.enumeration import sum_out_discrete
from posteriori.reductions.reduction import Values
from posteriori.reductions.restoring import restorer

# Each left-out row costs a reduction of the model ...
_MOST_ROWS = 500
# ... and a pass over all the rows, so left-out rows × all rows are limited too.
_MOST_PAIRS = 2_000_000
# Draws at which those passes are made
_DRAWS = 1000


def is_affordable(rows: np.ndarray, model: Model) -> bool:
    """Whether there are rows, and few enough to treat each in this way."""
    return 0 < len(rows) <= min(_MOST_ROWS, _MOST_PAIRS / max(model.rows, 1))


def log_ratios(model: Model, others: Iterable[Model], values: Values) -> np.ndarray | None:
    """The model's log likelihood less that of each other, shaped (draw, other).

    None if nothing can be summed out, and NaN for a model in which other things can.
    """
    whole = _reduced(model)
    kept = [unknown.symbol for unknown in whole.unknowns]
    if len(kept) == len(model.unknowns):
        return None
    values = thinned(values, _DRAWS)
    total, found = _log_density(whole, values), []
    for other in map(_reduced, others):
        alike = [unknown.symbol for unknown in other.unknowns] == kept
        found.append(total - (_log_density(other, values) if alike else np.nan))
    return np.stack(found, axis=1)


def _reduced(model: Model) -> Model:
    if (summed := sum_out_discrete(model)) is not None:
        model = summed.model
    return [model, *(reduction.model for reduction in reduce(model).values())][-1]


def _log_density(model: Model, values: Values) -> np.ndarray:
    total = symbol("total")
    terms = [*(observation.log_likelihood() for observation in model.observations), *model.factors]
    at_draws = restorer({total: add_up(terms)})
    with Workers(1) as workers:
        return at_draws(values, count_of(values), np.random.default_rng(0), workers)[total]
