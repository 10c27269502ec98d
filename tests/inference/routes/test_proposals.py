"""Independent proposals and surrogates through the whole pipeline, and their near misses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_expit

import posteriori as po
from posteriori.diagnostics.mcse import ess_mean
from posteriori.graph import symbol
from posteriori.graph.external import ExternalFunction, external
from posteriori.inference.checks.mode_screen import screen_for_modes
from posteriori.inference.pipeline import solve_plan
from posteriori.inference.plan.choice import with_density
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.routes import run
from posteriori.inference.settings import Settings
from posteriori.model import Model, Unknown
from tests.monte_carlo import assert_moments

LEVELS = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
SIZE = 4


class Counted(ExternalFunction):
    """A log likelihood of the first argument, times Gaussians whose means follow that."""

    cost = 2_000_000

    def __init__(self, log_likelihood):
        self.log_likelihood, self.calls = log_likelihood, []

    def values(self, points):
        self.calls.append(len(points))
        residuals = points[:, 1:] - 0.1 * np.tanh(points[:, :1])
        others = -np.sum(residuals**2 + np.log(2 * np.pi), axis=1) / 2
        return self.log_likelihood(points[:, 0]) + others


def planned(log_likelihood, prior, method):
    first, others = symbol("first"), symbol("others", (SIZE - 1,))
    function = Counted(log_likelihood)
    if method is Method.INDEPENDENCE:
        function.cost = 2000
    unknowns = Unknown("first", first, prior), Unknown("others", others, po.Normal(0, 30))
    model = Model(unknowns, (), (external(function, [first, others]),))
    return with_density(Plan(model, Settings("auto", 1, 4, 1000), method, "A test.")), function


def solved(log_likelihood, prior, method=Method.SURROGATE):
    plan, function = planned(log_likelihood, prior, method)
    return solve_plan(plan), function


def assert_quantiles(draws, places, log_density):
    """Against the density's sum over fine places."""
    masses = np.exp(log_density - log_density.max()) * np.gradient(places)
    exact = np.interp(LEVELS, (np.cumsum(masses) - masses / 2) / masses.sum(), places)
    # The share below an exact quantile has a known variance. That of an estimated quantile must
    # itself be estimated, from a few dozen draws in a tail.
    below = 1.0 * (draws.reshape(4, -1, 1) < exact)
    errors = np.sqrt(LEVELS * (1 - LEVELS) / ess_mean(below))
    assert np.all(np.abs(below.mean((0, 1)) - LEVELS) < 4 * errors)


def of_group_means(count, variance):
    """The likelihood of the sd of so many groups, whose means have a standard error of 1."""
    return lambda sd: -count / 2 * (np.log1p(sd**2) + variance / (1 + sd**2))


REAL, POSITIVE = np.linspace(-60, 60, 120_001), np.geomspace(1e-7, 60, 100_000)
SMOOTH = {
    "skewed": (lambda x: 2 * x - np.exp(x), po.Normal(0, 5), REAL),
    "separation": (lambda x: 5 * log_expit(x), po.Normal(0, 3), REAL),
    "a scale near 0": (of_group_means(30, 1.1), po.HalfNormal(3), POSITIVE),
    "a scale of four groups": (of_group_means(4, 6), po.HalfNormal(6), POSITIVE),
}
ROUGH = {
    "a kink": (lambda x: -2 * np.abs(x - 1) - x**2 / 2, po.Normal(0, 5), REAL),
    "a wall": (lambda x: np.where(x < 1.5, -(x**2) / 2, -np.inf), po.Normal(0, 5), REAL),
    "heavy tails": (lambda x: -2 * np.log1p(x**2 / 3), po.Normal(0, 12), REAL),
    "a shoulder": (
        lambda x: np.logaddexp(-(x**2) / 2, -3 - (x - 3.5) ** 2),
        po.Normal(0, 5),
        REAL,
    ),
}


@pytest.mark.parametrize("method", [Method.SURROGATE, Method.INDEPENDENCE])
@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_shapes_are_right_with_their_evidence(name, method):
    log_likelihood, prior, places = SMOOTH[name]
    solution, function = solved(log_likelihood, prior, method)
    assert solution.method == method and not solution.problems and solution.effective > 1000
    log_density = log_likelihood(places) + prior.log_density(places)
    assert_quantiles(solution.draws()["first"], places, log_density)
    of_others = (SIZE - 1) * stats.norm.logpdf(0, 0, np.hypot(30, 1))
    evidence = np.log(np.trapezoid(np.exp(log_density), places)) + of_others
    assert abs(solution.log_evidence - evidence) < 4 * solution.log_evidence_error < 0.08
    if method is Method.SURROGATE:  # the checks included
        assert sum(function.calls) < 2500


