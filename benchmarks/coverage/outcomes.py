"""Simulating each family's outcome from its linear predictor, with NumPy alone."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from posteriori.arrays import FloatArray

Draw = Callable[[FloatArray, np.random.Generator], FloatArray]

TRIALS = 20
SIGMA, DF, SHAPE, PRECISION, P_ZERO = 0.8, 5.0, 2.0, 12.0, 0.3
# The upper cutpoint of an ordinal outcome lies this far above the lower.
CUTPOINT_GAP = 1.5


class Outcome(NamedTuple):
    """How to `draw` it, and the true values of its `further` parameters.

    It `saturates` if a predictor far out on that side (1 or -1) still gives possible values. It
    has `units` that enter the predictor as a "factor", through their "log", or not at all.
    """

    draw: Draw
    further: Mapping[str, float] = {}
    saturates: int = 0
    units: str | None = None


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
    "binomial": Outcome(lambda eta, rng: rng.binomial(TRIALS, expit(eta)) * 1.0, saturates=1),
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
