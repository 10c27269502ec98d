"""`loo` and `compare`, against ArviZ, closed forms and quadrature."""

import tracemalloc

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, special, stats

import posteriori as po
from posteriori.graph import evaluate, symbol, topological
from posteriori.graph.slicing import elements
from posteriori.posterior.criticism.leave_one_out import relative_efficiency

C20 = np.array([0.3, -0.8, 1.1, 0.4, -0.2, 0.9])


def location(m, y):
    m.mu = po.Normal(0, 2)
    m.observe(y, po.Normal(m.mu, 1))


def gaussian_loo(y, covariance):
    """Each element's density given the others, for a normal vector of mean 0."""
    precision = np.linalg.inv(covariance)
    return stats.norm.logpdf(precision @ y / np.diag(precision), 0, np.diag(precision) ** -0.5)


def test_c20():
    def with_another(m, y):
        location(m, y)
        m.observe(0.5, po.Normal(0, 1))

    post = po.fit(location, {"y": C20}, seed=1)
    score, more = post.loo(), po.fit(with_another, {"y": C20}, seed=1).loo()
    assert score.elpd == approx(-7.506, abs=0.1)
    assert more.elpd - score.elpd == approx(-1.0439, abs=1e-4)
    assert more.ok and more.pareto_k.max() < 0.7
    assert "elpd -7.5" in repr(score) and len(more.to_frame()) == 7
    with pytest.raises(po.DataError, match=r"6 rows and .* 5"):
        po.compare(post, po.fit(location, {"y": C20[:5]}, seed=1))


def test_equals_arviz_on_the_same_draws():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4))
    y = rng.random(300) < special.expit(x @ [1, -1, 0.5, 0])
    post = po.fit(
        "y ~ a + b + c + d", dict(zip("abcd", x.T, strict=True), y=y), family="bernoulli", seed=1
    )
    slopes = np.stack([post[name].draws for name in "abcd"], -1)
    logs = stats.bernoulli.logpmf(
        y, special.expit(post["Intercept"].draws[..., None] + slopes @ x.T)
    )
    reff = relative_efficiency(post.solution)
    elpd, k, p_loo = array_stats.loo(np.moveaxis(logs, -1, 0), r_eff=reff)
    score = post.loo()
    assert score.pointwise == approx(elpd, abs=1e-8)
    assert score.pareto_k == approx(k, abs=1e-6)
    assert (score.p_loo, score.se) == approx((p_loo.sum(), np.sqrt(300 * elpd.var())))


def test_counted_rows_score_as_repeated_ones():
    def counted(m, y, n):
        m.mu = po.Normal(0, 2)
        m.observe(y, po.Normal(m.mu, 1), weights=n)

    n = np.array([1, 3, 0, 2, 1, 4])
    a = po.fit(counted, {"y": C20, "n": n}, seed=1).loo()
    b = po.fit(location, {"y": np.repeat(C20, n)}, seed=1).loo()
    assert (a.elpd, a.se, a.p_loo) == approx((b.elpd, b.se, b.p_loo))


@pytest.mark.parametrize("centred", [True, False])
def test_an_effect_per_row_is_integrated_out(centred):
    def model(m, y):
        m.mu = po.Normal(0, 2)
        m.u = (po.Normal(m.mu, 3) if centred else po.Normal(0, 1)).per(len(y))
        m.observe(y, po.Normal(m.u if centred else m.mu + 3 * m.u, 0.05))

    score = po.fit(model, {"y": 3 * C20}, seed=1).loo(refits=0)
    assert set(score.to_frame()["how"]) == {"integrated"}
    assert score.pointwise == approx(gaussian_loo(3 * C20, 4 + 9.0025 * np.eye(6)), abs=0.02)


@pytest.mark.parametrize("rate", ["gamma", "lognormal"])
def test_a_count_with_a_rate_of_its_own(rate):
    def model(m, y):
        m.u = (po.Gamma(0.7, rate=0.01) if rate == "gamma" else po.Normal(2, 2)).per(len(y))
        m.observe(y, po.Poisson(m.u if rate == "gamma" else np.exp(m.u)))

    y, u = np.array([0, 1, 7, 150, 4000]), np.linspace(-12, 12, 100_001)
    joint = stats.norm.pdf(u, 2, 2) * stats.poisson.pmf(y[:, None], np.exp(u))
    exact = (
        stats.nbinom.pmf(y, 0.7, 0.01 / 1.01) if rate == "gamma" else integrate.trapezoid(joint, u)
    )
    assert po.fit(model, {"y": y}, seed=1).loo().pointwise == approx(np.log(exact), abs=0.01)


