"""The thin plate regression spline in two variables (Wood 2003).

f = a plane + Σ δ η(|x - knot|), with η(r) = r² log r and the bending energy δᵀEδ. The knots are
the centres of the cells of a grid that hold rows, so a saved basis holds no row's own place.
"""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.formula.design.smooths.penalised import Layout, Size, Smoother
from posteriori.kernels.curves import Functions

# 1, x and z
PLANE = 3
# Knots for each function of the basis, and at least. With more, its leading shapes hardly change.
_KNOTS_PER_FUNCTION = 1.5
_LEAST_KNOTS = 300
# The grid is refined by this factor, until it has enough knots or tells this share of the points
# apart.
_REFINEMENT = 1.1
_SHARE_APART = 0.9
_MOST_CELLS_A_SIDE = 1e5
# Points that are enough to place the knots
_MOST_POINTS = 20_000
# A shape whose energy is below this share of the largest is rounding error.
_NEGLIGIBLE_ENERGY = 1e-13
# Rows whose distances to all knots are held at a time
_BLOCK = 2048


class ThinPlate(Smoother):
    """A surface that bends alike in all directions, so both variables need the same unit."""

    def lay_out(self, x: FloatArray, size: Size) -> dict[str, FloatArray]:
        origin, span = x.min(axis=0), np.ptp(x, axis=0).max()
        wanted = max(round(_KNOTS_PER_FUNCTION * size[0]), _LEAST_KNOTS)
        knots, counts = _occupied_cells((x - origin) / span, wanted)
        # Counting each knot by its points gives the shapes that a knot at each point would.
        roots = np.sqrt(counts)
        energies, shapes = np.linalg.eigh(_radial(knots, knots) * np.outer(roots, roots))
        leading = np.argsort(-np.abs(energies))[: size[0]]
        energies, shapes = energies[leading], shapes[:, leading] * roots[:, None]
        # The energy is finite only if δ is orthogonal to every plane.
        allowed = np.linalg.qr(shapes.T @ _plane(knots), mode="complete")[0][:, PLANE:]
        energies, axes = np.linalg.eigh((allowed.T * energies) @ allowed)
        kept = energies > _NEGLIGIBLE_ENERGY * energies[-1]
        mixing = shapes @ (allowed @ (axes[:, kept] / np.sqrt(energies[kept])))
        return {"origin": origin, "span": np.array(span), "knots": knots, "mixing": mixing}

    def functions(self, x: FloatArray, layout: Layout) -> Functions:
        points, mixing = (x - layout["origin"]) / layout["span"], layout["mixing"]
        distinct, places = np.unique(points[:, 0] + 1j * points[:, 1], return_inverse=True)
        blocks = np.split(_as_pairs(distinct), range(_BLOCK, len(distinct), _BLOCK))
        columns = np.vstack([_radial(block, layout["knots"]) @ mixing for block in blocks])
        return Functions(_plane(points), columns[places], np.ones((1, mixing.shape[1])))

    def larger(self, x: FloatArray, size: Size) -> list[Size]:
        distinct = len(_distinct(x))
        return [(min(2 * size[0], distinct),)] if size[0] < distinct else []


def _distinct(points: FloatArray) -> FloatArray:
    return _as_pairs(np.unique(points[:, 0] + 1j * points[:, 1]))


def _as_pairs(points: np.ndarray) -> FloatArray:
    """Points are sorted as complex numbers, which is far quicker than along an axis."""
    return np.column_stack([points.real, points.imag])


def _occupied_cells(points: FloatArray, wanted: int) -> tuple[FloatArray, FloatArray]:
    """The centres of the coarsest grid's cells that will do, and their numbers of points."""
    points = _distinct(points)
    points = points[:: 1 + len(points) // _MOST_POINTS]
    enough = min(wanted, _SHARE_APART * len(points))
    side = np.sqrt(enough)
    while True:
        places = np.rint(points * side)
        cells, counts = np.unique(places[:, 0] + 1j * places[:, 1], return_counts=True)
        if len(cells) >= enough or side > _MOST_CELLS_A_SIDE:
            return _as_pairs(cells) / side, counts * 1.0
        side *= _REFINEMENT


def _plane(points: FloatArray) -> FloatArray:
    return np.column_stack([np.ones(len(points)), points])


def _radial(points: FloatArray, knots: FloatArray) -> FloatArray:
    """r² log r², for each point and knot."""
    squares = (points[:, :1] - knots[:, 0]) ** 2 + (points[:, 1:] - knots[:, 1]) ** 2
    return squares * np.log(np.maximum(squares, np.finfo(float).tiny))
