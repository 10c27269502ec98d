"""Correlated rows against dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, stats

import posteriori as po
from posteriori.distributions.correlated.kriging import Kriging
from posteriori.distributions.correlated.rows import Correlated
from posteriori.distributions.correlated.structures import ARMA, Exchangeable, Unstructured
from posteriori.distributions.correlated.whitening import Cells, Whitening
from posteriori.graph import as_node, evaluate
from posteriori.model.model import rows_of

TIMES = 9
MATRIX = np.corrcoef(np.random.default_rng(0).normal(size=(TIMES, 14)))
STRUCTURES = {
    "ar": (ARMA(1), [-0.6]),
    "ar2": (ARMA(2), [0.7, -0.4]),
    "ar3": (ARMA(3), [0.5, 0.3, -0.4]),
    "ma2": (ARMA(0, 2), [0.5, -0.3]),
    "arma": (ARMA(2, 1), [0.6, -0.2, 0.5]),
    "cosy": (Exchangeable(), [-0.1]),
    "unstr": (Unstructured(TIMES), MATRIX.ravel()),
}


def dense(structure, coefficients, cells, shares=None):
    """The correlation matrix; that of a series comes from its response to one shock."""
    times = cells.time.astype(int)
    if isinstance(structure, ARMA):
        ar, ma = (np.array(evaluate(x, {})) for x in structure.weights(as_node(coefficients)))
        response = signal.lfilter(np.append(1, ma), np.append(1, -ar), np.eye(1, 600)[0])
        covariances = np.correlate(response, response, "full")[599:]
        matrix = covariances[np.abs(times[:, None] - times)] / covariances[0]
    elif isinstance(structure, Exchangeable):
        matrix = np.full((len(times),) * 2, coefficients[0])
    else:
        matrix = MATRIX[np.ix_(times, times)]
    matrix = matrix * (cells.group[:, None] == cells.group)
    matrix = matrix if shares is None else matrix * np.outer(shares, shares)
    np.fill_diagonal(matrix, 1)
    return matrix


def some_cells(rng, groups, share=0.7):
    """A random part of a panel, in random order."""
    places = rng.permutation(groups * TIMES)[: max(2, int(share * groups * TIMES))]
    return Cells(places // TIMES, (places % TIMES).astype(float))


def rows(structure, coefficients, cells, distribution, shares=None):
    return Correlated.unchecked(
        distribution=distribution,
        group=cells.group.astype(float),
        time=cells.time,
        coefficients=np.asarray(coefficients, float),
        shares=shares,
        structure=structure,
    )


@pytest.mark.parametrize("name", STRUCTURES)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([1, 3, 40]), st.floats(0.3, 1), st.booleans())
def test_joint_and_conditional_densities_are_the_dense_ones(name, seed, groups, share, has_shares):
    rng, (structure, coefficients) = np.random.default_rng(seed), STRUCTURES[name]
    cells = some_cells(rng, groups, share)
    mean, x = rng.normal(size=(2, len(cells.time)))
    sd, shares = rng.uniform(0.5, 1, (2, len(x)))
    shares = shares if has_shares else None
    cov = dense(structure, coefficients, cells, shares) * np.outer(sd, sd)
    ours = rows(structure, coefficients, cells, po.Normal(mean, sd), shares)
    assert_allclose(ours.log_density(x).sum(), stats.multivariate_normal(mean, cov).logpdf(x))

    precision = np.linalg.inv(cov)
    others = evaluate(ours.given_others(x).leaves(), {})
    assert_allclose(others[0], x - precision @ (x - mean) / precision.diagonal(), atol=1e-9)
    assert_allclose(others[1], precision.diagonal() ** -0.5)

    kept = np.arange(0, len(x), 2)
    expected = stats.multivariate_normal(mean[kept], cov[np.ix_(kept, kept)]).logpdf(x[kept])
    assert_allclose(rows_of(ours, kept, 1, len(x)).log_density(x[kept]).sum(), expected)


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("has_shares", [False, True])
def test_kriging_gives_the_dense_conditional(name, has_shares):
    rng, (structure, coefficients) = np.random.default_rng(1), STRUCTURES[name]
    cells = some_cells(rng, 4, 1.0)
    is_new = (rng.random(len(cells.time)) < 0.3) | (cells.group == 2)
    shares = np.where(is_new, 1.0, rng.uniform(0.5, 1, len(is_new))) if has_shares else None
    matrix, z = dense(structure, coefficients, cells, shares), rng.normal(size=(~is_new).sum())
    weights = np.linalg.solve(matrix[~is_new][:, ~is_new], matrix[~is_new][:, is_new])
    mean, cov = z @ weights, matrix[is_new][:, is_new] - matrix[is_new][:, ~is_new] @ weights

    kriging, count = Kriging(structure, cells.at(~is_new), cells.at(is_new), has_shares), 4000
    seen = [
        coefficients,
        z[kriging.needed],
        shares[~is_new][kriging.needed] if has_shares else None,
    ]
    seen = [None if x is None else np.tile(x, (count, 1)) for x in seen]
    means, variances = kriging.moments(*seen)
    assert_allclose(means[-1], mean, atol=1e-9)
    assert_allclose(variances[-1], cov.diagonal())
    white = np.linalg.solve(np.linalg.cholesky(cov), (kriging.draw(*seen, rng) - mean).T)
    assert np.abs(white @ white.T / count - np.eye(len(mean))).max() < 4.5 * np.sqrt(2 / count)


def test_draws_have_the_covariance_of_their_logs():
    rng, count = np.random.default_rng(2), 4000
    cells, (structure, coefficients) = some_cells(rng, 2), STRUCTURES["ar2"]
    shares = rng.uniform(0.7, 1, len(cells.time))
    ours = rows(structure, coefficients, cells, po.LogNormal(1, 2), shares)
    z = (np.log(ours.draw(rng, (count, len(shares)))) - 1) / 2
    error = z.T @ z / count - dense(structure, coefficients, cells, shares)
    assert np.abs(error).max() < 4.5 * np.sqrt(2 / count)


def test_an_autoregression_of_order_one_takes_any_times():
    times, x = np.array([0, 0.5, 2.25, 3.0]), np.array([0.3, -1, 0.2, 2])
    ours = rows(ARMA(1), [0.6], Cells(np.zeros(4), times), po.Normal(0, 1))
    expected = stats.multivariate_normal(cov=0.6 ** np.abs(times[:, None] - times)).logpdf(x)
    assert_allclose(ours.log_density(x).sum(), expected)


def test_a_long_series_has_narrow_windows_and_few_weights():
    times = np.flatnonzero(np.random.default_rng(0).random(20_000) > 0.02).astype(float)
    whitening = Whitening(ARMA(2), Cells(np.zeros(len(times), int), times), has_shares=False)
    assert whitening.widths.mean() < 3.1
    assert len(np.unique(whitening.firsts)) < 50


def test_a_window_past_the_limit_is_refused():
    with pytest.raises(po.ModelError, match="depends on 499 earlier ones"):
        Whitening(ARMA(1, 1), Cells(np.zeros(500, int), np.arange(500.0)), has_shares=False)
