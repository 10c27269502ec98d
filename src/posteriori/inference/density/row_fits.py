"""Starting points from fits to a few rows, where a likelihood can disown all the others.

A Student t or a component of a mixture has a mode wherever some rows agree. As in least trimmed
squares (Rousseeuw and Van Driessen 2006), each fit is exact on a few rows, and then gathers those
near it. The centre is taken as linear about a known mode; an optimiser does the rest.
"""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Cauchy, Mixture, StudentT
from posteriori.graph import evaluate_draws, substitute, symbols_in
from posteriori.inference.density.locations import Location, location_of, unwrapped
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.model import Model
from posteriori.model.model import with_values

_MOST_COORDINATES = 200  # that a fit moves: those of the shortest unknowns
_MOST_DESIGN_NUMBERS = 20_000_000  # 160 MB
_MOST_ROWS = 300  # a random sample of so many shows every cluster that can hold a mode
_DIFFERENCE_STEP = 0.01  # sds
# A subset of p rows lies within one half of the data once in 2^p tries.
_TRIES_PER_CHANCE = 16
_MOST_FITS = 256
_FEWEST_FITS = 16
_MOST_PRODUCTS = 30_000_000  # in one round of all the fits; a few milliseconds
_ROUNDS = 4
_WEIGHT_OF_THE_SUBSET = 1e8
_RIDGE = 1e-12  # keeps a coordinate that no row moves where it is
_SHARE_THAT_AGREES = 0.25  # of the rows; their residuals give a fit its spread
_LEAST_SPREAD = 1e-3  # as a share of the mode's, since tied rows would give 0
_APART = 3.0  # spreads between two fits in some row, from which they are different
_MOST_LABELS = 8
_MOST_STARTS = 12  # in all


