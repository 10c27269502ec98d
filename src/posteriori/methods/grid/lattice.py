"""A lattice of density values around one peak: its sum, and a proposal that follows it."""

from __future__ import annotations

from functools import cached_property, reduce
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.methods.grid.peaks import NEGLIGIBLE, Density, Peak

_Scalar = TypeVar("_Scalar", bound=np.generic)

# A place u lies _STRETCH * sinh(u / _STRETCH) sds from the centre: cells widen in the tails.
_STRETCH = 3.0
_CLIFF = 10.0  # a drop between neighbours, in nats, that is treated as a wall
_TABLE_STEPS = 2048  # a power of 2, so that the steps are exact; a few times the cells with mass
_FLAT = 1e-6  # nats per cell; stands in for a gradient of 0, which the formulas divide by


def place_of(sds: FloatArray) -> FloatArray:
    """The place that lies so many sds from the centre."""
    return _STRETCH * np.arcsinh(sds / _STRETCH)


def cell_counts(spacing: FloatArray, extent: FloatArray) -> IntArray:
    """How many cells lie below and above the central one, along each axis."""
    return np.ceil(extent / spacing).astype(int)


def neighbourhood_maximum(values: NDArray[_Scalar]) -> NDArray[_Scalar]:
    """The greatest of the values at each cell and those that touch it."""
    for axis in range(values.ndim):
        old = values.swapaxes(0, axis)
        new = old.copy()
        np.maximum(new[1:], old[:-1], out=new[1:])
        np.maximum(new[:-1], old[1:], out=new[:-1])
        values = new.swapaxes(0, axis)
    return values


def _cells_at(cumulative: FloatArray, shares: FloatArray) -> IntArray:
    """The cells in which the cumulative mass reaches these shares, which are below 1.

    A table of even steps settles most of them, and a search only the rest.
    """
    table = cumulative.searchsorted(np.arange(_TABLE_STEPS) * (cumulative[-1] / _TABLE_STEPS))
    masses, cells = shares * cumulative[-1], table.take((shares * _TABLE_STEPS).astype(np.intp))
    further = np.flatnonzero(cumulative.take(cells) < masses)
    cells[further] = cumulative.searchsorted(masses[further])
    return cells


