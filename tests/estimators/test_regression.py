import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge, Ridge

import posteriori as po
from posteriori import conjugate, linalg
from posteriori.estimators import BayesianLinearRegression as Regression
from posteriori.estimators.linear.evidence import Spectrum
from tests.monte_carlo import z_limit


def simulate(rows, size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(1, 1, (rows, size))
    return x, x @ rng.normal(size=size) + rng.normal(2, 0.5, rows), rng.normal(size=(6, size))


def test_doubt_about_the_intercept_reaches_predictions():
    model = Regression(0, 1).fit(np.arange(2001.0, 2006)[:, None], [1, 3, 2, 5, 4])
    assert_allclose(
        model.predict([[2003], [2010]], return_std=True)[1], [1.0954, 2.4698], atol=5e-5
    )


def test_directions_that_the_data_never_saw_keep_their_prior():
    model = Regression(1, 1, fit_intercept=False).fit([[1, 2, 2]], [9])
    assert_allclose(model.coef_, [0.9, 1.8, 1.8])
    assert_allclose(np.sqrt(np.diag(model.coef_cov_)), [0.9487, 0.7746, 0.7746], atol=5e-5)
    assert_allclose(model.predict([[2, -1, 0]], return_std=True)[1], 2.4495, atol=5e-5)


@pytest.mark.parametrize("intercept", [True, False])
def test_timestamps_streamed_singly_give_the_batch_answer(intercept):
    i = np.arange(10_000.0)
    x, y = np.column_stack([i**0, 1.7e9 + i])[:, intercept:], 5 + 0.002 * i + 0.5 * (-1) ** i
    model = Regression(1e-16, 0.5, fit_intercept=intercept)
    for k in range(len(y)):
        model.partial_fit(x[k : k + 1], y[k : k + 1])
    assert_allclose(model.coef_[-1], 0.00199997, atol=1e-8, rtol=0)
    assert_allclose(np.sqrt(model.coef_cov_[-1, -1]), 1.732e-6, rtol=0.01)
    np.linalg.cholesky(model.coef_cov_)


def test_a_constant_outcome_is_predicted_with_a_finite_sd():
    t = 1.7e9 + np.array([[0], [60], [60], [120]])
    mean, sd = Regression().fit(t, [7] * 4).predict([[1.7e9 + 90]], return_std=True)
    assert mean == pytest.approx(7) and 0 < sd < np.inf


@pytest.mark.parametrize("shape", [(50, 4), (8, 20), (2000, 30)])
@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_bayesian_ridge_at_given_precisions(shape, intercept):
    x, y, new = simulate(*shape)
    peer = BayesianRidge(fit_intercept=intercept, max_iter=2).fit(x, y)
    ours = Regression(peer.lambda_, peer.alpha_**-0.5, fit_intercept=intercept).fit(x, y)
    (mean, sd), (their_mean, their_sd) = (m.predict(new, return_std=True) for m in (ours, peer))
    assert_allclose(mean, their_mean, rtol=1e-8)
    assert_allclose(ours.coef_cov_, peer.sigma_, atol=1e-10)
    # The peer takes the intercept as known.
    assert_allclose(sd**2, their_sd**2 + intercept / peer.alpha_ / len(y), rtol=1e-8)


def test_evidence_agrees_with_bayesian_ridge():
    x, y, _ = simulate(60, 8)
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-14, **flat).fit(x, y)
    ours = Regression(fit_intercept=False).fit(x, y)
    assert_allclose(ours.coef_, peer.coef_, rtol=1e-8)
    assert_allclose([ours.prior_precision_, ours.noise_sd_**-2], [peer.lambda_, peer.alpha_], 1e-8)


@pytest.mark.parametrize("given", [{"noise_sd": 0.7}, {"prior_precision": 3.0}])
def test_the_one_open_setting_maximises_the_marginal_density(given):
    x, y, _ = simulate(30, 5)

    def loss(log):
        precision, sd = (given.get(k, np.exp(log)) for k in ("prior_precision", "noise_sd"))
        return -stats.multivariate_normal(cov=x @ x.T / precision + sd**2 * np.eye(30)).logpdf(y)

    model = Regression(fit_intercept=False, **given).fit(x, y)
    found = model.prior_precision_ if "noise_sd" in given else model.noise_sd_
    assert_allclose(found, np.exp(optimize.minimize_scalar(loss, bounds=(-5, 5)).x), rtol=1e-4)


