from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import posteriori as po
from posteriori import graph
from posteriori.reductions.reparameterisation.recentre import recentre
from tests.monte_carlo import assert_moments, assert_same_posterior
from tests.plans import changes_of, without_hmc, without_quadrature
from tests.reductions.hierarchies import OTHERS, build, simulate


def scaled_after_picking(m, g, x, k):
    m.z, m.tau = po.Normal(0, 1).per(g), po.Gamma(8, rate=10)
    m.effect = m.tau * m.z
    m.observe(k, po.Poisson(np.exp(0.5 * m.z[g] * -m.tau * x)))


def scaled_by_a_spectrum(m, x, yes):
    m.tau, m.length, m.z = po.Gamma(8, rate=10), po.Gamma(8, rate=20), po.Normal(0, 1).per(6)
    weights = m.z * m.tau * np.exp(-m.length * np.arange(6))
    m.observe(yes, po.Bernoulli(po.expit(np.cos(np.outer(x, np.arange(6))) @ weights)))


def scaled_to_nothing(m, g, k):
    m.tau, m.z = po.Gamma(8, rate=10), po.Normal(0, 1).per(9)
    m.observe(k, po.Poisson(np.exp((m.z * np.exp(-m.tau * 1e4 * (np.arange(9) > 4)))[g])))


def also_used_unscaled(m, g, k):
    m.tau, m.z = po.Gamma(8, rate=10), po.Normal(0, 1).per(g)
    m.observe(k, po.Poisson(np.exp(m.tau * m.z[g] + 0.1 * m.z[g])))


def under_two_scales(m, g, k):
    m.tau, m.z = po.Gamma(8, rate=10).per(2), po.Normal(0, 1).per(g)
    m.observe(k, po.Poisson(np.exp(m.tau[0] * (1 + m.tau[1] * m.z)[g])))


def in_a_prior(m, g, k):
    m.tau, m.z = po.Gamma(8, rate=10), po.Normal(0, 1).per(g)
    m.other = po.Gamma(5, rate=np.exp(m.z.mean()))
    m.observe(k, po.Poisson(m.other * np.exp(m.tau * m.z[g])))


RECENTRED = [*OTHERS, scaled_after_picking, scaled_by_a_spectrum, scaled_to_nothing]


@pytest.mark.parametrize("function", [also_used_unscaled, under_two_scales, in_a_prior])
def test_standard_values_without_one_scale_are_left_alone(function):
    assert recentre(build(function, simulate(1))) is None


@pytest.mark.parametrize("function", RECENTRED)
@pytest.mark.parametrize("seed", [1, 2])
@without_quadrature()
def test_the_posterior_matches_plain_nuts(function, seed):
    data = simulate(seed)
    automatic = po.fit(function, data, seed=1, draws=2000)
    assert {"centring", "preconditioned series"} & {*changes_of(automatic)}
    assert_same_posterior(automatic, po.fit(function, data, seed=1, draws=2000, method="nuts"))


def binomial_groups(m, g, n, k):
    m.mu, m.tau = po.Normal(0, 1.5), po.HalfNormal(1)
    m.theta = po.Normal(m.mu, m.tau).per(g)
    m.log_tau = np.log(m.tau)
    m.observe(k, po.Binomial(n, po.expit(m.theta[g])))


@pytest.mark.parametrize("tau", [0.1, 0.8])
@without_quadrature()
def test_unbalanced_groups_match_quadrature_without_tuning(tau):
    rng = np.random.default_rng(0)
    n = np.round(np.exp(rng.uniform(0, 5, 40)))
    k = rng.binomial(n.astype(int), special.expit(rng.normal(-0.5, tau, 40)))
    post = po.fit(binomial_groups, {"g": np.arange(40), "n": n, "k": k}, seed=1)

    mu, log_tau = np.meshgrid(np.linspace(-1.5, 0.5, 61), np.linspace(-10, 1, 111))
    z = np.linspace(-6, 6, 121)
    theta = mu[..., None] + np.exp(log_tau)[..., None] * z
    density = stats.norm.logpdf(mu, 0, 1.5) - np.exp(2 * log_tau) / 2 + log_tau
    for trials, successes in zip(n, k, strict=True):
        terms = successes * theta - trials * np.logaddexp(0, theta) - z * z / 2
        density += special.logsumexp(terms, axis=-1)
    weights = special.softmax(density)
    for name, grid in (("mu", mu), ("log_tau", log_tau)):
        mean = np.sum(weights * grid)
        assert_moments(post[name].draws, mean, np.sqrt(np.sum(weights * (grid - mean) ** 2)))
    assert post.solution.shape == (4, 1000)
    assert not post.solution.statistics["divergent"].any()


def test_a_funnel_without_data_is_sampled_to_its_neck():
    def funnel(m):
        m.v = po.Normal(0, 3)
        m.x = po.Normal(0, np.exp(m.v / 2)).per(9)

    assert_moments(po.fit(funnel, seed=1)["v"].draws, 0, 3)


