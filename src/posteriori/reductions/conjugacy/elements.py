"""Probabilities, rates and shares, where each row of the data bears on one of them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from posteriori import conjugate
from posteriori.distributions import (
    Bernoulli,
    Beta,
    BetaBinomial,
    Binomial,
    Categorical,
    Censored,
    Dirichlet,
    Distribution,
    Exponential,
    Gamma,
    HalfFlat,
    InverseGamma,
    LogFlat,
    Lomax,
    Multinomial,
    NegativeBinomial,
    Poisson,
    Uniform,
)
from posteriori.graph import Node, Shape
from posteriori.graph.special import gammaln, xlogy
from posteriori.model import Observation, Unknown
from posteriori.reductions.conjugacy.block import (
    Block,
    Layout,
    Mismatch,
    carry,
    known,
    moved,
    require,
    total,
    weights_of,
    with_data_of,
)
from posteriori.reductions.conjugacy.derived import distribution_of
from posteriori.reductions.conjugacy.powers import Power, close, read_power


def gamma_prior(unknown: Unknown, power: float) -> np.ndarray:
    """For each element x, the shape and the rate of x^power, if that has a gamma prior."""
    prior: Any = unknown.prior
    kind = type(prior)
    if kind in (Gamma, Exponential) and close(power, 1):
        pair = (prior.shape if kind is Gamma else 1.0, prior.rate)
    elif kind is InverseGamma and close(power, -1):
        pair = (prior.shape, prior.scale)
    else:
        require(kind in (LogFlat, HalfFlat) and power != 0)
        pair = (0.0 if kind is LogFlat else 1 / power, 0.0)
    return np.stack([known(each, unknown.symbol.shape) for each in pair], axis=1)


class _Elements(Block):
    """A vector of beliefs, each about `width` elements of the unknowns."""

    width = 1

    def __init__(self, unknowns: Sequence[Unknown], earlier: Any = None) -> None:
        super().__init__(unknowns)
        self.layout = Layout.of(unknowns)
        self.priors = np.concatenate([self._prior_of(each) for each in unknowns])
        if earlier is not None:
            pairs = zip(earlier.layout.starts, self.layout.starts.items(), strict=True)
            places = np.concatenate([start + moved(old, new) for old, (new, start) in pairs])
            places = places[:: self.width] // self.width
            carry(self.priors, places, earlier.priors)
        require((self.priors >= 0) & (self.priors < np.inf))
        self.belief = self._start()
        if earlier is not None:
            self.belief = with_data_of(earlier.belief, places, self.belief)
            self.constant = earlier.constant

    def _prior_of(self, unknown: Unknown) -> np.ndarray:
        """A row of parameters for each belief."""
        raise NotImplementedError

    def _start(self) -> conjugate.Belief:
        raise NotImplementedError

    def _read(self, expression: Any, shape: Shape) -> Power:
        return read_power(expression, self.layout.starts, shape)

    def draw(self, rng: np.random.Generator, count: int) -> dict[Node, np.ndarray]:
        return self.layout.split(self.belief.draw(rng, count).reshape(count, -1))

    def mode(self) -> dict[Node, np.ndarray]:
        each = self.belief.marginal()
        bounded = (each.a >= 1) & (each.b >= 1)
        return self.layout.split(np.where(bounded, self.belief.map, np.nan).ravel())

    def marginal(self, expression: Node) -> Distribution:
        elements = self.belief.marginal().map(np.ravel)
        return distribution_of(self._read(expression, expression.shape), elements, expression.shape)


class Proportions(_Elements):
    """Beta priors, and successes in trials."""

    title = "Beta-Binomial"

    def _prior_of(self, unknown: Unknown) -> np.ndarray:
        prior: Any = unknown.prior
        shape = unknown.symbol.shape
        if type(prior) is Uniform:
            require((known(prior.low, shape) == 0) & (known(prior.high, shape) == 1))
            return np.ones((unknown.symbol.size, 2))
        require(type(prior) is Beta)
        return np.stack([known(prior.a, shape), known(prior.b, shape)], axis=1)

    def _start(self) -> conjugate.Belief:
        return conjugate.BetaBinomial(*self.priors.T)

    def _trials(self, observed: Observation) -> tuple[np.ndarray, Power, np.ndarray]:
        """Each row's trials and probability, and whether that is 1 - x."""
        given: Any = observed.distribution
        require(type(given) in (Bernoulli, Binomial))
        shape = observed.values.shape
        p = self._read(given.p, shape)
        flip = p.factor < 0
        require(close(p.power, 1) & close(np.abs(p.factor), 1) & close(p.shift, 1.0 * flip))
        return known(given.n if type(given) is Binomial else 1.0, shape), p, flip

    def observe(self, observed: Observation) -> Self:
        (n, p, flip), k = self._trials(observed), observed.values.ravel()
        k = np.where(flip, n - k, k)
        return self.changed(
            belief=self.belief.update(k, n, weights=weights_of(observed), at=p.place)
        )

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        (n, p, _), shape = self._trials(observed), observed.values.shape
        if not noise:
            p = p._replace(shift=n * p.shift, factor=n * p.factor)
        each = distribution_of(p, self.belief.marginal(), shape)
        if not noise:
            return each
        if type(observed.distribution) is Bernoulli:
            return Bernoulli(each.mean)
        return BetaBinomial(n.reshape(shape), each.a, each.b)