@given(st.integers(2, 40), st.integers(1, 12), st.integers(1, 9), st.sampled_from([1.0, 0.9]))
def test_any_batching_equals_one_weighted_fit(rows, size, batch, forgetting):
    x, y, new = simulate(rows, size)
    streamed = Regression(forgetting=forgetting)
    for k in range(0, rows, batch):
        streamed.partial_fit(x[k : k + batch], y[k : k + batch])
    whole = Regression().fit(x, y, sample_weight=forgetting ** np.arange(rows)[::-1])
    assert_allclose(*(m.predict(new, return_std=True) for m in (streamed, whole)), rtol=1e-6)


@pytest.mark.parametrize("shape", [(40, 3), (5, 9)])
def test_several_targets_are_separate_fits(shape):
    x, y, new = simulate(*shape)
    both = np.column_stack([y, 100 * np.sin(y)])
    mean, cov = Regression().fit(x, both).predict(new, return_cov=True)
    for k in range(2):
        own = Regression().fit(x, both[:, k]).predict(new, return_cov=True)
        assert_allclose(mean[:, k], own[0], rtol=1e-7)
        assert_allclose(cov[..., k], own[1], rtol=1e-7)


@pytest.mark.parametrize("factors", [(1e-9, 1e9), (1e9, 1e-9)])
def test_units_do_not_matter(factors):
    x, y, new = simulate(20, 3)
    scaled = Regression().fit(x * factors[0], y * factors[1]).predict(new * factors[0], True)
    assert_allclose(np.divide(scaled, factors[1]), Regression().fit(x, y).predict(new, True), 1e-8)


@pytest.mark.parametrize("shape", [(30, 3), (12, 20)])
@pytest.mark.parametrize("noise_sd", [None, 0.5])
def test_draws_have_the_predictive_moments(shape, noise_sd):
    x, y, new = simulate(*shape)
    model = Regression(noise_sd=noise_sd).fit(x, y)
    mean, cov = model.predict(new, return_cov=True, noise=False)
    draws = model.sample_y(new, 20_000, random_state=1)
    white = np.linalg.solve(np.linalg.cholesky(cov[:4, :4]), (draws - mean[:, None])[:4])
    assert_allclose(white.mean(1), 0, atol=z_limit(4) / 20_000**0.5)
    assert_allclose(np.cov(white), np.eye(4), atol=z_limit(10) * (3 / 20_000) ** 0.5)
    coef, intercept = model.sample_coef(20_000, random_state=1)
    assert_allclose(new @ coef.T + intercept, draws, atol=1e-9)
    assert_allclose(model.predictive(new, noise=False).variance, np.diag(cov))


@pytest.mark.parametrize(
    ("settings", "shape"), [((1, 0.5), (5, 10)), ((), (40, 5)), ((), (30, 60))], ids=str
)
def test_intervals_cover_truths_drawn_from_the_prior(settings, shape):
    hits = []
    for seed in range(1000):
        x, y, _ = simulate(shape[0] + 1, shape[1], seed)
        low, high = Regression(*settings).fit(x[1:], y[1:]).predictive(x[:1]).interval(0.9)
        hits.append(low[0] < y[0] < high[0])
    assert abs(np.mean(hits) - 0.9) < 3.5 * (0.09 / 1000) ** 0.5


@pytest.mark.parametrize("precision", [0, 1e-12])
def test_a_vague_prior_leaves_the_noise_of_least_squares(precision):
    x, y, _ = simulate(20, 9)
    squares = np.linalg.lstsq(np.column_stack([x, y**0]), y)[1][0]
    assert_allclose(Regression(precision).fit(x, y).noise_sd_ ** 2, squares / 10, rtol=1e-6)


def test_pure_noise_leaves_some_doubt_about_the_slopes():
    x, y = np.array([[1.0], [-1], [1], [-1]] * 10), np.array([1.0, 1, -1, -1] * 10)
    assert Regression().fit(x, y).coef_cov_[0, 0] > 0.4 / 40


