"""The Kalman filter, as a graph whose cost is linear in the length.

It turns each column of the rows into its innovations, the errors of its one-step predictions. These
are independent, so once they are divided by their sds, products in K⁻¹ are plain dot products. With
P the predicted covariance of the state, Z the loadings and w a row's weight,

    F = w Z'PZ + variance,    gain = w P Z / F,    next P = T (P - gain Z'P) T' + diag(scales²).

F is the innovation's variance times w. The filter stays accurate as an sd goes to zero.
"""

from collections.abc import Sequence

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions.paths import GROUP_STRIDE
from posteriori.graph import Node, Operand, Tensor, as_node
from posteriori.graph.matrices import product
from posteriori.graph.structure import scatter, take
from posteriori.reductions.gaussian.entries import add_up, sum_elements
from posteriori.reductions.series.products import Products, Rows, products_without_design
from posteriori.reductions.series.state_space import StateSpace, Vector, on_both_sides, symmetric

# Merged columns need scattered sums, which pay only if they stand for this many columns each.
_MIN_COLUMNS_PER_MERGED = 3


def filter_products(space: StateSpace, rows: Rows) -> Products:
    """The products of any rows."""
    if (owners := _merged_columns(space, rows.design)) is not None:
        return _products_of_merged(space, rows, owners)
    (*columns, response), log_determinant = _whitened(space, rows, list(rows.design.T))
    if not columns:
        return products_without_design(sum_elements(response * response), log_determinant)
    table = as_node(np.stack(columns))
    return Products(
        product(table, table, flip_b=True),
        table @ response,
        lambda coefficients: sum_elements((response - coefficients @ table) ** 2),
        log_determinant,
    )


def _whitened(
    space: StateSpace, rows: Rows, design_columns: Sequence[FloatArray]
) -> tuple[list[Node], Operand]:
    """The standardised innovations of the columns and the response, and the log determinant."""
    columns: list[Tensor] = [*design_columns, rows.response]
    weights, n = space.by_event(rows.weights), space.size
    innovation_variance, *gains = _variances_and_gains(space, weights, rows.variance)

    def step(all_means: Vector) -> tuple[Vector, Vector]:
        updated: Vector = []
        innovations: Vector = []
        for k, column in enumerate(columns):
            predicted = space.forward(all_means[k * n : (k + 1) * n])
            innovation = space.by_event(column) - space.observed(predicted)
            updated += [
                mean + gain * innovation for mean, gain in zip(predicted, gains, strict=True)
            ]
            innovations.append(innovation)
        return updated, innovations

    inverse_sd = np.sqrt(weights) / np.sqrt(innovation_variance)
    white = [innovations * inverse_sd for innovations in space.run(n * len(columns), step)]
    return white, sum_elements(np.log(innovation_variance)) - space.count * np.log(rows.variance)


def _variances_and_gains(space: StateSpace, weights: Node, variance: Operand) -> list[Node]:
    """F, and then the gain of each element of the state. Neither depends on the data."""
    n = space.size

    def step(triangle: Vector) -> tuple[Vector, Vector]:
        covariance = on_both_sides(space.forward, symmetric(triangle, n))
        for head, scale in zip(space.heads, space.scales, strict=True):
            covariance[head][head] = covariance[head][head] + scale * scale
        with_row = [space.observed(row) for row in covariance]
        # Rounding may leave a variance just below zero.
        innovation_variance = weights * abs(space.observed(with_row)) + variance
        gains = [entry * weights * (1 / innovation_variance) for entry in with_row]
        updated: Vector
        if n == 1:
            # The same as below, in half the operations that each step must wait for.
            updated = [covariance[0][0] / innovation_variance * variance]
        else:
            updated = [
                covariance[i][j] - gains[i] * with_row[j] for i in range(n) for j in range(i + 1)
            ]
        return updated, [innovation_variance, *gains]

    return space.run(n * (n + 1) // 2, step)


def _merged_columns(space: StateSpace, design: FloatArray) -> IntArray | None:
    """For each of a few merged columns, the design's column that it holds at each event, or -1.

    If each group has its own series, the filter starts afresh in each. Columns that meet in no
    group, such as the groups' starts, can then pass the filter as one.
    """
    if not (design.size and all(path.groups for path in space.paths)):
        return None
    # A row that sees no path is a group of its own.
    labels = np.where(space.is_bare, -1 - np.arange(len(design)), space.times // GROUP_STRIDE)
    distinct, group = np.unique(labels, return_inverse=True)
    by_group: list[IntArray] = []
    for k, column in enumerate(design.T):
        used = np.unique(group[column != 0])
        merged = next((owners for owners in by_group if (owners[used] < 0).all()), None)
        if merged is None:
            merged = np.full(len(distinct), -1)
            by_group.append(merged)
        merged[used] = k
    if _MIN_COLUMNS_PER_MERGED * len(by_group) > design.shape[1]:
        return None
    by_event = np.full((len(by_group), space.count), -1)
    by_event[:, space.events] = np.array(by_group)[:, group]
    return by_event


def _products_of_merged(space: StateSpace, rows: Rows, owners: IntArray) -> Products:
    count, width = rows.design.shape
    merged = [
        np.where(owner < 0, 0.0, rows.design[np.arange(count), owner])
        for owner in owners[:, space.events]
    ]
    (*columns, response), log_determinant = _whitened(space, rows, merged)
    # A merged column is 0 where it has no owner, so there it may count for any.
    owned = list(zip(columns, np.maximum(owners, 0), strict=True))

    pieces = []
    for a, (column, owner) in enumerate(owned):
        for b, (other, other_owner) in enumerate(owned[: a + 1]):
            share = 0.5 if a == b else 1.0
            pieces.append((column * other * share, owner * width + other_owner))
    half_gram = scatter(pieces, (width, width))

    def squares(coefficients: Tensor) -> Operand:
        fitted = add_up(take(as_node(coefficients), owner) * column for column, owner in owned)
        return sum_elements((response - fitted) ** 2)

    with_response = scatter([(column * response, owner) for column, owner in owned], (width,))
    return Products(half_gram + half_gram.T, with_response, squares, log_determinant)
