import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import gaussian_process
from sklearn.gaussian_process import kernels as theirs

import posteriori as po
from posteriori.estimators import GaussianProcessRegressor as Process
from posteriori.estimators.gaussian_process import inducing, low_rank, tuning
from posteriori.estimators.gaussian_process.exact import Exact
from posteriori.estimators.gaussian_process.kalman import Kalman
from posteriori.kernels import RBF, Linear, Matern, Periodic, White
from tests.monte_carlo import assert_standard_normal, z_limit


def simulate(rows, size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, size))
    return x, np.sin(2 * x[:, 0]) + rng.normal(0, 0.2, rows), rng.uniform(-3, 3, (12, size))


@pytest.mark.parametrize("solver", ["exact", "inducing"])
def test_timestamps_and_repeated_inputs(solver):
    t, new = 1.7e9 + np.array([[0], [60], [60], [120]]), [[1.7e9 + 90]]
    model = Process(RBF(60, 1), 0.1, mean=0, solver=solver).fit(t, [0, 0.9, 1.1, 0.2])
    assert_allclose(model.predict(new, True, noise=False), [[0.7689], [0.1510]], atol=5e-5)
    assert_allclose(model.predict(new, True)[1], 0.1811, atol=5e-5)


@pytest.mark.parametrize("kernel", [None, Matern()])
def test_a_constant_outcome_is_predicted_with_a_finite_sd(kernel):
    t = 1.7e9 + np.array([[0], [60], [60], [120]])
    mean, sd = Process(kernel).fit(t, [7] * 4).predict([[1.7e9 + 90]], return_std=True)
    assert mean == pytest.approx(7) and 0 < sd < np.inf


@pytest.mark.parametrize(
    ("size", "ours", "peer"),
    [
        (2, RBF([1, 2], 3), 9 * theirs.RBF([1, 2])),
        (1, Matern(0.7, 2, nu=2.5), 4 * theirs.Matern(0.7, nu=2.5)),
        (2, Matern(1, 1, nu=0.5) + Linear(1), theirs.Matern(1, nu=0.5) + theirs.DotProduct(0)),
        (1, RBF(3, 1) * Periodic(2, 0.8), theirs.RBF(3) * theirs.ExpSineSquared(0.8, 2)),
    ],
)
def test_agrees_with_scikit_learn(size, ours, peer):
    x, y, new = simulate(300, size)
    ours = Process(ours + White(0.2), mean=0).fit(x, y)
    peer = gaussian_process.GaussianProcessRegressor(peer + theirs.WhiteKernel(0.04), alpha=0)
    with np.errstate(divide="ignore"):
        peer.set_params(optimizer=None).fit(x, y)
    for option in ({"return_std": True}, {"return_cov": True}):
        for found, expected in zip(*(m.predict(new, **option) for m in (ours, peer)), strict=True):
            assert_allclose(found, expected, atol=1e-8)
    assert_allclose(ours.log_evidence_, peer.log_marginal_likelihood_value_, rtol=1e-10)


@given(st.sampled_from([0.5, 1.5, 2.5]), st.integers(1, 60), st.floats(-3, 2), st.floats(-2, 1))
def test_the_kalman_filter_equals_the_dense_solver(nu, rows, log_length, log_noise):
    x, y, new = simulate(rows, 1)
    x, new = x.round(1) + 1.7e9, np.vstack([new, x[:2].round(1)]) + 1.7e9
    kernel, noise = Matern(10**log_length, 1.3, nu=nu), 10**log_noise
    fast, slow = (Process(kernel, noise, solver=s).fit(x, y) for s in ("auto", "exact"))
    assert fast.solver_ == "kalman"
    assert_allclose(fast.log_evidence_, slow.log_evidence_, rtol=1e-10)
    assert_allclose(fast.predict(new, True), slow.predict(new, True), atol=1e-8)
    assert_allclose(*(m.predict(new, return_cov=True)[1] for m in (fast, slow)), atol=1e-9)


@pytest.mark.parametrize(
    ("solver", "kernel", "size"),
    [
        (Exact, RBF([1, 2], 1) * Periodic(2, 1, 1) + Matern(1, 1) * White(0.1) + Linear(1), 2),
        (inducing.Inducing, RBF(1, 1) + Linear(1), 1),
        (Kalman, Matern(1, 2, nu=2.5), 1),
    ],
)
def test_gradients_match_differences_of_the_exact_evidence(solver, kernel, size):
    x, y, _ = simulate(250, size)
    order = x[:, 0].argsort()
    values = [getattr(leaf, name) for leaf in kernel.leaves for name in leaf.names] + [0.3]
    ends = np.cumsum([np.size(each) for each in values])

    def evidence(change):
        moved = map(np.squeeze, np.split(np.hstack(values) * np.exp(change), ends))
        return Exact(kernel.with_values(moved), next(moved), x, y).log_evidence

    slopes = [(evidence(step) - evidence(-step)) / 2e-5 for step in 1e-5 * np.eye(ends[-1])]
    found = solver.evidence_and_gradient(kernel, 0.3, x[order], y[order])[1]
    assert_allclose(found, slopes, atol=0.05 if solver is inducing.Inducing else 1e-4)


