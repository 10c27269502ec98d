"""Linear regression in square-root form.

The data are one triangle T with T'T = [X y]'W[X y]. Adding the prior's rows [S, S·mean] gives
[U c; 0 ρ]: the posterior mean solves U m = c, its covariance is noise² (U'U)⁻¹, and ρ² is the
sum of squares left. Nothing is ever squared or downdated, so rounding errors do not pile up.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori import linalg
from posteriori.arrays import FloatArray
from posteriori.conjugate.belief import Arrays, Belief, Need, Value
from posteriori.conjugate.moments import ROUNDING
from posteriori.conjugate.normal import SPREADS
from posteriori.conjugate.rows import NUMBERS, PerBelief, Rows
from posteriori.distributions import (
    POSITIVE,
    REAL,
    Distribution,
)
from posteriori.distributions.array_supports import REAL_VECTORS
from posteriori.distributions.symmetric import LOG_ROOT_2PI
from posteriori.errors import ModelError
from posteriori.graph import Shape

# Single rows, and factors to forget by, wait until this many have come or the data are read: one
# call to LAPACK absorbs them all at a tenth of the cost per row.
_MOST_WAITING = 64
_FLOAT = np.dtype(float)


class _lazy:
    """`cached_property` without its lock, which before Python 3.12 costs as much as a solve."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.name = compute, compute.__name__

    def __get__(self, belief: Any, owner: object = None) -> Any:
        if belief is None:
            return self
        return belief.__dict__.setdefault(self.name, self.compute(belief))