def test_labels_that_a_row_settles_are_summed_out():
    def model(m, y):
        m.w = po.Beta(1, 1)
        m.z = po.Bernoulli(m.w).per(len(y))
        m.observe(y, po.Normal(20 * m.z, 1))

    z = np.arange(20) < 6
    alike = np.where(z, 6, 14) / 21
    score = po.fit(model, {"y": 20.0 * z}, seed=1).loo()
    assert score.pointwise == approx(np.log(alike) + stats.norm.logpdf(0), abs=0.05)


def test_hidden_states_are_summed_out():
    moves, y = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.1, 2.2, 3.4, -0.5, 1.4, 3.0])

    def model(m, y):
        m.z = po.MarkovChain(moves, len(y))
        m.observe(y, po.Normal(3 * m.z, 1))

    def chance(unseen):
        belief = np.full(2, 0.5)
        for t, each in enumerate(y):
            belief = belief * (1 if t == unseen else stats.norm.pdf(each, [0, 3])) @ moves
        return np.log(belief.sum())

    exact = [chance(None) - chance(t) for t in range(6)]
    assert po.fit(model, {"y": y}, seed=1).loo().pointwise == approx(exact, abs=0.06)


def test_a_long_hidden_chain_raises_no_false_alarm():
    def model(m, y):
        m.stay, m.gap = po.Beta(5, 1), po.Normal(3, 1)
        m.z = po.MarkovChain([[m.stay, 1 - m.stay], [1 - m.stay, m.stay]], len(y))
        m.observe(y, po.Normal(m.gap * m.z, 1))

    rng = np.random.default_rng(0)
    y = rng.normal(3 * (np.cumsum(rng.random(400) < 0.1) % 2))
    score = po.fit(model, {"y": y}, seed=1).loo(refits=0)
    assert score.ok and score.p_loo == approx(2, abs=0.7)


def test_rows_near_a_change_point():
    t = np.arange(200)

    def model(m, y):
        m.at = po.Categorical(np.full(200, 1 / 200))
        m.jump = po.Normal(0, 2)
        m.observe(y, po.Normal(m.jump * (t >= m.at), 1))

    y = np.random.default_rng(0).normal(1.0 * (t >= 120))
    after = t >= t[:, None]

    def log_chance(total, count):
        precision = count + 1 / 4
        return special.logsumexp(total**2 / precision / 2 - np.log(precision) / 2, axis=0)

    total, count = (after @ y)[:, None], after.sum(1, keepdims=True)
    exact = log_chance(total, count) - log_chance(total - after * y, count - after)
    score = po.fit(model, {"y": y}, seed=1).loo(refits=0)
    assert score.ok and "summed" in set(score.to_frame()["how"])
    assert score.pointwise == approx(exact + stats.norm.logpdf(y), abs=0.06)


def test_eight_schools_whose_spread_may_vanish():
    y, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])

    def model(m, y, se):
        m.mu, m.tau = po.Normal(0, 5), po.HalfCauchy(5)
        m.theta = po.Normal(m.mu, m.tau).per(8)
        m.observe(y, po.Normal(m.theta, se))

    covariances = [
        25 + np.diag(se**2 + x**2) for x in stats.halfcauchy.ppf(np.arange(0.5, 300) / 300, 0, 5)
    ]
    weights = special.softmax([stats.multivariate_normal.logpdf(y, cov=x) for x in covariances])
    exact = -np.log(weights @ np.exp([-gaussian_loo(y, each) for each in covariances]))
    score = po.fit(model, {"y": y, "se": se}, seed=1).loo(refits=0)
    assert score.ok and score.pointwise == approx(exact, abs=0.04)


