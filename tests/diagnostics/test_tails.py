"""Both error rates of the verdict on tails, on draws whose moments are known."""

import numpy as np
import pytest

from posteriori.diagnostics.tails import LENIENT, STRICT, is_widely_spread, too_heavy

SHAPE = (200, 4000)


def shares_withheld(draws, limits):
    is_suspect = is_widely_spread(draws, draws.std(axis=1), limits.sd_in_iqrs)
    with np.errstate(all="ignore"):
        return (is_suspect & np.array(too_heavy(draws, limits))).mean(axis=1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.standard_cauchy(SHAPE),
        lambda rng: 1e-9 / rng.gamma(1, size=SHAPE),
        lambda rng: 1e6 - 1 / rng.gamma(0.5, size=SHAPE),
        lambda rng: 1 / rng.normal(1, 1, SHAPE),
        lambda rng: np.exp(rng.standard_t(3, SHAPE)),
    ],
)
def test_a_mean_that_does_not_exist_is_withheld(draw):
    assert shares_withheld(draw(np.random.default_rng(1)), STRICT).min() >= 0.97


def test_a_mean_without_a_variance_is_kept():
    no_mean, no_sd = shares_withheld(1 / np.random.default_rng(2).gamma(2, size=SHAPE), STRICT)
    assert no_mean < 0.03 and no_sd > 0.75


@pytest.mark.parametrize(
    ("draw", "limits"),
    [
        (lambda rng: rng.normal(size=SHAPE), STRICT),
        (lambda rng: rng.standard_t(5, SHAPE), STRICT),
        (lambda rng: rng.lognormal(0, 0.8, SHAPE), STRICT),
        (lambda rng: rng.lognormal(0, 1, SHAPE), LENIENT),
        (lambda rng: rng.poisson(0.001, SHAPE) * 1.0, STRICT),
        (lambda rng: np.maximum(rng.normal(-3, 1, SHAPE), 0), STRICT),
        (lambda rng: rng.normal(size=SHAPE) + 50 * (rng.random(SHAPE) < 0.1), STRICT),
    ],
)
def test_ordinary_draws_keep_their_moments(draw, limits):
    assert not shares_withheld(draw(np.random.default_rng(3)), limits).any()
