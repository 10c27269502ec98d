"""Modes that a model's structure gives away: heavy tails, mixture priors and conflicts."""

from itertools import product

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import posteriori as po
from benchmarks.methods.hard import fit, is_wrong
from benchmarks.methods.ordinary import ORDINARY
from benchmarks.methods.random_modes import hidden_logaddexp, outcome, random_modes
from posteriori.inference.checks import component_search
from tests.monte_carlo import assert_moments
from tests.plans import by_gibbs, repairs_of


@pytest.mark.parametrize("name", [name for name, hard in ORDINARY.items() if hard.exact])
def test_an_ordinary_model_with_several_modes_is_right(name):
    post, exact = fit(ORDINARY[name], 1), ORDINARY[name].exact(np.random.default_rng(0), 30_000)
    assert post.ok and not is_wrong(post["x"].draws, exact)
    cut = exact[:, 0].mean()
    assert (post["x"].draws[..., 0] > cut).mean() == approx((exact[:, 0] > cut).mean(), abs=0.04)


@pytest.mark.parametrize("method", ["nuts", "metropolis", "laplace", "vi"])
@pytest.mark.parametrize("name", ["split data", "spike and slab, 2 coefficients"])
def test_a_named_method_that_misses_one_says_so(name, method):
    assert "separate modes" in fit(ORDINARY[name], 1, method).problems[0]


@pytest.mark.parametrize("seed", range(3))
def test_mirror_image_halves_get_half_each(seed):
    def model(m, y):
        m.mu = po.Normal(150, 300)
        m.observe(y, po.StudentT(3, m.mu, 1))

    noise = np.random.default_rng(seed).normal(size=5)
    post = po.fit(model, {"y": np.r_[noise, 300 - noise]}, seed=seed)
    assert post.prob("mu > 150") == approx(0.5, abs=0.035)


def test_the_ties_of_a_rounded_outcome_are_no_second_mode():
    rng = np.random.default_rng(1)
    x = np.repeat([0, 1], 100)
    y = np.round(3 + 0.5 * x + 1.2 * rng.standard_t(6, 200))
    post = po.fit("y ~ x", {"x": x, "y": y}, family="student_t", seed=1)
    _, _, scale = stats.t.fit(y - post["x"].mean * x)
    assert post.ok
    assert post["sigma"].median == approx(scale, abs=post["sigma"].sd)


def test_a_line_through_most_rows_is_still_a_perfect_fit():
    rng = np.random.default_rng(1)
    y = rng.choice([1, 2, 3, 4, 5], 200, p=[0.03, 0.05, 0.12, 0.6, 0.2])
    with pytest.raises(po.UnreliableError, match="exactly"):
        po.fit("y ~ x", {"x": np.resize([0, 1], 200), "y": y}, family="student_t", seed=1)


def test_groups_that_are_each_split_in_two():
    offsets = np.array([-0.1, 0.1])
    y = np.array([np.r_[a + offsets, b + 3 * offsets] for a, b in [(0, 90), (-70, 20), (5, 200)]])
    y = np.vstack([y, [3.0, 3.5, 2.5, 3.2]])

    def model(m):
        m.mu = po.Normal(0, 200).per(4)
        m.observe(y.ravel(), po.StudentT(4, m.mu[np.repeat(np.arange(4), 4)], 0.5))

    places = np.linspace(-100, 230, 33_001)
    densities = stats.t.pdf(y[..., None], 4, places, 0.5).prod(1) * stats.norm.pdf(places, 0, 200)
    upper = (densities * (places > y.mean(1)[:, None])).sum(1) / densities.sum(1)
    draws = po.fit(model, seed=1)["mu"].draws
    assert (draws > y.mean(1)).mean((0, 1)) == approx(upper, abs=0.05)


