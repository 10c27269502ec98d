"""A lattice of density values around one peak: its sum, and a proposal that follows it."""

from __future__ import annotations

from functools import cached_property, reduce

import numpy as np

from posteriori.methods.grid.peaks import NEGLIGIBLE, Density, Peak

# A place u lies _STRETCH * sinh(u / _STRETCH) sds from the centre: cells widen in the tails.
_STRETCH = 3.0
_CLIFF = 10.0  # a drop between neighbours, in nats, that is treated as a wall


def place_of(sds: np.ndarray) -> np.ndarray:
    """The place that lies so many sds from the centre."""
    return _STRETCH * np.arcsinh(sds / _STRETCH)


def cell_counts(spacing: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """How many cells lie below and above the central one, along each axis."""
    return np.ceil(extent / spacing).astype(int)


class Lattice:
    """Cells `spacing` wide, as far as the two rows of `extent` below and above the peak.

    `values` are the log density of the places, less its greatest value `top`. Those of an `inner`
    lattice of the same spacing are used again. A `sparing` lattice looks at every second cell,
    and spreads from those that matter; the others count as empty.
    """

    values: np.ndarray
    known: np.ndarray
    top: float

    def __init__(
        self,
        density: Density,
        peak: Peak,
        spacing: np.ndarray,
        extent: np.ndarray,
        inner: Lattice | None = None,
        sparing: bool = False,
    ) -> None:
        self.density, self.peak, self.spacing = density, peak, spacing
        below, above = cell_counts(spacing, extent)
        self.first = -below * spacing
        shape = tuple(below + above + 1)
        self.points, jacobians = self._places(np.indices(shape).reshape(len(shape), -1))
        values, self.known = np.full(shape, -np.inf), np.zeros(shape, bool)
        if inner is not None:
            corner = np.rint((inner.first - self.first) / spacing).astype(int)
            old = tuple(map(slice, corner, corner + inner.values.shape))
            values[old], self.known[old] = inner.values + inner.top, inner.known
        wanted = np.zeros(shape, bool)
        wanted[tuple(slice(k % 2, None, 2) for k in below) if sparing else ...] = True
        while True:
            if (new := np.flatnonzero(wanted & ~self.known)).size:
                values.flat[new] = jacobians[new] + density(self.points[new])
            self.known |= wanted
            wanted = self.near(values >= values.max() - NEGLIGIBLE) if sparing else wanted
            if self.known[wanted].all():
                break
        self.top = values.max()
        self.values = values - self.top
        self.masses = np.exp(self.values)
        self._log_cell = self.top + peak.log_volume + np.log(spacing).sum()

    def _places(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points and the log Jacobians of places, given as columns and counted in cells."""
        u = (self.first[:, None] + self.spacing[:, None] * cells) / _STRETCH
        points = (self.peak.centre[:, None] + (_STRETCH * self.peak.scale) @ np.sinh(u)).T
        return points, np.log(np.cosh(u).prod(0))

    @property
    def log_total(self) -> float:
        """The log of the integral. For a smooth density its error falls faster than any power."""
        return float(self._log_cell + np.log(self.masses.sum()))

    def open_faces(self) -> np.ndarray:
        """At which lower and upper faces the density still matters."""
        axes = range(self.values.ndim)
        faces = [[self.values.take(end, axis).max() for axis in axes] for end in (0, -1)]
        return np.array(faces) > -NEGLIGIBLE

    def instability(self) -> np.ndarray:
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

    def near(self, values: np.ndarray) -> np.ndarray:
        """The greatest of the values at each cell and those that touch it."""
        for axis in range(values.ndim):
            old = values.swapaxes(0, axis)
            new = old.copy()
            np.maximum(new[1:], old[:-1], out=new[1:])
            np.maximum(new[:-1], old[1:], out=new[:-1])
            values = new.swapaxes(0, axis)
        return values

    @cached_property
    def _proposal(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Within each cell the log proposal is linear: its level, slopes and cumulative mass."""
        near = self.near(self.values).clip(min=-700)
        wall = self.values < near - _CLIFF
        levels = np.where(wall, near, self.values)
        slopes = np.zeros((levels.ndim, *levels.shape))
        for axis in range(levels.ndim):
            along = levels.swapaxes(0, axis)
            rises = along[1:] - along[:-1]
            steepest = 0.5 + 2 * np.minimum(np.abs(rises[1:]), np.abs(rises[:-1]))
            central = 0.5 * (rises[1:] + rises[:-1])
            slopes[axis].swapaxes(0, axis)[1:-1] = central.clip(-steepest, steepest)
        slopes = np.where(wall | (np.abs(slopes) < 1e-6), 1e-6, slopes.clip(-_CLIFF, _CLIFF))
        masses = reduce(np.multiply, np.sinh(slopes / 2) / (slopes / 2), np.exp(levels))
        return levels.ravel(), slopes.reshape(levels.ndim, -1), np.cumsum(masses)

    def propose(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Random points, and importance weights whose mean is the integral over `log_total`'s."""
        levels, slopes, cumulative = self._proposal
        cells = cumulative.searchsorted(rng.random(count) * cumulative[-1])
        slopes = slopes.take(cells, axis=1)
        rises = np.log1p(rng.random(slopes.shape) * np.expm1(slopes)) - slopes / 2
        points, values = self._places(np.unravel_index(cells, self.values.shape) + rises / slopes)
        values += self.density(points)
        scale = np.log(cumulative[-1] / self.masses.sum()) - self.top
        return points, np.exp((values - levels[cells] - rises.sum(0) + scale).clip(max=50))
