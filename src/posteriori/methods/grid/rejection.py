"""The grid method: independent draws and the integral of a density of up to three coordinates.

A lattice around each peak gives the integral. It serves the draws only as a proposal: each is
accepted by the true density, so they carry no error from the size of the cells.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.methods.grid.lattice import Lattice, cell_counts, neighbourhood_maximum, place_of
from posteriori.methods.grid.peaks import MOST_PEAKS, Density, Peak, find_peaks
from posteriori.methods.grid.scan import Survey

MOST_COORDINATES = 3


class _Resolution(NamedTuple):
    """How fine a lattice is. Its instability is what doubling the spacing does to its sum."""

    spacing: float  # of the first lattice, in sds
    refinement: float  # the ratio of one spacing to the next
    instability: float  # that is aimed for
    proposals_per_draw: float


_RESOLUTION_BY_COORDINATES = {
    1: _Resolution(spacing=0.08, refinement=4, instability=1e-5, proposals_per_draw=1.02),
    2: _Resolution(spacing=0.4, refinement=2, instability=2e-3, proposals_per_draw=1.1),
    3: _Resolution(spacing=0.8, refinement=1.5, instability=3e-2, proposals_per_draw=1.2),
}
_TOLERABLE_INSTABILITY = 0.05  # the error of a smooth density's sum is below its square
_CHEAP_CELLS = 20_000  # a lattice that is tolerable already is refined only up to these
_FEWEST_CELLS_PER_PEAK = 2000
_GREATEST_EXTENT = 600  # in places, which is over 1e80 sds
_FEWEST_PROPOSALS = 1000  # to judge the weights by
_LEAST_ACCEPTANCE = 0.25
_SPILL = 5e-4  # the share of the mass that may lie above the rejection bound
_SPILL_IF_EXPENSIVE = 2e-3
_MOST_COPIES = 20  # of a proposal above that bound
_GREATEST_RESOLVED = 1e14  # a larger log density is rounded by more than 0.01
_CELL_MATTERS = -12.0  # nats from the top, above which a NaN next door or a limit nearby counts
_PEAK_MATTERS = -9.0  # nats from the total mass, above which a peak's failure counts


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

    draws: FloatArray
    log_integral: float
    error: float
    cells: int
    peaks: list[Peak]
    failure: GridFailure | None = None
    coordinate: int = 0
    where: FloatArray | None = None


class _Piece:
    """The lattice of one peak, grown and refined as far as `most_cells` allows."""

    def __init__(
        self, density: Density, peak: Peak, limits: FloatArray, most_cells: int, expensive: bool
    ) -> None:
        assert peak.reach is not None
        self.density = density
        self.peak = peak
        self.limits = limits
        self.most_cells = most_cells
        self.expensive = expensive
        self.resolution = _RESOLUTION_BY_COORDINATES[len(limits)]
        spacing = np.full(len(limits), self.resolution.spacing)
        extent = place_of(peak.reach)
        while _cells(spacing, extent) > most_cells:
            spacing = spacing * 1.2
        self._lay(spacing, extent)
        self._stabilise()

    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draws by rejection. This also sets `log_integral`, its `error`, and `is_reliable`."""
        first_proposals = int(max(count, _FEWEST_PROPOSALS) * self.resolution.proposals_per_draw)
        all_axes = np.ones(len(self.limits), bool)
        while True:
            points, weights = self.lattice.propose(first_proposals, rng)
            bound = _rejection_bound(weights, _SPILL_IF_EXPENSIVE if self.expensive else _SPILL)
            mean_weight = weights.mean()
            is_efficient = mean_weight > _LEAST_ACCEPTANCE * bound
            if is_efficient or not self.is_enclosed or not self._refine(all_axes, self.most_cells):
                break
        is_resolved = abs(self.lattice.top) < _GREATEST_RESOLVED
        is_stable = self.instability.max() <= _TOLERABLE_INSTABILITY
        self.is_reliable = self.is_enclosed and is_efficient and is_resolved and is_stable
        self._estimate_integral(weights)
        if not is_efficient:
            return rng.choice(
                self.lattice.points, count, p=_normalised(self.lattice.masses.ravel())
            )

        kept = []
        while True:
            # The rare point above the bound may count twice, which keeps the draws unbiased.
            expected_copies = np.minimum(weights / bound, _MOST_COPIES)
            copies = (expected_copies + rng.random(len(weights))).astype(int)
            kept.append(points.repeat(copies, axis=0))
            missing = count - sum(map(len, kept))
            if missing <= 0:
                return np.concatenate(kept)[:count]
            with_margin = int(1.1 * missing * bound / mean_weight) + 20
            points, weights = self.lattice.propose(with_margin, rng)

    def _lay(self, spacing: FloatArray, extent: FloatArray) -> None:
        """Lay a lattice, and extend it until it encloses the mass, or can grow no further."""
        lattice = None
        while True:
            lattice = Lattice(self.density, self.peak, spacing, extent, lattice, self.expensive)
            self.lattice, self.extent = lattice, extent
            mattering = lattice.points[lattice.values.ravel() > _CELL_MATTERS]
            shares_of_limits = (np.abs(mattering) / self.limits).max(0)
            is_unbounded = shares_of_limits.max() > 0.5
            self.unbounded_coordinate = int(shares_of_limits.argmax()) if is_unbounded else None
            open_faces = lattice.open_faces()
            self.is_enclosed = not is_unbounded and not open_faces.any()
            if self.is_enclosed or is_unbounded:
                break
            extent = np.where(open_faces, 1.25 * extent + spacing, extent)
            if _cells(spacing, extent) > self.most_cells or extent.max() > _GREATEST_EXTENT:
                break
        self.instability = lattice.instability()

    def _stabilise(self) -> None:
        """Refine the least stable axes, until the sum is stable or the cells are too many."""
        while self.is_enclosed:
            is_unstable = self.instability > self.resolution.instability
            if not is_unstable.any():
                return
            worst = self.instability.max()
            allowed = self.most_cells if worst > _TOLERABLE_INSTABILITY else _CHEAP_CELLS
            axes = is_unstable & (self.instability > worst / 4)
            if not self._refine(axes, min(allowed, self.most_cells)):
                return

    def _refine(self, axes: BoolArray, most_cells: int) -> bool:
        """Narrow the cells along these axes; whether that was affordable."""
        spacing = self.lattice.spacing / np.where(axes, self.resolution.refinement, 1)
        if _cells(spacing, self.extent) > most_cells:
            return False
        self._lay(spacing, self.extent)
        return True

    def _estimate_integral(self, weights: FloatArray) -> None:
        """The lattice's sum, unless the mean weight contradicts it, as it may at a wall."""
        mean = weights.mean()
        error = weights.std() / np.sqrt(len(weights))
        if mean > 0 and abs(mean - 1) > 4 * error:
            self.log_integral = self.lattice.log_total + np.log(mean)
            self.error = error / mean
        else:
            self.log_integral = self.lattice.log_total
            self.error = min(error, self.instability.max())