def test_rows_of_high_leverage_take_the_gaussian_form():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=24), np.arange(24) // 2
    corr, sd = np.array([[1, 0.6], [0.6, 1]]), np.array([2.0, 1.0])

    def model(m, x, g, y):
        m.b = po.Normal(0, 3)
        m.sigma = po.LogNormal(-1, 0.3)
        m.u = po.MultivariateNormal(np.zeros(2), sd=sd, corr=corr).per(g)
        m.observe(y, po.Normal(m.b * x + m.u[g][:, 0] + m.u[g][:, 1] * x, m.sigma))

    z = np.column_stack([np.ones(24), x])
    shared = 9 * np.outer(x, x) + (g[:, None] == g) * (z @ (corr * np.outer(sd, sd)) @ z.T)
    y = rng.multivariate_normal(np.zeros(24), shared + 0.1 * np.eye(24))
    sigmas = np.exp(-1 + 0.3 * np.linspace(-6, 6, 61))
    covariances = [shared + s**2 * np.eye(24) for s in sigmas]
    joint = [stats.multivariate_normal.logpdf(y, cov=each) for each in covariances]
    weights = special.softmax(joint + stats.norm.logpdf(np.log(sigmas), -1, 0.3))
    exact = -np.log(weights @ np.exp([-gaussian_loo(y, each) for each in covariances]))

    score = po.fit(model, {"x": x, "g": g, "y": y}, seed=1).loo(refits=0)
    mended = score.to_frame()["how"] == "gaussian"
    assert score.ok and mended.sum() >= 8
    assert score.pointwise[mended] == approx(exact[mended], abs=0.03)


def test_a_series_is_integrated_out():
    def model(m, t, y):
        m.level = po.RandomWalk(1, start=po.Normal(0, 2)).over(t)
        m.observe(y, po.Normal(m.level[t], 0.1))

    t = np.arange(30)
    y = np.random.default_rng(0).normal(size=30).cumsum()
    score = po.fit(model, {"t": t, "y": y}, seed=1).loo(refits=0)
    exact = gaussian_loo(y, 4 + np.minimum.outer(t, t) + 0.01 * np.eye(30))
    assert score.ok and score.pointwise == approx(exact)


def test_an_outlier_is_refitted_or_reported():
    def model(m, y, t):
        m.rate = po.Gamma(2, rate=1)
        m.observe(y, po.Poisson(m.rate * t))

    data = {"y": [2, np.nan, 3, 1, 230], "t": [1, 1, 1, 1, 100]}
    post = po.fit(model, data, seed=1)
    with pytest.warns(po.UnreliableWarning, match="1 of 4 rows.*: 4, counting from 0.*cv"):
        assert not post.loo(refits=0).ok
    last = post.loo().to_frame().iloc[-1]
    assert (last["row"], last["how"]) == (4, "refit")
    assert last["elpd"] == approx(stats.nbinom.logpmf(230, 8, 4 / 104), abs=0.15)


def test_memory_stays_far_below_rows_times_draws():
    rng = np.random.default_rng(0)
    post = po.fit(
        "y ~ x", {"x": rng.normal(size=10_000), "y": rng.normal(size=10_000)}, seed=1, draws=250
    )
    post.summary()
    tracemalloc.start()
    post.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 10_000 * 1000 / 3


@given(st.lists(st.integers(0, 119), min_size=1, max_size=8))
def test_elements_are_computed_without_the_rest(positions):
    rng = np.random.default_rng(0)
    b, u, x = symbol("b", (3, 2)), symbol("u", (5,)), rng.normal(size=(60, 3))
    rows = u[np.arange(60) % 5]
    stacked = np.stack([rows, np.sum(np.exp(x * u[:3]), axis=1)], -1)
    node = np.where(x[:, :2] > 0, po.softmax(x @ b), stacked * u[0]) + (x * rows[:, None]) @ b
    part = elements(node, np.array(positions))
    whole, found = evaluate([node, part], {b: x[:3, :2], u: x[:5, 0]})
    assert found == approx(whole.ravel()[positions])
    assert max(each.size for each in topological([part])) < 60


@pytest.fixture(scope="module")
def growth():
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    return {"x": x, "y": np.exp(1 + 0.8 * x + rng.normal(0, 0.4, 150))}


