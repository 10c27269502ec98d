"""Drawing discrete unknowns back, given draws of the continuous ones."""

from collections.abc import Callable, Sequence

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import ModelError
from posteriori.graph import Operand, Shape, as_node
from posteriori.reductions.reduction import Values
from posteriori.reductions.restoring import batch_of

_BLOCK_NUMBERS = 1 << 19  # log probabilities that are held at a time; they take 4 MB
_MOST_DRAWN = 1_000_000_000  # draws times labels; they take 8 GB


def drawn_in_blocks(
    expressions: Sequence[Operand],
    values: Values,
    shape: Shape,
    draw: Callable[..., FloatArray | IntArray],
) -> FloatArray:
    """`draw(*expressions)`, evaluated at a few of the `values` at a time.

    `shape` is that of the result, and has the draws along its first axis.
    """
    if np.prod(shape, dtype=float) > _MOST_DRAWN:
        raise ModelError(
            f"{shape[0]} draws of {np.prod(shape[1:])} labels would pass the limit of "
            f"{_MOST_DRAWN:,} numbers. Lower draws=, or use po.Mixture, which draws no labels."
        )
    batch, points = batch_of([as_node(expression) for expression in expressions], values, shape[0])
    rows_per_block = max(1, _BLOCK_NUMBERS // batch.width)
    result = np.empty(shape)
    for first in range(0, len(result), rows_per_block):
        rows = slice(first, first + rows_per_block)
        result[rows] = draw(*batch(points[rows])).reshape(result[rows].shape)
    return result


def draw_category(log_weights: FloatArray, rng: np.random.Generator) -> IntArray:
    """A position along the first axis, with probabilities proportional to exp(log_weights)."""
    cumulative = np.exp(log_weights - log_weights.max(0)).cumsum(0)
    threshold = rng.random(cumulative.shape[1:]) * cumulative[-1]
    return (cumulative[:-1] <= threshold).sum(0)
