"""What a linear regression keeps of its rows, and the posterior that follows from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from posteriori import linalg
from posteriori.conjugate import KnownNoiseRegression, UnknownNoiseRegression
from posteriori.distributions import Distribution, Normal, StudentT
from posteriori.errors import DataError
from posteriori.estimators.inputs import Matrix, dense
from posteriori.estimators.linear.evidence import Spectrum, best_ridge
from posteriori.estimators.linear.weights import RowWeights

_BLOCK_NUMBERS = 1 << 17
# Of a sparse X, min(rows, columns) × columns numbers are held without their zeros: 1.6 GB.
_MOST_DENSE_NUMBERS = 200_000_000

Belief = KnownNoiseRegression | UnknownNoiseRegression


class Settings(NamedTuple):
    """The checked settings of `BayesianLinearRegression`, and the shape of its data."""

    precision: float | None
    variance: float | None
    intercept: bool
    forgetting: float
    size: int
    target_shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Seen:
    """Rows R with R'R = A'WA, for A = [1, X, y] - origin: the data, or once tall their triangle.

    With an intercept the origin is near the data, which keeps the digits of timestamps.
    """

    settings: Settings
    origin: np.ndarray
    rows: np.ndarray
    count: float = 0.0
    weights: RowWeights = field(default_factory=RowWeights)

    @classmethod
    def nothing(
        cls, settings: Settings, x: Matrix, y: np.ndarray, weights: np.ndarray | None
    ) -> "Seen":
        """No rows yet, and the origin at one of those to come."""
        row = len(y) - 1 if weights is None else int(weights.argmax())
        origin = np.concatenate([dense(x[row : row + 1])[0], y[row].ravel()]) * settings.intercept
        return cls(settings, origin, np.empty((0, settings.intercept + len(origin))))

    def after(self, x: Matrix, y: np.ndarray, weights: np.ndarray | None) -> "Seen":
        """With these rows too."""
        _, _, first, forgetting, size, _ = self.settings
        rows, count, width = self.rows, self.count, self.rows.shape[1]
        added = len(y)
        if sparse.issparse(x) and min(len(rows) + added, width) * width > _MOST_DENSE_NUMBERS:
            raise DataError(
                f"{len(rows) + added:,} rows of {size:,} sparse columns need more than "
                f"{_MOST_DENSE_NUMBERS:,} numbers for their posterior. Use fewer columns, as from "
                "TruncatedSVD or SelectKBest."
            )
        if forgetting < 1:
            ages = forgetting ** np.arange(added - 1.0, -1, -1)
            weights = ages if weights is None else ages * weights
            rows, count = rows * forgetting ** (added / 2), count * forgetting**added
        step = max(_BLOCK_NUMBERS // width, 64 * min(width, 128), 4 * width)
        for start in range(0, added, step):
            part = slice(start, start + step)
            block = np.empty((len(y[part]), width))
            block[:, 0] = 1.0
            np.subtract(dense(x[part]), self.origin[:size], out=block[:, first : first + size])
            block[:, first + size :] = y[part].reshape(len(block), -1) - self.origin[size:]
            if weights is not None:
                block *= np.sqrt(weights[part, None])
            if len(rows) == width:
                short = len(block) < 2 * width
                rows = linalg.add_rows(rows, block if short else linalg.triangle_of(block))
            else:
                rows = np.vstack([rows, block]) if len(rows) else block
                rows = rows if len(rows) < width else linalg.triangle_of(rows)
        count += added if weights is None else weights.sum()
        known = self.weights.after(weights, added, forgetting**added, size)
        return Seen(self.settings, self.origin, rows, count, known)

    def after_rows(self, waiting: list[list[float]]) -> "Seen":
        """With these rows too, each x followed by y."""
        _, _, intercept, forgetting, size, _ = self.settings
        if len(waiting) == 1 and len(self.rows) == self.rows.shape[1]:  # read after every row
            row = np.array([[1.0] * intercept + waiting[0]])
            row[0, intercept:] -= self.origin
            faded = self.rows if forgetting == 1 else self.rows * math.sqrt(forgetting)
            count = self.count * forgetting + 1
            weights = self.weights.after(None, 1, forgetting, size)
            return Seen(self.settings, self.origin, linalg.add_rows(faded, row), count, weights)
        rows = np.array(waiting)
        return self.after(rows[:, :size], rows[:, size:], None)

    @cached_property
    def posterior(self) -> "LinearPosterior":
        """Worked out when first read, so that learning a row stays cheap."""
        return LinearPosterior(self)


def dense_blocks(x: Matrix) -> Iterator[np.ndarray]:
    """The rows a few at a time, with their zeros."""
    step = max(_BLOCK_NUMBERS // x.shape[1], 256)
    return (dense(x[start : start + step]) for start in range(0, x.shape[0], step))


class LinearPosterior:
    """For each target, a belief about the slopes; and the level at the centre of the data.

    A flat intercept makes the two independent. With fewer rows than slopes, the beliefs cover the
    `span` of the rows, and the other directions keep their prior.
    """

    def __init__(self, seen: Seen) -> None:
        self.settings, self.count = seen.settings, seen.count
        _, _, intercept, _, size, shape = seen.settings
        rows, centre = seen.rows, seen.origin
        triangular = len(rows) == rows.shape[1]
        if intercept:
            ones = rows[:, 0]
            offsets = rows[0, 1:] / ones[0] if triangular else ones @ rows[:, 1:] / (ones @ ones)
            rows = rows[1:, 1:] if triangular else rows[:, 1:] - ones[:, None] * offsets
            centre = centre + offsets
        self.centre, self.level = centre[:size], centre[size:]
        self.span = None
        if not triangular:
            if len(rows) < size and self.settings.precision != 0:
                self.span, within = np.linalg.qr(rows[:, :size].T)
                rows, size = np.hstack([within.T, rows[:, size:]]), len(rows)
            rows = linalg.triangle_of(rows)
        self.beliefs, self.ridges = self._beliefs(rows, size, seen.weights)
        slopes = np.array([belief.loc for belief in self.beliefs])
        self.slopes = slopes if self.span is None else slopes @ self.span.T
        self.coef = self.slopes.reshape(*shape, -1)
        self.intercept = (self.level - self.slopes.dot(self.centre)).reshape(shape)[()]
        # Far from 0, the intercept and the slopes' share would cancel in a prediction.
        reach = zip(np.abs(self.slopes).dot(np.abs(self.centre)).tolist(), self.level, strict=True)
        self.far = any(
            own > 1e4 * abs(level) and own > 1e4 * (abs(level) + self.noise_scales[target])
            for target, (own, level) in enumerate(reach)
        )

    def _beliefs(
        self, triangle: np.ndarray, size: int, weights: RowWeights
    ) -> tuple[list[Belief], np.ndarray]:
        precision, variance, intercept = self.settings[:3]
        count, flat, groups = float(self.count), float(intercept), weights.groups()
        spectrum = None
        beliefs, ridges = [], []
        for target, level in enumerate(self.level.tolist()):
            own = triangle
            if len(self.level) > 1:
                own = np.zeros((size + 1, size + 1))
                own[:-1, :-1], own[:-1, -1] = triangle[:size, :size], triangle[:size, size + target]
                own[-1, -1] = math.hypot(*triangle[size:, size + target].tolist())
            spread = math.hypot(*own[:, -1].tolist())
            noise, rows = variance, max(count - flat, 0.0)
            shape = 1.0  # of the variance's prior: two rows' worth keeps every sd finite
            if noise is None and ((rows < 1e-9 and groups[1].sum() < flat + 1) or not spread):
                # With no spread to go by, the outcome's size is the only scale there is.
                noise = ((abs(level) or 1.0) / (rows + 1)) ** 2
            if noise is not None and precision is not None:
                ridge = precision * noise
            else:
                spectrum = spectrum or Spectrum.of(triangle, size)
                given = (math.nan if precision is None else precision, noise or math.nan)
                ridge, noise, misfit, rows = best_ridge(
                    spectrum.powers,
                    spectrum.projections[target],
                    spectrum.rest[target],
                    count,
                    groups,
                    flat,
                    *given,
                )
                if precision:  # slopes that a stated prior leaves free use up rows
                    shape += (misfit / noise - rows) / 2
                noise = max(noise, 1e-32 * spread**2 / (rows + 1))
            prior: Belief
            if variance is None:
                prior = UnknownNoiseRegression.ridge(size, ridge, shape=shape, scale=noise)
            else:
                prior = KnownNoiseRegression.ridge(size, ridge, noise_sd=math.sqrt(variance))
            beliefs.append(prior.update_triangle(own, rows))
            ridges.append(ridge)
        return beliefs, np.array(ridges)

    @property
    def _unknown_noises(self) -> list[UnknownNoiseRegression]:
        return [belief for belief in self.beliefs if isinstance(belief, UnknownNoiseRegression)]

    @cached_property
    def noise_scales(self) -> np.ndarray:
        """Each target's noise sd, or if it is unknown the scale of its Student t."""
        if self.settings.variance is not None:
            return np.full(len(self.level), math.sqrt(self.settings.variance))
        return np.sqrt(np.array([belief.scale / belief.shape for belief in self._unknown_noises]))

    @cached_property
    def _degrees(self) -> np.ndarray:
        return np.array([2 * belief.shape for belief in self._unknown_noises])

    @cached_property
    def _noise_variances(self) -> np.ndarray:
        if self.settings.variance is not None:
            return self.noise_scales**2
        beliefs = self._unknown_noises
        return np.array([b.scale / (b.shape - 1) if b.shape > 1 else np.inf for b in beliefs])

    def mean(self, x: Matrix) -> np.ndarray:
        """The expected targets."""
        if self.far and not isinstance(x, np.ndarray):
            return np.concatenate([self.mean(block) for block in dense_blocks(x)])
        if self.far:
            return (x - self.centre) @ self.coef.T + self.level.reshape(self.coef.shape[:-1])
        return x.dot(self.coef.T) + self.intercept

    def distribution(self, loc: np.ndarray, ratios: np.ndarray) -> Distribution:
        """About `loc`, with `ratios` times the variance of the noise, for targets along the end."""
        scale = (self.noise_scales * np.sqrt(ratios + 1e-300)).reshape(np.shape(loc))
        if self.settings.variance is not None:
            return Normal.unchecked(mean=loc, sd=scale)
        return StudentT.unchecked(
            df=self._degrees.reshape(self.settings.target_shape), loc=loc, scale=scale
        )

    def ratios(self, x: Matrix, joint: bool = False) -> np.ndarray:
        """The (co)variances of the expected targets at x over the noise's, with targets last."""
        if not joint and not isinstance(x, np.ndarray):
            return np.concatenate([self.ratios(block) for block in dense_blocks(x)])
        x = dense(x) - self.centre
        return self.slope_ratios(x, joint) + self.settings.intercept / self.count

    def slope_ratios(self, x: np.ndarray, joint: bool) -> np.ndarray:
        """The same for x · slopes."""

        def squares(rows: np.ndarray) -> np.ndarray:
            return rows @ rows.T if joint else np.vecdot(rows, rows)

        inner = x if self.span is None else x @ self.span
        ratios = np.array([squares(belief.whitened(inner)) for belief in self.beliefs]).T
        if self.span is not None:
            ratios += squares(x - inner @ self.span.T)[..., None] / self.ridges
        return ratios

    def covariance(self, ratios: np.ndarray) -> np.ndarray:
        """The covariances that are `ratios` times those of the noise."""
        shape = ratios.shape[:-1] + self.settings.target_shape
        return (ratios * self._noise_variances).reshape(shape)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Slopes shaped (count, targets, slopes), and levels at the centre."""
        slopes = np.empty((count, *self.slopes.shape))
        noise_sds = np.tile(self.noise_scales, (count, 1))
        for target, belief in enumerate(self.beliefs):
            drawn = belief.draw(rng, count)
            if isinstance(drawn, dict):
                noise_sds[:, target] = np.sqrt(drawn["variance"])
                drawn = np.asarray(drawn["coefficients"])
            if self.span is not None:
                unseen = rng.standard_normal((count, len(self.span)))
                unseen *= noise_sds[:, target, None] / math.sqrt(self.ridges[target])
                drawn = unseen + (drawn - unseen @ self.span) @ self.span.T
            slopes[:, target] = drawn
        spread = noise_sds * math.sqrt(self.settings.intercept / self.count)
        return slopes, self.level + spread * rng.standard_normal(spread.shape)
