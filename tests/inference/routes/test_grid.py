"""The grid and enumeration through `fit`: hard posteriors, refusals and the hand-over to NUTS."""

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

import posteriori as po
from tests.monte_carlo import assert_moments
from tests.plans import repairs_of


def assert_matches(marginal, density, low, high, points=None):
    """Mean and mean square against quadrature of an unnormalised density; gives its integral."""
    total = integrate.quad(density, low, high, points=points)[0]
    for power in (1, 2):
        expected = integrate.quad(
            lambda x, k: x**k * density(x), low, high, (power,), points=points
        )
        draws = marginal.draws**power
        assert abs(draws.mean() - expected[0] / total) < 4 * draws.std() / np.sqrt(draws.size)
    return total


def test_c06_a_bound_that_is_unknown():
    def model(m):
        m.a = po.Exponential(rate=1)
        m.b = po.Uniform(0, m.a)
        m.observe(1.5, po.Normal(m.b, 0.5))

    post = po.fit(model, seed=1, draws=10_000)
    assert post.method == "grid" and (post["b"].draws < post["a"].draws).all()
    assert (post["a"].mean, post["b"].mean, post["b"].sd) == approx((1.749, 1.084, 0.513), abs=0.02)


def test_c22_nan_region_is_named():
    def model(m):
        m.t = po.Normal(0.5, 1)
        m.observe(1.2, po.Normal(np.sqrt(m.t), 0.3))

    with pytest.raises(po.UnreliableError, match=r"NaN where 't' is below about (0|-0.0\d)"):
        po.fit(model, seed=1)
    with pytest.warns(po.UnreliableWarning):
        post = po.fit(model, seed=1, method="grid")
    assert (post["t"].mean, post["t"].sd) == approx((1.282, 0.513), abs=0.03)
    assert post.log_evidence == approx(-0.689, abs=1e-3)


@pytest.mark.parametrize(
    ("prior", "observed", "values"),
    [
        (po.Normal(0, 1e4), lambda x: po.Normal(x, 20), [5210, 5190, 5230, 5170]),
        (po.Normal(0, 1e9), lambda x: po.Normal(x, 0.2), [1234567.8]),
        (po.Normal(1.7e9, 100), lambda x: po.Normal(x, 0.01), [1.7e9 + 3]),
        (po.Normal(0, 1), lambda x: po.Normal(x, 1e-9), [3e-9]),
        (po.Beta(1, 1), lambda x: po.Binomial(2_000_000, x), [3]),
        (po.Beta(0.5, 0.5), lambda x: po.Binomial(24, x), [0]),
        (po.Gamma(0.1, rate=0.1), po.Poisson, [0, 0]),
        (po.InverseGamma(0.5, scale=1e8), lambda x: po.Normal(0, np.sqrt(x)), [1e4]),
    ],
)
def test_far_narrow_and_skewed_posteriors_match_their_closed_forms(prior, observed, values):
    def model(m):
        m.x = prior
        m.observe(values, observed(m.x))

    exact, post = po.fit(model, method="exact"), po.fit(model, method="grid", seed=1)
    assert post.method == "grid" and post.log_evidence == approx(exact.log_evidence, abs=1e-4)
    assert stats.kstest(post["x"].draws.ravel(), exact["x"].cdf).pvalue > 1e-4


