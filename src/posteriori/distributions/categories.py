"""Families for categories, ordered or not, and for their shares."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posteriori.distributions.array_supports import (
    INCREASING,
    OPEN_SIMPLEX,
    SIMPLEX,
    Allocations,
    Vectors,
)
from posteriori.distributions.base import Distribution, expand, plain
from posteriori.distributions.numerics import log1mexp
from posteriori.distributions.ranges import component
from posteriori.distributions.supports import COUNTS, POSITIVE, REAL, Integers, Support
from posteriori.distributions.tails import rounded_up
from posteriori.errors import ModelError
from posteriori.graph import Node, Shape, is_symbolic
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


def pick(table: Any, k: Any) -> Any:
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


def _padded(table: Any, before: float, after: float) -> Any:
    edge = (*table.shape[:-1], 1)
    return np.concatenate([np.full(edge, before), table, np.full(edge, after)], axis=-1)


class _Categories(Distribution):
    """Outcomes 0, 1, ... with the probabilities `p`."""

    instead = _FROM_ZERO

    def quantile(self, q: Any) -> Any:
        passed = np.cumsum(self.p, axis=-1)[..., :-1] * (1 + 1e-12)
        if passed.ndim == 1:
            return np.searchsorted(passed, q) * 1.0
        return np.sum(passed < q[..., None], axis=-1) * 1.0

    @property
    def mean(self) -> Any:
        return np.sum(self.p * np.arange(self.p.shape[-1]), axis=-1)

    @property
    def variance(self) -> Any:
        distances = np.arange(self.p.shape[-1]) - np.expand_dims(self.mean, -1)
        return np.sum(self.p * distances**2, axis=-1)

    mode = property(lambda self: np.argmax(self.p, axis=-1) * 1.0)


class Categorical(_Categories):
    """One of the outcomes 0, 1, ..., with the probabilities along the last axis of p."""

    domains: ClassVar[dict[str, Support]] = {"p": SIMPLEX}

    def __init__(self, p: Any) -> None:
        super().__init__(p=p)

    @cached_property
    def support(self) -> Support:
        return Integers(0, self.p.shape[-1] - 1)

    def log_density(self, k: Any) -> Any:
        return np.log(pick(self.p, k)) if self.p.ndim > 1 else pick(np.log(self.p), k)


class OrderedLogistic(_Categories):
    """The number of cutpoints that lie below eta plus logistic noise.

    P(k) = expit(c[k] - eta) - expit(c[k-1] - eta)
         = expit(c[k] - eta) · expit(eta - c[k-1]) · (1 - exp(c[k-1] - c[k]))
    """

    domains: ClassVar[dict[str, Support]] = {"eta": REAL, "cutpoints": INCREASING}

    def __init__(self, eta: Any, cutpoints: Any) -> None:
        super().__init__(eta=eta, cutpoints=cutpoints)

    @cached_property
    def support(self) -> Support:
        return Integers(0, self.cutpoints.shape[-1])

    @cached_property
    def _edges(self) -> Any:
        return _padded(self.cutpoints, -np.inf, np.inf)

    @cached_property
    def p(self) -> Any:
        """The probability of each outcome, along the last axis."""
        eta, edges = np.expand_dims(self.eta, -1), self._edges
        return expit(edges[..., 1:] - eta) * expit(eta - edges[..., :-1]) * np.exp(self._log_gaps)

    @cached_property
    def _log_gaps(self) -> Any:
        return _padded(log1mexp(-np.diff(self.cutpoints, axis=-1)), 0.0, 0.0)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        u = rng.random(self.batch_shape if shape is None else shape)
        with np.errstate(divide="ignore"):
            latent = self.eta + np.log(u / (1 - u))
        return sum((latent > cut for cut in np.moveaxis(self.cutpoints, -1, 0)), np.float64(0))

    @property
    def mean(self) -> Any:
        cuts = (component(self.cutpoints, k) for k in range(self.cutpoints.shape[-1]))
        return sum(expit(self.eta - cut) for cut in cuts)

    def log_density(self, k: Any) -> Any:
        below, above = pick(self._edges, k), pick(self._edges, k + 1)
        return pick(self._log_gaps, k) - softplus(self.eta - above) - softplus(below - self.eta)

    def log_cdf(self, k: Any) -> Any:
        return -softplus(self.eta - pick(self._edges, k + 1))

    def log_sf(self, k: Any) -> Any:
        return -softplus(pick(self._edges, k + 1) - self.eta)


class Multinomial(Distribution):
    """How many of n independent trials end in each category.

    log p(k) = log n! + Σ (k log p - log k!)
    """

    domains: ClassVar[dict[str, Support]] = {"n": COUNTS, "p": SIMPLEX}
    instead = "give the right number of trials"

    def __init__(self, n: Any, p: Any) -> None:
        super().__init__(n=n, p=p)

    @cached_property
    def support(self) -> Support:
        return Allocations(self.n)

    event_shape = property(lambda self: self.p.shape[-1:])

    def log_density(self, k: Any) -> Any:
        return gammaln(self.n + 1) + np.sum(xlogy(k, self.p) - gammaln(k + 1), axis=-1)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        p = self.p / self.p.sum(-1, keepdims=True)
        return rng.multinomial(np.asarray(self.n).astype(np.int64), p, shape) * 1.0

    mean = property(lambda self: np.expand_dims(self.n, -1) * self.p)
    variance = property(lambda self: self.mean * (1 - self.p))

    @property
    def mode(self) -> Any:
        # The mode is at least the rounded-down mean; each further trial goes where it adds most.
        counts = np.floor(self.mean)
        while (missing := counts.sum(-1) < self.n).any():
            best = np.argmax(self.p / (counts + 1), axis=-1)
            counts += np.expand_dims(missing, -1) & (np.arange(counts.shape[-1]) == best[..., None])
        return counts


class DirichletMultinomial(Multinomial):
    """A Multinomial whose probabilities are drawn from Dirichlet(concentration)."""

    domains: ClassVar[dict[str, Support]] = {"n": COUNTS, "concentration": Vectors(POSITIVE)}

    def __init__(self, n: Any, concentration: Any) -> None:
        Distribution.__init__(self, n=n, concentration=concentration)

    @cached_property
    def _shares(self) -> "Dirichlet":
        return Dirichlet.unchecked(concentration=self.concentration)

    p = property(lambda self: self._shares.mean)

    def log_density(self, k: Any) -> Any:
        each = np.sum(log_rising(self.concentration, k) - gammaln(k + 1), axis=-1)
        return each + gammaln(self.n + 1) - log_rising(np.sum(self.concentration, axis=-1), self.n)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        p = self._shares.draw(rng, self.batch_shape if shape is None else shape)
        return Multinomial.unchecked(n=self.n, p=p).draw(rng, shape)

    @property
    def variance(self) -> Any:
        total = np.sum(self.concentration, axis=-1)
        return self.mean * (1 - self.p) * np.expand_dims((total + self.n) / (total + 1), -1)

    @property
    def mode(self) -> Any:
        raise ModelError("The mode of DirichletMultinomial has no formula. Use its mean or draws.")


class Dirichlet(Distribution):
    """Shares that sum to 1, with means proportional to `concentration`.

    log p(x) = Σ ((a - 1) log x - log Γ(a)) + log Γ(Σ a)
    """

    support = OPEN_SIMPLEX
    domains: ClassVar[dict[str, Support]] = {"concentration": Vectors(POSITIVE)}
    density_at_bounds = True
    instead = "use Multinomial if they come from counts"

    def __init__(self, concentration: Any) -> None:
        super().__init__(concentration=concentration)

    event_shape = property(lambda self: self.concentration.shape[-1:])

    def log_density(self, x: Any) -> Any:
        a = self.concentration
        constant = -rounded_up(-gammaln(np.sum(a, axis=-1))) - np.sum(gammaln(a), axis=-1)
        if not is_symbolic(a) and (a == 1).all():
            return expand(constant, x.shape[:-1])
        return constant + np.sum(xlogy(a - 1, x), axis=-1)

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        a = self.concentration
        size = (*(self.batch_shape if shape is None else shape), a.shape[-1])
        # Gamma(a) is Gamma(a + 1) · U^(1/a); in logarithms, small a cannot give 0/0.
        log_gammas = np.log(rng.standard_gamma(a + 1, size)) - rng.standard_exponential(size) / a
        return softmax(log_gammas)

    @property
    def mean(self) -> Any:
        return self.concentration / np.sum(self.concentration, axis=-1, keepdims=True)

    @property
    def variance(self) -> Any:
        total = np.sum(self.concentration, axis=-1, keepdims=True)
        return self.mean * (1 - self.mean) / (total + 1)

    @property
    def mode(self) -> Any:
        """The peak. A concentration below 1 puts its share at 0; a flat density gives the mean."""
        a = self.concentration
        excess = np.maximum(a - 1, 0)
        excess = np.where(excess.any(-1, keepdims=True), excess, a == a.max(-1, keepdims=True))
        return plain(excess / excess.sum(-1, keepdims=True))