def test_a_transformed_outcome_gets_its_jacobian(growth):
    def line(m, x, values):
        m.a, m.b, m.sigma = po.Normal(0, 5), po.Normal(0, 5), po.HalfNormal(2)
        m.observe(values, po.Normal(m.a + m.b * x, m.sigma))

    models = {
        "formula": "log(y) ~ x",
        "function": lambda m, x, y: line(m, x, np.log(y)),
        "rescaled": lambda m, x, y: line(m, x, (np.log10(y) - np.log10(y).mean()) / y.std()),
        "plain": "y ~ x",
    }
    fits = {name: po.fit(model, growth, seed=1) for name, model in models.items()}
    fits["family"] = po.fit("y ~ x", growth, family="lognormal", seed=1)
    result = po.compare(fits)
    table = result.to_frame()
    assert table["elpd"].iloc[:4].to_numpy() == approx(table["elpd"]["family"], abs=0.5)
    assert table.index[-1] == "plain" and table["difference"]["plain"] < -50
    assert "predicts better than 'plain'" in repr(result) and "Jacobian of log(y)" in repr(result)

    for mixing in (np.cumsum, np.sin, lambda y: y - np.roll(y, 1)):
        other = po.fit(lambda m, x, y, f=mixing: line(m, x, f(y)), growth, seed=1)
        with pytest.raises(po.ModelError, match="one-to-one"):
            po.compare(fits["family"], other)


def test_unlike_things_are_not_compared(growth):
    counts = {"x": growth["x"], "y": np.round(growth["y"])}
    post, rounded = po.fit("y ~ x", growth, seed=1), po.fit("y ~ x", counts, seed=1)
    with pytest.raises(po.DataError, match="different outcomes, first in row 0"):
        po.compare(post, rounded)
    with pytest.raises(po.ModelError, match=r"probabilities .* densities"):
        po.compare([rounded, po.fit("y ~ x", counts, family="poisson", seed=1)])
    with pytest.raises(po.ModelError, match="held out different rows"):
        po.compare(a=post.loo(), b=post.cv(folds=2))
    with pytest.raises(po.ModelError, match="at least two"):
        po.compare(post)


def test_the_effect_of_a_small_group_is_integrated_out():
    def model(m, g, y):
        m.rate = po.LogNormal(3, 1.5).per(g)
        m.observe(y, po.Poisson(m.rate[g]))

    y = np.array([3, 19, 40, 85, 7, 7, 0, 11, 150, 230])
    score = po.fit(model, {"g": np.arange(10) // 2, "y": y}, seed=1).loo(refits=0)
    mended = score.to_frame()["how"] == "grouped"
    u = np.linspace(-8, 8, 8001)[:, None]
    own = stats.poisson.logpmf(y, np.exp(u))
    others = stats.norm.logpdf(u, 3, 1.5) + own[:, np.arange(10) ^ 1]
    exact = special.logsumexp(others + own, 0) - special.logsumexp(others, 0)
    assert score.ok and mended.sum() >= 6
    assert score.pointwise[mended] == approx(exact[mended], abs=5e-3)


def test_classes_are_scored_by_their_own_chances():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=120)
    data = {"c": np.array([*"pqr"])[codes], "x": rng.normal(size=120) + codes}
    post = po.fit("c ~ x", data, family="categorical", seed=1)
    chances = post.predict(noise=False).draws[:, :, np.arange(120), codes]
    plain = -np.log((1 / chances).mean((0, 1))).sum()
    assert post.loo().elpd == approx(plain, abs=0.05)


@pytest.mark.parametrize("levels", [[1, 2, 5], [0.5, 1, 1.5], ["low", "mid", "high"]])
def test_families_of_the_same_categories_compare(levels):
    codes = np.repeat([0, 1, 2], [30, 50, 40])
    data = {"c": np.array(levels)[codes], "other": np.array(levels)[codes[::-1]]}
    ordinal = po.fit(f"C(c, levels={levels}) ~ 1", data, family="ordinal", seed=1)
    free = po.fit(f"C(c, ref={levels[1]!r}) ~ 1", data, family="categorical", seed=1)
    # Both are saturated, so each predicts a row by about the shares among the others.
    counts = np.bincount(codes)
    expected = counts @ np.log((counts - 1) / 119)
    assert po.compare(ordinal, free).columns["elpd"] == approx([expected] * 2, abs=0.3)
    with pytest.raises(po.DataError, match="different outcomes"):
        po.compare(ordinal, po.fit("other ~ 1", data, family="categorical", seed=1))
    if not isinstance(levels[0], str):
        with pytest.raises(po.ModelError, match="other densities"):
            po.compare(ordinal, po.fit("c ~ 1", data, seed=1))