@pytest.mark.parametrize("others", [0, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_two_modes_get_their_weights(others, seed):
    def model(m):
        m.x = po.Normal(1, 2)
        m.observe(4.0, po.Normal(m.x**2, 0.4))
        for k in range(others):
            setattr(m, f"y{k}", po.Logistic(m.x * k, 1))

    post = po.fit(model, seed=seed)
    total = assert_matches(
        post["x"], lambda x: stats.norm.pdf(x, 1, 2) * stats.norm.pdf(4, x**2, 0.4), -4, 4, [-2, 2]
    )
    assert post.method == "grid" and post.log_evidence == approx(np.log(total), abs=2e-3)


def test_a_wall_made_by_the_data():
    def model(m):
        m.top = po.HalfCauchy(100)
        m.observe([310.0, 877.0, 45.0, 602.0, 95.0], po.Uniform(0, m.top))

    post = po.fit(model, seed=1)
    total = assert_matches(
        post["top"], lambda x: stats.halfcauchy.pdf(x, 0, 100) * (877 / x) ** 5, 877, 1e5
    )
    assert post["top"].draws.min() >= 877
    assert post.log_evidence == approx(np.log(total / 877**5), abs=5e-3)


def separated(m):
    m.a, m.b = po.Normal(0, 1), po.Flat()
    m.observe([0, 0, 1, 1], po.Bernoulli(po.expit(m.a + m.b * np.array([-2, -1, 1, 2]))))


def unused(m):
    m.a, m.b = po.Cauchy(0, 1), po.HalfFlat()


def scale_that_can_vanish(m):
    m.b = po.LogFlat()
    m.a = po.Normal(0, m.b).per(3)
    m.observe([-9.0, 1.0, 12.0], po.Normal(m.a, 1))


@pytest.mark.parametrize("model", [separated, unused, scale_that_can_vanish])
def test_improper_posteriors_name_the_parameter(model):
    with pytest.raises(po.UnreliableError, match=r"'b' .* improper"):
        po.fit(model, seed=1)


@pytest.mark.parametrize(
    "y", [[2, 4, 6, 8], [0.1, 0.2, 0.3, 0.4], [1e9 + 1, 1e9 + 2, 1e9 + 3, 1e9 + 4]]
)
def test_rows_that_are_matched_exactly(y):
    with pytest.raises(po.UnreliableError, match="gives 'y' exactly, so 'sigma' shrinks to 0"):
        po.fit("y ~ x", {"x": [1, 2, 3, 4], "y": y}, seed=1)


def test_a_tiny_noise_that_is_real():
    x = np.arange(30.0)
    y = 2 * x + 1e-9 * np.random.default_rng(0).normal(size=30)
    assert po.fit("y ~ x", {"x": x, "y": y}, seed=1)["sigma"].mean == approx(0.85e-9, rel=0.2)


def test_what_the_grid_cannot_follow_goes_to_nuts():
    def model(m):
        m.x = po.Logistic(0, 1)
        m.y = po.Logistic(m.x**2, 0.3)
        m.z = po.Logistic(m.x * m.y, 0.3)

    try:
        post = po.fit(model, seed=1, draws=100)
    except po.UnreliableError as error:
        post = error.posterior
    assert post.method == "nuts" and repairs_of(post)[0] == "chains for the grid"


def test_too_many_unknowns_are_refused():
    def model(m):
        m.x = po.Cauchy(0, 1).per(4)

    with pytest.raises(po.ModelError, match=r"up to 3 .* but 4 remain"):
        po.fit(model, method="grid")


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_spike_and_slab(method):
    def model(m):
        m.slab = po.Bernoulli(0.3)
        m.b = po.Normal(0, np.where(m.slab, 2, 0.5))
        m.observe(1.5, po.Normal(m.b, 0.5))

    post = po.fit(model, seed=1, method=method, draws=4000)
    joint = np.array([0.7, 0.3]) * stats.norm.pdf(1.5, 0, np.hypot([0.5, 2], 0.5))
    assert post["slab"].mean == approx(joint[1] / joint.sum(), abs=0.025)
    assert post["b"].draws[post["slab"].draws == 0].mean() == approx(0.75, abs=0.03)
    if method == "auto":
        assert post.log_evidence == approx(np.log(joint.sum()), abs=1e-5)


def test_change_point():
    counts = np.random.default_rng(0).poisson(np.repeat([5, 2], 10))

    def model(m, counts):
        m.at = po.Categorical(np.full(20, 1 / 20))
        m.before, m.after = po.Gamma(2, rate=0.5), po.Gamma(2, rate=0.5)
        m.observe(counts, po.Poisson(np.where(np.arange(20) < m.at, m.before, m.after)))

    def chance(part):
        seen = np.concatenate([[0], np.cumsum(part)[:-1]])
        times = 0.5 + np.arange(len(part))
        return stats.nbinom.pmf(part, 2 + seen, times / (times + 1)).prod()

    joint = np.array([chance(counts[:k]) * chance(counts[k:]) for k in range(20)]) / 20
    post = po.fit(model, {"counts": counts}, seed=1)
    assert post.log_evidence == approx(np.log(joint.sum()), abs=2e-3)
    assert post["at"].cdf(np.arange(20)) == approx(np.cumsum(joint) / joint.sum(), abs=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_a_thin_ring_is_not_taken_for_many_peaks(seed):
    def ring(m):
        m.a = m.b = po.Normal(0.3, 2)
        m.observe(4.0, po.Normal(m.a**2 + m.b**2, 0.1))

    # At radius 2 the angle is von Mises about 45°, with concentration 2 · 0.3 √2 / 2².
    angle = stats.vonmises(0.15 * np.sqrt(2), np.pi / 4)
    mean, square = (angle.expect(lambda t, k=k: (2 * np.cos(t)) ** k) for k in (1, 2))
    assert_moments(po.fit(ring, seed=seed)["a"].draws, mean, np.sqrt(square - mean**2))


def test_a_noise_that_rounding_would_swamp_is_refused():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 10, 200), rng.normal(size=200)
    post = po.fit("y ~ gp(x)", {"x": x, "y": np.sin(x) + 1e-5 * noise}, seed=1)
    assert post["sigma"].mean == pytest.approx(1e-5 * noise.std(), rel=0.1)
    with pytest.raises(po.UnreliableError, match="too close for the arithmetic to measure 'sigma'"):
        po.fit("y ~ gp(x)", {"x": x, "y": np.sin(x) + 1e-8 * noise}, seed=1)
