"""Worked examples of exact inference through `fit`, against figures derived by hand."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, stats

import posteriori as po


def coin(m, heads, n):
    m.p = po.Beta(1, 1)
    m.observe(heads, po.Binomial(n, m.p))


def exact(model, data=None, **options):
    post = po.fit(model, data, seed=1, **options)
    assert post.method == "exact" and post.ok
    return post


def test_fair_or_biased_coin():
    def model(m, flips):
        m.fair = po.Bernoulli(0.7)
        m.observe(flips, po.Bernoulli(np.where(m.fair, 0.5, 0.8)))

    post = exact(model, {"flips": [1, 1, 0]})
    assert np.exp(post.log_evidence) == approx(0.1259)
    assert post["fair"].mean == approx(0.6950, abs=5e-5)
    assert post.predict({"flips": [1]}).mean == approx([0.695 * 0.5 + 0.305 * 0.8], abs=1e-4)
    assert post.predict(noise=False).quantile(0.9) == approx([0.8] * 3)
    assert "fair" in repr(post) and "enumerated" in post.explain()


@pytest.mark.parametrize(
    ("prior", "chances", "x", "joint"),
    [
        (0.001, (0.01, 0.99), 1, (0.00999, 0.00099)),
        (0.4, (0.1, 0.7), 1, (0.06, 0.28)),
        (0.4, (0.1, 0.7), 0, (0.54, 0.12)),
    ],
)
def test_disease_and_classes(prior, chances, x, joint):
    def model(m, x):
        m.c = po.Bernoulli(prior)
        m.observe(x, po.Bernoulli(np.where(m.c, chances[1], chances[0])))

    post = exact(model, {"x": x})
    evidence, first = np.exp(post.log_evidence), post["c"].cdf(0)
    assert (evidence * first, evidence * post["c"].mean) == approx(joint)


def test_three_hypotheses():
    def model(m, thetas, heads):
        m._k = po.Categorical([0.3, 0.5, 0.2])
        m.theta = thetas[m._k]
        m.observe(heads, po.Binomial(10, m.theta))

    thetas = np.array([0.3, 0.5, 0.7])
    post = exact(model, {"thetas": thetas, "heads": 7})
    joint = [0.3, 0.5, 0.2] * stats.binom.pmf(7, 10, thetas)
    assert_allclose(post["theta"].cdf(thetas), np.cumsum(joint) / joint.sum())
    assert post.map == {"theta": 0.5}
    assert post["theta"].interval(0.9, "hdi") == (0.5, 0.7)
    assert set(np.unique(post["theta"].draws)) == set(thetas)
    joint *= stats.binom.pmf(2, 10, thetas)
    assert post.update({"heads": 2}).log_evidence == approx(np.log(joint.sum()))


def test_impossible_under_every_hypothesis():
    def model(m, x):
        m.c = po.Bernoulli(0.5)
        m.observe(x, po.Uniform(0, 1 + m.c))

    with pytest.raises(po.ModelError, match="impossible under every value of c"):
        po.fit(model, {"x": 3.0})


def test_c08_many_small_likelihoods():
    def model(m, x):
        m.a = po.Bernoulli(0.5)
        m.observe(x, po.Bernoulli(np.where(m.a, 0.01001, 0.01)))

    post = exact(model, {"x": np.ones(2000)})
    assert post["a"].mean == approx(0.880692, abs=1e-6)
    assert post.log_evidence == approx(-9208.9075, abs=1e-4)


@pytest.mark.parametrize(("k", "n"), [(0, 0), (7, 10), (0, 24), (3, 2_000_000)])
def test_rule_of_succession(k, n):
    post = exact(coin, {"heads": k, "n": n})
    assert post["p"].mean == approx((k + 1) / (n + 2), rel=1e-12)
    assert post.log_evidence == approx(-np.log(n + 1), abs=1e-7)


def test_c03_storage_types():
    heads = np.array([200, 180, 220], np.uint8)
    single = exact(coin, {"heads": heads[0], "n": np.uint8(250)})
    for k in heads[1:]:
        single = single.update({"heads": k, "n": np.uint8(250)})
    for post in (single, exact(coin, {"heads": heads, "n": np.full(3, 250, np.uint8)})):
        assert (post["p"].exact.a, post["p"].exact.b, post.rows) == (601, 151, 3)


def test_c09_huge_prior():
    def model(m, heads):
        m.p = po.Beta(3e15, 7e15)
        m.observe(heads, po.Binomial(10, m.p))

    assert exact(model, {"heads": 4}).log_evidence == approx(-1.608833, abs=1e-6)


def test_c10_no_successes():
    post = exact(coin, {"heads": 0, "n": 24})
    assert post.map == {"p": 0}
    assert post["p"].interval() == approx((0.001012, 0.137185), abs=1e-6)
    assert post["p"].interval(kind="hdi") == approx((0, 0.112928), abs=1e-6)


def test_c11_normal_mean_and_precisions_add():
    def model(m, y):
        m.mu = po.Normal(10, 3)
        m.observe(y, po.Normal(m.mu, 2))

    post = exact(model, {"y": [12, 15, 13]})
    assert (post["mu"].mean, post["mu"].sd) == approx((12.9032, 1.0776), abs=5e-5)
    assert post["mu"].sd == approx((1 / 9 + 3 / 4) ** -0.5)
    assert post.predict().sd ** 2 - 4 == approx([post["mu"].sd ** 2] * 3)


@pytest.mark.parametrize("shift", [0, 1e9])
def test_c11_normal_inverse_gamma(shift):
    def model(m, y):
        m.v = po.InverseGamma(2, scale=3)
        m.mu = po.Normal(10 + shift, np.sqrt(m.v))
        m.observe(y, po.Normal(m.mu, np.sqrt(m.v)))

    post = exact(model, {"y": np.array([12, 15, 13]) + shift})
    assert (post["v"].exact.shape, post["v"].exact.scale) == approx((3.5, 9.5), abs=1e-5)
    assert post["mu"].mean - shift == approx(12.5)
    assert post["mu"].exact.scale == approx(np.sqrt(9.5 / 3.5 / 4))


def line(m, x, y, prior=10, noise=1):
    m.a = po.Normal(0, prior)
    m.b = po.Normal(0, prior)
    m.observe(y, po.Normal(m.a + m.b * x, noise))


def test_c12_update_keeps_the_correlation():
    post = exact(line, {"x": [10, 11, 12], "y": [21, 24, 25]}).update(
        {"x": [20, 21], "y": [41, 42]}
    )
    assert (post["a"].mean, post["a"].sd) == approx((2.288, 1.460), abs=5e-4)
    assert (post["b"].mean, post["b"].sd) == approx((1.9126, 0.0941), abs=5e-5)
    correlation = np.corrcoef(post["a"].draws.ravel(), post["b"].draws.ravel())[0, 1]
    assert correlation == approx(-0.952, abs=0.007)


def test_a_line_learnt_point_by_point():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 100_000)
    y = -0.3 + 0.5 * x + 0.2 * rng.normal(size=len(x))
    design, fixed = np.column_stack([np.ones(len(x)), x]), {"prior": 0.5**0.5, "noise": 0.2}
    post = exact(line, {"x": x[:0], "y": y[:0], **fixed})
    for n in range(21):
        cov = np.linalg.inv(2 * np.eye(2) + 25 * design[:n].T @ design[:n])
        assert_allclose([post["a"].sd, post["b"].sd], np.diag(cov) ** 0.5)
        mean = 25 * cov @ design[:n].T @ y[:n]
        assert_allclose([post["a"].mean, post["b"].mean], mean, atol=1e-12)
        post = post.update({"x": x[n], "y": y[n], **fixed})
    post = post.update({"x": x[21:], "y": y[21:], **fixed})
    assert post["b"].sd < 0.0012
    assert_allclose(list(post.map.values()), np.linalg.lstsq(design, y)[0], atol=1e-5)


Y = np.array([12.1, 15.3, 13.0, 9.8, 14.4, 11.7])


def test_jeffreys_prior_gives_students_t():
    def model(m, y):
        m.mu = po.Flat()
        m.v = po.LogFlat()
        m.observe(y, po.Normal(m.mu, np.sqrt(m.v)))

    post = exact(model, {"y": Y})
    t = stats.t(len(Y) - 1, Y.mean(), stats.sem(Y))
    assert post["mu"].interval() == approx(t.interval(0.95))
    assert stats.kstest(post["mu"].draws.ravel(), t.cdf).pvalue > 1e-4
    with pytest.raises(po.ModelError, match="'mu' and 'v' is improper"):
        _ = post.log_evidence
    with pytest.raises(po.ModelError, match=r"'mu' and 'v' .* lacks 1 more"):
        po.fit(model, {"y": Y[:1]})


def test_semi_conjugate_model_matches_quadrature():
    def model(m, y):
        m.mu = po.Normal(10, 2)
        m.v = po.InverseGamma(3, scale=6)
        m.observe(y, po.Normal(m.mu, np.sqrt(m.v)))

    post = po.fit(model, {"y": Y}, seed=1, draws=10_000)
    assert post.method == "grid" and post.solution.plan.density.size == 1
    mu, v = np.linspace(0, 22, 500)[:, None], np.geomspace(0.2, 2000, 2000)
    joint = stats.norm.pdf(mu, 10, 2) * stats.invgamma.pdf(v, 3, scale=6)
    joint *= stats.norm.pdf(Y[:, None, None], mu, np.sqrt(v)).prod(0)

    def integral(f):
        return integrate.simpson(integrate.simpson(f * joint, x=v), x=mu[:, 0])

    assert post.log_evidence == approx(np.log(integral(1)), abs=1e-5)
    for name, x in (("mu", mu), ("v", v)):
        for power in (1, 2):
            draws = post[name].draws ** power
            assert abs(draws.mean() - integral(x**power) / integral(1)) < 4 * draws.std() / 200
    with pytest.raises(po.ModelError, match=r"no closed form .* v ~ InverseGamma"):
        po.fit(model, {"y": Y}, method="exact")


def test_only_the_sum_is_learnt():
    def model(m, y):
        m.a = po.Normal(0, 1)
        m.b = po.Normal(0, 1)
        m.total = m.a + m.b
        m.observe(y, po.Normal(m.total, 1))

    post = exact(model, {"y": np.full(10_000, 3.0)})
    assert (post["total"].sd, post["a"].sd) == approx((0.01, 0.5**0.5), rel=1e-4)


def test_c14_new_groups_by_formula():
    data = {"g": list("aabbcc"), "y": Y}
    priors = {"Intercept": po.Normal(0, 50), "sigma": 1, "sd(1|g)": 2}
    post = exact("y ~ (1 | g)", data, priors=priors)
    labels = np.array([*data["g"], "P", "b"])
    cov = 2500 + 4 * (labels[:, None] == labels) + np.eye(8)
    gain = np.linalg.solve(cov[:6, :6], cov[:6, 6:]).T
    new = post.predict({"g": ["P", "b"]})
    assert_allclose(new.mean, gain @ Y)
    assert_allclose(new.sd**2, np.diag(cov[6:, 6:] - gain @ cov[:6, 6:]))
    assert post.log_evidence == approx(stats.multivariate_normal.logpdf(Y, cov=cov[:6, :6]))


def test_refusals_give_their_reason():
    with pytest.raises(po.ModelError, match="scaled to the data"):
        _ = po.fit("y ~ 1", {"y": Y}, seed=1).log_evidence

    def model(m, heads):
        m.p = po.Beta(0.5, 0.5)
        m.observe(heads, po.Binomial(5, m.p))

    with pytest.raises(po.ModelError, match=r"unbounded .* 'p'"):
        _ = exact(model, {"heads": 0}).map


def test_closed_forms_and_the_grid_leave_numba_alone():
    code = """
import sys, numpy as np, posteriori as po
for prior in po.Normal(0, 1), po.Cauchy(0, 1):
    def model(m, y):
        m.mu = prior
        m.observe(y, type(prior)(m.mu, 1))
    post = po.fit(model, {"y": np.linspace(0, 1, 1000)})
    print(post.method, post["mu"].mean + post.predict().median[0] > 0, "numba" in sys.modules)
"""
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert found.stdout.split() == ["exact", "True", "False", "grid", "True", "False"]