def test_a_narrow_line_within_a_wide_scatter():
    """The wide mode has no outliers to show the other, which holds nearly all the mass."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    y = np.where(np.arange(60) < 42, x @ [20, -10, 5] + 1e-3 * rng.normal(size=60), x @ [-20, 9, 0])

    def model(m):
        m.b, m.sigma = po.Normal(0, 30).per(3), po.HalfNormal(30)
        m.observe(y, po.StudentT(2, x @ m.b, m.sigma))

    def height(b, sigma):
        return stats.t.logpdf(y, 2, x @ b, sigma).sum() + 4 * np.log(sigma)

    assert height([20, -10, 5], 0.003) > height(np.linalg.lstsq(x, y)[0], 20) + 20
    assert po.fit(model, seed=1)["b"].mean == approx([20, -10, 5], abs=0.1)


def by_mixture(m):
    m.b = po.Mixture([0.5, 0.5], po.Normal(0, [0.001, 10])).per(5)


def by_labels(m):
    m.slab = po.Bernoulli(0.5).per(5)
    m.b = po.Normal(0, np.where(m.slab, 10, 0.001))


def by_three_components(m):
    m.b = po.Mixture([0.5, 0.5 - 1e-4, 1e-4], po.Normal(0, [10, 0.001, 0.1])).per(5)


@pytest.mark.parametrize("prior", [by_mixture, by_labels, by_three_components])
def test_a_spike_gets_its_share_with_no_valley_around_it(prior):
    design = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 5)))[0]
    estimates = np.array([2.0, 0, 7, 8, 9])

    def model(m):
        prior(m)
        m.observe(design @ estimates, po.Normal(design @ m.b, 1))

    odds = stats.norm.pdf(estimates) / stats.norm.pdf(estimates, 0, 101**0.5)
    in_spike = np.abs(po.fit(model, seed=1, draws=500)["b"].draws) < 0.005
    assert in_spike.mean((0, 1)) == approx(odds / (1 + odds), abs=0.05)


def test_the_cases_of_a_mixture_prior_add_up_to_its_evidence():
    y = np.array([0.3, 2.5])

    def model(m):
        m.b = po.Mixture([0.3, 0.7], po.Normal([0, 1], [0.001, 5])).per(2)
        m.observe(y, po.Normal(m.b, 1))

    evidence = 0.3 * stats.norm.pdf(y) + 0.7 * stats.norm.pdf(y, 1, 26**0.5)
    assert po.fit(model, seed=1).log_evidence == approx(np.log(evidence).sum(), abs=0.005)


def test_components_that_chains_pass_between_are_left_to_them():
    y = np.random.default_rng(0).standard_t(3, 20)

    def model(m):
        m.b = po.Mixture([0.5, 0.5], po.Normal(0, [0.7, 2])).per(20)
        m.observe(y, po.Normal(m.b, 1))

    assert "sample each case" not in repairs_of(po.fit(model, seed=1))


def test_too_many_cases_are_flagged(monkeypatch):
    monkeypatch.setattr(component_search, "_BUDGET_AFTER_A_FIND", 3e8)

    def model(m):
        m.b = po.Mixture([0.5, 0.5], po.Normal(0, [0.001, 10])).per(12)
        m.observe(np.full(12, 2.1), po.Normal(m.b, 1))

    with pytest.raises(po.UnreliableError, match="too many to weigh"):
        po.fit(model, seed=1, draws=200)


def crossed(rows, columns, level):
    """A balanced table, and the intercept's mean and sd from the analysis of variance."""
    rng = np.random.default_rng(0)
    y = level + rng.normal(size=(rows, 1)) + rng.normal(size=columns)
    y = y + rng.normal(size=y.shape)
    by_row, by_column = columns * rows * y.mean(1).var(), rows * columns * y.mean(0).var()
    noise = (y.size * y.var() - by_row - by_column) / ((rows - 1) * (columns - 1))
    a, b = np.exp(np.meshgrid(*[np.linspace(-1, 6, 700)] * 2))
    total = noise + columns * a**2 + rows * b**2 + y.size
    terms = [
        (rows - 1, by_row, noise + columns * a**2),
        (columns - 1, by_column, noise + rows * b**2),
        (1, y.size * y.mean() ** 2, total),
    ]
    log_density = sum(-(df * np.log(v) + squares / v) / 2 for df, squares, v in terms)
    log_density += np.log(a * b) - (a**2 + b**2) / (2 * 4**2)
    weights = np.exp(log_density - log_density.max())
    mean = np.average(y.mean() * y.size / total, weights=weights)
    square = np.average((y.mean() * y.size / total) ** 2 + 1 - y.size / total, weights=weights)
    data = dict(zip("ab", np.indices(y.shape).reshape(2, -1), strict=True), y=y.ravel())
    return data, mean, np.sqrt(square - mean**2)


