"""Simulating each family's outcome from its linear predictor, with NumPy and SciPy alone."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, ndtri

from posteriori.arrays import FloatArray

Draw = Callable[[FloatArray, np.random.Generator], FloatArray]

TRIALS = 20
SIGMA, DF, SHAPE, PRECISION, P_ZERO = 0.8, 5.0, 2.0, 12.0, 0.3
SKEW, P_ONE, QUANTILE = 3.0, 0.4, 0.8
# The upper cutpoint of an ordinal outcome lies this far above the lower.
CUTPOINT_GAP = 1.5


class Outcome(NamedTuple):
    """How to `draw` it, and the true values of its `further` parameters.

    It `saturates` if a predictor far out on one side still gives possible values, and that number
    is a slope towards that side. It has `units` that enter the predictor as a "factor", through
    their "log", or not at all. A family with `options` is fitted with those in place of its name.
    One `of_trials` counts successes.
    """

    draw: Draw
    further: Mapping[str, float] = {}
    saturates: float = 0
    units: str | None = None
    options: Mapping[str, str | float] = {}
    of_trials: bool = False


def _poisson(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    return rng.poisson(np.exp(eta)) * 1.0


def _gamma(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    return np.exp(eta) * rng.gamma(SHAPE, 1 / SHAPE, len(eta))


def _negative_binomial(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    return rng.poisson(_gamma(eta, rng)) * 1.0


def _lognormal(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    return rng.lognormal(eta, SIGMA)


def _beta(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    shares = rng.beta(PRECISION * expit(eta), PRECISION * expit(-eta))
    return shares.clip(1e-300, 1 - 1e-16)


def _ordinal(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    return np.digitize(eta + rng.logistic(size=len(eta)), [0, CUTPOINT_GAP]) * 1.0


def _with_noise(noise: Callable[[np.random.Generator, int], FloatArray]) -> Draw:
    return lambda eta, rng: np.digitize(eta + noise(rng, len(eta)), [0, CUTPOINT_GAP]) * 1.0


def _binomial(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    return rng.binomial(TRIALS, expit(eta)) * 1.0


def _skew_normal(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    standard = stats.skewnorm(SKEW)
    return eta + SIGMA * (standard.rvs(len(eta), rng) - standard.mean()) / standard.std()


def _at_bounds(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    bounds = 1.0 * (rng.random(len(eta)) < P_ONE)
    return np.where(rng.random(len(eta)) < P_ZERO, bounds, _beta(eta, rng))


def _categorical(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Class 1 follows the predictor, and classes 0 and 2 are equally likely."""
    log_odds = np.outer(eta, [0, 1, 0])
    return np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=1) * 1.0


def _with_zeros(draw: Draw) -> Draw:
    return lambda eta, rng: draw(eta, rng) * (rng.random(len(eta)) > P_ZERO)


def _above_zero(draw: Draw) -> Draw:
    def truncated(eta: FloatArray, rng: np.random.Generator) -> FloatArray:
        counts = draw(eta, rng)
        while (is_zero := counts == 0).any():
            counts[is_zero] = draw(eta[is_zero], rng)
        return counts

    return truncated


_SIGMA, _SHAPE, _ZEROS = {"sigma": SIGMA}, {"shape": SHAPE}, {"p_zero": P_ZERO}

OUTCOMES = {
    "gaussian": Outcome(lambda eta, rng: rng.normal(eta, SIGMA), _SIGMA, units="factor"),
    "student_t": Outcome(
        lambda eta, rng: eta + SIGMA * rng.standard_t(DF, len(eta)),
        _SIGMA | {"df": DF},
        units="factor",
    ),
    "lognormal": Outcome(_lognormal, _SIGMA, units="log"),
    "bernoulli": Outcome(lambda eta, rng: rng.binomial(1, expit(eta)) * 1.0, saturates=1),
    "binomial": Outcome(_binomial, saturates=1, of_trials=True),
    "beta_binomial": Outcome(
        lambda eta, rng: rng.binomial(TRIALS, _beta(eta, rng)) * 1.0,
        {"precision": PRECISION},
        of_trials=True,
    ),
    "zero_inflated_binomial": Outcome(_with_zeros(_binomial), _ZEROS, saturates=1, of_trials=True),
    "skew_normal": Outcome(_skew_normal, _SIGMA | {"alpha": SKEW}, units="factor"),
    "quantile": Outcome(
        lambda eta, rng: rng.normal(eta - SIGMA * ndtri(QUANTILE), SIGMA),
        units="factor",
        options={"quantile": QUANTILE},
    ),
    "geometric": Outcome(lambda eta, rng: rng.geometric(expit(-eta)) - 1.0, saturates=-1),
    "zero_inflated_beta": Outcome(_with_zeros(_beta), {"precision": PRECISION} | _ZEROS),
    "zero_one_inflated_beta": Outcome(
        _at_bounds, {"precision": PRECISION, "p_bound": P_ZERO, "p_one": P_ONE}
    ),
    "loglogistic": Outcome(
        lambda eta, rng: np.exp(rng.logistic(eta, 1 / SHAPE)), _SHAPE, units="log"
    ),
    "cox": Outcome(lambda eta, rng: (rng.exponential(np.exp(-eta))) ** (1 / SHAPE), units="log"),
    # Their noise is about 0.6 of the logistic's. Doses as steep would separate the categories.
    "ordinal_probit": Outcome(
        _with_noise(lambda rng, count: rng.normal(size=count)),
        saturates=0.6,
        options={"family": "ordinal", "link": "probit"},
    ),
    "ordinal_cloglog": Outcome(
        _with_noise(lambda rng, count: -rng.gumbel(size=count)),
        saturates=0.6,
        options={"family": "ordinal", "link": "cloglog"},
    ),
    "poisson": Outcome(_poisson, saturates=-1),
    "negative_binomial": Outcome(_negative_binomial, _SHAPE, saturates=-1),
    "zero_inflated_poisson": Outcome(_with_zeros(_poisson), _ZEROS, saturates=-1),
    "zero_inflated_negative_binomial": Outcome(
        _with_zeros(_negative_binomial), _SHAPE | _ZEROS, saturates=-1
    ),
    "hurdle_poisson": Outcome(_with_zeros(_above_zero(_poisson)), _ZEROS),
    "hurdle_negative_binomial": Outcome(
        _with_zeros(_above_zero(_negative_binomial)), _SHAPE | _ZEROS
    ),
    "hurdle_lognormal": Outcome(_with_zeros(_lognormal), _SIGMA | _ZEROS, units="log"),
    "hurdle_gamma": Outcome(_with_zeros(_gamma), _SHAPE | _ZEROS, units="log"),
    "gamma": Outcome(_gamma, _SHAPE, units="log"),
    "beta": Outcome(_beta, {"precision": PRECISION}),
    "weibull": Outcome(
        lambda eta, rng: np.exp(eta) * rng.weibull(SHAPE, len(eta)), _SHAPE, units="log"
    ),
    "exponential": Outcome(lambda eta, rng: rng.exponential(np.exp(eta)), units="log"),
    "ordinal": Outcome(_ordinal, saturates=1),
    "categorical": Outcome(_categorical, saturates=-1),
}