@pytest.mark.parametrize("name", ROUGH)
def test_shapes_that_no_polynomial_follows_are_still_right(name):
    log_likelihood, prior, places = ROUGH[name]
    solution, _ = solved(log_likelihood, prior)
    assert not solution.problems
    log_density = log_likelihood(places) + prior.log_density(places)
    assert_quantiles(solution.draws()["first"], places, log_density)


def test_a_second_mode_that_no_proposal_reaches_is_found():
    def two_modes(x):
        return np.logaddexp(-((x - 1) ** 2) * 8, -((x + 25) ** 2) * 8 + 0.5)

    plan, _ = planned(two_modes, po.Normal(0, 20), Method.INDEPENDENCE)
    solution = run(plan, solve_plan)
    ends = screen_for_modes(plan, solution.measurements).ends[:, 0]
    missed = -25 if solution.draws()["first"].mean() > -12 else 1
    assert len(ends) and np.abs(ends - missed).max() < 0.5


def test_a_mode_beyond_a_valley_that_only_chains_would_cross_is_not_dismissed():
    def narrow_and_wide(x):
        return -2.5 * np.log1p((x / 0.04) ** 2) - (x - 7.2) ** 2 / 2

    plan, _ = planned(narrow_and_wide, po.Normal(0, 5), Method.INDEPENDENCE)
    solution = run(plan, solve_plan)
    assert (
        np.median(solution.draws()["first"]) < 1
    )  # the search for the mode began in the narrow one
    assert screen_for_modes(plan, solution.measurements).is_high


def rare_category(rows):
    """Simulated: 8 rows of a category that no other coefficient can explain, with 1 success."""
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=(3, rows)), np.arange(rows) < 8
    y = np.where(rare, np.arange(rows) == 0, rng.random(rows) < expit(x[0] - x[1]))
    return {"y": y * 1, "rare": rare * 1.0, **dict(zip("abc", x * ~rare, strict=True))}


def logistic(m, y, rare, a, b, c):
    m.slopes = po.Normal(0, 3).per(3)
    m.own = po.Normal(0, 3)
    m.observe(y, po.Bernoulli(expit(m.own * rare + np.column_stack([a, b, c]) @ m.slopes)))


@pytest.mark.parametrize(("rows", "method"), [(100, "independence"), (6000, "surrogate")])
def test_a_function_with_a_rare_category_is_right_and_can_go_on(rows, method):
    data = rare_category(rows)
    post = po.fit(logistic, data, seed=1)
    assert post.method == method and post.ok
    log_density = log_expit(REAL) + 7 * log_expit(-REAL) - REAL**2 / 18
    for fit in (post, pickle.loads(pickle.dumps(post)).extend(200)):
        assert_quantiles(fit["own"].draws, REAL, log_density)
    updated = post.update({name: column[:3] for name, column in data.items()})
    assert_quantiles(
        updated["own"].draws, REAL, log_density + log_expit(REAL) + 2 * log_expit(-REAL)
    )


def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    one, two = (po.fit(logistic, rare_category(6000), seed=1, threads=count) for count in (1, 2))
    assert np.array_equal(one["slopes"].draws, two["slopes"].draws)


@pytest.mark.parametrize("batch_rows", [None, 2500])
def test_a_separated_category_among_many_rows_is_kept_exact(batch_rows, tmp_path):
    data = rare_category(6000)
    data["y"][:8] = 0
    pd.DataFrame(data).to_parquet(tmp_path / "rows.parquet")
    priors = {"rare": po.Normal(0, 15)}
    options = {"family": "bernoulli", "priors": priors, "batch_rows": batch_rows, "seed": 1}
    post = po.fit("y ~ 0 + a + b + rare", tmp_path / "rows.parquet", **options)
    assert post.method == "surrogate" and "fresh points" in post.explain()
    assert_quantiles(post["rare"].draws, REAL, 8 * log_expit(-REAL) - REAL**2 / 450)


def test_a_wide_regression_by_chains_in_step_matches_its_closed_form():
    """Poisson counts of 50 groups, coded as a dense design, have log-gamma posteriors."""
    rng = np.random.default_rng(0)
    group = np.arange(2000) % 50
    turn = np.linalg.qr(rng.normal(size=(50, 50))).Q
    exposure = rng.uniform(0.1, 0.3, 2000)
    counts = rng.poisson(exposure) + (np.arange(2000) < 200)

    def turned(m):
        m._b = po.Flat().per(50)
        m.log_rates = turn @ m._b
        m.observe(counts, po.Poisson(np.exp(turn[group] @ m._b + np.log(exposure))))

    post = po.fit(turned, seed=1)
    assert post.method == "hmc" and not post.solution.plan.repairs
    exact = stats.loggamma(np.bincount(group, counts), -np.log(np.bincount(group, exposure)))
    assert_moments(post["log_rates"].draws, exact.mean(), exact.std())