def row_fits(
    stated: Model,
    density: UnconstrainedDensity,
    log_densities: Callable[[FloatArray], FloatArray],
    mode: FloatArray,
    sd: FloatArray,
    rng: np.random.Generator,
    in_any_family: bool = False,
) -> FloatArray:
    """The best few fits that differ from the mode's. One is to all rows, as if without a prior."""
    locations = [*_locations(density, in_any_family), *_by_label(stated, density)]
    starts: list[FloatArray] = []
    for location in locations:
        moved = _moved_coordinates(density, len(location.values))
        with np.errstate(all="ignore"):
            fits = _Fits(density, location, mode, sd, moved, rng)
            if fits.are_possible:
                starts += fits.best(log_densities, max(_MOST_STARTS // len(locations) ** 2, 2))
    return np.array(starts).reshape(-1, density.size)


def _locations(density: UnconstrainedDensity, in_any_family: bool) -> Iterator[Location]:
    for observed in density.model.observations:
        family = unwrapped(observed.distribution)
        if isinstance(family, Mixture):
            found = [location_of(member, observed.values) for member in family.members]
        elif in_any_family or isinstance(family, StudentT | Cauchy):
            found = [location_of(observed.distribution, observed.values)]
        else:
            continue
        yield from (location for location in found if location is not None)


def _by_label(stated: Model, density: UnconstrainedDensity) -> Iterator[Location]:
    """The components of a mixture written with labels, which the density has summed out."""
    kept = density.coordinates.values.keys()
    for labels in stated.unknowns:
        values = labels.prior.support.values if labels.prior.support.discrete else None
        if values is None or not 1 < len(values) <= _MOST_LABELS or not labels.symbol.shape:
            continue
        for observed, value in product(stated.observations, values):
            if labels.symbol not in symbols_in(observed.distribution.leaves()):
                continue
            all_alike = {labels.symbol: np.full(labels.symbol.shape, value)}
            found = location_of(with_values(observed.distribution, all_alike), observed.values)
            if found is not None and symbols_in([found.centre, found.spread]) <= kept:
                yield found


def _moved_coordinates(density: UnconstrainedDensity, rows: int) -> IntArray:
    by_length = sorted(density.coordinates.places.values(), key=np.size)
    most = min(_MOST_COORDINATES, _MOST_DESIGN_NUMBERS // rows)
    return np.concatenate([places.ravel() for places in by_length])[:most]


class _Fits:
    """The centre of some rows, and their mean log spread, as linear in steps from the mode."""

    def __init__(
        self,
        density: UnconstrainedDensity,
        location: Location,
        mode: FloatArray,
        sd: FloatArray,
        moved: IntArray,
        rng: np.random.Generator,
    ) -> None:
        self.mode, self.rng = mode, rng
        self.axes = np.zeros((len(moved), len(mode)))
        self.axes[np.arange(len(moved)), moved] = sd[moved]
        coordinates = density.coordinates
        outputs = substitute([location.centre, location.spread], coordinates.values)
        points = np.vstack([mode, mode + _DIFFERENCE_STEP * self.axes])
        rows = rng.permutation(len(location.values))[:_MOST_ROWS]
        found = evaluate_draws(outputs, {coordinates.x: points})
        centres, spreads = (location.at_rows(draws, rows) for draws in found)
        # Residuals are in units of the mode's spread.
        self.residuals = (location.values[rows] - centres[0]) / spreads[0]
        self.design = (centres[1:] - centres[0]).T / (_DIFFERENCE_STEP * spreads[0][:, None])
        self.spread_gradient = np.log(spreads[1:] / spreads[0]).mean(1) / _DIFFERENCE_STEP
        self.are_possible = bool(
            self.design.any()
            and all(
                np.isfinite(x).all() for x in (self.residuals, self.design, self.spread_gradient)
            )
        )

    def best(
        self, log_densities: Callable[[FloatArray], FloatArray], count: int
    ) -> list[FloatArray]:
        """Points for so many fits that are apart, from the highest density down."""
        steps, spreads = self._fitted(self._first_weights())
        shifts = steps @ self.design.T
        if (gradient := self.spread_gradient).any():
            steps = steps + np.outer(
                np.log(spreads) - steps @ gradient, gradient / (gradient @ gradient)
            )
        points = self.mode + steps @ self.axes
        values = log_densities(points)
        is_new = np.isfinite(values)
        is_new &= (np.abs(shifts).max(1) > _APART * spreads) | (spreads < 1 / _APART**2)
        chosen: list[FloatArray] = []
        while is_new.any() and len(chosen) < count:
            best = np.where(is_new, values, -np.inf).argmax()
            chosen.append(points[best])
            is_new &= np.abs(shifts - shifts[best]).max(1) > _APART * spreads[best]
        return chosen

    def _first_weights(self) -> FloatArray:
        """A row for each fit. Its subset comes from all rows, or from those that fit worst."""
        rows, columns = self.design.shape
        rank = max(int(np.linalg.matrix_rank(self.design, rtol=1e-8)), 1)
        affordable = max(_MOST_PRODUCTS // (rows * columns**2), _FEWEST_FITS)
        count = min(_TRIES_PER_CHANCE * 2**rank, _MOST_FITS, affordable)
        usual = _robust_weights(self.residuals)
        keys = self.rng.random((count, rows))
        keys[1::2] *= usual
        # A single row moves only what it must, such as the effect of its own group.
        sizes = np.resize([rank, rank, rank, 1], count)
        is_in_subset = keys <= np.sort(keys, axis=1)[np.arange(count), sizes - 1][:, None]
        weights = np.where(is_in_subset, _WEIGHT_OF_THE_SUBSET, usual + 1 / _WEIGHT_OF_THE_SUBSET)
        weights[0] = 1.0
        return weights

    def _gram_matrices(self, weights: FloatArray) -> FloatArray:
        """X' W X for each row of weights, by way of whichever intermediate is smaller."""
        rows, columns = self.design.shape
        if columns > len(weights):
            return (self.design.T * weights[:, None]) @ self.design
        products = (self.design[:, :, None] * self.design[:, None]).reshape(rows, -1)
        return (weights @ products).reshape(-1, columns, columns)

    def _fitted(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each fit's step and its spread, by iteratively reweighted least squares."""
        rows, columns = self.design.shape
        agreeing = min(int(_SHARE_THAT_AGREES * rows) + 1, rows - 1)
        spreads = np.ones(len(weights))
        for _ in range(_ROUNDS):
            gram = self._gram_matrices(weights)
            gram += _RIDGE * np.trace(gram, 0, 1, 2)[:, None, None] * np.eye(columns)
            gram += 1e-300 * np.eye(columns)
            right = (weights * self.residuals) @ self.design
            steps = np.linalg.solve(gram, right[..., None])[..., 0]
            residuals = self.residuals - steps @ self.design.T
            if self.spread_gradient.any():
                # In a Gaussian, that share of the residuals lies within a third of the sd.
                near = np.partition(np.abs(residuals), agreeing, axis=1)[:, agreeing]
                spreads = (3 * near).clip(_LEAST_SPREAD, 1.0)
            weights = _robust_weights(residuals / spreads[:, None])
            weights[0] = 1.0
        return steps, spreads


def _robust_weights(z: FloatArray) -> FloatArray:
    """The weights of a Student t with 4 degrees, squared so that far rows count for nothing."""
    return 1 / np.square(1 + z * z / 4)