def _cells(spacing: FloatArray, extent: FloatArray) -> float:
    return float((cell_counts(spacing, extent).sum(0) + 1.0).prod())


def _rejection_bound(weights: FloatArray, spill: float) -> float:
    """The greatest weight, unless a few that hold little of the mass stand far above the rest."""
    if weights.max() < 1.25 * weights.mean():
        return float(weights.max())
    falling = np.sort(weights)[::-1]
    spilt = np.cumsum(falling) - falling * np.arange(1, len(falling) + 1)
    last = spilt.searchsorted(spill * falling.sum(), side="right") - 1
    return float(min(falling[0], 1.1 * falling[last]))


def _share(density: Density, peaks: list[Peak], own: int) -> Density:
    """The part of the density that belongs to one peak. The parts add up to the whole."""

    def part(points: FloatArray) -> FloatArray:
        log_weights = np.array(
            [peak.log_density - peak.squared_distances(points) / 2 for peak in peaks]
        )
        return np.fmax(
            density(points) + (log_weights[own] - np.logaddexp.reduce(log_weights)), -np.inf
        )

    return density if len(peaks) == 1 else part


def grid(
    log_density: Callable[[FloatArray], FloatArray],
    limits: FloatArray,
    count: int,
    rng: np.random.Generator,
    most_cells: int,
    expensive: bool = False,
    survey: Survey | None = None,
) -> Grid | None:
    """`count` draws from a log density of rows of points; None if no point is possible.

    A density that still matters at half of a coordinate's limit counts as unbounded. One
    that is `expensive` is not evaluated deep in the regions that do not matter.
    """
    met_nan = False

    def density(points: FloatArray) -> FloatArray:
        nonlocal met_nan
        values = log_density(points)
        if values.max() < np.inf:
            return values
        met_nan = True
        return np.where(values < np.inf, values, -np.inf)

    def bounded(points: FloatArray) -> FloatArray:
        values = density(points)
        if np.abs(points).max() < limits.min():
            return values
        return np.where((np.abs(points) < limits).all(1), values, -np.inf)

    with np.errstate(all="ignore"):
        if not (peaks := find_peaks(bounded, limits, rng, survey)):
            return None
        met_nan = False  # the search for peaks roams where NaN does not matter
        cells_per_peak = max(most_cells // len(peaks), _FEWEST_CELLS_PER_PEAK)
        pieces = [
            _Piece(_share(bounded, peaks, k), peak, limits, cells_per_peak, expensive)
            for k, peak in enumerate(peaks)
        ]
        draws_by_peak = [piece.draw(count, rng) for piece in pieces]
        log_masses = np.array([piece.log_integral for piece in pieces])
        log_integral = np.logaddexp.reduce(log_masses)
        weights = np.exp(log_masses - log_integral)
        draws = draws_by_peak[0]
        if len(peaks) > 1:
            chosen = rng.choice(len(peaks), count, p=_normalised(weights))
            draws = np.array(draws_by_peak)[chosen, np.arange(count)]
        mattering = [piece for piece in pieces if piece.log_integral > log_integral + _PEAK_MATTERS]
        failure = _failure(mattering, len(peaks), log_density if met_nan else None)
    error = float(weights @ [piece.error for piece in pieces])
    cells = sum(piece.lattice.values.size for piece in pieces)
    return Grid(draws, float(log_integral), error, cells, peaks, *failure)


def mixed(parts: list[Grid], rng: np.random.Generator) -> Grid:
    """The grid of a sum of densities, from that of each."""
    log_masses = np.array([part.log_integral for part in parts])
    log_integral = np.logaddexp.reduce(log_masses)
    weights = np.exp(log_masses - log_integral)
    count = len(parts[0].draws)
    chosen = rng.choice(len(parts), count, p=_normalised(weights))
    draws = np.array([part.draws for part in parts])[chosen, np.arange(count)]
    mattering = [part for part in parts if part.log_integral > log_integral + _PEAK_MATTERS]
    return replace(
        next((part for part in mattering if part.failure is not None), mattering[0]),
        draws=draws,
        log_integral=float(log_integral),
        error=float(weights @ [part.error for part in parts]),
        cells=sum(part.cells for part in parts),
        peaks=[peak for part in mattering for peak in part.peaks],
    )


def _normalised(weights: FloatArray) -> FloatArray:
    return weights / weights.sum()


def _failure(
    pieces: list[_Piece], peak_count: int, with_nan: Density | None
) -> tuple[GridFailure | None, int, FloatArray | None]:
    """The last three fields of a `Grid`. `with_nan` is the log density, if it ever gave NaN."""
    for piece in pieces:
        if piece.unbounded_coordinate is not None:
            return GridFailure.UNBOUNDED, piece.unbounded_coordinate, None
    for piece in pieces:
        if with_nan is not None and (found := _nan_that_matters(piece.lattice, with_nan)):
            return GridFailure.UNDEFINED, *found
    if peak_count > MOST_PEAKS:
        spread = np.ptp([piece.peak.centre for piece in pieces], axis=0)
        return GridFailure.TOO_MANY_PEAKS, int(spread.argmax()), None
    for piece in pieces:
        if not piece.is_reliable:
            return GridFailure.IRREGULAR, int(piece.instability.argmax()), None
    return None, 0, None


def _nan_that_matters(lattice: Lattice, log_density: Density) -> tuple[int, FloatArray] | None:
    """The coordinate to blame, and a point with a NaN next to a cell that matters."""
    neighbours = neighbourhood_maximum(lattice.values).ravel()
    beside_nan = np.where(np.isnan(log_density(lattice.points)), neighbours, -np.inf)
    if not beside_nan.max() > _CELL_MATTERS:
        return None
    point, peak = lattice.points[beside_nan.argmax()], lattice.peak
    sds = np.abs(point - peak.centre) / np.linalg.norm(peak.scale, axis=1)
    # Blame the furthest of the coordinates that end the NaN when moved back past the centre.
    moved_back = point + np.diag(1.5 * (peak.centre - point))
    ends_nan = ~np.isnan(log_density(moved_back))
    return int(np.lexsort([sds, ends_nan])[-1]), point