class Lattice:
    """Cells `spacing` wide, as far as the two rows of `extent` below and above the peak.

    `values` are the log density of the places, less its greatest value `top`. Those of an `inner`
    lattice of the same spacing are used again. A `sparing` lattice looks at every second cell,
    and spreads from those that matter; the others count as empty.
    """

    values: FloatArray
    known: BoolArray
    top: float

    def __init__(
        self,
        density: Density,
        peak: Peak,
        spacing: FloatArray,
        extent: FloatArray,
        inner: Lattice | None = None,
        sparing: bool = False,
    ) -> None:
        self.density = density
        self.peak = peak
        self.spacing = spacing
        below, above = cell_counts(spacing, extent)
        self.first = -below * spacing  # the place of the lowest corner
        shape = tuple(below + above + 1)
        self.points, log_jacobians = self._places(np.indices(shape).reshape(len(shape), -1))

        values = np.full(shape, -np.inf)
        self.known = np.zeros(shape, bool)
        if inner is not None:
            corner = np.rint((inner.first - self.first) / spacing).astype(int)
            shared = tuple(map(slice, corner, corner + inner.values.shape))
            values[shared] = inner.values + inner.top
            self.known[shared] = inner.known
        wanted = np.zeros(shape, bool)
        every_second = tuple(slice(count % 2, None, 2) for count in below)  # with the central cell
        wanted[every_second if sparing else ...] = True
        while True:
            new = np.flatnonzero(wanted & ~self.known)
            if new.size:
                values.flat[new] = log_jacobians[new] + density(self.points[new])
            self.known |= wanted
            if sparing:
                wanted = neighbourhood_maximum(values >= values.max() - NEGLIGIBLE)
            if self.known[wanted].all():
                break

        self.top = values.max()
        self.values = values - self.top
        self.masses = np.exp(self.values)
        self._log_cell = self.top + peak.log_volume + np.log(spacing).sum()

    def _places(self, cells: FloatArray | IntArray) -> tuple[FloatArray, FloatArray]:
        """The points and the log Jacobians of places, given as columns and counted in cells."""
        u = (self.first[:, None] + self.spacing[:, None] * cells) / _STRETCH
        growth = np.exp(u)  # one exponential is far quicker than a sinh and a cosh
        sinh, cosh = (growth - 1 / growth) / 2, (growth + 1 / growth) / 2
        points = (self.peak.centre[:, None] + (_STRETCH * self.peak.scale) @ sinh).T
        return points, np.log(cosh.prod(0))

    @property
    def log_total(self) -> float:
        """The log of the integral. For a smooth density its error falls faster than any power."""
        return float(self._log_cell + np.log(self.masses.sum()))

    def open_faces(self) -> BoolArray:
        """At which lower and upper faces the density still matters."""
        axes = range(self.values.ndim)
        faces = [[self.values.take(end, axis).max() for axis in axes] for end in (0, -1)]
        return np.array(faces) > -NEGLIGIBLE

    def instability(self) -> FloatArray:
        """For each axis, how much the sum changes when cells are twice as wide along it."""
        sums = self.masses
        for length in sums.shape:  # each axis in turn becomes its total and its alternating total
            signs = np.stack([np.ones(length), 1 - 2.0 * (np.arange(length) % 2)], axis=1)
            sums = (sums.reshape(length, -1).T @ signs).ravel()
        changes = np.abs(sums / sums[0]).reshape((2,) * self.values.ndim)
        alone = np.array([changes.flat[1 << k] for k in reversed(range(changes.ndim))])
        # A slanted ridge shows only when several axes alternate together.
        together = np.array([changes.take(1, axis).max() for axis in range(changes.ndim)])
        return np.where(together > 2 * alone.max(), together, alone)

    @cached_property
    def _proposal(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Within each cell the log proposal is linear: its level, gradients and cumulative mass."""
        near = neighbourhood_maximum(self.values).clip(min=-700)
        at_wall = self.values < near - _CLIFF
        levels = np.where(at_wall, near, self.values)
        gradients = np.zeros((levels.ndim, *levels.shape))
        for axis in range(levels.ndim):
            along = levels.swapaxes(0, axis)
            rises = along[1:] - along[:-1]
            steepest = 0.5 + 2 * np.minimum(np.abs(rises[1:]), np.abs(rises[:-1]))
            central = 0.5 * (rises[1:] + rises[:-1])
            gradients[axis].swapaxes(0, axis)[1:-1] = central.clip(-steepest, steepest)
        is_flat = at_wall | (np.abs(gradients) < _FLAT)
        gradients = np.where(is_flat, _FLAT, gradients.clip(-_CLIFF, _CLIFF))
        masses = reduce(np.multiply, np.sinh(gradients / 2) / (gradients / 2), np.exp(levels))
        return levels.ravel(), gradients.reshape(levels.ndim, -1), np.cumsum(masses)

    def propose(self, count: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Random points, and importance weights whose mean is the integral over `log_total`'s."""
        levels, gradients, cumulative = self._proposal
        cells = _cells_at(cumulative, rng.random(count))
        spans, gradients = np.expm1(gradients).take(cells, axis=1), gradients.take(cells, axis=1)
        # The inverse distribution function of an exponential that is cut off at the cell's faces
        rises = np.log1p(rng.random(gradients.shape) * spans) - gradients / 2
        points, values = self._places(
            np.unravel_index(cells, self.values.shape) + rises / gradients
        )
        values += self.density(points)
        scale = np.log(cumulative[-1] / self.masses.sum()) - self.top
        return points, np.exp((values - levels[cells] - rises.sum(0) + scale).clip(max=50))
