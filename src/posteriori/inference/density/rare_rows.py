"""The few rows whose log likelihood is far from quadratic over the posterior.

Such are the rows of a rare category, and those of high leverage. One of them can give the posterior
a wall that no polynomial follows, so a surrogate keeps them exact and stands only for the others.
"""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, as_node, constant, evaluate_draws
from posteriori.methods.gaussians import Gaussian
from posteriori.model.coordinates import added_terms
from posteriori.reductions.analysis.rowwise import row_wise

_DIRECTIONS = 2
_PLACES = np.array([-2.0, -1.0, 1.0, 2.0])  # along a direction, in steps of a typical draw's length
_THIRD_DIFFERENCE = np.array([-1.0, 2.0, -2.0, 1.0]) / 12  # the cubic's coefficient
_UNEVEN = 0.003  # nats, in that coefficient; a rare category of 50 rows has about this in each
_MOST_ROWS = 200  # every proposal evaluates them
_FEWEST_ROWS_IN_ALL = 1000


def probes_of(gaussian: Gaussian, rng: np.random.Generator) -> FloatArray:
    """Points along a few lines through the mean, shaped (line, place, coordinate)."""
    signs = rng.choice([-1.0, 1.0], (_DIRECTIONS, 1, len(gaussian.mean)))
    return gaussian.from_standard(signs * _PLACES[:, None])


@np.errstate(all="ignore")
def of_rare_rows(log_likelihood: Node, x: Node, probes: FloatArray) -> Node:
    """The part of the log likelihood that comes from such rows; 0 if they are none, or many."""
    sums = (term.args[0] for term in added_terms(log_likelihood) if term.op == "sum")
    terms = max(sums, key=lambda node: node.size, default=None)
    if terms is None or len(terms) < _FEWEST_ROWS_IN_ALL:
        return constant(0.0)
    if (rows := row_wise([terms], len(terms))) is None:
        return constant(0.0)
    unevenness = np.zeros(len(terms))
    for line in probes:
        (values,) = evaluate_draws([terms], {x: line})
        cubic = _THIRD_DIFFERENCE @ values.reshape(len(line), -1)
        by_row = np.abs(cubic).reshape(len(terms), -1).sum(1)
        unevenness = np.maximum(unevenness, np.nan_to_num(by_row, nan=np.inf))
    uneven = np.flatnonzero(unevenness > _UNEVEN)
    chosen = np.sort(uneven[np.argsort(-unevenness[uneven])[:_MOST_ROWS]])
    if not len(chosen) or 2 * unevenness[chosen].sum() < unevenness[uneven].sum():
        return constant(0.0)
    return as_node(np.sum(rows.select(chosen)[0]))
