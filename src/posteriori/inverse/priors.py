"""What may be believed about x before the measurements.

Each prior has the density exp(−|R x|² / 2 sd²) on its support, where R is its `root`. Its `sd` is
known, or learned: under a `po.LogNormal`, or for None under a wide one set from the data's size.
"""

import math
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori.distributions import OPEN_UNIT, POSITIVE
from posteriori.errors import ModelError
from posteriori.inverse.inputs import is_learned, setting, spread_over

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Prior:
    """What the methods read from a prior. By default the elements of x are independent."""

    sd: Any
    nonnegative = False
    # The default guess at `sd`, as a share of the size of x that the data suggest.
    relative_sd = 1.0

    def __post_init__(self) -> None:
        if not is_learned("sd", self.sd):
            setting("sd", self.sd, POSITIVE)

    def layout(self, size: int) -> tuple[int, ...]:
        """The shape of x."""
        return (size,)

    def root(self, size: int) -> "csr_array":
        """R as a sparse array, already divided by an `sd` that is known."""
        from scipy import sparse

        sd = 1.0 if is_learned("sd", self.sd) else self.sd
        return sparse.diags_array(1 / spread_over("sd", setting("sd", sd), (size,), "x")).tocsr()

    def flat_directions(self, size: int) -> np.ndarray:
        """Columns along which the density is constant for ever."""
        return np.zeros((size, 0))

    def centre(self, size: int) -> np.ndarray:
        """The x from which R measures."""
        return np.zeros(size)


@dataclass(frozen=True, eq=False)
class Gaussian(Prior):
    """Each element of x is normal about `mean`: the Bayesian form of ridge regularisation."""

    sd: Any = None
    mean: ArrayLike = 0.0

    def centre(self, size: int) -> np.ndarray:
        return spread_over("mean", setting("mean", self.mean), (size,), "x")


@dataclass(frozen=True, eq=False)
class NonNegative(Prior):
    """Each element of x is half-normal, with the scale `sd`."""

    sd: Any = None
    nonnegative = True


@dataclass(frozen=True, eq=False)
class Sparse(Prior):
    """Most elements of x are exactly 0. The others are normal, or half-normal if `nonnegative`.

    `share` is the probability that an element is not 0. None learns it, under Beta(1, 4).
    """

    sd: Any = None
    share: float | None = None
    nonnegative: bool = False
    relative_sd = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share is not None and setting("share", self.share, OPEN_UNIT).ndim:
            raise ModelError("share needs one number, which holds for all elements of x.")

    def log_odds(self, size: int) -> np.ndarray:
        """The prior log odds that an element is not 0, by the number of others that are not."""
        if self.share is not None:
            return np.full(size, math.log(self.share / (1 - self.share)))
        others = np.arange(size)
        return np.log((1 + others) / (4 + size - 1 - others))


@dataclass(frozen=True, eq=False)
class Smooth(Prior):
    """Differences between neighbours are normal with `sd`; the level of x is left to the data.

    `order=2` takes differences of differences, and so leaves slopes free too. With `shape`, x is
    an image or a volume, flattened in row order, and has neighbours along every axis. An order of
    None is 1, unless `sd` is None too and the measurements clearly favour 2.
    """

    sd: Any = None
    order: int | None = None
    shape: tuple[int, ...] | None = None
    nonnegative: bool = False
    relative_sd = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_learned("sd", self.sd) and np.ndim(self.sd):
            raise ModelError("Smooth needs one sd, which holds for all differences.")
        if not isinstance(self.used_order, Integral) or self.used_order not in (1, 2, 3):
            raise ModelError(f"Smooth needs the order 1, 2 or 3, not {self.order!r}.")

    @property
    def used_order(self) -> int:
        """The stated order, or 1 while it is still to be learned."""
        return 1 if self.order is None else self.order

    def layout(self, size: int) -> tuple[int, ...]:
        shape = np.atleast_1d(size if self.shape is None else self.shape)
        if shape.dtype.kind not in "iu" or shape.prod() != size or shape.min() < 1:
            raise ModelError(
                f"Smooth has the shape {self.shape}, but A has {size} columns. Give whole numbers "
                "with that product."
            )
        if shape.max() <= self.used_order:
            raise ModelError(
                f"x is too short for differences of order {self.used_order}. Use Gaussian."
            )
        return tuple(shape.tolist())

    def root(self, size: int) -> "csr_array":
        from scipy import sparse

        shape, parts = self.layout(size), []
        for axis, length in enumerate(shape):
            if length > self.used_order:
                factors = [sparse.eye_array(n, format="csr") for n in shape]
                for _ in range(self.used_order):
                    factors[axis] = factors[axis][1:] - factors[axis][:-1]
                parts.append(reduce(lambda a, b: sparse.kron(a, b, format="csr"), factors))
        sd = 1.0 if is_learned("sd", self.sd) else float(self.sd)
        return sparse.vstack(parts, format="csr") / sd

    def flat_directions(self, size: int) -> np.ndarray:
        order = self.used_order
        powers: list[Any]
        powers = [np.vander(np.linspace(-1, 1, n), min(order, n)) for n in self.layout(size)]
        return reduce(np.kron, powers)

    def spectrum(self, size: int) -> np.ndarray:
        """The eigenvalues of R'R in the cosine basis: exact for order 1, else but for the edges."""
        # What one difference multiplies each cosine by, along each axis
        gains = [2 * np.sin(np.pi * np.arange(n) / (2 * n)) for n in self.layout(size)]
        sd = 1.0 if is_learned("sd", self.sd) else float(self.sd)
        return reduce(np.add.outer, [gain ** (2 * self.used_order) for gain in gains]) / sd**2


@dataclass(frozen=True, eq=False)
class SumToOne(Prior):
    """x holds shares from 0 up that sum to 1. They are Dirichlet.

    By default all are equally likely, unless a batch of problems shows them to be nearly pure.
    """

    concentration: ArrayLike | None = None
    sd = 1.0
    nonnegative = True

    def __post_init__(self) -> None:
        if self.concentration is not None:
            setting("concentration", self.concentration, POSITIVE)

    def concentrations(self, size: int) -> np.ndarray:
        """One for each share, which is 1 while it is still to be learned."""
        stated = np.asarray(1.0 if self.concentration is None else self.concentration, float)
        return spread_over("concentration", stated, (size,), "x")

    def layout(self, size: int) -> tuple[int, ...]:
        if size < 2:
            raise ModelError("SumToOne needs at least two columns in A: a single share is 1.")
        self.concentrations(size)
        return (size,)

    def root(self, size: int) -> "csr_array":
        return super().root(size)[:0]
