"""The grid method: independent draws and the integral of a density of up to three coordinates.

A lattice around each peak gives the integral. It serves the draws only as a proposal: each is
accepted by the true density, so they carry no error from the size of the cells.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from posteriori.methods.grid.lattice import Lattice, cell_counts, place_of
from posteriori.methods.grid.peaks import MOST_PEAKS, Density, Peak, find_peaks

MOST_COORDINATES = 3
# By the number of coordinates: the first spacing in sds, the instability that is aimed for, and
# the proposals per draw.
_SPACING, _AIM, _PROPOSALS = (0.08, 0.4, 0.8), (1e-5, 2e-3, 3e-2), (1.02, 1.1, 1.2)
_FINER = (4, 2, 1.5)  # the ratio of one spacing to the next
_TOLERABLE = 0.05  # instability; the error of a smooth density's sum is below its square
_CHEAP_CELLS = 20_000
_LEAST_ACCEPTANCE = 0.25
# The share of the mass that may lie above the rejection bound, for a cheap and a expensive density
_SPILL = (5e-4, 2e-3)
_GREATEST_RESOLVED = 1e14  # a larger log density is rounded by more than 0.01
_BESIDE_NAN = -12.0  # nats below the top at which a NaN next door matters


class GridFailure(Enum):
    """Why the grid's result cannot be trusted."""

    UNBOUNDED = auto()  # the density still matters at half of a coordinate's limit
    UNDEFINED = auto()  # the log density is NaN next to a region that matters
    TOO_MANY_PEAKS = auto()
    IRREGULAR = auto()  # the finest affordable lattice does not resolve the density


@dataclass(frozen=True)
class Grid:
    """Draws, and the log of the integral with its `error`; with a `failure`, the best found.

    `where` is a point that shows the failure, and `coordinate` the one most involved.
    """

    draws: np.ndarray
    log_integral: float
    error: float
    cells: int
    peaks: list[Peak]
    failure: GridFailure | None = None
    coordinate: int = 0
    where: np.ndarray | None = None


