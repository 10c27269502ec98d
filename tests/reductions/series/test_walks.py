"""Cumulative sums of steps, against a dense Gaussian of the same NumPy code, and against NUTS."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori.graph import evaluate, symbols_in
from posteriori.inference.plan.reductions import reduce
from posteriori.methods.threads import Workers
from tests.monte_carlo import assert_same_posterior, assert_standard_normal
from tests.plans import changes_of
from tests.reductions.hierarchies import build

N = 14
KNOWN = np.random.default_rng(0).uniform(0.5, 2, N)
SIGNS = np.where(np.arange(N) % 3, 1.0, -1.0)


def shifted(x, first=0.0):
    return np.concatenate([[first], x[:-1]])


def scanned(z, start):
    if isinstance(z, np.ndarray):
        return start + np.cumsum(z)
    return po.scan(lambda level, step: (step + level,) * 2, start, z)[1]


# Levels from the steps z and v, a coefficient b and a scale s
WALKS = {
    "inside": lambda z, v, b, s: b + np.cumsum(z * s),
    "outside": lambda z, v, b, s: b + s * z.cumsum(),
    "bare": lambda z, v, b, s: np.cumsum(z),
    "divided": lambda z, v, b, s: -np.cumsum(z / s) / (2 * s),
    "drift": lambda z, v, b, s: np.cumsum(b + 0.2 + s * z),
    "scaled drift": lambda z, v, b, s: s * np.cumsum(b * KNOWN + z),
    "uneven": lambda z, v, b, s: np.cumsum(s * z * KNOWN * SIGNS),
    "changing sd": lambda z, v, b, s: np.cumsum(np.exp(s * KNOWN / 9) * z),
    "pauses": lambda z, v, b, s: np.cumsum(s * z * (SIGNS > 0)),
    "from zero": lambda z, v, b, s: b + s * shifted(np.cumsum(z)),
    "from a start": lambda z, v, b, s: np.cumsum(shifted(s * z, b)),
    "backwards": lambda z, v, b, s: np.cumsum(s * z[::-1]),
    "coefficient": lambda z, v, b, s: KNOWN * (b + s * np.cumsum(z)),
    "scan": lambda z, v, b, s: scanned(s * z, b),
    "second order": lambda z, v, b, s: np.cumsum(b + s * np.cumsum(z)),
    "uneven second order": lambda z, v, b, s: s * np.cumsum(-2 * np.cumsum(z * KNOWN)),
    "two walks": lambda z, v, b, s: np.cumsum(z) + s * np.cumsum(v) * KNOWN,
    "local trend": lambda z, v, b, s: np.cumsum(s * v + shifted(b + np.cumsum(z))),
    "one walk twice": lambda z, v, b, s: (w := np.cumsum(s * z)) + KNOWN * w,
}
NEAR_MISSES = {
    "summed twice": lambda z, v, b, s: np.cumsum(z) + np.cumsum(s * z * KNOWN),
    "steps seen too": lambda z, v, b, s: np.cumsum(s * z) + z,
    "first step seen": lambda z, v, b, s: np.cumsum(s * z) + z[0],
    "two scales": lambda z, v, b, s: (w := np.cumsum(z)) + s * w,
    "lagged": lambda z, v, b, s: (w := np.cumsum(s * z)) + shifted(w),
    "centred": lambda z, v, b, s: (w := np.cumsum(s * z)) - w.mean(),
    "slope seen too": lambda z, v, b, s: (w := np.cumsum(s * z)) + np.cumsum(w),
    "repeated steps": lambda z, v, b, s: np.cumsum(s * z[np.arange(N) // 2]),
    "moving average": lambda z, v, b, s: np.cumsum(z + s * shifted(z)),
    "any sign": lambda z, v, b, s: np.cumsum((s - 1) * z),
    "vanishing": lambda z, v, b, s: np.maximum(s - 1, 0) * np.cumsum(z),
    "third order": lambda z, v, b, s: np.cumsum(np.cumsum(np.cumsum(s * z))),
    "uneven outer sum": lambda z, v, b, s: np.cumsum(KNOWN * np.cumsum(s * z)),
    "reversed outer sum": lambda z, v, b, s: np.cumsum(np.cumsum(s * z)[::-1]),
    "opposed": lambda z, v, b, s: np.cumsum(z) + s * np.cumsum(v)[::-1],
    "beside other effects": lambda z, v, b, s: np.cumsum(s * z + v[np.arange(N) // 2]),
}
FORMS = WALKS | NEAR_MISSES
# The mean and the sd of z, from b and s
PRIORS = {
    "standard": lambda b, s: (0, 1),
    "centred": lambda b, s: (0.3, s),
    "drifting": lambda b, s: (b * KNOWN, s * KNOWN),
}


def model_of(form, prior, times, weights):
    def model(m, y):
        m.s, m.sigma = po.HalfNormal(1), po.HalfNormal(1)
        m.b = po.Normal(1, 2)
        m.z = po.Normal(*(x * np.ones(N) if k == 0 else x for k, x in enumerate(prior(m.b, m.s))))
        m.v = po.Normal(0, 0.5).per(N)
        m.observe(y, po.Normal(form(m.z, m.v, m.b, m.s)[times], m.sigma), weights=weights)

    return model


def dense(form, prior, times, s):
    """The rows, and (z, v, b), as a mean and a matrix that multiplies standard normal values."""

    def stacked(e):
        b = 1 + 2 * e[-1]
        mean, sd = prior(b, s)
        z, v = mean + sd * e[:N], 0.5 * e[N:-1]
        return np.r_[form(z, v, b, s)[times], z, v, b]

    mean = stacked(np.zeros(2 * N + 1))
    root = np.column_stack([stacked(e) - mean for e in np.eye(2 * N + 1)])
    return np.split(mean, [len(times)]), np.split(root, [len(times)])


def reduced(form, prior, times, weights=None):
    """The outcome, the model, and its reductions if they leave only the scales."""
    y = np.random.default_rng(1).normal(size=len(times)) + 0.2 * times
    model = build(model_of(form, prior, times, weights), {"y": y})
    found = [*reduce(model).values()]
    left = symbols_in(found[-1].model.factors) if found else ()
    is_whole = left and {x.value for x in left} <= {"s", "sigma"}
    return y, model, found if is_whole and not found[-1].model.observations else None


@pytest.mark.parametrize("name", FORMS)
@settings(max_examples=6, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    st.sampled_from(list(PRIORS)),
    st.just(list(range(N))) | st.lists(st.integers(0, N - 1), min_size=3, max_size=20),
    st.booleans(),
    st.floats(-5, 1),
    st.floats(-3, 1),
)
def test_the_integral_is_the_dense_one(name, prior, times, weighted, log_s, log_sigma):
    form, times, s, sigma = FORMS[name], np.array(times), np.exp(log_s), np.exp(log_sigma)
    weights = 1 + np.arange(len(times)) % 3 if weighted else np.ones(len(times), int)
    y, _, found = reduced(form, PRIORS[prior], times, weights if weighted else None)
    if found is None:
        assert name in NEAR_MISSES or prior == "drifting"
        return
    (mean, _), (root, _) = dense(form, PRIORS[prior], times.repeat(weights), s)
    low = np.linalg.qr(np.vstack([root.T, sigma * np.eye(len(root))]), "r").T
    cov = stats.Covariance.from_cholesky(low * np.sign(np.diagonal(low)))
    smaller = found[-1].model
    values = {u.symbol: s if u.name == "s" else sigma for u in smaller.unknowns}
    (density,) = evaluate([sum(smaller.factors)], values)
    assert_allclose(density, stats.multivariate_normal(mean, cov).logpdf(y.repeat(weights)), 1e-7)


@pytest.mark.parametrize("name", WALKS)
def test_the_steps_are_drawn_from_their_dense_conditional(name):
    times, count = np.arange(N), 4000
    y, model, found = reduced(WALKS[name], PRIORS["centred"], times)
    rng = np.random.default_rng(5)
    values = {
        u.symbol: u.prior.draw(rng, (count, *u.symbol.shape))  # of b or v, if they are not used
        if u.name in "bv"
        else np.full(count, 0.6)
        for u in found[-1].model.unknowns
    }
    with Workers(1) as workers:
        for each in reversed(found):
            values |= each.restore(values, count, rng, workers)
    drawn = {u.name: values[u.symbol] for u in model.unknowns}
    (mean, centre), (root, spread) = dense(WALKS[name], PRIORS["centred"], times, 0.6)
    e = np.linalg.solve(spread, (np.column_stack([drawn[k] for k in "zvb"]) - centre).T)
    precision = root.T @ root / 0.36 + np.eye(len(e))
    e -= np.linalg.solve(precision, root.T @ (y - mean) / 0.36)[:, None]
    white = np.linalg.cholesky(precision).T @ e
    assert_standard_normal(white)


def level_model(steps, rows, season=False):
    def model(m, t, y):
        m.sd, m.start = po.LogNormal(-1.5, 0.3), po.Normal(1, 1)
        m.steps = steps.per(len(y))
        m.level = m.start + np.cumsum(m.steps * m.sd)
        if season:
            m.season = po.Seasonal(4, 0.1, start=po.Normal(0, 1)).over(t)
        m.observe(y, rows(m.level + (m.season[t] if season else 0)))

    return model


@pytest.mark.parametrize(
    ("model", "method", "is_read"),
    [
        (level_model(po.Normal(0, 1), lambda x: po.Normal(x, 1)), "grid", True),
        (level_model(po.Normal(0, 1), lambda x: po.Normal(x, 1), season=True), "grid", True),
        (level_model(po.Normal(0, 1), lambda x: po.Poisson(np.exp(x))), "nuts", True),
        (level_model(po.StudentT(4, 0, 1), lambda x: po.Normal(x, 1)), "nuts", False),
    ],
    ids=["normal", "season", "counts", "heavy steps"],
)
def test_the_posterior_is_that_of_plain_nuts(model, method, is_read):
    data = {"t": np.arange(24), "y": np.random.default_rng(2).poisson(np.linspace(2, 5, 24))}
    ours = po.fit(model, data, seed=1)
    as_series = any("series" in change for change in changes_of(ours))
    assert (ours.method, as_series) == (method, is_read)
    assert_same_posterior(ours, po.fit(model, data, seed=1, method="nuts"))