@pytest.mark.parametrize("function", RECENTRED)
def test_the_jacobian_is_that_of_the_map(function):
    """So the recentred model also has the original's evidence."""
    from posteriori.methods.threads import Workers
    from tests.reductions.gaussian.test_collapse import log_joint

    model = build(function, simulate(3))
    recentred, rng = recentre(model), np.random.default_rng(0)
    own = {each.symbol for each in model.unknowns}
    kept = {
        u.symbol: u.prior.draw(rng, u.symbol.shape[: u.symbol.ndim - len(u.prior.event_shape)])
        for u in recentred.model.unknowns
        if u.symbol in own
    }
    normals = [each.symbol for each in recentred.model.unknowns if each.symbol not in own]
    size = sum(each.size for each in normals)
    points = rng.normal(size=size) + 1e-6 * np.vstack([np.zeros(size), np.eye(size)])
    columns = np.split(points, np.cumsum([each.size for each in normals])[:-1], axis=1)
    values = {z: x.reshape(-1, *z.shape) for z, x in zip(normals, columns, strict=True)}
    values |= {s: np.broadcast_to(x, (size + 1, *s.shape)) for s, x in kept.items()}
    with Workers(1) as workers:
        effects = recentred.restore(values, size + 1, rng, workers)
    flat = np.hstack([x.reshape(size + 1, -1) for x in effects.values()])
    log_jacobian = np.linalg.slogdet((flat[1:] - flat[0]) / 1e-6)[1]
    new, old = graph.evaluate_draws(
        [log_joint(recentred.model), log_joint(model)], values | effects
    )
    assert_allclose(new[0], old[0] + log_jacobian, atol=1e-3)


@without_hmc()
def test_a_large_hierarchy_is_sampled_mostly_by_split_hmc():
    rng = np.random.default_rng(0)
    k = rng.binomial(30, special.expit(rng.normal(-0.5, 0.8, 400)))
    data = {"g": np.arange(400), "n": np.full(400, 30), "k": k}
    post = po.fit(binomial_groups, data, seed=1, draws=2000)
    assert post.solution.measurements.chains.nuts.tuning["uses_split_hmc"].all()
    assert_same_posterior(post, po.fit(binomial_groups, data, seed=1, draws=2000, method="nuts"))


@without_hmc()
def test_players_who_meet_each_other_are_centred_one_by_one():
    def matches(m, first, second, won):
        m.tau = po.HalfNormal(2)
        m.skill = po.Normal(0, m.tau).per(70)
        m.observe(won, po.Bernoulli(po.expit(m.skill[first] - m.skill[second])))

    rng = np.random.default_rng(0)
    (first, second), skill = rng.integers(70, size=(2, 1500)), rng.normal(size=70)
    won = rng.random(1500) < special.expit(skill[first] - skill[second])
    data = {"first": first, "second": second, "won": won}
    post, plain = (po.fit(matches, data, seed=1, method=x) for x in ("auto", "nuts"))
    assert_same_posterior(post, plain)
    assert post["tau"].summary()["ess_bulk"].item() > 1500  # 800 if they are left non-centred


@without_hmc()
@patch("posteriori.inference.plan.choice.suits_proposals", lambda plan, size: False)
def test_many_coefficients_take_their_metric_from_the_curvature():
    def regression(m, x, yes):
        m.b = po.Normal(0, 1).per(70)
        m.observe(yes, po.Bernoulli(po.expit(x @ m.b)))

    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 70)) @ (np.eye(70) + rng.normal(0, 0.08, (70, 70)))
    data = {"x": x, "yes": rng.random(1500) < special.expit(x[:, 0])}
    post = po.fit(regression, data, seed=1)
    assert post.solution.measurements.chains.nuts.metrics[0].kind == "dense"
    assert_same_posterior(post, po.fit(regression, data, seed=1, method="laplace"))


@pytest.mark.parametrize("slope_of", [lambda r: r**2 - 2, lambda r: np.abs(r) - 1])
def test_a_mirror_mode_is_found_beside_many_effects(slope_of):
    def mirrored(m, g, h, x, k):
        m.s, m.t, m.root = po.HalfNormal(1), po.HalfNormal(1), po.Normal(0, 1)
        m.a, m.c = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(h)
        m.observe(k, po.Poisson(np.exp(m.a[g] + m.c[h] + slope_of(m.root) * x)))

    rng, (g, h) = np.random.default_rng(0), np.divmod(np.arange(360), 18)
    x = rng.normal(size=360)
    k = rng.poisson(np.exp(0.3 * x + 0.7 * rng.normal(size=20)[g] + 0.4 * np.sin(h / 3)))
    with without_hmc():
        post = po.fit(mirrored, {"g": g, "h": h, "x": x, "k": k}, seed=1)
    assert changes_of(post) == ["centring"]
    assert (post["root"].draws > 0).mean() == pytest.approx(0.5, abs=0.1)
