"""Regressions with local scales: which are read as such, and that Gibbs agrees with NUTS."""

from unittest.mock import patch

import numpy as np
import pytest

import posteriori as po
from posteriori.methods.shrinkage import marginal, sampler, trajectories
from posteriori.reductions.gaussian import scale_mixtures
from tests.monte_carlo import assert_same_posterior
from tests.plans import repairs_of

COLUMNS = 8


@pytest.fixture(autouse=True)
def small_models_count():
    with (
        patch.multiple(scale_mixtures, _LEAST_WORK=1, _FEWEST_LOCAL=2),
        patch.object(marginal, "_SMALLEST_BLOCK", 1),
    ):
        yield


def table(rows):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, COLUMNS)) + rng.normal(size=(rows, 1))
    return {"X": X, "y": rng.normal(1 + X[:, :2] @ [2, -1]), "w": rng.integers(1, 3, rows)}


def horseshoe(m, X, y, w):
    m.a, m.sigma = po.Normal(1, 2), po.LogNormal(0, 0.3)
    m.b = po.Horseshoe(scale=0.3 * m.sigma, df=3, df_global=3).per(COLUMNS)
    m.observe(y, po.Normal(m.a + X @ m.b, m.sigma), weights=w)


def two_local_scales(m, X, y):
    m.sigma, m.tau = po.LogNormal(0, 0.3), po.LogNormal(-1, 0.5)
    m.outer = po.LogNormal(np.log(m.tau), 0.6).per(COLUMNS)
    m.inner = po.Gamma(3, rate=3 / m.outer)
    m.z = po.Normal(0, 1).per(COLUMNS)
    m.b = m.z * m.inner
    m.observe(y, po.Normal(1 + X @ m.b, m.sigma))


def lasso(m, X, y):
    m.sigma, m.tau = po.LogNormal(0, 0.3), po.LogNormal(0, 0.3)
    m.b = po.Laplace(0, m.tau).per(COLUMNS)
    m.observe(y, po.Normal(1 + X @ m.b, m.sigma))


@pytest.mark.parametrize(("model", "rows"), [(horseshoe, 30), (two_local_scales, 3), (lasso, 5)])
def test_gibbs_agrees_with_nuts(model, rows):
    ours = po.fit(model, table(rows), seed=1, draws=600)
    with patch.object(scale_mixtures, "_LEAST_WORK", np.inf):
        twin = po.fit(model, table(rows), seed=1)
    assert (ours.method, twin.method) == ("gibbs", "nuts")
    assert_same_posterior(ours, twin)


def test_sweeps_with_trajectories_agree_with_nuts():
    with (
        patch.object(sampler, "_LONGEST_TIME", 0),
        patch.object(trajectories, "_LEAPFROG_STEPS", 5),
    ):
        ours = po.fit(horseshoe, table(30), seed=1, draws=600)
    assert "by HMC" in ours.explain()
    assert_same_posterior(ours, po.fit(horseshoe, table(30), seed=1, method="nuts"))


def test_the_gradient_of_the_scales_is_that_of_their_density():
    problem, program, columns = read(horseshoe).target
    workspace = program.workspace()
    pointers = program.address, workspace.slots.ctypes.data
    density = trajectories.CollapsedDensity(problem, pointers, columns)
    point = np.random.default_rng(0).normal(size=len(columns))
    rises = [
        density.with_gradient(point + step)[0] - density.with_gradient(point - step)[0]
        for step in 1e-5 * np.eye(len(point))
    ]
    assert np.allclose(density.with_gradient(point)[1], np.divide(rises, 2e-5), atol=1e-3)


def with_sds(sds_of, noise_of=lambda m: m.sigma, prior_of=lambda m: po.HalfNormal(1)):
    def model(m, X, y):
        m.sigma, m.local = po.HalfNormal(1), po.HalfCauchy(1).per(COLUMNS)
        m.tau = prior_of(m)
        m.b = po.Normal(0, sds_of(m))
        m.observe(y, po.Normal(X @ m.b, noise_of(m)))

    return model


NEAR_MISSES = {
    "normalised": with_sds(lambda m: m.local / m.local.sum()),
    "neighbours": with_sds(lambda m: m.local * m.local[::-1]),
    "one for all": with_sds(lambda m: m.local * m.local[0]),
    "in the noise": with_sds(lambda m: m.local, noise_of=lambda m: m.sigma * m.local[0]),
    "in a prior": with_sds(lambda m: m.tau * m.local, prior_of=lambda m: po.HalfNormal(m.local[1])),
}


def read(function):
    """What the reader makes of a function's model."""
    found = []

    def stop(model):
        found.append(scale_mixtures.scale_mixture(model))
        raise InterruptedError

    stopped = patch("posteriori.inference.plan.choice.scale_mixture", stop)
    with stopped, pytest.raises(InterruptedError):
        po.fit(function, table(30))
    return found[0]


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_scale_that_reaches_beyond_its_column_is_declined(name):
    assert read(NEAR_MISSES[name]) is None


def test_each_column_gets_its_own_scale():
    columns = read(with_sds(lambda m: m.tau * m.local)).target.columns
    assert columns.tolist() == [-1, *range(COLUMNS), -1]


def test_a_conflicting_prior_leads_to_the_search_for_modes():
    def far_off(m, X, y):
        m.a, m.sigma = po.Normal(0, 0.1), po.LogNormal(0, 0.01)
        m.b = po.Laplace(0, 0.01).per(COLUMNS)
        m.observe(y + 30, po.Normal(m.a + X @ m.b, m.sigma), name="y")

    post = po.fit(far_off, table(5), seed=1, draws=300)
    assert "NUTS for local scales" in repairs_of(post)


def test_nuts_takes_over_where_floats_do_not_suffice():
    with patch.object(marginal, "_SMALLEST_PIVOT", 2.0):
        post = po.fit(lasso, table(5), seed=1, draws=300)
    assert post.ok and "NUTS for local scales" in repairs_of(post)
