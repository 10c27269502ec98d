"""Several modes: weighed by an automatic fit, and reported by a named method."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import posteriori as po
from benchmarks.methods.hard import fit, is_wrong
from benchmarks.methods.targets import TARGETS, two_modes
from benchmarks.posteriors import ours
from benchmarks.posteriors.reference import load_data
from posteriori.data import read_table
from posteriori.inference.density import density_of
from posteriori.inference.pipeline import solve_plan
from posteriori.inference.plan.choice import choose_plan
from posteriori.inference.recipes import recipe_for
from posteriori.inference.routes import run
from posteriori.inference.settings import Settings
from posteriori.methods.hmc import restarts


@pytest.mark.parametrize("size", [1, 2, 10])
def test_two_modes_get_their_weights(size):
    for seed in range(20 if size < 10 else 5):
        post = fit(two_modes(size), seed)
        assert post.ok and (post["x"].draws.sum(2) < 0).mean() == approx(0.3, abs=0.06)
    assert post.log_evidence == approx(0, abs=0.05)


@pytest.mark.parametrize("method", ["vi", "laplace", "nuts"])
@pytest.mark.parametrize("size", [1, 2, 10])
def test_a_method_that_misses_a_mode_says_so(method, size):
    for seed in range(20 if method == "vi" else 2):
        assert "separate modes" in fit(two_modes(size), seed, method).problems[0]


def test_smc_weighs_modes_by_itself():
    post = fit(two_modes(10), 1, "smc")
    assert post.ok and (post["x"].draws.sum(2) < 0).mean() == approx(0.3, abs=0.04)


@pytest.mark.parametrize("prior", [po.Flat(), po.Normal(0, 15)], ids=repr)
def test_a_mode_far_from_every_start_is_found(prior):
    def model(m):
        m.x = prior.per(10)
        near, far = -0.5 * np.sum(m.x**2), -0.5 * np.sum((m.x - 20 * np.eye(10)[0]) ** 2)
        m.factor(
            np.logaddexp(np.log(0.3) + near, np.log(0.7) + far) - np.sum(prior.log_density(m.x))
        )

    for seed in range(5):
        assert (po.fit(model, seed=seed)["x"].draws[..., 0] < 10).mean() == approx(0.3, abs=0.04)


def test_warm_up_cannot_hide_a_mode_that_matters(monkeypatch):
    """With a margin that calls any lower region negligible, the search must bring it back."""
    monkeypatch.setattr(restarts, "_NEGLIGIBLE_LOG_MASS", -4.5)

    def model(m):
        m.x = po.Flat().per(5)
        here, there = (np.sum(po.Normal(at, 1).log_density(m.x)) for at in (0, 1e4))
        m.factor(np.logaddexp(here + np.log(0.95), there + np.log(0.05)))

    built, settings = recipe_for(model, {}).build(read_table(None)), Settings("auto", 1, 4, 1000)
    starts = np.repeat([[0.5], [0.1], [0.2], [1e4]], 5, axis=1)
    plan = replace(choose_plan(built, settings), starts=starts)
    assert run(plan, solve_plan).draws()["x"].max() < 10
    assert (solve_plan(plan).draws()["x"] > 10).mean() == approx(0.05, abs=0.015)


def test_a_long_tail_beside_a_cliff_is_repaired():
    def counts(m, k):
        m.a = po.Cauchy(0, 1).per(5)
        m.observe(k, po.Poisson(np.exp(m.a)))

    prior = np.random.default_rng(0).standard_cauchy(400_000)
    exact = prior[
        np.random.default_rng(1).standard_exponential(400_000) > np.exp(prior.clip(max=9))
    ]
    for seed in range(6):
        post = po.fit(counts, {"k": np.arange(5)}, seed=seed)
        assert not is_wrong(post["a"].draws[..., :1], exact[:, None])


def test_a_wide_mode_does_not_claim_the_arms_of_a_curved_one():
    draws = fit(TARGETS["two curved ridges"], 13)["x"].draws
    assert np.quantile(draws[..., 0], [0.05, 0.95]) == approx([-2.94, 2.94], abs=0.2)


@pytest.mark.parametrize(
    "name", ["three bananas", "five Cauchy tails", "undeclared hard bound", "horseshoe"]
)
def test_a_hard_target_is_right(name):
    post, exact = fit(TARGETS[name], 0), TARGETS[name].exact(np.random.default_rng(0), 30_000)
    assert post.ok and not is_wrong(post["x"].draws, exact)
    assert is_wrong(post["x"].draws + exact.std(0).clip(max=1), exact)


@pytest.mark.parametrize(
    "mean, one_mode",
    [
        (lambda b, x: b[0] + b[1] * x, True),
        (lambda b, x: b[0] * b[1] * x, False),
        (lambda b, x: b[0] ** 2 + x, False),
        (lambda b, x: np.abs(b[0]) * x, False),
        (lambda b, x: np.exp(b[0]) - np.exp(b[1]) * x, False),
    ],
)
@pytest.mark.parametrize(
    "family",
    [
        lambda eta: po.Bernoulli(po.expit(eta)),
        lambda eta: po.Poisson(np.exp(eta)),
        lambda eta: po.Normal(eta, 2),
    ],
)
def test_only_a_concave_density_skips_the_search(mean, one_mode, family):
    def model(m, x, y):
        m.b = po.Normal(0, 1).per(2)
        m.observe(y, family(mean(m.b, x)))

    built = recipe_for(model, {}).build(read_table({"x": [-1.0, 0.5, 2], "y": [0, 1, 1]}))
    assert density_of(built).is_log_concave == one_mode


def test_chains_that_pass_before_they_meet_a_funnel_s_neck_run_on():
    draws = fit(TARGETS["funnel as a bare density"], 10)["x"].draws
    assert np.quantile(draws[..., 0], 0.025) == approx(-1.96 * 3, abs=0.7)


def correlated(z):
    return -(np.mean(z) ** 2) / 2 - 500 * np.sum((z - np.mean(z)) ** 2)


def long_tailed(z):
    return -3.5 * np.sum(np.log1p(z * z / 6))


@pytest.mark.parametrize(
    ("shape", "size"), [(correlated, 10), (correlated, 40), (long_tailed, 120)]
)
def test_gathered_chains_lose_no_mode_whose_mass_is_hard_to_judge(shape, size):
    centre = np.random.default_rng(0).normal(size=size)

    def model(m):
        m.x = po.Flat().per(size)
        here, there = shape(20 * (m.x - centre)), shape(20 * (m.x + centre))
        m.factor(np.logaddexp(here + np.log(0.3), there + np.log(0.7)))

    for seed in range(3):
        try:
            post = po.fit(model, seed=seed)
        except po.UnreliableError as error:
            assert size > 100 and "separate modes" in str(error)
        else:
            assert (post["x"].draws @ centre > 0).mean() == approx(0.3, abs=0.06)


def test_a_factor_s_sign_is_not_settled_by_the_warm_up():
    """With a score for each row, Laplace's method puts the two signs many nats apart."""

    def factor(m, y):
        m.loading, m.score = po.Normal(0, 2).per(8), po.Normal(0, 1).per(len(y))
        m.observe(y, po.Bernoulli(po.expit(m.score[:, None] * m.loading)))

    rng = np.random.default_rng(7)
    y = rng.uniform(1.2, 3, 8) * rng.normal(size=(120, 1)) + rng.logistic(size=(120, 8)) > 0
    try:
        post = po.fit(factor, {"y": y}, seed=7)
    except po.UnreliableError as error:
        post = error.posterior
    assert (post["loading"].draws[..., 0] > 0).mean() == approx(0.5, abs=0.1)


def test_a_climb_that_stalls_in_a_funnel_is_no_mode(reference):
    data = load_data(reference, "irt_2pl")
    assert not po.fit(ours.irt_2pl, data, seed=4).solution.plan.modes
