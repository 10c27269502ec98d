"""`Problem`: a batch of linear problems, checked and put in the one form that all methods read."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori import linalg
from posteriori.arrays import IntArray
from posteriori.distributions import NONNEGATIVE, POSITIVE, LogNormal
from posteriori.errors import DataError, ModelError
from posteriori.inverse import inputs
from posteriori.inverse.priors import Prior

# 95% of a default prior lies within a factor of 130 of its centre.
_DEFAULT_SPREAD = 2.5

Which = int | np.integer | IntArray | slice  # some of the problems

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array


class Scale(NamedTuple):
    """The log of a scale is normal about `centre`, one per problem. It is known if `spread` is 0.

    A known scale is 1, because the weights or the prior's root already hold its value.
    """

    centre: np.ndarray
    spread: float

    def prior(self, which: Which = slice(None)) -> LogNormal:
        return LogNormal(self.centre[which], self.spread)


class Reduced(NamedTuple):
    """Each problem's weighted sum of squares, as |target − design·x|² + rest."""

    design: np.ndarray  # one for all problems, or one each
    target: np.ndarray
    rest: np.ndarray


@dataclass(frozen=True, eq=False)
class Problem:
    """weights·y = weights·(A x) + noise·normal, with x measured from the prior's centre.

    `y` has a row per problem; `weights` has too, or one row for all. Gaps have the weight 0.
    """

    A: Any
    A_sd: np.ndarray | None
    y: np.ndarray
    weights: np.ndarray
    prior: Prior
    batch: tuple[int, ...]
    noise: Scale
    sd: Scale
    typical_x: np.ndarray
    notes: tuple[str, ...]

    count = property(lambda self: len(self.y), doc="The number of problems.")
    size = property(lambda self: self.A.shape[1], doc="The number of unknowns in each.")

    @cached_property
    def root(self) -> "csr_array":
        return self.prior.root(self.size)

    @cached_property
    def transposes(self) -> tuple["inputs.ForwardMap", "csc_array"]:
        """Of A and of the root. Making a sparse one takes longer than a small product with it."""
        return self.A.T, self.root.T

    @cached_property
    def flat_count(self) -> int:
        return self.prior.flat_directions(self.size).shape[1]

    @cached_property
    def matrix(self) -> np.ndarray:
        """A as a dense array."""
        if isinstance(self.A, np.ndarray):
            return self.A
        if hasattr(self.A, "toarray"):
            return self.A.toarray()
        return np.array([np.array(self.A @ unit, float) for unit in np.eye(self.size)]).T

    @property
    def learned(self) -> dict[str, Scale]:
        """The unknown scales, by their names in the result."""
        scales = {"noise_sd": self.noise, "prior_sd": self.sd}
        return {name: scale for name, scale in scales.items() if scale.spread}

    @cached_property
    def measured(self) -> np.ndarray:
        """The number of measurements in each problem."""
        return np.broadcast_to(np.count_nonzero(self.weights, axis=1), self.count)

    def weights_of(self, which: Which) -> np.ndarray:
        return self.weights[0] if len(self.weights) == 1 else self.weights[which]

    def reduced(self, which: Which) -> Reduced:
        """Some problems, with no more rows than unknowns."""
        weights = self.weights_of(which)
        basis, design = np.linalg.qr(weights[..., None] * self.matrix)
        y = self.y[which] * weights
        target = np.matvec(basis.mT, y)
        left = y - np.matvec(basis, target)
        return Reduced(design, target, np.vecdot(left, left))

    def name_of(self, which: int) -> str:
        """Words that say which problem is meant, if there are several."""
        position = [int(k) for k in np.unravel_index(which, self.batch)]
        return f"In problem {position} (counting from 0): " if self.batch else ""


def pose(
    A: "inputs.MatrixLike",
    y: ArrayLike,
    prior: object,
    noise_sd: inputs.ScaleLike,
    A_sd: "inputs.MatrixLike | None",
) -> Problem:
    """The problem that the arguments of `solve` state."""
    if not isinstance(prior, Prior):
        raise ModelError(
            "The prior must be inverse.Gaussian(), Smooth(), Sparse(), NonNegative() or "
            f"SumToOne(), not {prior!r}. For another, write the model as a function for po.fit."
        )
    inputs.require_same_order(A, y)
    return _checked(inputs.forward_map(A), inputs.numbers("y", y), prior, noise_sd, A_sd)


