"""Fits whose group effects are integrated out by quadrature, and their near misses."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import posteriori as po
from posteriori import storage
from posteriori.reductions import deferred
from posteriori.reductions.quadrature import collapse
from posteriori.reductions.quadrature.integrals import GroupIntegrals
from tests.monte_carlo import assert_moments, assert_same_posterior
from tests.plans import changes_of, repairs_of, without_hmc
from tests.reductions.quadrature.cases import simulated


@pytest.fixture(scope="module", autouse=True)
def whatever_it_costs():
    with (
        patch.object(collapse, "pays", return_value=True),
        patch.object(collapse, "cost_of_chains", return_value=np.inf),
    ):
        yield


def binary_groups(m, g, yes):
    m.mu, m.tau = po.Normal(0, 2), po.HalfNormal(3)
    m.a = po.Normal(m.mu, m.tau).per(g)
    m.observe(yes, po.Bernoulli(po.expit(m.a[g])))


def simulated_events(groups, rows, mu, tau):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(groups), rows)
    return {"g": g, "yes": (rng.random(len(g)) < expit(rng.normal(mu, tau, groups))[g]) * 1}


def exact_moments(data, rows):
    """The mean and sd of mu, tau and each a, and the log evidence, from sums over fine grids."""
    mu, tau = np.arange(-9, 5, 0.1), np.arange(0.04, 13, 0.08)
    a = np.arange(-9, 5, 0.025) if rows > 100 else np.arange(-70, 70, 0.1)
    events = np.bincount(data["g"], data["yes"]).astype(int)
    kinds, of_group, copies = np.unique(events, return_inverse=True, return_counts=True)
    likelihood = np.exp(np.outer(kinds, a) - rows * np.logaddexp(0, a))
    integrands = np.array([likelihood * a**power for power in range(3)])
    sums = np.empty((3, len(kinds), len(mu), len(tau)))
    for place, sd in enumerate(tau):
        weights = np.exp(-np.minimum((np.subtract.outer(a, mu) / sd) ** 2 / 2, 300))
        sums[..., place] = integrands @ weights / weights.sum(0)
    log_prior = stats.norm(0, 2).logpdf(mu)[:, None] + stats.halfnorm(0, 3).logpdf(tau)
    log_mass = log_prior + np.tensordot(copies, np.log(sums[0]), 1) + np.log(0.1 * 0.08)
    mass = softmax(log_mass)
    powers = {
        "mu": [mass.sum(1) @ mu**power for power in (1, 2)],
        "tau": [mass.sum(0) @ tau**power for power in (1, 2)],
        "a": (sums[1:] / sums[0] * mass).sum((2, 3))[:, of_group],
    }
    moments = {
        name: (first, np.sqrt(second - first**2)) for name, (first, second) in powers.items()
    }
    return moments, logsumexp(log_mass)


@pytest.mark.parametrize(
    ("groups", "rows", "mu", "tau"),
    [(60, 6, -3, 4.0), (60, 6, 0, 0.0), (150, 1, -1, 1.0), (8, 300, 0, 0.5)],
    ids=["all zeros under a large sd", "a scale near 0", "groups of one row", "large groups"],
)
def test_near_misses_have_their_exact_posterior(groups, rows, mu, tau):
    data = simulated_events(groups, rows, mu, tau)
    post = po.fit(binary_groups, data, seed=1)
    assert "quadrature" in changes_of(post)
    moments, log_evidence = exact_moments(data, rows)
    for name, (mean, sd) in moments.items():
        assert_moments(post[name].draws, mean, sd)
    assert abs(post.log_evidence - log_evidence) < 0.05 + 4 * post.log_evidence_error


def with_two_categories(m, g, rare, separated, yes):
    m.mu, m.tau, m.b = po.Normal(0, 2), po.HalfNormal(1.5), po.Normal(np.zeros(2), 3)
    m.a = po.Normal(m.mu, m.tau).per(g)
    m.observe(yes, po.Bernoulli(po.expit(m.a[g] + m.b[0] * rare + m.b[1] * separated)))


def test_a_rare_category_and_a_separated_one_have_their_exact_posterior():
    data = simulated_events(60, 5, -0.5, 1.0)
    category = np.r_[1, [2] * 6, [0] * 53]  # of each group
    data |= {"rare": (category == 1)[data["g"]] * 1, "separated": (category == 2)[data["g"]] * 1}
    data["yes"] = np.where(data["rare"], np.arange(300) == 0, data["yes"] | data["separated"])
    post = po.fit(with_two_categories, data, seed=1)
    assert "quadrature" in changes_of(post)

    # Given mu and tau, the two coefficients are independent, so sums over grids suffice.
    mu, tau, b = np.arange(-2, 1, 0.1), np.arange(0.025, 3, 0.05), np.arange(-15, 18, 0.1)
    levels, z = np.arange(-17, 19, 0.1), np.linspace(-6, 6, 61)
    events = expit(levels[:, None, None] + tau[:, None] * z)
    of_count = np.array(
        [events**k * (1 - events) ** (5 - k) @ softmax(-(z**2) / 2) for k in range(6)]
    )
    counts = np.bincount(data["g"], data["yes"]).astype(int)
    plain, *shifted = (of_count[counts[category == k]].prod(0) for k in range(3))
    places = np.add.outer(np.arange(len(mu)), np.arange(len(b)))  # of mu + b among the levels
    with_b = [x[places] * stats.norm(0, 3).pdf(b)[:, None] for x in shifted]
    mass = np.outer(stats.norm(0, 2).pdf(mu), stats.halfnorm(0, 1.5).pdf(tau))
    mass *= plain[places[:, 150]] * with_b[0].sum(1) * with_b[1].sum(1)
    marginals = [(post["mu"], mu, mass.sum(1)), (post["tau"], tau, mass.sum(0))]
    for k, joint in enumerate(with_b):
        marginals.append((post["b"][k], b, np.einsum("ibt,it->b", joint, mass / joint.sum(1))))
    for marginal, axis, weights in marginals:
        mean = np.average(axis, weights=weights)
        assert_moments(marginal.draws, mean, np.average((axis - mean) ** 2, weights=weights) ** 0.5)


@pytest.fixture(scope="module")
def nested():
    data = simulated(groups=15, rows=5)
    return data, po.fit("yes ~ x + (1 | h) + (1 | g)", data, family="bernoulli", seed=1)


def test_nested_groups_match_chains(nested):
    data, post = nested
    assert post.solution.verdicts["quadrature"].note.startswith("With twice the nodes")
    with without_hmc():
        chains = po.fit("yes ~ x + (1 | h) + (1 | g)", data, family="bernoulli", seed=2)
    assert_same_posterior(post, chains)


def test_the_statistics_of_effects_rest_on_every_fourth_draw(nested):
    effects = nested[1]["1|g"]
    table = effects.summary()
    assert_allclose(table["mean"], effects.draws[:, ::4].mean((0, 1)), atol=1e-12)
    assert_array_equal(effects[3].draws, effects.draws[..., 3])
    assert_allclose(effects[3].summary().iloc[0], table.iloc[3])
    assert_allclose(pickle.loads(pickle.dumps(effects)).summary(), table)
    assert_allclose(pickle.loads(pickle.dumps(nested[1]))["1|g"].summary(), table)


def test_too_few_nodes_are_found_and_mended():
    data = simulated(groups=30, rows=2)
    data["k"] = np.random.default_rng(0).poisson(np.exp(np.linspace(-9, 4, 60))[data["g"]])
    with patch.object(GroupIntegrals, "tune"):
        post = po.fit("k ~ x + (1 | g)", data, family="poisson", seed=1)
    assert repairs_of(post) == ["more nodes"] and "quadrature" in changes_of(post)


def test_groups_with_two_modes_go_to_chains():
    def outlying(m, g, y):
        m.tau = po.LogNormal(0, 0.1)
        m.a = po.Normal(0, m.tau).per(g)
        m.observe(y, po.StudentT(2, m.a[g], 0.15))

    y = np.r_[np.random.default_rng(0).normal(size=11), 3.5]
    post = po.fit(outlying, {"g": np.arange(12), "y": y}, seed=1)
    assert "quadrature" not in changes_of(post)
    assert "chains for the quadrature" in repairs_of(post)


def test_effects_too_many_to_hold_give_the_same_answers(nested, monkeypatch, tmp_path):
    data, held = nested
    expected = [held.summary(), held.predict(seed=1).mean, held.loo().elpd]
    monkeypatch.setattr(deferred, "MOST_HELD", 20_000)
    monkeypatch.setattr("posteriori.posterior.prediction.elements._SMALL", 10_000)
    post = po.fit("yes ~ x + (1 | h) + (1 | g)", data, family="bernoulli", seed=1)
    assert isinstance(post.solution.draws()["1|g"], deferred.DeferredArray)
    found = [post.summary(), post.predict(seed=1).mean, post.loo().elpd]
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-9)

    post.save(tmp_path / "fit")
    assert all(array.size <= 8000 for array in storage.load(tmp_path / "fit").arrays.values())
    assert_allclose(po.load(tmp_path / "fit").summary(), expected[0], atol=1e-9)


def test_chains_take_over_once_the_mode_shows_that_the_nodes_would_cost_more():
    with patch.object(collapse, "pays", side_effect=[True, False]):
        post = po.fit("k ~ x + w + (1 | g)", simulated(), family="poisson", seed=1)
    assert post.ok and "quadrature" not in changes_of(post)
    assert repairs_of(post)[0] == "cheaper chains"
    assert "would have taken longer than chains" in str(post.explain())