class _Piece:
    """The lattice of one peak, grown and refined as far as `most_cells` allows."""

    def __init__(
        self, density: Density, peak: Peak, limits: np.ndarray, most_cells: int, expensive: bool
    ) -> None:
        assert peak.reach is not None
        self.expensive = expensive
        self.density, self.peak, self.limits, self.most_cells = density, peak, limits, most_cells
        size = len(peak.centre)
        spacing, extent = np.full(size, _SPACING[size - 1]), place_of(peak.reach)
        while _cells(spacing, extent) > most_cells:
            spacing = spacing * 1.2
        self._lay(spacing, extent)
        while self.settled and (unstable := self.instability > _AIM[size - 1]).any():
            allowed = most_cells if self.instability.max() > _TOLERABLE else _CHEAP_CELLS
            worst = unstable & (self.instability > self.instability.max() / 4)
            if not self._refine(worst, min(allowed, most_cells)):
                break

    def _lay(self, spacing: np.ndarray, extent: np.ndarray) -> None:
        lattice = None
        while True:
            self.spacing, self.extent = spacing, extent
            self.lattice = lattice = Lattice(
                self.density, self.peak, spacing, extent, lattice, self.expensive
            )
            sizes = np.abs(lattice.points[lattice.values.ravel() > _BESIDE_NAN]) / self.limits
            self.runaway = int(sizes.max(0).argmax()) if sizes.max() > 0.5 else None
            open_faces = lattice.open_faces()
            self.settled = self.runaway is None and not open_faces.any()
            if self.settled or self.runaway is not None:
                break
            extent = np.where(open_faces, 1.25 * extent + spacing, extent)
            if _cells(spacing, extent) > self.most_cells or extent.max() > 600:
                break
        self.instability = lattice.instability()

    def _refine(self, axes: np.ndarray, allowed: int) -> bool:
        spacing = self.spacing / np.where(axes, _FINER[len(axes) - 1], 1)
        if affordable := _cells(spacing, self.extent) <= allowed:
            self._lay(spacing, self.extent)
        return affordable

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws by rejection. This also sets `log_integral`, its `error`, and `sound`."""
        size = len(self.spacing)
        while True:
            points, weights = self.lattice.propose(
                int(max(count, 1000) * _PROPOSALS[size - 1]), rng
            )
            bound = _rejection_bound(weights, _SPILL[self.expensive])
            even = weights.mean() > _LEAST_ACCEPTANCE * bound
            if even or not (self.settled and self._refine(np.ones(size, bool), self.most_cells)):
                break
        resolved = abs(self.lattice.top) < _GREATEST_RESOLVED
        self.sound = self.settled and even and resolved and self.instability.max() <= _TOLERABLE
        # At a wall the sum converges slowly, and the mean weight is the better estimate.
        mean, error = weights.mean(), weights.std() / np.sqrt(len(weights))
        biased = mean > 0 and abs(mean - 1) > 4 * error
        self.log_integral = self.lattice.log_total + (np.log(mean) if biased else 0.0)
        self.error = error / mean if biased else min(error, self.instability.max())
        if not even:
            masses = self.lattice.masses.ravel()
            return rng.choice(self.lattice.points, count, p=masses / masses.sum())
        kept = []
        while True:
            # The rare point above the bound may count twice, which keeps the draws unbiased.
            copies = (np.minimum(weights / bound, 20) + rng.random(len(weights))).astype(int)
            kept.append(points.repeat(copies, axis=0))
            if (missing := count - sum(map(len, kept))) <= 0:
                return np.concatenate(kept)[:count]
            points, weights = self.lattice.propose(int(1.1 * missing * bound / mean) + 20, rng)


def _cells(spacing: np.ndarray, extent: np.ndarray) -> float:
    return float((cell_counts(spacing, extent).sum(0) + 1.0).prod())


def _rejection_bound(weights: np.ndarray, spill: float) -> float:
    """The greatest weight, unless a few that hold little of the mass stand far above the rest."""
    if weights.max() < 1.25 * weights.mean():
        return float(weights.max())
    falling = np.sort(weights)[::-1]
    spilt = np.cumsum(falling) - falling * np.arange(1, len(falling) + 1)
    last = spilt.searchsorted(spill * falling.sum(), side="right") - 1
    return float(min(falling[0], 1.1 * falling[last]))


def _share(density: Density, peaks: list[Peak], own: int) -> Density:
    """The part of the density that belongs to one peak. The parts add up to the whole."""

    def part(points: np.ndarray) -> np.ndarray:
        claims = np.array([each.log_density - each.squared_distances(points) / 2 for each in peaks])
        return np.fmax(density(points) + (claims[own] - np.logaddexp.reduce(claims)), -np.inf)

    return density if len(peaks) == 1 else part


def grid(
    log_density: Callable[[np.ndarray], np.ndarray],
    limits: np.ndarray,
    count: int,
    rng: np.random.Generator,
    most_cells: int,
    expensive: bool = False,
) -> Grid | None:
    """`count` draws from a log density of rows of points; None if no point is possible.

    A density that still matters at half of a coordinate's limit counts as unbounded. One
    that is `expensive` is not evaluated deep in the regions that do not matter.
    """
    met_nan = False

    def density(points: np.ndarray) -> np.ndarray:
        nonlocal met_nan
        values = log_density(points)
        if values.max() < np.inf:
            return values
        met_nan = True
        return np.where(values < np.inf, values, -np.inf)

    def bounded(points: np.ndarray) -> np.ndarray:
        values = density(points)
        if np.abs(points).max() < limits.min():
            return values
        return np.where((np.abs(points) < limits).all(1), values, -np.inf)

    with np.errstate(all="ignore"):
        if not (peaks := find_peaks(bounded, limits, rng)):
            return None
        met_nan, each_may_have = False, max(most_cells // len(peaks), 2000)
        pieces = [
            _Piece(_share(bounded, peaks, k), peak, limits, each_may_have, expensive)
            for k, peak in enumerate(peaks)
        ]
        parts = [each.draw(count, rng) for each in pieces]
        masses = np.array([each.log_integral for each in pieces])
        total = np.logaddexp.reduce(masses)
        draws = parts[0]
        if len(parts) > 1:
            chosen = rng.choice(len(parts), count, p=_normalised(np.exp(masses - total)))
            draws = np.array(parts)[chosen, np.arange(count)]
        weighty = [each for each, mass in zip(pieces, masses, strict=True) if mass > total - 9]
        trouble = _trouble(weighty, len(peaks), log_density if met_nan else None)
    cells = sum(each.lattice.values.size for each in pieces)
    return Grid(
        draws,
        float(total),
        float(np.exp(masses - total) @ [x.error for x in pieces]),
        cells,
        peaks,
        *trouble,
    )


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


def _trouble(
    pieces: list[_Piece], peaks: int, with_nan: Density | None
) -> tuple[GridFailure | None, int, np.ndarray | None]:
    for each in pieces:
        if each.runaway is not None:
            return GridFailure.UNBOUNDED, each.runaway, None
    for each in pieces if with_nan else ():
        assert with_nan is not None
        lattice = each.lattice
        beside = np.where(
            np.isnan(with_nan(lattice.points)), lattice.near(lattice.values).ravel(), -np.inf
        )
        if beside.max() > _BESIDE_NAN:
            point = lattice.points[beside.argmax()]
            sds = np.abs(point - each.peak.centre) / np.linalg.norm(each.peak.scale, axis=1)
            # Best, a coordinate that ends the NaN when it alone moves back past the centre
            back = point + np.diag(1.5 * (each.peak.centre - point))
            cures = ~np.isnan(with_nan(back))
            return GridFailure.UNDEFINED, int(np.lexsort([sds, cures])[-1]), point
    if peaks > MOST_PEAKS:
        return (
            GridFailure.TOO_MANY_PEAKS,
            int(np.ptp([each.peak.centre for each in pieces], axis=0).argmax()),
            None,
        )
    for each in pieces:
        if not each.sound:
            return GridFailure.IRREGULAR, int(each.instability.argmax()), None
    return None, 0, None
