"""Tensor products of bases in one variable, which are cubic splines or cycles.

Each margin is written in functions that are orthonormal over its knots, and in which its penalty
∫f''² is diagonal. The penalties of te() (Wood 2006) and of t2() (Wood, Scheipl and Faraway 2013)
are then diagonal too.
"""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.formula.design import bases
from posteriori.formula.design.smooths.penalised import Layout, Size, Smoother
from posteriori.kernels.curves import Functions

# Up to this many knots lie at quantiles. More are also spread into the tails.
_USUAL_KNOTS = 10
# The factor by which a margin grows
_GROWTH = 1.6

# te has a penalty along each variable, and ti is te without the main effects. t2 has one for each
# set of variables.
Construction = Literal["te", "ti", "t2"]


class Margin(NamedTuple):
    """The functions of one variable, the constant first. Free ones have a `roughness` of 0."""

    columns: FloatArray
    roughness: FloatArray


@dataclass(frozen=True)
class TensorProduct(Smoother):
    """`periods` has that of each variable which is a cycle, and None for the others."""

    construction: Construction
    periods: tuple[float | None, ...]

    def lay_out(self, x: FloatArray, size: Size) -> dict[str, FloatArray]:
        layout = {"size": np.array(size, float)}
        for place, (values, period) in enumerate(zip(x.T, self.periods, strict=True)):
            if period is None:
                own = _cubic_layout(values, size[place])
                layout |= {f"{name} {place}": array for name, array in own.items()}
            layout[f"means {place}"] = self._margin(values, place, layout).columns.mean(axis=0)
        return layout

    def functions(self, x: FloatArray, layout: Layout) -> Functions:
        margins = [self._margin(values, place, layout) for place, values in enumerate(x.T)]
        if self.construction == "ti":
            margins = [
                Margin((columns - layout[f"means {place}"])[:, 1:], roughness[1:])
                for place, (columns, roughness) in enumerate(margins)
            ]
        columns = reduce(_row_products, (margin.columns for margin in margins))
        grids = np.meshgrid(*(margin.roughness for margin in margins), indexing="ij")
        along = np.reshape(grids, (len(margins), -1))
        is_penalised = along.any(axis=0)
        free, along = columns[:, ~is_penalised], along[:, is_penalised]
        if self.construction == "ti":
            free = np.column_stack([np.ones(len(x)), free])
        roughness = _by_set_of_variables(along) if self.construction == "t2" else along
        return Functions(free, columns[:, is_penalised], roughness)

    def larger(self, x: FloatArray, size: Size) -> list[Size]:
        """Each margin grows by itself, and all grow together."""
        distinct = [len(np.unique(values)) for values in x.T]
        grown = [
            max(k, min(math.ceil(_GROWTH * k), n)) for k, n in zip(size, distinct, strict=True)
        ]
        singly = [(*size[:place], k, *size[place + 1 :]) for place, k in enumerate(grown)]
        return [other for other in dict.fromkeys([*singly, tuple(grown)]) if other != size]

    def _margin(self, values: FloatArray, place: int, layout: Layout) -> Margin:
        period = self.periods[place]
        if period is not None:
            return _cycle(values / period, int(layout["size"][place]) // 2)
        raw = bases.raw_spline(values, layout[f"knots {place}"])
        return Margin(raw @ layout[f"mixing {place}"], layout[f"roughness {place}"])


def penalties(construction: Construction, count: int) -> list[tuple[int, ...]]:
    """For each penalty, the places of the variables along which it smooths."""
    sizes = range(1, count + 1) if construction == "t2" else [1]
    return [chosen for size in sizes for chosen in combinations(range(count), size)]


def _by_set_of_variables(along: FloatArray) -> FloatArray:
    """A column belongs to the set of the variables in which it is curved."""
    is_curved = along > 0
    product = np.prod(np.where(is_curved, along, 1), axis=0)
    sets = [np.isin(range(len(along)), chosen) for chosen in penalties("t2", len(along))]
    return np.array([product * (members == is_curved.T).all(axis=1) for members in sets])


def _row_products(left: FloatArray, right: FloatArray) -> FloatArray:
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)


def _cycle(turns: FloatArray, harmonics: int) -> Margin:
    """Cosines and sines. The j-th pair has ∫f''² ∝ j⁴."""
    orders = np.arange(1, harmonics + 1)
    angles = 2 * np.pi * np.outer(turns % 1, orders)
    basis = np.sqrt(2) * np.hstack([np.cos(angles), np.sin(angles)])
    return Margin(np.column_stack([np.ones(len(turns)), basis]), np.r_[0, orders, orders] ** 4.0)


def _cubic_layout(values: FloatArray, size: int) -> dict[str, FloatArray]:
    """A natural cubic spline, turned so that its columns are orthonormal over the knots."""
    spline = bases.fit_spline(np.unique(values), size, reaches_tails=size > _USUAL_KNOTS)
    knots, curved = np.array(spline["knots"]), np.array(spline["mixing"])
    raw = bases.raw_spline(knots, knots) / np.sqrt(len(knots))
    curved[:2] -= np.linalg.lstsq(raw[:, :2], raw @ curved)[0]
    _, sds, axes = np.linalg.svd(raw @ curved, full_matrices=False)
    straight = np.zeros((len(curved), 2))
    straight[:2] = np.linalg.inv(np.linalg.qr(raw[:, :2])[1])
    mixing = np.hstack([straight, curved @ axes.T / sds])
    return {"knots": knots, "mixing": mixing, "roughness": np.r_[0, 0, (sds[0] / sds) ** 2]}