@given(st.integers(0, 12))
def test_the_quick_triangle_is_used_only_while_accurate(digits):
    rows = np.random.default_rng(digits).normal(size=(200, 4))
    rows[:, 3] = rows[:, 0] + 10.0**-digits * rows[:, 3]
    exact = np.linalg.qr(rows, mode="r")
    found = np.abs(np.diag(linalg.triangle_of(rows)))
    assert_allclose(found, np.abs(np.diag(exact)), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("forgetting", [1, 0.9])
@pytest.mark.parametrize("intercept", [False, True])
def test_reading_after_every_row_equals_a_fit_of_the_rows_so_far(intercept, forgetting):
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, (25, 3))
    y = x @ rng.normal(size=(3, 2)) + rng.normal(size=(25, 2))
    streamed, whole = (Regression(fit_intercept=intercept, forgetting=forgetting) for _ in range(2))
    for k in range(1, 25):
        found = streamed.partial_fit(x[k - 1 : k], y[k - 1 : k]).predict(x, return_std=True)
        assert_allclose(found, whole.fit(x[:k], y[:k]).predict(x, return_std=True), rtol=1e-7)


@pytest.mark.parametrize(
    ("size", "forgetting", "slope", "noise_sd"),
    [
        (20, 0.95, 1, 0.1),
        (10, 0.9, 1, 0.1),
        (100, 0.95, 1, 0.1),
        (20, 0.95, 1, 2),
        (60, 0.95, 0, 1),
    ],
)
def test_a_short_memory_predicts_as_the_best_weighted_ridge(size, forgetting, slope, noise_sd):
    errors, covered = [], []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1000, size))
        y = slope * x.sum(1) + rng.normal(0, noise_sd, 1000)
        ours = Regression(forgetting=forgetting).fit(x[:600], y[:600])
        best = Ridge(noise_sd**2 / (slope**2 + 1e-6))
        best.fit(x[:600], y[:600], forgetting ** np.arange(600)[::-1])
        errors.append([np.mean((m.predict(x[600:]) - y[600:]) ** 2) ** 0.5 for m in (ours, best)])
        low, high = ours.predictive(x[600:]).interval(0.9)
        covered.append(np.mean((low < y[600:]) & (y[600:] < high)))
    found, least = np.mean(errors, axis=0)
    assert found < 1.2 * least
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize("precision", [None, 0])
def test_weights_that_sum_to_one_leave_the_slopes_and_the_noise(precision):
    x, y, _ = simulate(200, 10)
    plain, shares = (Regression(precision).fit(x, y, weight) for weight in (None, 1 / 200))
    assert_allclose(shares.coef_, plain.coef_, rtol=1e-6)
    if precision is None:
        assert_allclose(shares.noise_sd_, plain.noise_sd_, rtol=1e-6)


@pytest.mark.parametrize("shape", [(60, 5), (8, 20)])
@pytest.mark.parametrize("forgetting", [1, 0.9])
def test_sparse_rows_give_what_dense_ones_do(shape, forgetting):
    x, y, new = simulate(*shape)
    x[x < 1], new[new < 0] = 0, 0
    dense, thin = Regression(forgetting=forgetting).fit(x, y), Regression(forgetting=forgetting)
    thin.fit(sparse.coo_matrix(x[:-1]), y[:-1]).partial_fit(sparse.csr_array(x[-1:]), y[-1:])
    rows = sparse.csc_array(new)
    assert_allclose(thin.predict(rows, True), dense.predict(new, True), rtol=1e-6)
    assert_allclose(*(m.predict(rows, return_cov=True)[1] for m in (thin, dense)), rtol=1e-6)
    assert_allclose(dense.sample_y(rows, 3, 1), dense.sample_y(new, 3, 1))


def test_bad_or_vast_sparse_rows_are_refused():
    with pytest.raises(po.DataError, match="nan in row 1 of column 2"):
        Regression().fit(sparse.csr_array([[1, 0, 0], [0, 0, np.nan]]), [1, 2])
    with pytest.raises(po.DataError, match="TruncatedSVD"):
        Regression().fit(sparse.eye_array(50_000), np.ones(50_000))


