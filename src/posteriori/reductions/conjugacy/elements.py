"""Probabilities, rates and shares, where each row of the data bears on one of them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from posteriori import conjugate
from posteriori.arrays import FloatArray, IntArray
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
from posteriori.graph import Node, Operand, Shape
from posteriori.graph.special import gammaln, xlogy
from posteriori.model import Observation, Unknown
from posteriori.reductions.conjugacy.block import (
    BeliefBlock,
    BeliefT,
    known,
    require,
    weighted_sum,
    weights_of,
)
from posteriori.reductions.conjugacy.derived import distribution_of
from posteriori.reductions.conjugacy.powers import Power, close, read_power
from posteriori.reductions.conjugacy.relabelling import carry_priors, new_places, with_data_of
from posteriori.reductions.reduction import Values


def gamma_prior(unknown: Unknown, power: float) -> FloatArray:
    """For each element x, a row with the shape and the rate of x^power, if that is gamma."""
    prior, family = unknown.prior, type(unknown.prior)
    if family in (Gamma, Exponential) and close(power, 1):
        shape, rate = (prior.shape if family is Gamma else 1.0), prior.rate
    elif family is InverseGamma and close(power, -1):
        shape, rate = prior.shape, prior.scale
    else:
        # If x is flat, then y = x^power has the density y^(1/power - 1); if log x is, 1/y.
        require(family in (LogFlat, HalfFlat) and power != 0)
        shape, rate = (0.0 if family is LogFlat else 1 / power), 0.0
    return np.stack([known(shape, unknown.symbol.shape), known(rate, unknown.symbol.shape)], axis=1)


class _Elements(BeliefBlock[BeliefT]):
    """A vector of beliefs, each about `width` elements of the unknowns.

    The unknowns' elements are laid end to end, and `starts` says where each unknown's begin.
    """

    width = 1

    def __init__(self, unknowns: Sequence[Unknown], earlier: Self | None = None) -> None:
        super().__init__(unknowns)
        self.starts: dict[Node, int] = {}
        size = 0
        for unknown in unknowns:
            self.starts[unknown.symbol] = size
            size += unknown.symbol.size
        self.priors: FloatArray = np.concatenate([self._prior_of(unknown) for unknown in unknowns])
        if earlier is not None:
            places = self._places_of(earlier)
            carry_priors(self.priors, places, earlier.priors)
        require((self.priors >= 0) & (self.priors < np.inf))
        self.belief = self._prior_belief()
        if earlier is not None:
            self.belief = with_data_of(earlier.belief, places, self.belief)
            self.constant = earlier.constant

    @abstractmethod
    def _prior_of(self, unknown: Unknown) -> FloatArray:
        """A row of parameters for each belief."""

    @abstractmethod
    def _prior_belief(self) -> BeliefT:
        """The beliefs that the rows of `priors` state."""

    def draw(self, rng: np.random.Generator, count: int) -> Values:
        return self._by_unknown(self.belief.draw(rng, count).reshape(count, -1))

    def mode(self) -> Values:
        betas = self.belief.marginal()
        is_bounded = (betas.a >= 1) & (betas.b >= 1)
        return self._by_unknown(np.where(is_bounded, self.belief.map, np.nan).ravel())

    def marginal(self, expression: Node) -> Distribution:
        elements = self.belief.marginal().map(np.ravel)
        return distribution_of(self._read(expression, expression.shape), elements, expression.shape)

    def _read(self, expression: Operand, shape: Shape) -> Power:
        return read_power(expression, self.starts, shape)

    def _by_unknown(self, elements: FloatArray) -> Values:
        """Each unknown's part of the last axis."""
        return {
            node: elements[..., start : start + node.size].reshape(elements.shape[:-1] + node.shape)
            for node, start in self.starts.items()
        }

    def _places_of(self, earlier: Self) -> IntArray:
        """Where the earlier block's beliefs stand among these."""
        pairs = zip(earlier.starts, self.starts, strict=True)
        elements = np.concatenate([self.starts[new] + new_places(old, new) for old, new in pairs])
        return elements[:: self.width] // self.width


