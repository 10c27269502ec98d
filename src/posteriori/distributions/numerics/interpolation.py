"""A costly statistic of a long batch, from its values on a grid of the few parameters that vary.

A prediction asks for the mean of millions of distributions that differ in one or two numbers. The
statistic is a Chebyshev series in those, which is used only once it has been seen to converge.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from posteriori.distributions.interface import Family
from posteriori.graph import Tensor

_POINTS = (8, 14, 24, 40)  # along each parameter, tried in turn
_LEAST_SAVING = 4  # times fewer exact evaluations, below which a grid is not worth its cost
_CHECKED = 32  # members of the batch at which the series must match the exact value
_TOLERANCE = 1e-10  # relative error allowed there, and in the last terms of the series
_BLOCK = 4096  # members summed at a time, which bounds the memory
_WIDEST_RATIO = 100  # of positive values in a plain series, beyond which the small lose digits


def interpolated(d: Family, statistic: Callable[[Family], Tensor]) -> Tensor:
    """`statistic(d)`, to ten digits. It must be one number for each member of the batch."""
    size, event_axes = int(np.prod(d.batch_shape)), list[int]()
    d.map_rows(lambda leaf, axes: event_axes.append(axes))
    if size < _LEAST_SAVING * (_CHECKED + _POINTS[0]) or any(event_axes):
        return statistic(d)
    leaves = [np.asarray(leaf, dtype=float) for leaf in d.leaves()]
    if not all(np.isfinite(x).all() or x.size == 1 for x in leaves):
        return statistic(d)
    axes = {k: _Axis(x, d.batch_shape) for k, x in enumerate(leaves) if x.min() < x.max()}

    def exact(values: list[np.ndarray]) -> np.ndarray:
        given = dict(zip(axes, values, strict=True))
        chosen = (given.get(k, x.flat[0]) for k, x in enumerate(leaves))
        return np.asarray(statistic(d.map(lambda _: np.asarray(next(chosen)))))

    if not axes:
        return np.full(d.batch_shape, exact([]))
    some = np.random.default_rng(0).integers(size, size=_CHECKED)
    known = exact([axis.values[some] for axis in axes.values()])
    for count in (n for n in _POINTS if n ** len(axes) * _LEAST_SAVING < size):
        nodes = chebyshev.chebpts1(count)
        with np.errstate(all="ignore"):
            try:
                table = exact(
                    list(np.meshgrid(*(x.at(nodes) for x in axes.values()), indexing="ij"))
                )
            except ValueError:  # the grid's corners may be no distributions
                break
            if not np.isfinite(table).all():
                break
            if series := _series(table, nodes, [x.unit[some] for x in axes.values()], known):
                return series([axis.unit for axis in axes.values()]).reshape(d.batch_shape)
    return statistic(d)


class _Axis:
    """A parameter's values, mapped onto (-1, 1); those of a positive one by their logarithms."""

    def __init__(self, leaf: np.ndarray, shape: tuple[int, ...]) -> None:
        self.is_log = leaf.min() > 0
        scaled = np.log(leaf) if self.is_log else leaf
        self.middle, self.half = (scaled.max() + scaled.min()) / 2, np.ptp(scaled) / 2 or 1e-16
        self.values = np.broadcast_to(leaf, shape).flat
        self.unit = np.broadcast_to((scaled - self.middle) / self.half, shape).ravel()

    def at(self, unit: np.ndarray) -> np.ndarray:
        scaled = self.middle + self.half * unit
        return np.exp(scaled) if self.is_log else scaled


def _series(
    table: np.ndarray, nodes: np.ndarray, checked: list[np.ndarray], known: np.ndarray
) -> Callable[[list[np.ndarray]], np.ndarray] | None:
    """The series of the table or of its logarithm, if it dies out and gives the `known` values."""
    inverse = np.linalg.inv(chebyshev.chebvander(nodes, len(nodes) - 1))
    forms: list[Any] = [(np.log, np.exp, 1.0)] if table.min() > 0 else []
    if not forms or table.max() < _WIDEST_RATIO * table.min():
        forms.append((np.asarray, np.asarray, np.abs(table).max()))
    for forth, back, unit in forms:
        terms = forth(table)
        for _ in range(table.ndim):
            terms = np.tensordot(terms, inverse, (0, 1))
        last = max(np.abs(np.moveaxis(terms, k, 0)[-2:]).max() for k in range(table.ndim))
        error = np.abs(_summed(terms, checked) - forth(known)).max()
        if last <= _TOLERANCE * unit and error <= _TOLERANCE * unit:
            return lambda places: back(_summed(terms, places))
    return None


def _summed(terms: np.ndarray, places: list[np.ndarray]) -> np.ndarray:
    count, found = len(terms), np.empty(len(places[0]))
    for start in range(0, len(found), _BLOCK):
        first, *others = (
            chebyshev.chebvander(x[start : start + _BLOCK], count - 1) for x in places
        )
        sums = terms.reshape(count, -1).T @ first.T
        for basis in others:
            sums = (sums.reshape(count, -1, len(basis)) * basis.T[:, None]).sum(0)
        found[start : start + _BLOCK] = sums[0]
    return found
