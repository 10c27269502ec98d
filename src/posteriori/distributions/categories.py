"""Families for categories, ordered or not, and for their shares."""

from functools import cached_property, reduce
from typing import ClassVar

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions.array_supports import (
    INCREASING,
    OPEN_SIMPLEX,
    SIMPLEX,
    Allocations,
    Vectors,
)
from posteriori.distributions.base import Distribution
from posteriori.distributions.broadcasting import expand, plain
from posteriori.distributions.guards import guarded, guarded_quantile
from posteriori.distributions.numerics.fallbacks import log1mexp
from posteriori.distributions.numerics.tails import rounded_up
from posteriori.distributions.ranges import component
from posteriori.distributions.supports import COUNTS, POSITIVE, REAL, Integers, Support
from posteriori.errors import ModelError
from posteriori.graph import Node, OperandLike, Shape, Tensor
from posteriori.graph.special import (
    as_operand,
    expit,
    gammaln,
    log_rising,
    softmax,
    softplus,
    xlogy,
)
from posteriori.graph.structure import positions_of, take

_FROM_ZERO = "subtract 1 if the categories count from 1"


def pick(table: Tensor, k: Tensor | IntArray) -> Tensor:
    """For each k, that element along the table's last axis."""
    size = table.shape[-1]
    if type(k) is Node:
        picked = component(table, 0)
        for option in range(1, size):
            picked = np.where(as_operand(k) == option, component(table, option), picked)
        return expand(picked, k.shape)
    places = positions_of(table.shape[:-1]) * size + np.clip(np.nan_to_num(k), 0, size - 1)
    places = np.asarray(places).astype(int)
    return take(table, places) if type(table) is Node else table.take(places)


def padded(table: Tensor, before: float, after: float) -> Tensor:
    """The table with one more element at each end of its last axis."""
    edge = (*table.shape[:-1], 1)
    return np.concatenate([np.full(edge, before), table, np.full(edge, after)], axis=-1)


class Categories(Distribution):
    """Outcomes 0, 1, ... with the probabilities `p`."""

    instead = _FROM_ZERO

    @guarded_quantile
    def quantile(self, q: FloatArray) -> Tensor:
        passed = np.cumsum(self.p, axis=-1)[..., :-1] * (1 + 1e-12)
        if passed.ndim == 1:
            return np.searchsorted(passed, q) * 1.0
        return np.sum(passed < q[..., None], axis=-1) * 1.0

    @property
    def mean(self) -> Tensor:
        return np.sum(self.p * np.arange(self.p.shape[-1]), axis=-1)

    @property
    def variance(self) -> Tensor:
        distances = np.arange(self.p.shape[-1]) - np.expand_dims(self.mean, -1)
        return np.sum(self.p * distances**2, axis=-1)

    @property
    def mode(self) -> Tensor:
        return np.argmax(self.p, axis=-1) * 1.0


class Categorical(Categories):
    """One of the outcomes 0, 1, ..., with the probabilities along the last axis of p."""

    domains: ClassVar[dict[str, Support]] = {"p": SIMPLEX}

    p: Tensor

    def __init__(self, p: OperandLike) -> None:
        super().__init__(p=p)

    @cached_property
    def support(self) -> Support:
        return Integers(0, self.p.shape[-1] - 1)

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        return np.log(pick(self.p, k)) if self.p.ndim > 1 else pick(np.log(self.p), k)


class Cumulative(Categories):
    """The number of cutpoints that lie below eta plus noise."""

    domains: ClassVar[dict[str, Support]] = {"eta": REAL, "cutpoints": INCREASING}

    eta: Tensor
    cutpoints: Tensor

    def __init__(self, eta: OperandLike, cutpoints: OperandLike) -> None:
        super().__init__(eta=eta, cutpoints=cutpoints)

    def _above(self, cut: Tensor) -> Tensor:
        """P(eta + noise > cut)."""
        raise NotImplementedError

    @cached_property
    def support(self) -> Support:
        return Integers(0, self.cutpoints.shape[-1])

    @property
    def mean(self) -> Tensor:
        cuts = (component(self.cutpoints, k) for k in range(self.cutpoints.shape[-1]))
        return reduce(np.add, map(self._above, cuts))


class OrderedLogistic(Cumulative):
    """The number of cutpoints that lie below eta plus logistic noise.

    P(k) = expit(c[k] - eta) - expit(c[k-1] - eta)
         = expit(c[k] - eta) · expit(eta - c[k-1]) · (1 - exp(c[k-1] - c[k]))
    """

    def _above(self, cut: Tensor) -> Tensor:
        return expit(self.eta - cut)

    @cached_property
    def _edges(self) -> Tensor:
        return padded(self.cutpoints, -np.inf, np.inf)

    @cached_property
    def p(self) -> Tensor:
        """The probability of each outcome, along the last axis."""
        eta, edges = np.expand_dims(self.eta, -1), self._edges
        return expit(edges[..., 1:] - eta) * expit(eta - edges[..., :-1]) * np.exp(self._log_gaps)

    @cached_property
    def _log_gaps(self) -> Tensor:
        return padded(log1mexp(-np.diff(self.cutpoints, axis=-1)), 0.0, 0.0)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        u = rng.random(self.batch_shape if shape is None else shape)
        with np.errstate(divide="ignore"):
            latent = self.eta + np.log(u / (1 - u))
        cuts = np.moveaxis(np.asarray(self.cutpoints), -1, 0)
        return sum((np.greater(latent, cut) for cut in cuts), np.zeros(()))[()]

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        below, above = pick(self._edges, k), pick(self._edges, k + 1)
        return pick(self._log_gaps, k) - softplus(self.eta - above) - softplus(below - self.eta)

    @guarded
    def log_cdf(self, k: Tensor) -> Tensor:
        return -softplus(self.eta - pick(self._edges, k + 1))

    @guarded
    def log_sf(self, k: Tensor) -> Tensor:
        return -softplus(pick(self._edges, k + 1) - self.eta)