class Proportions(_Elements[conjugate.BetaBinomial]):
    """Beta priors, and successes in trials."""

    title = "Beta-Binomial"

    def _prior_of(self, unknown: Unknown) -> FloatArray:
        prior, shape = unknown.prior, unknown.symbol.shape
        if type(prior) is Uniform:
            require((known(prior.low, shape) == 0) & (known(prior.high, shape) == 1))
            return np.ones((unknown.symbol.size, 2))
        require(type(prior) is Beta)
        return np.stack([known(prior.a, shape), known(prior.b, shape)], axis=1)

    def _prior_belief(self) -> conjugate.BetaBinomial:
        return conjugate.BetaBinomial(*self.priors.T)

    def observe(self, observed: Observation) -> Self:
        trials, p = self._trials_and_probability(observed)
        successes = observed.values.ravel()
        is_complement = p.factor < 0
        for_x = np.where(is_complement, trials - successes, successes)
        belief = self.belief.update(for_x, trials, weights=weights_of(observed), at=p.place)
        return self.changed(belief=belief)

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        trials, p = self._trials_and_probability(observed)
        betas, shape = self.belief.marginal(), observed.values.shape
        if not noise:
            expected = p._replace(shift=trials * p.shift, factor=trials * p.factor)
            return distribution_of(expected, betas, shape)
        probability = distribution_of(p, betas, shape)
        if type(observed.distribution) is Bernoulli:
            return Bernoulli(probability.mean)
        return BetaBinomial(trials.reshape(shape), probability.a, probability.b)

    def _trials_and_probability(self, observed: Observation) -> tuple[FloatArray, Power]:
        """Each row's probability must be x or 1 - x, for an element x."""
        likelihood, shape = observed.distribution, observed.values.shape
        require(type(likelihood) in (Bernoulli, Binomial))
        p = self._read(likelihood.p, shape)
        is_x = close(p.factor, 1) & (p.shift == 0)
        is_complement = close(p.factor, -1) & close(p.shift, 1)
        require(close(p.power, 1) & (is_x | is_complement))
        return known(likelihood.n if type(likelihood) is Binomial else 1.0, shape), p


class Rates(_Elements[conjugate.GammaPoisson]):
    """Gamma priors on rates, and counts or waiting times."""

    title = "Gamma-Poisson"
    # The rate is each unknown to this power.
    power = 1.0

    def _prior_of(self, unknown: Unknown) -> FloatArray:
        return gamma_prior(unknown, self.power)

    def _prior_belief(self) -> conjugate.GammaPoisson:
        return conjugate.GammaPoisson(self.priors[:, 0], rate=self.priors[:, 1])

    def observe(self, observed: Observation) -> Self:
        if type(observed.distribution) is not Poisson:
            return self._observe_waits(observed)
        counts = observed.values.ravel()
        rate = self._rate(observed.distribution, observed.values.shape)
        exposure = rate.factor
        require((exposure > 0) | (counts == 0))
        belief = self.belief.update(counts, exposure, weights=weights_of(observed), at=rate.place)
        return self.changed(belief=belief)

    def _observe_waits(self, observed: Observation) -> Self:
        """A gamma amount of shape k counts as k exponential waits that add up to it."""
        shape, y, weights = observed.values.shape, observed.values.ravel(), weights_of(observed)
        likelihood, censored = _without_censoring(observed.distribution, shape)
        rate = self._rate(likelihood, shape)
        k = _gamma_shape(likelihood, shape)
        require((rate.factor > 0) & (k > 0))
        waits = conjugate.GammaExponential.from_state(self.belief.state).update(
            rate.factor * y / k,
            censored=censored,
            weights=k if weights is None else k * weights,
            at=rate.place,
        )
        log_constants = (1 - censored) * (k * np.log(rate.factor) + xlogy(k - 1, y) - gammaln(k))
        return self.changed(
            belief=self.belief.from_state(waits.state),
            constant=self.constant + weighted_sum(log_constants, weights),
            title="Gamma-Exponential",
        )

    def draw(self, rng: np.random.Generator, count: int) -> Values:
        return {node: rates**self.power for node, rates in super().draw(rng, count).items()}

    def mode(self) -> Values:
        # The unknown's density is r^exponent exp(-rate r), in its rate r.
        exponent = self.belief.shape - self.power
        rates = np.where(exponent < 0, np.nan, exponent / self.belief.rate)
        return self._by_unknown(rates**self.power)

    def marginal(self, expression: Node) -> Distribution:
        form = self._read(expression, expression.shape)
        of_rate = form._replace(power=form.power * self.power)
        return distribution_of(of_rate, self.belief.marginal(), expression.shape)

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        likelihood, shape = observed.distribution, observed.values.shape
        of_rate = self._rate(likelihood, shape)._replace(power=np.ones(observed.values.size))
        rate = distribution_of(of_rate, self.belief.marginal(), shape)
        if type(likelihood) is Poisson:
            return NegativeBinomial(mean=rate.mean, shape=rate.shape) if noise else rate
        if noise:
            require(type(likelihood) is Exponential)
            return Lomax(rate.shape, scale=rate.rate)
        k = _gamma_shape(likelihood, shape).reshape(shape)
        return InverseGamma(rate.shape, scale=k * rate.rate)

    def _rate(self, likelihood: Distribution, shape: Shape) -> Power:
        require(type(likelihood) in (Poisson, Exponential, Gamma))
        rate = self._read(likelihood.rate, shape)
        require(rate.is_multiple(self.power))
        return rate