def _checked(
    A: "inputs.ForwardMap",
    y: np.ndarray,
    prior: Prior,
    noise_sd: inputs.ScaleLike,
    A_sd: "inputs.MatrixLike | None",
) -> Problem:
    inputs.require("y", y, ~np.isinf(y), "finite, or NaN where it is missing")
    rows, size = A.shape
    prior.layout(size)
    batch, seen = _batch_shape(y.shape, rows), ~np.isnan(y)
    weights = seen.astype(float)
    if not inputs.is_learned("noise_sd", noise_sd):
        known = inputs.numbers("noise_sd", noise_sd, ModelError)
        known = np.where(seen, inputs.spread_over("noise_sd", known, y.shape, "y"), 1.0)
        weights /= inputs.setting("noise_sd", known, POSITIVE)
    weights, seen = weights.reshape(-1, rows), seen.reshape(-1, rows)
    if (weights == weights[0]).all():
        weights = weights[:1].copy()
    y = np.where(seen, y.reshape(-1, rows) - A @ prior.centre(size), 0.0)

    typical_y = _positive(np.sqrt(np.vecdot(y, y) / np.maximum(seen.sum(1), 1)))
    typical_x = typical_y / _gain(A)
    problem = Problem(
        A,
        _uncertainty(A_sd, A.shape),
        y,
        weights,
        prior,
        batch,
        _scale("noise_sd", noise_sd, 0.1 * typical_y),
        _scale("sd", prior.sd, prior.relative_sd * typical_x),
        typical_x,
        (f"Left out {np.sum(~seen)} missing measurements.",) * (not seen.all()),
    )
    _require_proper(problem)
    return problem


def _batch_shape(shape: tuple[int, ...], rows: int) -> tuple[int, ...]:
    """The axes of y that come before those of one problem's measurements."""
    for axes in reversed(range(len(shape))):
        if math.prod(shape[axes:]) == rows and 0 not in shape:
            return shape[:axes]
    raise DataError(
        f"y has the shape {shape}, but A has {rows} rows. The last axis of y holds the "
        "measurements of one problem" + (": pass y.T." if shape[:1] == (rows,) else ".")
    )


def _positive(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1.0)


def _gain(A: "inputs.ForwardMap") -> float:
    """The usual size of a measurement when the elements of x are independent and of size 1."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (8, A.shape[1]))
    return float(_positive(np.sqrt(np.mean([np.mean((A @ x) ** 2) for x in signs]))))


def _scale(name: str, stated: inputs.ScaleLike, guess: np.ndarray) -> Scale:
    if stated is None:
        return Scale(np.log(guess), _DEFAULT_SPREAD)
    if inputs.is_learned(name, stated) and isinstance(stated, LogNormal):
        return Scale(np.full(len(guess), float(stated.meanlog)), float(stated.sdlog))
    return Scale(np.zeros(len(guess)), 0.0)


def _uncertainty(A_sd: "inputs.MatrixLike | None", shape: tuple[int, int]) -> np.ndarray | None:
    if A_sd is None:
        return None
    values = A_sd.toarray() if hasattr(A_sd, "toarray") else A_sd
    values = inputs.setting("A_sd", values, NONNEGATIVE)
    return inputs.spread_over("A_sd", values, shape, "A") if values.any() else None


def _require_proper(problem: Problem) -> None:
    """The measurements must see each direction that the prior leaves free."""
    flat = problem.prior.flat_directions(problem.size)
    if not flat.shape[1]:
        return
    seen = np.array([np.array(problem.A @ x) for x in flat.T]).T / _gain(problem.A)
    for which, weights in enumerate(problem.weights):
        triangle = linalg.add_rows(np.zeros((flat.shape[1],) * 2), seen[weights > 0])
        if np.linalg.matrix_rank(triangle, tol=1e-10) < flat.shape[1]:
            raise ModelError(
                f"{problem.name_of(which)}Smooth leaves the level of x free (and from order 2 its "
                "slope), and the measurements do not settle it. Add a measurement that does, "
                "lower the order, or use Gaussian."
            )
