"""`Correlated`: normal or lognormal rows whose residuals correlate within groups."""

from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions.array_supports import REAL_VECTORS
from posteriori.distributions.base import Distribution, WithSameMarginals
from posteriori.distributions.correlated.kriging import with_own_errors
from posteriori.distributions.correlated.structures import CorrelationStructure
from posteriori.distributions.correlated.whitening import Cells, Whitening
from posteriori.distributions.positive import LogNormal
from posteriori.distributions.supports import Support
from posteriori.distributions.symmetric import LOG_ROOT_2PI, Normal
from posteriori.graph import Node, Shape, Tensor, as_node
from posteriori.graph.structure import broadcast_to, scatter, take


class Gaussian(NamedTuple):
    """The `centre` and `sd` of normal values, or with `is_logged` of lognormal values' logs."""

    centre: Tensor
    sd: Tensor
    is_logged: bool

    @classmethod
    def of(cls, distribution: Distribution) -> "Gaussian":
        """The parameters of a Normal or a LogNormal."""
        if isinstance(distribution, LogNormal):
            return cls(distribution.meanlog, distribution.sdlog, True)
        return cls(distribution.mean, distribution.sd, False)

    def standardised(self, values: Tensor) -> Tensor:
        """The residuals of some values, in sds."""
        return ((np.log(values) if self.is_logged else values) - self.centre) / self.sd

    def values(self, residuals: FloatArray) -> FloatArray:
        """The inverse of `standardised`, for known parameters."""
        normal = np.asarray(self.centre + self.sd * residuals)
        return np.exp(normal) if self.is_logged else normal

    def given(self, mean: Tensor, variance: Tensor) -> Distribution:
        """The distribution whose standardised residuals have this mean and variance."""
        centre, sd = self.centre + self.sd * mean, self.sd * np.sqrt(variance)
        return self._replace(centre=centre, sd=sd).distribution()

    def distribution(self) -> Distribution:
        """The Normal or the LogNormal."""
        if self.is_logged:
            return LogNormal.unchecked(meanlog=self.centre, sdlog=self.sd)
        return Normal.unchecked(mean=self.centre, sd=self.sd)


class Correlated(WithSameMarginals):
    """Rows that each have `distribution`, and are jointly Gaussian within a `group`.

    Their standardised residuals correlate as the `structure` and its `coefficients` say of their
    `time`s, times the product of any `shares`: those of the sds that are not independent errors.
    Group and time are parameters of a row, so selecting rows gives their marginal distribution.

    Unlike in other families, the members of a batch depend on each other. A row's log density is
    that given the earlier rows of its group, so only their sum stands by itself.
    """

    domains: ClassVar[dict[str, Support]] = {"coefficients": REAL_VECTORS}
    settings: ClassVar[tuple[str, ...]] = ("structure",)
    self_guarding = ("coefficients",)

    structure: CorrelationStructure
    coefficients: Tensor
    group: FloatArray
    time: FloatArray
    shares: Tensor | None

    @property
    def cells(self) -> Cells:
        """The group and time of each row."""
        return Cells(self.group.astype(int), self.time)

    @cached_property
    def whitening(self) -> Whitening:
        """The regression of each residual on earlier ones."""
        return Whitening(self.structure, self.cells, self.shares is not None)

    @cached_property
    def weights(self) -> Node:
        """The elements of the whitening matrix W."""
        shares = None if self.shares is None else self._per_row(self.shares)
        return self.whitening.weights(as_node(self.coefficients), shares)

    def check_values(
        self, name: str, values: ArrayLike, row_numbers: ArrayLike | None = None
    ) -> None:
        self.distribution.check_values(name, values, row_numbers)

    def log_density(self, x: Tensor) -> Tensor:
        gaussian = Gaussian.of(self.distribution)
        innovations = self._innovations(x)
        log_pivots = np.log(take(self.weights, self.whitening.diagonal))
        terms = self._unsorted(as_node(log_pivots - 0.5 * innovations * innovations))
        terms = terms - np.log(gaussian.sd) - LOG_ROOT_2PI
        terms = terms - np.log(x) if gaussian.is_logged else terms
        return terms.value if terms.op == "constant" else terms

    def given_others(self, x: Tensor) -> Distribution:
        """Each row's distribution given the values of all the others.

        With the precision Q = W'W, its residual has the mean z - (Q z) / diag Q and the variance
        1 / diag Q.
        """
        rows, columns, entries = self.whitening.nonzeros
        gaussian, elements = Gaussian.of(self.distribution), take(self.weights, entries)
        products = elements * take(self._innovations(x), rows)
        targets = self.whitening.sorting[columns]
        gradient = scatter([(products, targets)], self.time.shape)
        precision = scatter([(elements * elements, targets)], self.time.shape)
        return gaussian.given(gaussian.standardised(x) - gradient / precision, 1 / precision)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        """The rows are on the last axis."""
        shape = self.batch_shape if shape is None else shape
        known = np.asarray(self.coefficients)
        coefficients = np.broadcast_to(known, (*shape[:-1], 1, known.shape[-1]))
        whitening = Whitening(self.structure, self.cells, has_shares=False)
        residuals = whitening.draw(coefficients.reshape(-1, known.shape[-1]), rng).reshape(shape)
        shares = None if self.shares is None else np.asarray(self.shares)
        return Gaussian.of(self.distribution).values(with_own_errors(residuals, shares, rng))

    def _innovations(self, x: Tensor) -> Node:
        residuals = self._per_row(Gaussian.of(self.distribution).standardised(x))
        return self.whitening.times(self.weights, take(residuals, self.whitening.sorting))

    def _per_row(self, values: Tensor) -> Node:
        return broadcast_to(as_node(values), self.time.shape)

    def _unsorted(self, values: Node) -> Node:
        return take(values, np.argsort(self.whitening.sorting))

    def __repr__(self) -> str:
        return f"{self.distribution!r}, correlated by {self.structure}"