class Multinomial(Distribution):
    """How many of n independent trials end in each category.

    log p(k) = log n! + Σ (k log p - log k!)
    """

    domains: ClassVar[dict[str, Support]] = {"n": COUNTS, "p": SIMPLEX}
    instead = "give the right number of trials"

    n: Tensor

    def __init__(self, n: OperandLike, p: OperandLike) -> None:
        super().__init__(n=n, p=p)

    @cached_property
    def support(self) -> Support:
        return Allocations(self.n)

    @property
    def event_shape(self) -> Shape:
        return self.p.shape[-1:]

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        return gammaln(self.n + 1) + np.sum(xlogy(k, self.p) - gammaln(k + 1), axis=-1)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        p = self.p / self.p.sum(-1, keepdims=True)
        return rng.multinomial(np.asarray(self.n).astype(np.int64), p, shape) * 1.0

    @property
    def mean(self) -> Tensor:
        return np.expand_dims(self.n, -1) * self.p

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.p)

    @property
    def mode(self) -> Tensor:
        # The mode is at least the rounded-down mean; each further trial goes where it adds most.
        counts = np.floor(self.mean)
        while (missing := counts.sum(-1) < self.n).any():
            best = np.argmax(self.p / (counts + 1), axis=-1)
            counts += np.expand_dims(missing, -1) & (np.arange(counts.shape[-1]) == best[..., None])
        return counts


class DirichletMultinomial(Multinomial):
    """A Multinomial whose probabilities are drawn from Dirichlet(concentration)."""

    domains: ClassVar[dict[str, Support]] = {"n": COUNTS, "concentration": Vectors(POSITIVE)}

    concentration: Tensor

    def __init__(self, n: OperandLike, concentration: OperandLike) -> None:
        Distribution.__init__(self, n=n, concentration=concentration)

    @cached_property
    def _shares(self) -> "Dirichlet":
        return Dirichlet.unchecked(concentration=self.concentration)

    @property
    def p(self) -> Tensor:
        return self._shares.mean

    @guarded
    def log_density(self, k: Tensor) -> Tensor:
        by_category = np.sum(log_rising(self.concentration, k) - gammaln(k + 1), axis=-1)
        return (
            by_category
            + gammaln(self.n + 1)
            - log_rising(np.sum(self.concentration, axis=-1), self.n)
        )

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        p = self._shares.draw(rng, self.batch_shape if shape is None else shape)
        return Multinomial.unchecked(n=self.n, p=p).draw(rng, shape)

    @property
    def variance(self) -> Tensor:
        total = np.sum(self.concentration, axis=-1)
        return self.mean * (1 - self.p) * np.expand_dims((total + self.n) / (total + 1), -1)

    @property
    def mode(self) -> Tensor:
        raise ModelError("The mode of DirichletMultinomial has no formula. Use its mean or draws.")


class Dirichlet(Distribution):
    """Shares that sum to 1, with means proportional to `concentration`.

    log p(x) = Σ ((a - 1) log x - log Γ(a)) + log Γ(Σ a)
    """

    support = OPEN_SIMPLEX
    domains: ClassVar[dict[str, Support]] = {"concentration": Vectors(POSITIVE)}
    density_at_bounds = True
    instead = "use Multinomial if they come from counts"

    concentration: Tensor

    def __init__(self, concentration: OperandLike) -> None:
        super().__init__(concentration=concentration)

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    @guarded
    def log_density(self, x: Tensor) -> Tensor:
        a = self.concentration
        constant = -rounded_up(-gammaln(np.sum(a, axis=-1))) - np.sum(gammaln(a), axis=-1)
        if type(a) is not Node and (a == 1).all():
            return expand(constant, x.shape[:-1])
        return constant + np.sum(xlogy(a - 1, x), axis=-1)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        a = self.concentration
        size = (*(self.batch_shape if shape is None else shape), a.shape[-1])
        # Gamma(a) is Gamma(a + 1) · U^(1/a); in logarithms, small a cannot give 0/0.
        log_gammas = np.log(rng.standard_gamma(a + 1, size)) - rng.standard_exponential(size) / a
        return softmax(log_gammas)

    @property
    def mean(self) -> Tensor:
        return self.concentration / np.sum(self.concentration, axis=-1, keepdims=True)

    @property
    def variance(self) -> Tensor:
        total = np.sum(self.concentration, axis=-1, keepdims=True)
        return self.mean * (1 - self.mean) / (total + 1)

    @property
    def mode(self) -> Tensor:
        """The peak. A concentration below 1 puts its share at 0; a flat density gives the mean."""
        a = self.concentration
        excess = np.maximum(a - 1, 0)
        excess = np.where(excess.any(-1, keepdims=True), excess, a == a.max(-1, keepdims=True))
        return plain(excess / excess.sum(-1, keepdims=True))
