import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori.inference.convergence import convergence, describe
from posteriori.methods.threads import Workers
from tests.monte_carlo import assert_moments, assert_same_posterior
from tests.plans import repairs_of
from tests.reductions.hierarchies import counts, simulate


def coin(m, heads, n):
    m.p = po.Beta(2, 2)
    m.observe(heads, po.Binomial(n, m.p))


def test_draws_match_the_exact_posterior():
    post = po.fit(coin, {"heads": 7, "n": 10}, method="nuts", seed=1)
    assert (post.method, post.ok) == ("nuts", True)
    assert_moments(post["p"].draws, stats.beta(9, 5).mean(), stats.beta(9, 5).std())


def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    def fit(seed, threads):
        return po.fit(counts, simulate(), seed=seed, threads=threads)["a"].draws

    first, again, other = fit(0, 1), fit(0, 4), fit(1, 4)
    assert np.array_equal(first, again)
    assert len({chain.tobytes() for chain in [*first, *other]}) == 8


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_posterior_far_from_the_start_is_found(scale):
    def model(m, y):
        m.mu, m.sigma = po.Flat().per(2), po.LogFlat()
        m.observe(y, po.Normal(m.mu, m.sigma))

    y = np.random.default_rng(0).normal(50, 1, size=(200, 2)) * scale
    sd = np.sqrt(np.sum((y - y.mean(0)) ** 2) / (398 - 2) / 200)
    assert_moments(po.fit(model, {"y": y}, method="nuts", seed=1)["mu"].draws, y.mean(0), sd)


def unidentified(m, y):
    m.a = po.Flat().per(4)
    m.observe(y, po.Logistic(m.a[0] + m.a[1], 1))


def test_an_improper_posterior_raises_with_its_draws():
    with pytest.raises(po.UnreliableError, match=r"'a\[\d\]'.*prior") as caught:
        po.fit(unidentified, {"y": [0.3, 1.2]}, seed=1, draws=200)
    assert not caught.value.posterior.ok
    assert not repairs_of(caught.value.posterior)  # none could help


def test_a_named_method_warns_and_returns():
    with pytest.warns(po.UnreliableWarning, match="cannot be trusted"):
        post = po.fit(unidentified, {"y": [0.3, 1.2]}, seed=1, draws=200, method="nuts")
    assert post.problems
    assert "FAILED" in str(post)


def test_a_region_where_the_density_is_nan_is_named():
    def model(m):
        m.t = po.Normal(0.5, 1)
        m.observe(0.3, po.Normal(np.sqrt(m.t), 0.3))

    with pytest.warns(po.UnreliableWarning, match="NaN at low values of 't'"):
        po.fit(model, method="nuts", seed=1)


def test_a_slowly_mixing_run_is_extended():
    def banana(m):
        m.x = po.Normal(0, 1).per(4)
        m.factor(-(((m.x[1] - m.x[0] ** 2) / 0.1) ** 2) / 2)

    post = po.fit(banana, seed=1, draws=100, method="nuts")
    assert post.ok
    assert post["x"].draws.shape[1] > 100


@pytest.mark.parametrize(("stuck", "named"), [(slice(None), "[0, 1, 2, 3]"), (2, "[2]")])
def test_stuck_chains_fail_and_are_named(stuck, named):
    draws = np.random.default_rng(0).normal(size=(4, 1000, 2))
    draws[stuck, :, 1] = 0.5
    (problem,) = describe(convergence(draws, 4000, Workers(1)), draws, ["a", "b"])
    assert "'b' is stuck" in problem
    assert named in problem


def test_a_constant_by_construction_does_not_fail():
    def model(m):
        m.corr = po.LKJ(3, 2)
        m.one = 1.0

    post = po.fit(model, seed=1, method="nuts")
    assert post.ok
    assert (post["one"].mean, post["one"].sd) == (1, 0)
    assert_moments(post["corr"].draws[..., 0, 2], 0, (1 / 6) ** 0.5)


@pytest.mark.parametrize(
    "options", [{"draws": 0}, {"chains": 1.5}, {"seed": -1}, {"method": "nut"}, {"family": "x"}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(po.ModelError, match=next(iter(options))):
        po.fit(coin, {"heads": 7, "n": 10}, **options)


@pytest.mark.parametrize("seed", range(4))
def test_the_warm_up_does_not_climb_into_the_funnel_of_a_beta_hierarchy(seed):
    def centred(m, n, k):
        m.mu, m.size = po.Beta(1, 1), po.HalfCauchy(20)
        m._p = po.Beta(m.mu * m.size, (1 - m.mu) * m.size).per(len(n))
        m.observe(k, po.Binomial(n, m._p))

    def summed(m, n, k):
        m.mu, m.size = po.Beta(1, 1), po.HalfCauchy(20)
        m.observe(k, po.BetaBinomial(n, m.mu * m.size, (1 - m.mu) * m.size))

    rng = np.random.default_rng(0)
    n = rng.integers(10, 50, 70)
    data = {"n": n, "k": rng.binomial(n, rng.beta(2, 12, 70))}
    assert_same_posterior(po.fit(centred, data, seed=seed), po.fit(summed, data, seed=seed))