def test_inducing_points_are_close_to_exact_or_refused(monkeypatch):
    x, y, new = simulate(3100, 2)
    fast, slow = (Process(RBF(0.8, 1), 0.2, solver=s).fit(x, y) for s in ("auto", "exact"))
    assert fast.solver_ == "inducing"
    assert 0 <= slow.log_evidence_ - fast.log_evidence_ < 0.1
    (mean, sd), (exact_mean, exact_sd) = (m.predict(new, True, noise=False) for m in (fast, slow))
    assert np.all(np.abs(mean - exact_mean) < 0.05 * exact_sd)
    assert_allclose(sd, exact_sd, rtol=0.02)
    monkeypatch.setattr(inducing, "MOST_POINTS", 20)
    with pytest.raises(po.ModelError, match="inducing points cannot"):
        Process(RBF(0.8, 1), 0.2, solver="inducing").fit(x, y)
    assert fast.fit(x, y).solver_ == "exact"


@pytest.mark.parametrize("solver", ["exact", "kalman", "inducing"])
def test_adding_rows_equals_one_fit(solver):
    x, y, new = simulate(80, 1)
    whole, grown = (Process(Matern(1, 1, nu=2.5), 0.2, mean=0.1, solver=solver) for _ in range(2))
    for part in (slice(5), slice(5, 6), slice(6, None)):
        grown.partial_fit(x[part], y[part])
    tolerance = 0.01 if solver == "inducing" else 1e-10
    assert_allclose(grown.predict(new, True), whole.fit(x, y).predict(new, True), atol=tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("size", "ours", "peer"),
    [(3, RBF(per_input=True), theirs.RBF([1, 1, 1])), (1, Matern(), theirs.Matern())],
)
def test_the_search_reaches_scikit_learns_peak_in_any_units(size, ours, peer):
    x, y, _ = simulate(350, size)
    y -= y.mean()
    peer = gaussian_process.GaussianProcessRegressor(1.0 * peer + theirs.WhiteKernel()).fit(x, y)
    model = Process(ours).fit(x * 1e6 + 1e9, y * 1e-6)
    assert model.log_evidence_ + 350 * np.log(1e-6) > peer.log_marginal_likelihood_value_ - 0.02


def test_fine_detail_is_found_although_the_pilot_sees_few_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 400, (1200, 1))
    model = Process().fit(x, np.sin(3 * x[:, 0]) + rng.normal(0, 0.1, 1200))
    assert model.noise_sd_ == pytest.approx(0.1, rel=0.15)


def test_a_stream_that_starts_with_one_row_still_learns_its_hyperparameters():
    x, y, new = simulate(64, 1)
    model = Process().partial_fit(x[:1], y[:1])
    assert model.predict(new, return_std=True)[1].min() > abs(y[0])
    for k in range(1, 64):
        model.partial_fit(x[k : k + 1], y[k : k + 1])
    assert_allclose(model.predict(new, True), Process().fit(x, y).predict(new, True), atol=1e-4)


def test_copies_of_rows_do_not_prove_that_there_is_no_noise():
    x, y, new = simulate(60, 1)
    copied = np.r_[:60, :40, :10]
    found, expected = Process().fit(x[copied], y[copied]), Process().fit(x, y)
    assert_allclose(found.predict(new, True), expected.predict(new, True))
    assert found.noise_sd_ == pytest.approx(0.2, rel=0.3)


def test_ties_of_a_rounded_outcome_all_count():
    x, y, _ = simulate(60, 1)
    x, y = x.round(), y.round()
    model = Process(RBF(1, 1), mean=0).fit(x, y)
    assert_allclose(model.log_evidence_, Exact(RBF(1, 1), model.noise_sd_, x, y).log_evidence)


def test_a_changed_setting_applies_from_the_next_rows():
    x, y, new = simulate(22, 1)
    model = Process(RBF(1, 1), 0.1, mean=0).fit(x[:20], y[:20]).set_params(noise_sd=2.0)
    expected = Process(RBF(1, 1), 2.0, mean=0).fit(x, y).predict(new, True)
    assert_allclose(model.partial_fit(x[20:], y[20:]).predict(new, True), expected)