class Scales(Rates):
    """The same, where the unknowns are the reciprocals of the rates."""

    power = -1.0


def _gamma_shape(likelihood: Distribution, shape: Shape) -> FloatArray:
    return known(likelihood.shape if type(likelihood) is Gamma else 1.0, shape)


def _without_censoring(
    likelihood: Distribution, shape: Shape
) -> tuple[Distribution, FloatArray | float]:
    """The distribution inside, and 1 for each censored row. Only waits cut off on the right fit."""
    if type(likelihood) is not Censored:
        return likelihood, 0.0
    flags = {
        side: flag
        for side, flag in likelihood.parameters.items()
        if not isinstance(flag, Distribution | None)
    }
    require("right" in flags and type(likelihood.distribution) is Exponential)
    right = known(flags.pop("right"), shape)
    require(not any(known(flag, shape).any() for flag in flags.values()))
    return likelihood.distribution, right


class Shares(_Elements[conjugate.DirichletCategorical]):
    """Dirichlet priors, and categories or their counts."""

    title = "Dirichlet-Categorical"

    def __init__(self, unknowns: Sequence[Unknown], earlier: Self | None = None) -> None:
        require(all(type(unknown.prior) is Dirichlet for unknown in unknowns))
        self.width = unknowns[0].symbol.shape[-1]
        require(self.width > 1)
        require(all(unknown.symbol.shape[-1] == self.width for unknown in unknowns))
        super().__init__(unknowns, earlier)

    def _prior_of(self, unknown: Unknown) -> FloatArray:
        return known(unknown.prior.concentration, unknown.symbol.shape).reshape(-1, self.width)

    def _prior_belief(self) -> conjugate.DirichletCategorical:
        return conjugate.DirichletCategorical(self.priors)

    def observe(self, observed: Observation) -> Self:
        at, weights = self._belief_of_rows(observed), weights_of(observed)
        if type(observed.distribution) is Categorical:
            categories = observed.values.ravel()
            return self.changed(belief=self.belief.update(categories, weights=weights, at=at))
        known(observed.distribution.n, observed.batch_shape)  # the totals must not be unknowns
        counts = observed.values.reshape(-1, self.width)
        return self.changed(belief=self.belief.update_counts(counts, weights=weights, at=at))

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        likelihood = observed.distribution
        at = self._belief_of_rows(observed).reshape(observed.batch_shape)
        if type(likelihood) is Categorical:
            require(noise)
            return Categorical(self.belief.mean[at])
        totals = np.expand_dims(likelihood.n, -1)
        if not noise:
            return self.marginal(totals * likelihood.p * np.ones((*at.shape, 1)))
        betas = self.belief.marginal()
        return BetaBinomial(totals, betas.a[at], betas.b[at])

    def _belief_of_rows(self, observed: Observation) -> IntArray:
        """Which belief each row's probabilities are, whole and in order."""
        likelihood = observed.distribution
        require(type(likelihood) in (Categorical, Multinomial))
        shape = likelihood.p.shape
        require(shape[-1] == self.width)
        p = self._read(likelihood.p, shape)
        require(p.is_multiple(1) & close(p.factor, 1))
        places = p.place.reshape(shape)
        beliefs = places[..., :1] // self.width
        require(places == beliefs * self.width + np.arange(self.width))
        return np.broadcast_to(beliefs[..., 0], observed.batch_shape).ravel()
