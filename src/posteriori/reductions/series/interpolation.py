"""Sums over many frequencies of a smooth function, from its values at a few nodes.

On each panel the function f is replaced by its Chebyshev interpolant. A sum of f times known
numbers is then linear in f at the nodes, with weights that are worked out once.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, Operand, as_node
from posteriori.graph.structure import take
from posteriori.reductions.gaussian.entries import symmetric_positions

# This many give about 15 digits, on the panels that the callers choose for their poles.
_NODES_PER_PANEL = 18


class InterpolatedSums(NamedTuple):
    """The `nodes`, and their weights in the two sums. `moments` has a column for each node."""

    nodes: FloatArray
    weights: FloatArray
    moments: FloatArray
    width: int

    def total(self, at_nodes: Operand) -> Operand:
        """Σ f(point)."""
        return np.sum(self.weights * at_nodes)

    def gram(self, at_nodes: Operand) -> Node:
        """The real part of Σ f(point) row* row."""
        return take(as_node(self.moments @ as_node(at_nodes)), symmetric_positions(self.width))


def interpolated_sums(
    points: FloatArray, panels: FloatArray, rows: np.ndarray, copies: FloatArray | float = 1.0
) -> InterpolatedSums:
    """For points with a real or complex row each, which count `copies` times.

    A run of points with the same number in `panels` is a panel.
    """
    chebyshev = np.polynomial.chebyshev
    unit_nodes = chebyshev.chebpts1(_NODES_PER_PANEL)
    to_coefficients = np.linalg.inv(chebyshev.chebvander(unit_nodes, _NODES_PER_PANEL - 1))
    upper = np.triu_indices(rows.shape[1])
    copies = np.broadcast_to(copies, points.shape)

    nodes, weights, moments = [], [], []
    for panel in np.split(np.arange(len(points)), np.flatnonzero(np.diff(panels)) + 1):
        own_points, own_rows = points[panel], rows[panel]
        # shares[node, point] is the weight of that node in the interpolant at that point.
        if len(panel) <= _NODES_PER_PANEL:
            nodes.append(own_points)
            shares = np.eye(len(panel))
        else:
            middle, radius = (own_points.max() + own_points.min()) / 2, np.ptp(own_points) / 2
            nodes.append(middle + radius * unit_nodes)
            basis = chebyshev.chebvander((own_points - middle) / radius, _NODES_PER_PANEL - 1)
            shares = (basis @ to_coefficients).T
        shares = shares * copies[panel]
        adjoint = own_rows.conj().T
        weights.append(shares.sum(1))
        moments += [(adjoint * share @ own_rows).real[upper] for share in shares]
    return InterpolatedSums(
        np.concatenate(nodes), np.concatenate(weights), np.stack(moments, 1), rows.shape[1]
    )
