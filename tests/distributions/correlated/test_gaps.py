"""Multivariate normal observations with missing elements."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori.diagnostics import mcse_mean
from posteriori.distributions.correlated.gaps import MultivariateNormalWithGaps
from posteriori.graph import evaluate, symbol

COV = np.array([[1.0, 0.8], [0.8, 1.5]])


def marginal_densities(y, mean, cov):
    found = np.zeros(len(y))
    for row, seen in enumerate(~np.isnan(y)):
        if seen.any():
            part = stats.multivariate_normal(mean[row, seen], cov[row][np.ix_(seen, seen)])
            found[row] = part.logpdf(y[row, seen])
    return found


@pytest.mark.parametrize(("size", "rows"), [(2, 12), (5, 30), (12, 4)])
@pytest.mark.parametrize("cov_per_row", [False, True])
def test_a_row_has_the_density_of_its_seen_part(size, rows, cov_per_row):
    rng = np.random.default_rng(size)
    roots = rng.normal(size=(rows if cov_per_row else 1, size, 2 * size))
    covs = np.broadcast_to(roots @ roots.mT, (rows, size, size))
    mean, y = rng.normal(size=(2, rows, size))
    y[rng.random(y.shape) < 0.3] = y[0] = np.nan
    expected, cov = marginal_densities(y, mean, covs), covs if cov_per_row else covs[0]
    assert_allclose(MultivariateNormalWithGaps(mean, cov=cov).log_density(y), expected, atol=1e-10)
    nodes = symbol("mean", mean.shape), symbol("cov", cov.shape)
    terms = MultivariateNormalWithGaps(nodes[0], cov=nodes[1]).log_density(y)
    (found,) = evaluate([terms], dict(zip(nodes, (mean, cov), strict=True)))
    assert_allclose(found, expected, atol=1e-10)


def pairs(m, a, b):
    m.mu = po.Normal(0, 10).per(2)
    m.observe(np.column_stack([a, b]), po.MultivariateNormal(m.mu, cov=COV), name="y")


def exact_mean(y):
    precision, shift = np.eye(2) / 100, np.zeros(2)
    for row, seen in zip(y, ~np.isnan(y), strict=True):
        inverse = np.linalg.inv(COV[np.ix_(seen, seen)])
        precision[np.ix_(seen, seen)] += inverse
        shift[seen] += inverse @ row[seen]
    return np.linalg.solve(precision, shift)


def assert_mean_is(post, y):
    error = mcse_mean(post["mu"].draws)
    assert np.all(np.abs(post["mu"].mean - exact_mean(y)) < 4 * error)


def test_a_fit_with_gaps_serves_every_use(tmp_path):
    y = np.random.default_rng(0).multivariate_normal([1, 2], COV, 60)
    y[20:, 1][y[20:, 0] > 1] = y[30] = np.nan  # missing at random, but not completely
    post = po.fit(pairs, {"a": y[:, 0], "b": y[:, 1]}, seed=1)
    assert_mean_is(post, y)
    assert post.check().ok
    assert np.isfinite(post.predict().draws).all()
    score = post.loo()
    assert len(score.pointwise) == 59 and 1 < score.p_loo < 3
    assert po.compare({"a": post, "b": post}) is not None
    assert "<picture>" in post.report()

    post.save(tmp_path / "a.fit")
    assert_allclose(po.load(tmp_path / "a.fit", model=pairs).loo().elpd, score.elpd)
    whole = po.fit(pairs, {"a": y[:20, 0], "b": y[:20, 1]}, seed=1)
    assert_mean_is(whole.update({"a": y[20:, 0], "b": y[20:, 1]}), y)


def test_one_long_vector_may_have_gaps():
    cov = 0.7 ** np.abs(np.subtract.outer(np.arange(12), np.arange(12)))

    def series(m, y):
        m.mu = po.Normal(0, 10)
        m.observe(y, po.MultivariateNormal(m.mu * np.ones(12), cov=cov))

    y = np.random.default_rng(0).multivariate_normal(np.ones(12), cov)
    y[[3, 4, 9]] = np.nan
    seen = ~np.isnan(y)
    weights = np.linalg.solve(cov[np.ix_(seen, seen)], np.ones(9))
    post = po.fit(series, {"y": y}, seed=1)
    error = mcse_mean(post["mu"].draws)
    assert abs(post["mu"].mean - weights @ y[seen] / (weights.sum() + 0.01)) < 4 * error
    assert post.check().ok


def test_a_computed_nan_is_no_gap():
    def logs(m, y):
        m.mu = po.Normal(0, 10).per(2)
        m.observe(np.log(y), po.MultivariateNormal(m.mu, cov=COV))

    y = np.array([[1.0, np.nan], [2.0, 3.0], [-1.0, 2.0]])
    with pytest.raises(po.DataError, match=r"NaN in row 2 .* where the data have a value"):
        po.fit(logs, {"y": y})