def test_ending_searches_near_a_known_peak_loses_no_higher_one(monkeypatch):
    problems = [simulate(50, size, seed)[:2] for size in (1, 3) for seed in range(4)]
    quick = [Process().fit(x, y).log_evidence_ for x, y in problems]
    monkeypatch.setattr(tuning, "_NEAR_A_PEAK", 0.0)
    assert_allclose(quick, [Process().fit(x, y).log_evidence_ for x, y in problems], atol=0.01)


def test_many_rows_without_noise():
    x = np.random.default_rng(0).uniform(0, 10, (20_000, 1))
    assert_allclose(Process().fit(x, np.sin(x[:, 0])).predict([[1.0]]), np.sin(1), atol=1e-4)


def test_a_period_is_learnt_within_its_prior():
    x, y, _ = simulate(100, 1)
    model = Process(Periodic(po.Uniform(2.5, 4))).fit(4 * x, np.sin(8 * x[:, 0]) + y / 20)
    assert model.kernel_.period == pytest.approx(np.pi, rel=0.01)


def test_draws_have_the_predictive_moments():
    x, y, new = simulate(20, 1)
    model = Process().fit(x, y)
    mean, cov = model.predict(new[:3], return_cov=True, noise=False)
    white = np.linalg.solve(
        np.linalg.cholesky(cov), model.sample_y(new[:3], 20_000, 1) - mean[:, None]
    )
    assert_standard_normal(white)


def test_sampled_hyperparameters_match_quadrature():
    x, y, new = simulate(12, 1)
    model = Process(RBF(po.LogNormal(0, 1), 1), 0.2, mean=0, hyperparameters="posterior")
    mean, sd = model.set_params(random_state=0).fit(x, y).predict(new, return_std=True)
    logs = np.linspace(-4, 3, 200)
    fits = [Process(RBF(np.exp(each), 1), 0.2, mean=0).fit(x, y) for each in logs]
    weights = np.exp([each.log_evidence_ for each in fits]) * stats.norm.pdf(logs)
    weights /= weights.sum()
    means, sds = np.transpose([each.predict(new, True) for each in fits], (1, 0, 2))
    for found, each in [(mean, means), (sd**2 + mean**2, sds**2 + means**2)]:
        error = np.sqrt(weights @ (each - weights @ each) ** 2 / 200)
        assert np.all(np.abs(found - weights @ each) < z_limit(error.size) * error)
    assert_allclose(np.diag(model.predict(new, return_cov=True)[1]), sd**2)
    assert_allclose(model.predictive(new).sd, sd)
    draws = model.sample_y(new, 4000, 1)
    assert np.all(np.abs(draws.mean(1) - mean) < z_limit(len(sd)) * sd / 4000**0.5)


@pytest.mark.parametrize(
    ("kernel", "rows", "size"), [(None, 5, 1), (Matern(), 10, 1), (RBF(per_input=True), 12, 3)]
)
def test_intervals_from_few_rows_cover(kernel, rows, size):
    shares = []
    for seed in range(25):
        x, y, _ = simulate(rows + 100, size, seed)
        levels = Process(kernel).fit(x[:rows], y[:rows]).predictive(x[rows:]).cdf(y[rows:])
        shares.append(np.mean(np.abs(levels - 0.5) < 0.45))
    assert stats.sem(shares) < 0.04
    assert abs(np.mean(shares) - 0.9) < 3 * stats.sem(shares) + 0.01


def test_the_quick_average_matches_quadrature_also_after_more_rows():
    x, y, new = simulate(9, 1)
    model = Process(RBF(po.LogNormal(0, 1), 1), 0.2, mean=0).fit(x[:8], y[:8])
    logs = np.linspace(-4, 3, 100)
    fits = [Process(RBF(np.exp(log), 1), 0.2, mean=0).fit(x[:8], y[:8]) for log in logs]
    weights = np.exp([fit.log_evidence_ for fit in fits]) * stats.norm.pdf(logs)
    weights /= weights.sum()
    for fit in (model, *fits):
        fit.partial_fit(x[8:], y[8:])
    means, sds = np.transpose([fit.predict(new, True) for fit in fits], (1, 0, 2))
    mean, sd = model.predict(new, True)
    assert np.all(np.abs(mean - weights @ means) < 0.05 * sd)
    assert_allclose(sd**2 + mean**2, weights @ (sds**2 + means**2), rtol=0.05)


def test_few_rows_without_noise_are_still_interpolated():
    x = np.linspace(0, 3, 15)[:, None]
    mean, sd = Process().fit(x, np.sin(x[:, 0])).predict([[1.0]], True)
    assert abs(mean - np.sin(1)) < 3 * sd < 0.003