def test_a_stated_prior_predicts_before_any_row():
    model, x = Regression(4, 0.5, fit_intercept=False), np.array([[1.0, 2, 2], [0, 1, 0]])
    mean, cov = model.predict(x, return_cov=True)
    assert_allclose(mean, 0)
    assert_allclose(cov, x @ x.T / 4 + 0.25 * np.eye(2))
    assert model.sample_y(x, 4000, 1)[0].std() == pytest.approx(1.5, rel=0.05)
    assert model.partial_fit([[1.0]], [1.0]).n_features_in_ == 1
    with pytest.raises(NotFittedError, match="fit_intercept=False"):
        Regression(4, 0.5).predict(x)


@pytest.mark.parametrize("gap", [1e-3, 1e-7, 1e-10, 0])
def test_many_nearly_dependent_columns_keep_their_digits(gap):
    rows = np.random.default_rng(0).normal(size=(400, 40)) * np.logspace(-5, 5, 40)
    rows[:, 7], rows[:, 20] = 0, rows[:, 21] + gap * rows[:, 20]
    sizes = np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    triangle = linalg.triangle_of(rows)
    found, exact = (np.linalg.svdvals(matrix / sizes) for matrix in (triangle, rows))
    assert not np.tril(triangle, -1).any()
    assert_allclose(found, exact, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("rows", [299, 300, 400])
def test_a_large_nearly_square_problem_agrees_with_the_small_ones_method(rows, monkeypatch):
    x, y, new = simulate(rows, 300)
    x[:, 5] = x[:, 6]
    quick = Regression().fit(x, y).predict(new, True)
    monkeypatch.setattr("posteriori.estimators.linear.evidence._LARGE", 1000)
    monkeypatch.setattr(linalg, "_WIDE", 1000)
    assert_allclose(quick, Regression().fit(x, y).predict(new, True), rtol=1e-6)


def test_a_triangle_updates_a_belief_as_its_rows_do():
    x, y, _ = simulate(20, 3)
    quick = conjugate.KnownNoiseRegression.ridge(3, 4.0, noise_sd=0.5).update(x[:5], y[:5])
    quick = quick.update_triangle(linalg.triangle_of(np.column_stack([x, y])[5:]), 15)
    slow = conjugate.KnownNoiseRegression(np.zeros(3), 0.25, noise_sd=0.5).update(x, y)
    assert_allclose([*quick.mean, quick.log_evidence], [*slow.mean, slow.log_evidence])


@pytest.mark.parametrize(
    "setting", [{"noise_sd": 0}, {"forgetting": 1.5}, {"prior_precision": "a"}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(po.ModelError, match=next(iter(setting))):
        Regression(**setting).fit(*simulate(5, 2)[:2])


def test_a_flat_prior_with_too_few_rows_is_refused():
    with pytest.raises(po.DataError, match="more row"):
        Regression(0, 1).fit(*simulate(3, 5)[:2])


def test_targets_cannot_change_places_between_batches():
    x, y, _ = simulate(20, 2)
    targets = pd.DataFrame({"a": y, "b": -y})
    model = Regression().fit(x, targets).partial_fit(x, targets)
    with pytest.raises(po.DataError, match=r"\['b', 'a'\], but had \['a', 'b'\]"):
        model.partial_fit(x, targets[["b", "a"]])
    assert_allclose(model.fit(x, targets[["b", "a"]]).coef_[1], Regression().fit(x, y).coef_)


@pytest.mark.parametrize("copies", [0, 5])
def test_a_large_spectrum_is_that_of_the_svd(copies):
    x, y, _ = simulate(300, 260)
    x[:, :copies] = x[:, 10 : 10 + copies] + 1e-5 * x[:, :copies]
    triangle = np.linalg.qr(np.column_stack([x, y, y**2]), mode="r")
    found, (left, singular, _) = Spectrum.of(triangle, 260), np.linalg.svd(x, full_matrices=False)
    order = np.argsort(-found.powers)
    assert_allclose(found.powers[order], singular**2, rtol=1e-7)
    assert_allclose(found.projections[:, order] ** 0.5, np.abs([y, y**2] @ left), atol=1e-5)
    doubled = linalg.add_rows(triangle, triangle)
    assert_allclose(doubled.T @ doubled, 2 * triangle.T @ triangle, atol=1e-6)