CONFLICTING = {"Intercept": po.Normal(0, 1), "sd": po.HalfNormal(4)}


@pytest.mark.parametrize(("shape", "level"), list(product([(170, 130), (130, 170)], [15, 100])))
@by_gibbs()
def test_gibbs_ends_in_the_mode_that_best_covers_a_conflict(shape, level):
    data, mean, sd = crossed(*shape, level)
    post = po.fit("y ~ (1|a) + (1|b)", data, priors=CONFLICTING, seed=1, draws=250)
    assert post.method == "gibbs"
    assert_moments(post["Intercept"].draws, mean, sd)


@pytest.mark.parametrize("level", [15, 100])
def test_the_mixed_system_ends_in_the_mode_that_best_covers_a_conflict(level):
    data, mean, sd = crossed(100, 85, level)
    post = po.fit("y ~ (1|a) + (1|b)", data, priors=CONFLICTING, seed=1, draws=250)
    assert "mixed" in post.solution.plan.reductions
    assert_moments(post["Intercept"].draws, mean, sd)


def test_gibbs_flags_two_factors_that_cover_it_alike():
    data, _, _ = crossed(130, 130, 100)
    table = data["y"].reshape(130, 130)
    data["y"] = (table + table.T).ravel() / 2
    with pytest.raises(po.UnreliableError, match=r"separate modes.*conflicts with the data"):
        po.fit("y ~ (1|a) + (1|b)", data, priors=CONFLICTING, seed=1, draws=250)


@pytest.mark.parametrize("level", [4.0, 9.0])
def test_a_group_sd_that_covers_a_conflict_under_nuts(level):
    """With counts this large, the logs of the groups' means are as good as observed."""
    rng = np.random.default_rng(0)
    logs = level + 0.3 * rng.normal(size=30)
    data = {"g": np.arange(30), "k": np.round(1000 * np.exp(logs)), "t": np.full(30, 1000)}
    priors = {"Intercept": po.Normal(0, 0.5), "sd": po.HalfNormal(5)}
    post = po.fit("k ~ offset(log(t)) + (1|g)", data, family="poisson", priors=priors, seed=1)
    sd = np.exp(np.linspace(-3, 4, 2000))
    total = sd**2 + 30 * 0.25
    log_density = -29 * np.log(sd) - 15 * logs.var() / sd**2 + np.log(sd) - sd**2 / 50
    log_density += -np.log(total) / 2 - 15 * logs.mean() ** 2 / total
    weights = np.exp(log_density - log_density.max())
    assert (post["sd(1|g)"].draws > 1).mean() == approx(
        weights @ (sd > 1) / weights.sum(), abs=0.05
    )


@pytest.mark.parametrize("add", [np.logaddexp, hidden_logaddexp])
@pytest.mark.parametrize("seed", [0, 3, 13, 26])
def test_modes_at_random_places(seed, add):
    assert outcome(random_modes(seed), add, seed) == "right"


def test_an_update_finds_the_mode_that_its_rows_bring():
    def model(m, y):
        m.mu, m.others = po.Normal(150, 300), po.Logistic(0, 1).per(3)
        m.observe(y, po.StudentT(3, m.mu, 1))

    noise = np.random.default_rng(0).normal(size=5)
    post = po.fit(model, {"y": noise}, seed=1).update({"y": 300 - noise})
    assert post.prob("mu > 150") == approx(0.5, abs=0.05)


def outliers_by_mixture(m, y):
    m.observe(y, po.Mixture([0.9, 0.1], [po.Normal(m.mu, 1), po.Normal(150, 300)]))


def outliers_by_labels(m, y):
    m.usual = po.Bernoulli(0.9).per(len(y))
    m.observe(y, po.Normal(np.where(m.usual, m.mu, 150), np.where(m.usual, 1, 300)))


@pytest.mark.parametrize("likelihood", [outliers_by_mixture, outliers_by_labels])
def test_either_half_may_be_the_outliers(likelihood):
    def model(m, y):
        m.mu, m.others = po.Normal(150, 300), po.Logistic(0, 1).per(3)
        likelihood(m, y)

    noise = np.random.default_rng(0).normal(size=5)
    post = po.fit(model, {"y": np.r_[noise, 300 - noise]}, seed=1)
    assert post.prob("mu > 150") == approx(0.5, abs=0.05)
