"""Wide effects with their leading directions set apart, against their prior and plain NUTS."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.graph import as_node, evaluate
from posteriori.methods.threads import Workers
from posteriori.reductions.reparameterisation.leading import split_leading
from tests.monte_carlo import assert_same_posterior
from tests.plans import changes_of, without_hmc
from tests.reductions.hierarchies import build

OMEGA = np.arange(1, 91) / 4
LENGTH = po.LogNormal(-0.5, 0.3)


def sines(x):
    return np.sin(np.outer(np.asarray(x) + 4, OMEGA))


def spectrum(sd, length):
    return 0.3 * sd * np.exp(-((OMEGA * length) ** 2) / 4) + 1e-12


def rows(count=40, distinct=40):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, distinct)[np.arange(count) % distinct]
    return {"x": x, "t": np.arange(count) // 4, "y": rng.poisson(np.exp(np.sin(2 * x)))}


def model_of(form, beside=None, length=LENGTH):
    def model(m, x, t, y):
        if form == "standard":
            m._w = po.Normal(0.1, 2).per(len(OMEGA))
        m.sd, m.length = po.LogNormal(-0.5, 0.3), length
        sds, design = spectrum(m.sd, m.length), sines(x)
        if form == "horseshoe":
            m.own = po.HalfCauchy(1).per(len(OMEGA))
            sds = sds * m.own
        if form == "noise":
            design, sds = np.random.default_rng(0).normal(size=design.shape), m.sd + 0 * OMEGA
        if form != "standard":
            m._w = po.StudentT(4, 0, sds) if form == "heavy" else po.Normal(0.01, sds)
        w = (m._w - 0.1) * (sds / 2) + 0.01 if form == "standard" else m._w
        mean = design @ w
        if beside == "itself":
            mean = mean + 0.3 * (sines(x + 1) @ w)
        if beside == "a weight":
            mean = mean + w[0]
        if beside == "series":
            m.level = po.RandomWalk(0.1, start=po.Normal(0, 1)).over(t)
            mean = mean + m.level[t]
        m.curve = mean
        m.observe(y, po.Poisson(np.exp(mean)))

    return model


@pytest.mark.parametrize("form", ["plain", "standard"])
@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.sampled_from([1, 5, 40]), st.floats(-8, 3), st.floats(-3, 2))
def test_the_weights_keep_their_prior(form, distinct, log_sd, log_length):
    model = build(model_of(form), rows(distinct=distinct))
    found, scales = split_leading(model), {"sd": np.exp(log_sd), "length": np.exp(log_length)}
    *kept, u, rest = found.model.unknowns
    at = {each.symbol: scales[each.name] for each in kept}
    (low,) = evaluate([as_node(u.prior.chol)], at)
    # The map is linear, so zero and each unit vector give its mean and the root of its covariance.
    units = np.eye(1 + len(low) + rest.symbol.size)[:, 1:]
    values = {node: np.full(len(units), x) for node, x in at.items()}
    values |= {u.symbol: units[:, : len(low)] @ low.T, rest.symbol: units[:, len(low) :]}
    with Workers(1) as workers:
        (w,) = found.restore(values, len(units), np.random.default_rng(0), workers).values()
    mean, sd = (0.1, 2) if form == "standard" else (0.01, spectrum(**scales))
    root = ((w[1:] - w[0]) / sd)[:, np.broadcast_to(sd, OMEGA.shape) > 1e-8]
    assert_allclose(w[0], mean)
    assert_allclose(root.T @ root, np.eye(root.shape[1]), atol=1e-5)


@pytest.mark.parametrize(
    ("form", "beside"), [("plain", None), ("standard", "itself"), ("plain", "series")]
)
@without_hmc()
def test_the_posterior_is_that_of_plain_nuts_on_standard_weights(form, beside):
    ours = po.fit(model_of(form, beside), rows(), seed=1)
    assert "leading directions" in changes_of(ours)
    assert_same_posterior(ours, po.fit(model_of("standard", beside), rows(), seed=1, method="nuts"))


@pytest.mark.parametrize(
    "model",
    [
        *map(model_of, ["horseshoe", "noise", "heavy"]),
        model_of("plain", "a weight"),
        model_of("plain", length=po.HalfFlat()),
    ],
)
def test_near_misses_are_left_alone(model):
    assert split_leading(build(model, rows())) is None
