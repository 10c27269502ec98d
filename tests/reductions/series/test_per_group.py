"""A series per group, against dense algebra and NUTS on the stated model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from tests.monte_carlo import assert_same_posterior, assert_standard_normal
from tests.plans import changes_of, without_hmc
from tests.reductions.series.test_collapse import TERMS, collapsed_density, rows


def panel(groups, times=9, seed=0):
    """Out of order, with gaps, repeats, and groups that come late or leave early."""
    rng, count = np.random.default_rng(seed), groups * times
    t, g = rng.integers(0, times, count), np.array(list("abcdefghijkl"))[np.arange(count) % groups]
    return rows(np.r_[0, t[1:]]) | {"g": g}


def model_of(name, sd=None, sigma=None):
    def model(m, t, g, x, y):
        m.sd = po.HalfNormal(1) if sd is None else sd
        m.sigma = po.HalfNormal(1) if sigma is None else sigma
        m.b = po.Normal(1, 2)
        m.own = TERMS[name][0](m.sd).over(t, step=1).per(g)
        m.observe(y, po.Normal(m.b * x + m.own[t, g], m.sigma))

    return model


def signal_cov(name, t, g, x, sd):
    return 4 * np.outer(x, x) + TERMS[name][1](t, sd) * (g[:, None] == g)


@pytest.mark.parametrize("groups", [1, 3, 12])
@pytest.mark.parametrize("name", TERMS)
def test_the_filter_gives_the_dense_likelihood(name, groups):
    data = panel(groups)
    cov = signal_cov(name, data["t"], data["g"], data["x"], 0.6) + 0.09 * np.eye(9 * groups)
    expected = stats.multivariate_normal(data["x"], cov).logpdf(data["y"])
    assert_allclose(collapsed_density(model_of(name), data, sd=0.6, sigma=0.3), expected)


@pytest.mark.parametrize("name", TERMS)
def test_gaps_futures_and_new_groups_follow_the_dense_joint_law(name, tmp_path):
    data = panel(4)
    new = rows(np.array([12, 12, 4, 10, 3, 11, 11])) | {"g": np.array(list("adbczzy"))}
    first = data["g"] != "b"  # which an update then puts between the others
    model = model_of(name, 0.5, 0.3)
    po.fit(model, {k: x[first] for k, x in data.items()}, seed=1).save(tmp_path / "fit")
    post = po.load(tmp_path / "fit", model).update({k: x[~first] for k, x in data.items()})
    t, g, x = (np.r_[data[k], new[k]] for k in "tgx")
    cov, n = signal_cov(name, t, g, x, 0.5), len(first)
    gain = np.linalg.solve(cov[:n, :n] + 0.09 * np.eye(n), cov[:n, n:]).T
    mean, left = x[n:] + gain @ (data["y"] - x[:n]), cov[n:, n:] - gain @ cov[:n, n:]
    draws = post.predict(new, noise=False).draws.reshape(4000, -1)
    white = np.linalg.solve(np.linalg.cholesky(left), (draws - mean).T)
    assert_standard_normal(white)


def gaussian(m, t, g, y):
    m.sd, m.phi = po.LogNormal(-1, 0.3), po.Beta(8, 4)
    m.shared = po.RandomWalk(m.sd).over(t)
    m.own = po.AR(m.phi, m.sd).over(t).per(g)
    m.observe(y, po.Normal(m.shared[t] + m.own[t, g], 1))


def counts(m, t, g, y):
    m.sd, m.mu = po.LogNormal(-1.5, 0.3), po.Normal(1, 1)
    m.shared = po.AR(0.5, m.sd).over(t)
    m.own = po.RandomWalk(m.sd, start=po.Normal(m.mu, 0.5)).over(t).per(g)
    m.observe(y, po.Poisson(np.exp(m.shared[t] + m.own[t, g])))


@pytest.mark.parametrize("model", [gaussian, counts])
@without_hmc()
def test_a_shared_series_beside_them_agrees_with_nuts_on_the_stated_model(model):
    data = panel(3, 6) | {"y": np.random.default_rng(0).poisson(4, 18)}
    ours = po.fit(model, data, seed=1)
    assert any("series" in change for change in changes_of(ours))
    assert_same_posterior(ours, po.fit(model, data, seed=1, method="nuts"))


def test_groups_that_share_no_times_are_refused():
    data = rows(np.arange(3000)) | {"g": np.arange(3000) // 10}
    with pytest.raises(po.DataError, match="Round the times"):
        po.fit(model_of("walk"), data)


def test_rows_of_weight_zero_settle_no_flat_start():
    def model(m, t, g, y):
        m.sd = po.HalfNormal(1)
        m.own = po.LocalTrend(m.sd, 0.1).over(t).per(g)
        m.observe(y, po.Normal(m.own[t, g], 1), weights=(g != "c") | (t == 3))

    data = rows(np.tile(np.arange(10), 3)) | {"g": np.repeat(list("abc"), 10)}
    with pytest.raises(po.ModelError, match="cannot settle own_start and own_first_slope"):
        po.fit(model, data, seed=1)
