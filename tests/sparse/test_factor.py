import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from posteriori.distributions.structured.subspace import Subspace
from posteriori.sparse import Pattern, TooDense


def laplacian(side):
    steps = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(side - 1, side))
    line = steps.T @ steps
    return sparse.kronsum(line, line, format="csc")


def assert_matches_dense(precision, constraints=None):
    size = precision.shape[0]
    basis = np.eye(size) if constraints is None else linalg.null_space(constraints.toarray())
    within = basis.T @ precision @ basis
    covariance = basis @ np.linalg.solve(within, basis.T)
    pattern = Pattern(precision, constraints)
    factor = pattern.factor(pattern.values_of(precision))
    close = {"rtol": 1e-10, "atol": 1e-10 * abs(covariance).max()}
    assert_allclose(factor.log_determinant, np.linalg.slogdet(within)[1], rtol=1e-10, atol=1e-10)
    assert_allclose(factor.solve(np.eye(size)), covariance, **close)
    assert_allclose(factor.solve(np.eye(size)[0]), covariance[0], **close)
    root = factor.correlate(np.eye(size))
    assert_allclose(root @ root.T, covariance, **close)
    assert_allclose(factor.correlate(np.eye(size)[-1]), root[:, -1], **close)
    half = factor.half_solve(np.eye(size))
    assert_allclose(half.T * pattern.signs @ half, covariance, **close)
    assert_allclose(factor.selected_inverse(), covariance[pattern.rows, pattern.columns], **close)
    assert_allclose(factor.variances(), covariance.diagonal(), **close)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 150), st.floats(0, 0.2), st.integers(0, 99))
def test_random_patterns_match_dense_algebra(size, density, seed):
    links = sparse.random_array((size, size), density=density**2, rng=seed)
    assert_matches_dense(links @ links.T + sparse.eye_array(size))


def test_a_dense_row_goes_last():
    arrow = sparse.lil_array(300 * sparse.eye_array(200))
    arrow[0, 1:] = arrow[1:, [0]] = 1
    assert Pattern(arrow).entries < 500
    assert_matches_dense(arrow.tocsc())


@pytest.mark.parametrize("data", [0.0, 2.0])
def test_constraints_make_a_singular_precision_definite(data):
    bends = sparse.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(6, 8))
    pair = np.array([[1.0, -1], [-1, 1]])
    precision = sparse.block_diag([laplacian(14), pair, bends.T @ bends, [[1.0]]], format="csc")
    stated = linalg.block_diag(np.ones(196), np.ones(2), np.vander(np.arange(8.0), 2).T, [[0.0]])
    rows = sparse.random_array((30, 207), density=0.01, rng=0)
    assert_matches_dense(precision + data * rows.T @ rows, Subspace(stated[:-1]).constraints)


def test_an_indefinite_matrix_has_no_determinant():
    pattern = Pattern(laplacian(12))
    values = pattern.values_of(laplacian(12) - 0.1 * sparse.eye_array(144))
    assert np.isnan(pattern.factor(values).log_determinant)


def test_a_map_fills_in_little_and_a_limit_is_kept():
    assert Pattern(laplacian(50)).entries < 30 * 2500
    with pytest.raises(TooDense):
        Pattern(laplacian(50), most_entries=10_000)
