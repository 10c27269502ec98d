"""Every method against closed forms, and what each says when it fails."""

import itertools
import warnings

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import posteriori as po
from posteriori.diagnostics import mcse_mean
from posteriori.inference.stepping import metropolis_steps
from tests.monte_carlo import z_limit
from tests.plans import without_hmc

METHODS = ["nuts", "metropolis", "smc", "laplace", "vi"]
COIN = {"heads": 7, "n": 10}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 6)) + RNG.normal(size=(30, 1))
ROWS = {"X": X, "y": X.sum(1) + RNG.normal(size=30)}


def coin(m, heads, n):
    m.p = po.Beta(2, 2)
    m.observe(heads, po.Binomial(n, m.p))


def regression(m, X, y):
    m.b = po.Normal(0, 2).per(6)
    m.observe(y, po.Normal(X @ m.b, 1))


def assert_mean(draws, exact):
    error = mcse_mean(draws)
    assert np.all(error < 0.05 * draws.std((0, 1)))
    assert np.all(np.abs(draws.mean((0, 1)) - exact) < z_limit(np.size(error)) * error)


@pytest.mark.parametrize("method", METHODS)
def test_a_bounded_posterior_and_its_evidence(method):
    post = po.fit(coin, COIN, method=method, seed=1)
    assert post.ok and post.method == method
    for power in (1, 2):
        assert_mean(post["p"].draws ** power, stats.beta(9, 5).moment(power))
    assert post.log_evidence_error < 0.02
    exact = stats.betabinom(10, 2, 2).logpmf(7)
    assert post.log_evidence == approx(exact, abs=4.5 * post.log_evidence_error)
    assert post.map["p"] == approx(8 / 12, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_correlated_posterior_and_its_evidence(method):
    cov = np.linalg.inv(X.T @ X + np.eye(6) / 4)
    mean = cov @ X.T @ ROWS["y"]
    post = po.fit(regression, ROWS, method=method, seed=2)
    assert post.ok
    assert_mean(post["b"].draws, mean)
    assert_mean((post["b"].draws - mean) ** 2, np.diag(cov))
    exact = stats.multivariate_normal(cov=4 * X @ X.T + np.eye(30)).logpdf(ROWS["y"])
    assert post.log_evidence == approx(exact, abs=min(0.1, 4.5 * post.log_evidence_error))
    assert post.map["b"] == approx(mean, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_repeats_and_extending_keeps_the_draws(method):
    post, again = (po.fit(coin, COIN, method=method, seed=0) for _ in range(2))
    longer, have = post.extend(500), post["p"].draws.shape[1]
    assert longer.ok and longer["p"].draws.shape[1] >= have + 500
    assert np.array_equal(longer["p"].draws[:, :have], again["p"].draws)
    assert np.array_equal(longer["p"].draws, post.extend(500)["p"].draws)
    further = longer.extend(500)["p"].draws
    assert not np.isin(further[:, -400:], longer["p"].draws).any()
    assert_mean(further, 9 / 14)


def groups(m, g, k):
    m.mu = po.Normal(0, 1)
    m.tau = po.HalfNormal(1)
    m.a = po.Normal(m.mu, m.tau).per(g)
    m.observe(k, po.Poisson(np.exp(m.a[g])))


GROUPS = {"g": np.arange(24) % 6, "k": np.arange(24) % 6 + np.arange(24) % 3}


@without_hmc()
def test_extending_through_reductions_and_closed_forms():
    post = po.fit(groups, GROUPS, seed=0)
    longer = post.extend()
    assert longer.explain().count("warm-up") == post.explain().count("warm-up")
    assert np.array_equal(longer["a"].draws[:, :-1000], post["a"].draws)
    assert longer.solution.effective > 1.5 * post.solution.effective
    assert po.fit(coin, COIN, seed=0).extend(10)["p"].draws.shape == (4, 1010)


def test_evidence_is_the_same_in_any_coordinates():
    auto, plain = (po.fit(groups, GROUPS, seed=0, method=x) for x in ("auto", "smc"))
    assert auto.log_evidence == approx(plain.log_evidence, abs=0.1)


def test_c21_seeds():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    a, b, c = (po.fit(groups, GROUPS, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(a["a"].draws, b["a"].draws)
    assert np.array_equal(*(x.predict({"g": [9]}, seed=3).draws for x in (a, b)))
    chains = [*a["mu"].draws[:, :1000], *c["mu"].draws[:, :1000]]
    assert not any((x == y).any() for x, y in itertools.combinations(chains, 2))
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002


def test_c22_smc_names_the_nan():
    def root(m, y):
        m.t = po.Normal(0.5, 1)
        m.observe(y, po.Normal(np.sqrt(m.t), 0.3))

    with pytest.warns(po.UnreliableWarning, match="NaN at low values of 't'"):
        post = po.fit(root, {"y": 1.2}, method="smc", seed=1)
    assert (post["t"].mean, post["t"].sd) == approx((1.282, 0.513), abs=0.04)
    assert post.log_evidence == approx(-0.689, abs=0.1)


@pytest.mark.parametrize("method", ["vi", "laplace"])
def test_c23_a_far_optimum_is_reached(method):
    def far(m, y):
        m.mu = po.Normal(0, 10000)
        m.observe(y, po.Normal(m.mu, 20))

    post = po.fit(far, {"y": [5210, 5190, 5230, 5170]}, method=method, seed=1)
    fitted = post.solution.measurements.gaussian
    assert post.ok and (fitted.mean[0], fitted.sd[0]) == approx((5200, 10), abs=0.02)
    assert (post["mu"].mean, post["mu"].sd) == approx((5200, 10), abs=0.7)


def test_mean_field_is_too_narrow_and_says_so():
    corr = 0.01 * np.eye(8) + 0.99

    def correlated(m):
        m.x = po.MultivariateNormal(np.arange(8.0), cov=corr)

    with pytest.warns(po.UnreliableWarning, match="Pareto k"):
        post = po.fit(correlated, method="vi", covariance="diagonal", seed=1)
    fitted = post.solution.measurements.gaussian
    assert fitted.sd == approx(np.diag(np.linalg.inv(corr)) ** -0.5, rel=0.01)
    assert fitted.mean == approx(np.arange(8.0), abs=0.05)
    assert po.fit(correlated, method="vi", seed=1)["x"].sd == approx(1, abs=0.06)


def test_laplace_fails_in_a_funnel_and_there_is_no_mode():
    with pytest.warns(po.UnreliableWarning):
        po.fit(groups, {"g": np.arange(8), "k": np.full(8, 2)}, method="laplace", seed=1)
    with pytest.raises(po.ModelError, match=r"unbounded .* 'tau'"):
        po.fit(groups, GROUPS, seed=0).map  # noqa: B018


def test_the_mode_is_in_the_declared_unknowns():
    def skewed(m):
        m.s = po.LogNormal(0, 1)
        m.w = po.Gamma(3, rate=m.s)
        m.twice = 2 * m.s

    # The log density at w = 2 / s is -(log s)² / 2 + constant.
    assert po.fit(skewed, seed=1).map == approx({"s": 1, "w": 2, "twice": 2}, rel=1e-3)


def test_the_mode_with_a_discrete_unknown():
    def either(m, y):
        m.on = po.Bernoulli(0.5)
        m.x = po.Normal(3 * m.on, 1)
        m.observe(y, po.Normal(m.x, 1))

    assert po.fit(either, {"y": 2.0}, seed=1).map == approx({"on": 1, "x": 2.5}, abs=1e-3)


def standard(m):
    m.x = po.Normal(0, 1)


@pytest.mark.parametrize("step", [0.5, 2.4, 8.0])
def test_a_fixed_step_has_the_known_acceptance_rate(step):
    exact = 2 / np.pi * np.arctan(2 / step)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.UnreliableWarning)
        post = po.fit(standard, method="metropolis", step=step, seed=1)
    rates = post.solution.statistics["acceptance"]
    assert rates.mean() == approx(exact, abs=4.5 * mcse_mean(rates))
    steps = list(itertools.islice(metropolis_steps(standard, step=step, seed=1), 2000))
    assert steps[-1].acceptance_rate == approx(exact, abs=0.05)
    for before, now in itertools.pairwise(steps[:50]):
        assert now.current == (now.proposed if now.accepted else before.current)


def test_a_tiny_step_fails_its_checks():
    with pytest.warns(po.UnreliableWarning, match="'x'"):
        assert not po.fit(standard, method="metropolis", step=0.001, seed=1).ok


@pytest.mark.parametrize(
    "options",
    [{"step": 1}, {"method": "metropolis", "step": -1}, {"method": "vi", "covariance": "low"}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(po.ModelError, match=list(options)[-1]):
        po.fit(standard, **options)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_counts_on_a_predictor_in_large_units(method):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=300)
        data = {"x": 1000 * x, "k": rng.poisson(np.exp(1 + seed + x / 2))}
        post = po.fit("k ~ x", data, family="poisson", seed=seed, method=method)
        assert post.method == method.replace("auto", "grid")
        assert post["x"].mean == approx(0.0005, abs=5 * post["x"].sd)