class Rates(_Elements):
    """Gamma priors on rates, and counts or waiting times."""

    title = "Gamma-Poisson"
    # The rate is each unknown to this power.
    power = 1.0

    def _prior_of(self, unknown: Unknown) -> np.ndarray:
        return gamma_prior(unknown, self.power)

    def _start(self) -> conjugate.Belief:
        return conjugate.GammaPoisson(self.priors[:, 0], rate=self.priors[:, 1])

    def _rate(self, given: Any, shape: Shape) -> Power:
        require(type(given) in (Poisson, Exponential, Gamma))
        rate = self._read(given.rate, shape)
        require(rate.is_multiple(self.power))
        return rate

    def observe(self, observed: Observation) -> Self:
        given: Any = observed.distribution
        shape, y, weights = observed.values.shape, observed.values.ravel(), weights_of(observed)
        ended: Any = 1.0
        if type(given) is Censored:
            inner, ended = _uncensored(given, shape)
            require(type(given := inner) is Exponential)
        rate = self._rate(given, shape)
        if type(given) is Poisson:
            require((rate.factor > 0) | (y == 0))
            belief = self.belief.update(y, rate.factor, weights=weights, at=rate.place)
            return self.changed(belief=belief)
        # A gamma amount counts as `k` waits that add up to it.
        k = known(given.shape if type(given) is Gamma else 1.0, shape)
        require((rate.factor > 0) & (k > 0))
        waits = conjugate.GammaExponential.from_state(self.belief.state).update(
            rate.factor * y / k,
            censored=1 - ended,
            weights=k if weights is None else k * weights,
            at=rate.place,
        )
        rest = ended * (k * np.log(rate.factor) + xlogy(k - 1, y) - gammaln(k))
        return self.changed(
            belief=self.belief.from_state(waits.state),
            constant=self.constant + total(rest, weights),
            title="Gamma-Exponential",
        )

    def draw(self, rng: np.random.Generator, count: int) -> dict[Node, np.ndarray]:
        return {node: x**self.power for node, x in super().draw(rng, count).items()}

    def mode(self) -> dict[Node, np.ndarray]:
        rise = self.belief.shape - self.power
        return self.layout.split(np.where(rise < 0, np.nan, rise / self.belief.rate) ** self.power)

    def marginal(self, expression: Node) -> Distribution:
        form = self._read(expression, expression.shape)
        form = form._replace(power=form.power * self.power)
        return distribution_of(form, self.belief.marginal(), expression.shape)

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        given, shape = observed.distribution, observed.values.shape
        rate = self._rate(given, shape)._replace(power=np.ones(observed.values.size))
        each = distribution_of(rate, self.belief.marginal(), shape)
        if type(given) is Poisson:
            return NegativeBinomial(mean=each.mean, shape=each.shape) if noise else each
        if noise:
            require(type(given) is Exponential)
            return Lomax(each.shape, scale=each.rate)
        k = known(given.shape if type(given) is Gamma else 1.0, shape).reshape(shape)
        return InverseGamma(each.shape, scale=k * each.rate)


class Scales(Rates):
    """The same, where the unknowns are the reciprocals of the rates."""

    power = -1.0


def _uncensored(given: Any, shape: Shape) -> tuple[Distribution, np.ndarray]:
    """The distribution inside, and 1 for each wait that ended."""
    flags = {k: x for k, x in given.parameters.items() if not isinstance(x, Distribution | None)}
    if "right" not in flags or any(
        np.any(known(x, shape)) for k, x in flags.items() if k != "right"
    ):
        raise Mismatch
    return given.distribution, 1 - known(flags["right"], shape)


class Shares(_Elements):
    """Dirichlet priors, and categories or their counts."""

    title = "Dirichlet-Categorical"

    def __init__(self, unknowns: Sequence[Unknown], earlier: Any = None) -> None:
        require(all(type(each.prior) is Dirichlet for each in unknowns))
        self.width = unknowns[0].symbol.shape[-1]
        require(self.width > 1 and all(each.symbol.shape[-1] == self.width for each in unknowns))
        super().__init__(unknowns, earlier)

    def _prior_of(self, unknown: Unknown) -> np.ndarray:
        return known(unknown.prior.concentration, unknown.symbol.shape).reshape(-1, self.width)

    def _start(self) -> conjugate.Belief:
        return conjugate.DirichletCategorical(self.priors)

    def _owners(self, observed: Observation) -> np.ndarray:
        """Which belief each row's probabilities are, whole and in order."""
        given: Any = observed.distribution
        require(type(given) in (Categorical, Multinomial) and given.p.shape[-1] == self.width)
        p = self._read(given.p, given.p.shape)
        require(p.is_multiple(1) & close(p.factor, 1))
        places = p.place.reshape(given.p.shape)
        owners = places[..., :1] // self.width
        require(places == owners * self.width + np.arange(self.width))
        return known(owners[..., 0], observed.batch_shape)

    def observe(self, observed: Observation) -> Self:
        at, weights, values = self._owners(observed), weights_of(observed), observed.values
        if type(observed.distribution) is Categorical:
            return self.changed(belief=self.belief.update(values.ravel(), weights=weights, at=at))
        known(observed.distribution.n, observed.batch_shape)
        counts = values.reshape(-1, self.width)
        return self.changed(belief=self.belief.update_counts(counts, weights=weights, at=at))

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        given: Any = observed.distribution
        at = self._owners(observed).reshape(observed.batch_shape)
        if type(given) is Categorical:
            require(noise)
            return Categorical(self.belief.mean[at])
        if not noise:
            return self.marginal(np.expand_dims(given.n, -1) * given.p * np.ones((*at.shape, 1)))
        each = self.belief.marginal()
        return BetaBinomial(np.expand_dims(given.n, -1), each.a[at], each.b[at])
