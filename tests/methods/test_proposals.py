"""The parts that Metropolis, SMC and the approximations stand on."""

from itertools import islice

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from posteriori.methods.approximate.bridge import bridge
from posteriori.methods.approximate.importance import resample, with_long_tails
from posteriori.methods.gaussians import Gaussian, mixture_of
from posteriori.methods.metropolis import Metropolis, walk
from posteriori.methods.modes.laplace import mode_near
from posteriori.methods.target import Callback
from posteriori.methods.threads import Workers


def test_compiled_metropolis_takes_the_steps_of_the_plain_walk():
    def density(x):
        return -np.sum(np.abs(x) ** 1.5)

    start, unused = np.array([0.5, -1.0]), Gaussian(np.zeros(2), np.ones(2))
    target = Callback(lambda x: (density(x), x), 2, 100)
    chain = Metropolis(target, start[None], [np.random.default_rng(1)], unused, step=0.8)
    with Workers(1) as workers:
        run = chain.run(200, workers, lambda _: None)
    steps = list(islice(walk(density, start, 0.8, np.random.default_rng(1)), 200))
    assert run.draws[0] == approx(np.array([each.position for each in steps]))
    assert run.statistics["acceptance"][0].tolist() == [each.accepted for each in steps]


def test_the_bridge_has_the_error_that_it_states():
    def density(x):
        return np.sum(3 * x - np.exp(x), axis=1)  # the log of a Gamma(3), whose integral is 2

    rng = np.random.default_rng(0)
    found = [bridge(density, np.log(rng.gamma(3, size=(4, 250, 3))), rng) for _ in range(40)]
    scores = np.array([(value - 3 * np.log(2)) / error for value, error in found])
    assert abs(scores.mean()) < 0.6 and 0.5 < scores.std() < 1.4


def test_a_mixture_splits_clusters_and_nothing_else():
    z = np.random.default_rng(0).standard_normal((2000, 5))
    assert len(mixture_of(z).components) == 1
    z[:600] += 5
    assert sorted(mixture_of(z).weights) == approx([0.3, 0.7])


def test_the_long_tailed_proposal_has_its_stated_density():
    root = np.array([[2.0, 0], [1, 0.5]])
    x, logs = with_long_tails(Gaussian(np.ones(2), root), 50_000, np.random.default_rng(0))
    weights = np.exp(stats.multivariate_t([1, 1], root @ root.T, df=3).logpdf(x) - logs)
    assert weights.mean() == approx(1, abs=4.5 * weights.std() / np.sqrt(len(x)))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(-6, 6), min_size=1, max_size=5), st.integers(0, 99))
def test_laplace_is_exact_for_a_gaussian_in_any_units(decades, seed):
    rng, size = np.random.default_rng(seed), len(decades)
    root = 10 ** np.array(decades)[:, None] * (
        np.eye(size) + np.tril(rng.normal(size=(size, size)), -1)
    )
    exact = Gaussian(root @ rng.normal(0, 30, size), root)
    target = Callback(
        lambda x: (exact.log_density(x), -exact.to_standard(x) @ exact.inverse_scale), size, 100
    )
    mode = mode_near(target, np.zeros(size))
    assert mode.converged and mode.log_mass == approx(0, abs=1e-3)
    assert mode.gaussian.sd == approx(exact.sd, rel=1e-3)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=20).filter(lambda x: sum(x) > 0.01))
def test_resampling_gives_each_its_share_within_one(weights):
    shares = np.array(weights) / sum(weights)
    counts = np.bincount(resample(shares, 100, np.random.default_rng(0)), minlength=len(shares))
    assert np.abs(counts - 100 * shares).max() < 1 + 1e-9