@pytest.mark.parametrize("points", [1000, 25])
def test_low_rank_is_near_exact_and_with_too_few_points_still_covers(points, monkeypatch):
    monkeypatch.setattr(low_rank, "_MOST_POINTS", points)
    x, y, _ = simulate(1500, 3)
    kernel, old, new = RBF(1.0, 1.0), slice(700), slice(1000, None)
    fast = low_rank.LowRank(kernel, 0.2, x[old], y[old]).extended(x[700:1000], y[700:1000])
    assert fast.is_close == (points == 1000)
    z = (y[new] - fast.mean(x[new])) / np.sqrt(fast.variance(x[new]) + 0.2**2)
    assert np.mean(np.abs(z) < 1.645) > 0.86
    tuned = fast.calibrated()
    z = (y[new] - tuned.mean(x[new])) / np.sqrt(tuned.variance(x[new]) + tuned.noise_sd**2)
    assert np.mean(np.abs(z) < 1.645) == pytest.approx(0.9, abs=0.045)
    assert_allclose(tuned.covariance(x[:5]).diagonal(), tuned.variance(x[:5]))
    assert_allclose(tuned.variance(x[:1] + 100), 1)
    if fast.is_close:
        slow = Exact(kernel, 0.2, x[:1000], y[:1000])
        assert np.std(fast.mean(x[new]) - slow.mean(x[new])) < 0.01
        assert 1 <= np.mean(fast.variance(x[new]) / slow.variance(x[new])) < 1.2
        assert fast.log_evidence == pytest.approx(slow.log_evidence, abs=5)


def test_many_rows_in_several_inputs_take_one_pass():
    x, y, _ = simulate(21_000, 4)
    model = Process().fit(x[1000:], y[1000:])
    mean, sd = model.predict(x[:1000], return_std=True)
    assert model.solver_ == "low-rank"
    assert model.noise_sd_ == pytest.approx(0.2, rel=0.04)
    assert np.std(mean - np.sin(2 * x[:1000, 0])) < 0.04
    assert np.mean(np.abs(y[:1000] - mean) < 1.645 * sd) == pytest.approx(0.9, abs=0.03)


def test_default_priors_serve_a_length_per_input():
    x, y, _ = simulate(25, 2)
    model = Process(RBF(per_input=True), hyperparameters="posterior", random_state=0).fit(x, y)
    assert model.posterior_.ok
    assert model.kernel_.length[1] > 3 * model.kernel_.length[0]


@pytest.mark.parametrize(("solver", "learnt"), [("exact", 0), ("inducing", 0), ("kalman", 1)])
def test_intervals_cover_truths_drawn_from_the_prior(solver, learnt):
    rng, kernel, shares = np.random.default_rng(0), Matern(1, 1, nu=2.5), []
    model = Process(Matern(nu=2.5)) if learnt else Process(kernel, 0.3, mean=0, solver=solver)
    for _ in range(120):
        x = rng.uniform(0, 10, (90, 1))
        y = np.linalg.cholesky((kernel + White(0.3))(x)) @ rng.normal(size=90)
        low, high = model.fit(x[10:], y[10:]).predictive(x[:10]).interval(0.9)
        shares.append(np.mean((low < y[:10]) & (y[:10] < high)))
    assert stats.sem(shares) < 0.012
    assert abs(np.mean(shares) - 0.9) < 3.5 * stats.sem(shares)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": theirs.RBF()}, "posteriori.kernels"),
        ({"kernel": RBF([1, 2, 3])}, "3 lengths, but 2 input"),
        ({"kernel": RBF() + White(), "noise_sd": 1}, "State the noise once"),
        ({"kernel": RBF(50, 1), "noise_sd": 1e-12}, "noise is too small"),
        ({"noise_sd": -1}, "noise_sd"),
        ({"solver": "kalman"}, "one Matern kernel"),
        ({"hyperparameters": "bayes"}, "posterior"),
    ],
)
def test_a_bad_setting_is_explained(settings, message):
    with pytest.raises(po.ModelError, match=message):
        Process(**settings).fit(*simulate(50, 2)[:2])


def test_a_period_is_learnt_from_few_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (30, 1))
    y = np.sin(2 * np.pi * x[:, 0] / 3) + rng.normal(0, 0.1, 30)
    process = Process(Periodic(po.LogNormal(np.log(3.1), 0.05))).fit(x, y)
    assert abs(process.kernel_.period - 3) < 0.05
    assert_allclose(process.predict([[9.75]]), 1, atol=0.2)
