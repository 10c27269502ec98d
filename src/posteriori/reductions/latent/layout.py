"""The priors' precisions, the likelihood's curvature and the constraints, in one matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node
from posteriori.graph.structure import positions_of
from posteriori.linalg import pivot_columns
from posteriori.methods.latent.whitening import Layout
from posteriori.reductions.latent.curvature import Curvature
from posteriori.reductions.latent.precisions import flat_factor
from posteriori.reductions.latent.reading import Member
from posteriori.sparse import Pattern


class _Products(NamedTuple):
    """A symmetric matrix by one triangle. An entry is `weights * factors[left] * factors[right]`.

    Entries in one place add up. Factor 0 is the number 1.
    """

    rows: IntArray
    columns: IntArray
    weights: FloatArray
    left: IntArray
    right: IntArray


class Priors(NamedTuple):
    """Those of all members, over their elements one after another.

    `multipliers` has the number of the factor by which each element enters the predictor.
    """

    factors: list[Node]
    precision: _Products
    constraints: sparse.csr_array
    multipliers: IntArray


def priors_of(members: Sequence[Member]) -> Priors:
    """The members' priors as one."""
    factors, parts, multipliers, constraints = [as_node(np.ones(1))], [], [], []
    first_element = 0
    for member in members:
        size, precision = member.symbol.size, member.precision
        first_factor = sum(factor.size for factor in factors)
        parts.append(_products(*precision.entries.moved(first_element, first_factor)))
        factors.append(precision.weights)
        own = precision.constraints
        constraints.append(sparse.csr_array((0, size)) if own is None else own)
        first_element += size

        own_multipliers = np.zeros((), int)
        if (scale := member.regressor.scale) is not None:
            own_multipliers = first_factor + precision.weights.size + positions_of(scale.shape)
            factors.append(flat_factor(scale))
        multipliers.append(np.broadcast_to(own_multipliers, member.symbol.shape).ravel())
    all_constraints = sparse.csr_array(sparse.block_diag(constraints))
    return Priors(factors, _joined(parts), all_constraints, np.concatenate(multipliers))


def laid_out(
    priors: Priors, curvature: Curvature, effects: IntArray, hyperparameters: IntArray
) -> tuple[Pattern, Layout, FloatArray]:
    """For effects and hyperparameters at these coordinates of the target.

    Also gives the known weights, which follow those of the curvature and of its ties.
    """
    further = np.arange(curvature.width, curvature.size)
    multipliers = np.r_[priors.multipliers, np.zeros(len(further), int)]
    rows, columns, tied = curvature.rows, curvature.columns, curvature.tie_columns
    own = priors.constraints.tocoo()
    first_tie = curvature.size + own.shape[0]
    entries = _joined(
        [
            _products(rows, columns, 0.0, multipliers[rows], multipliers[columns]),
            _products(first_tie + curvature.tie_rows, tied, 0.0, multipliers[tied]),
            _products(first_tie + np.arange(len(further)), further, -1.0),
            _products(curvature.size + own.row, own.col, own.data),
            priors.precision,
        ]
    )
    order = first_tie + len(further)
    places = entries.rows, entries.columns
    whole = sparse.csr_array((np.ones(len(entries.rows)), places), shape=(order, order))
    last = np.r_[pivot_columns(priors.constraints) if own.shape[0] else np.arange(0), further]
    elements = slice(curvature.size)
    pattern = Pattern(whole[elements, elements], whole[curvature.size :, elements], last=last)

    diagonal, spare_coordinate = np.arange(curvature.size), len(effects) + len(hyperparameters)
    constraint_rows = pattern.constraint_rows
    layout = Layout(
        nodes=pattern.nodes,
        signs=pattern.signs,
        coordinates=in_order(pattern, effects.astype(np.uint32), spare_coordinate),
        hyperparameters=hyperparameters,
        places=pattern.places_of(*places).astype(np.uint32),
        left=entries.left.astype(np.uint32),
        right=entries.right.astype(np.uint32),
        diagonal_places=pattern.places_of(diagonal, diagonal),
        multipliers=in_order(pattern, multipliers.astype(np.uint32)),
        constraint_starts=constraint_rows.indptr.astype(np.uint32),
        constraint_columns=constraint_rows.indices.astype(np.uint32),
        constraint_places=constraint_rows.data.astype(np.uint32),
    )
    return pattern, layout, entries.weights[len(rows) + len(tied) :]


def in_order(pattern: Pattern, values: np.ndarray, otherwise: int = 0) -> np.ndarray:
    """The last axis in the order of elimination, with `otherwise` where the values have ended."""
    ordered = np.full((*values.shape[:-1], len(pattern.ranks)), otherwise, values.dtype)
    ordered[..., pattern.ranks[: values.shape[-1]]] = values
    return ordered


def _products(
    rows: IntArray,
    columns: IntArray,
    weights: FloatArray | float,
    left: IntArray | int = 0,
    right: IntArray | int = 0,
) -> _Products:
    """From parts that broadcast."""
    return _Products(*np.broadcast_arrays(rows, columns, np.asarray(weights, float), left, right))


def _joined(parts: list[_Products]) -> _Products:
    return _Products(*map(np.concatenate, zip(*parts, strict=True)))