class SquareRootBelief(Belief[Value]):
    """What the two regressions share: the triangles, their updates and their solutions."""

    _axes: ClassVar[dict[str, int]] = {"rows": 2, "flat": 2, "triangle": 2}
    _waiting: tuple[list[float] | float, ...] = ()
    _absorbed: Arrays
    # The solved triangle from before the last row, if that belief was read.
    _solved_before: np.ndarray | None = None
    _was_proper = False

    def _prior_arrays(
        self, mean: ArrayLike, sd: ArrayLike | None, root: ArrayLike | None, unit: PerBelief
    ) -> Arrays:
        """The prior as a triangle of rows in units of y, and a basis of its flat directions."""
        if (sd is None) == (root is None):
            raise ModelError(f"{type(self).__name__} needs the prior's sd= or its precision root=.")
        mean = self._parameter("mean", mean, REAL)
        if root is None:
            sd = self._parameter("sd", sd, SPREADS)
            root = np.diag(1 / sd) if sd.ndim == 1 else None
            if not sd.ndim and mean.ndim:
                root = np.eye(mean.shape[-1]) / sd
        else:
            root = self._parameter("root", root, REAL)
        size = root.shape[1] if root is not None and root.ndim == 2 else 0
        if root is None or not size or mean.shape[-1:] not in ((), (size,)):
            raise ModelError(
                f"{type(self).__name__} cannot tell how many coefficients there are. Give `mean` "
                "or `sd` as a vector with one value each, or `root` with one column each."
            )
        shared = linalg.add_rows(np.zeros((size, size)), root)
        mean = np.broadcast_to(mean, (*mean.shape[:-1], size))
        rows = np.zeros((*mean.shape[:-1], size + 1, size + 1))
        rows[..., :-1, :-1], rows[..., :-1, -1] = shared, mean @ shared.T
        return {"rows": rows * np.expand_dims(unit, (-2, -1)), "flat": linalg.null_space(root)}

    @property
    def size(self) -> int:
        """How many coefficients."""
        return self._prior["rows"].shape[-1] - 1

    @property
    def _flat_count(self) -> int:
        return self._prior["flat"].shape[-1]

    def _no_data(self) -> Arrays:
        return {"count": 0.0, "log_base": 0.0, "triangle": np.zeros((self.size + 1,) * 2)}

    def _combined(self, first: Arrays, second: Arrays) -> Arrays:
        triangle = linalg.add_rows(first["triangle"], second["triangle"])
        return _grown(first, triangle, second["count"], second["log_base"])

    def _faded(self, name: str, value: PerBelief, factor: PerBelief) -> PerBelief:
        return value * (factor**0.5 if name == "triangle" else factor)

    @_lazy
    def _data(self) -> Arrays:
        """Missing only while rows wait, and absorbs them when first asked for."""
        before, factor, count = self._absorbed, 1.0, 0.0
        rows, scales = [], []
        for step in reversed(self._waiting):
            if isinstance(step, list):
                rows.append(step)
                scales.append(factor**0.5)
                count += factor
            else:
                factor *= step
        triangle = before["triangle"] if factor == 1 else before["triangle"] * factor**0.5
        if rows:
            block = np.array(rows)
            if scales[-1] < 1:
                block *= np.array(scales)[:, None]
            triangle = linalg.add_rows(triangle, block)
        return {
            "count": before["count"] * factor + count,
            "log_base": before["log_base"] * factor - LOG_ROOT_2PI * count,
            "triangle": triangle,
        }

    def forget(self, factor: ArrayLike) -> Self:
        if type(factor) is float and 0 <= factor <= 1 and not self.batch_shape:
            return self._queued(factor)
        return super().forget(factor)

    def update(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        noise_scale: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        at: ArrayLike | None = None,
    ) -> Self:
        """The belief after the outcomes y, each with a row of predictors x.

        For an intercept, include a column of ones. A row's noise has `noise_scale` times the
        usual sd.
        """
        if type(y) in NUMBERS and noise_scale is weights is at is None and not self.batch_shape:
            if type(x) is not np.ndarray or x.dtype is not _FLOAT:
                x = self._vectors("x", x, self.size)
            if x.ndim == 1 and len(x) + 1 == len(self._prior["rows"]):
                row = x.tolist()
                row.append(float(y))  # type: ignore[arg-type]  # y is one of NUMBERS
                if math.isfinite(sum(row)):
                    return self._queued(row)
        rows = self._rows(
            weights,
            at,
            x=(self._vectors("x", x, self.size), REAL_VECTORS),
            y=(y, REAL),
            noise_scale=(1.0 if noise_scale is None else noise_scale, POSITIVE),
        )
        log_base = rows.total(-LOG_ROOT_2PI - np.log(rows.columns[2]))
        return self._having(_grown(self._data, self._triangle_after(rows), rows.total(), log_base))

    def update_triangle(self, triangle: np.ndarray, count: float) -> Self:
        """The belief after `count` rows, given as an upper triangle T with T'T = [X y]'[X y]."""
        data = self._data
        if type(data["count"]) is not float or data["count"]:
            triangle = linalg.add_rows(data["triangle"], triangle)
        return self._having(_grown(data, triangle, count, -LOG_ROOT_2PI * count))

    @classmethod
    def ridge(cls, size: int, penalty: float, **noise: float) -> Self:
        """The prior of ridge regression: mean 0 and sd noise/√penalty. Nothing is checked.

        `noise` is `noise_sd=`, or `shape=` and `scale=`.
        """
        rows, new = np.zeros((size + 1, size + 1)), object.__new__(cls)
        rows.ravel()[: -1 : size + 2] = math.sqrt(penalty)
        prior = {"rows": rows, "flat": np.empty((size, 0)) if penalty else np.eye(size), **noise}
        new.__dict__.update(batch_shape=(), _prior=prior)
        new.__dict__["_data"] = new._no_data()
        return new

    def whitened(self, x: np.ndarray) -> np.ndarray:
        """Rows z with noise² z z' equal to the covariance of x · coefficients, given the noise."""
        self._require_proper()
        return linalg.solve_upper(self._precision_factor, x, transposed=True)

    def _queued(self, step: list[float] | float) -> Self:
        own, new = self.__dict__, object.__new__(type(self))
        state = new.__dict__
        state["batch_shape"], state["_prior"] = (), own["_prior"]
        if "_data" in own or len(own["_waiting"]) >= _MOST_WAITING:
            state["_absorbed"], state["_waiting"] = self._data, (step,)
        else:
            state["_absorbed"], state["_waiting"] = own["_absorbed"], (*own["_waiting"], step)
        if "_solved" in own and type(step) is list:
            state["_solved_before"], state["_was_proper"] = own["_solved"], "_centre" in own
        return new

    def _triangle_after(self, rows: Rows) -> np.ndarray:
        x, y, scale = rows.columns
        block = np.concatenate([x, y[..., None]], axis=-1)
        block *= (np.sqrt(rows.weights) / scale)[..., None]
        if rows.at is None:
            return linalg.add_rows(self._data["triangle"], np.moveaxis(block, 0, -2))
        triangles, order = self.triangle, np.argsort(rows.at, kind="stable")
        owners, starts = np.unique(rows.at[order], return_index=True)
        for owner, own in zip(owners, np.split(order, starts[1:]), strict=False):
            triangles[owner] = linalg.add_rows(triangles[owner], block[own])
        return triangles

    @property
    def triangle(self) -> np.ndarray:
        """T, which holds all that the data say and nothing of the prior."""
        return np.array(self._full("triangle", self._data["triangle"]))

    @_lazy
    def _solved(self) -> np.ndarray:
        if self._solved_before is not None:
            return linalg.add_rows(self._solved_before, np.array(self._waiting[-1:]))
        # With the prior on top, a very tight one cannot swamp the data's digits.
        return linalg.add_rows(self._prior["rows"], self._data["triangle"])

    @property
    def _precision_factor(self) -> FloatArray:
        return self._solved[..., :-1, :-1]

    @property
    def _squares(self) -> FloatArray:
        return self._solved[..., -1, -1] ** 2

    @_lazy
    def _centre(self) -> np.ndarray:
        before = self._solved_before
        if before is not None and self._was_proper:  # the case of tight loops
            self.__dict__["_solved"], centre = linalg.solve_with_row(before, self._waiting[-1])
            return centre
        self._require_proper()
        solved = self._solved
        return linalg.solve_upper(solved[..., :-1, :-1], solved[..., :-1, -1])

    @property
    def loc(self) -> np.ndarray:
        """The centre of the coefficients' distribution."""
        return self._centre.copy()

    @property
    def _tolerance(self) -> PerBelief:
        """The relative rounding error of a column of T."""
        return 10 * ROUNDING * np.sqrt(self.count + 100)

    def _needs(self) -> list[Need]:
        if not self._flat_count:
            return []
        seen = self._data["triangle"][..., :-1, :-1]
        unseen = self._flat_count - linalg.rank_within(seen, self._prior["flat"], self._tolerance)
        text = "{} more row(s), with predictors that are no combination of earlier rows'"
        return [Need(unseen > 0, text, unseen)]

    def _spread(self, loc: PerBelief, ratio: PerBelief, axes: int | tuple[()] = ()) -> Distribution:
        """The distribution about `loc` that is `ratio` times as wide as the noise."""
        raise NotImplementedError

    def _marginal(self, name: str) -> Distribution:
        return self._spread(
            self.loc, np.linalg.norm(np.linalg.inv(self._precision_factor), axis=-1), -1
        )

    def _predictors(self, x: ArrayLike) -> np.ndarray:
        x = self._vectors("x", x, self.size)
        if not (math.isfinite(sum(x.tolist())) if x.ndim == 1 else np.isfinite(x).all()):
            REAL_VECTORS.check_values("x", x, family=type(self).__name__)
        return x

    def predictive(self, x: ArrayLike, *, noise: bool = True) -> Distribution:
        """The outcome at each row of x, or with `noise=False` its expected value x · coefficients.

        Rows are described one by one; for joint draws, use `draw`.
        """
        x = self._predictors(x)
        dot = np.ndarray.dot if x.ndim == 1 and not self.batch_shape else np.vecdot
        centre, z = (
            dot(x, self._centre),
            linalg.solve_upper(self._precision_factor, x, transposed=True),
        )
        # At x = 0 the expected value is certain, and a distribution needs some width.
        return self._spread(centre, (dot(z, z) + (1.0 if noise else 1e-300)) ** 0.5)

    def _deviations(
        self, rng: np.random.Generator, shape: Shape, noise_sd: PerBelief
    ) -> np.ndarray:
        z = linalg.solve_upper(self._precision_factor, rng.standard_normal((*shape, self.size)))
        return np.expand_dims(noise_sd, -1) * z

    def _factor(self, noise_sd: PerBelief) -> np.ndarray:
        self._require_proper()
        return np.expand_dims(noise_sd, (-2, -1)) * linalg.covariance_factor(self._precision_factor)

    @property
    def joint(self) -> Distribution:
        """The distribution of the whole vector of coefficients."""
        raise NotImplementedError

    @property
    def cov(self) -> np.ndarray:
        """The posterior covariance of the coefficients."""
        return self.joint.cov

    @property
    def prior_worth(self) -> PerBelief:
        """For each coefficient, the number of rows that weigh as much as its prior.

        The rows are like those seen, or have predictors of size 1 where none were.
        """
        prior, seen = ((x[..., :-1] ** 2).sum(-2) for x in (self._prior["rows"], self.triangle))
        count = np.expand_dims(self.count, -1)
        return prior * np.where(seen > 0, count / np.where(seen > 0, seen, 1.0), 1.0)

    @property
    def _log_narrowing(self) -> PerBelief:
        prior = self._prior["rows"][..., :-1, :-1]
        return linalg.log_determinant(self._precision_factor) - linalg.log_determinant(prior)


def _grown(data: Arrays, triangle: np.ndarray, count: PerBelief, log_base: PerBelief) -> Arrays:
    count, log_base = data["count"] + count, data["log_base"] + log_base
    return {"count": count, "log_base": log_base, "triangle": triangle}
