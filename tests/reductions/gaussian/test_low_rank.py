"""Effects that span few directions, against a dense Gaussian by SciPy and against plain NUTS."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori.graph import evaluate, evaluate_draws, topological
from posteriori.reductions.gaussian.collapse import collapse_gaussians
from tests.monte_carlo import assert_same_posterior
from tests.reductions.hierarchies import build

OMEGA = np.arange(1, 121) / 8
PARTS = ["plain", "two", "alike", "groups", "many groups", "correlated", "given", "bare"]
LEVELS = {"groups": 5, "many groups": 70}


def sines(x):
    return np.sin(np.outer(np.asarray(x) + 9, OMEGA))


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 2, (2, count))
    return {"x": x, "z": z, "g": np.arange(count), "y": np.sin(3 * x) + rng.normal(size=count)}


def model_of(part):
    def model(m, x, z, g, y):
        m.sd, m.sigma = po.HalfNormal(1), po.HalfNormal(1)
        m.w = po.Normal(0, m.sd * np.exp(-OMEGA * m.sd / 4))
        mean = sines(x) @ m.w
        if part != "bare":
            m.a = po.Normal(1, 2)
            mean = mean + m.a
        if part in ("two", "alike"):
            m.v = po.Normal(0, 1).per(len(OMEGA))
            mean = mean + m.sigma * (sines(z if part == "two" else x + z / 50) @ m.v)
        if part in LEVELS:
            m.u = po.Normal(0, m.sd).per(LEVELS[part])
            mean = mean + m.u[g % LEVELS[part]]
        if part == "correlated":
            m.v = po.MultivariateNormal(np.zeros(2), chol=m.sd * np.tri(2))
            mean = mean + np.column_stack([x, z]) @ m.v
        if part == "given":
            m.c = po.StudentT(3, 0, 1)
            mean = mean + m.c * z
        m.observe(y, po.Normal(mean, m.sigma))

    return model


def dense(part, data, sd, sigma, c):
    """The rows' prior mean and, for each Gaussian unknown, its design and its prior's root."""
    x, z, g = data["x"], data["z"], data["g"]
    blocks = {"w": (sines(x), np.diag(sd * np.exp(-OMEGA * sd / 4)))}
    if part != "bare":
        blocks["a"] = (np.ones((len(x), 1)), 2 * np.eye(1))
    if part in ("two", "alike"):
        blocks["v"] = (sigma * sines(z if part == "two" else x + z / 50), np.eye(len(OMEGA)))
    if levels := LEVELS.get(part):
        blocks["u"] = (np.eye(levels)[g % levels], sd * np.eye(levels))
    if part == "correlated":
        blocks["v"] = (np.column_stack([x, z]), sd * np.tri(2))
    return (part != "bare") + (part == "given") * c * z, blocks


@pytest.mark.parametrize("part", PARTS)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.sampled_from([7, 40, 200]), st.floats(-6, 2), st.floats(-5, 1))
def test_the_integral_is_the_dense_one(part, count, log_sd, log_sigma):
    data, values = rows(count), {"sd": np.exp(log_sd), "sigma": np.exp(log_sigma), "c": 0.4}
    assert_dense_integral(part, data, values)


def assert_dense_integral(part, data, values):
    count = len(data["y"])
    smaller = collapse_gaussians(build(model_of(part), data)).model
    assert max(len(x) for x in topological(smaller.factors) if x.op == "cholesky") <= 32
    mean, blocks = dense(part, data, **values)
    root = np.hstack([design @ prior for design, prior in blocks.values()])
    low = np.linalg.qr(np.vstack([root.T, values["sigma"] * np.eye(count)]), "r").T
    cov = stats.Covariance.from_cholesky(low * np.sign(np.diagonal(low)))
    (found,) = evaluate(
        [sum(smaller.factors)], {u.symbol: values[u.name] for u in smaller.unknowns}
    )
    assert_allclose(found, stats.multivariate_normal(mean, cov).logpdf(data["y"]), rtol=1e-6)


def whitened_draws(part, normals_for):
    """The effects for some rows of standard normal values, whitened by their dense conditional."""
    data, values = rows(150), {"sd": 0.7, "sigma": 0.3, "c": 0.4}
    model = build(model_of(part), data)
    drawn = effects_from_normals(model, values, normals_for)
    mean, blocks = dense(part, data, **values)
    root = np.hstack([design @ prior for design, prior in blocks.values()]) / 0.3
    z = [np.linalg.solve(prior, (drawn[k] - (k == "a")).T) for k, (_, prior) in blocks.items()]
    precision = root.T @ root + np.eye(root.shape[1])
    centre = np.linalg.solve(precision, root.T @ (data["y"] - mean) / 0.3)
    scales, axes = np.linalg.eigh(precision)
    return (axes * np.sqrt(scales)).T @ (np.vstack(z) - centre[:, None])


def effects_from_normals(model, values, normals_for):
    """The way back, with chosen values in place of its random ones."""
    found = collapse_gaussians(model)
    with mock.patch("posteriori.reductions.gaussian.collapse.restorer") as restorer:
        found.restore()
    expressions, normals = restorer.call_args.args
    ends = np.cumsum([node.size for node in normals])
    table = normals_for(ends[-1])
    parts = zip(normals, np.split(table, ends[:-1], axis=1), strict=True)
    inputs = {node: part.reshape(-1, *node.shape) for node, part in parts}
    inputs |= {u.symbol: np.full(len(table), values[u.name]) for u in found.model.unknowns}
    drawn = dict(zip(expressions, evaluate_draws(list(expressions.values()), inputs), strict=True))
    removed = (u for u in model.unknowns if u.symbol in drawn)
    return {u.name: drawn[u.symbol].reshape(len(table), -1) for u in removed}


@pytest.mark.parametrize("part", PARTS)
def test_the_effects_are_drawn_from_their_dense_conditional(part):
    """The draws are an affine map of standard normal values, so 0 and unit vectors give its law."""
    white = whitened_draws(part, lambda size: np.vstack([np.zeros(size), np.eye(size)]))
    mean, slopes = white[:, 0], white[:, 1:] - white[:, :1]
    assert_allclose(mean, 0, atol=1e-6)
    assert_allclose(slopes @ slopes.T, np.eye(len(white)), atol=1e-6)


def test_fewer_rows_than_directions_leave_no_peak_at_a_vanishing_noise():
    smaller = collapse_gaussians(build(model_of("plain"), rows(7))).model
    sd, sigma = (each.symbol for each in smaller.unknowns)
    log_densities = [
        evaluate([sum(smaller.factors)], {sd: 1, sigma: x})[0] for x in 0.1 ** np.r_[4:30]
    ]
    assert np.max(log_densities) < log_densities[0] + 1e-2


def test_a_noise_that_is_tiny_beside_the_groups_keeps_its_digits():
    data, values = rows(200), {"sd": 1e3, "sigma": 1e-4}
    rng = np.random.default_rng(0)
    data["y"] = rng.normal(0, 1e3, 5)[data["g"] % 5] + rng.normal(0, 1e-4, 200)
    assert_dense_integral("groups", data, values | {"c": 0.0})


def test_standard_weights_times_their_sds_match_plain_nuts():
    def model(m, x, y):
        m.sd, m.length = po.LogNormal(-1, 0.3), po.LogNormal(-1, 0.3)
        m.z = po.Normal(0, 1).per(len(OMEGA))
        m.observe(y, po.Normal(sines(x) @ (m.z * m.sd * np.exp(-OMEGA * m.length)), 1))

    ours = po.fit(model, rows(40), seed=1)
    assert ours.solution.plan.density.size == 2
    assert_same_posterior(ours, po.fit(model, rows(40), seed=1, method="nuts"))
