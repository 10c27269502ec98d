import numpy as np
import pytest
from numpy.testing import assert_allclose

from posteriori import graph
from posteriori.graph import special
from tests.graph.expressions import EXPRESSIONS, SIZE, finite_differences, python_scan, scalar_of

POINTS = np.random.default_rng(2).normal(size=(3, SIZE))
X = graph.symbol("x", (SIZE,))
each_expression = pytest.mark.parametrize("function", EXPRESSIONS.values(), ids=EXPRESSIONS)


@each_expression
def test_evaluation_matches_numpy_on_plain_arrays(function, monkeypatch):
    (draws,) = graph.evaluate_draws([function(X)], {X: POINTS})
    monkeypatch.setattr(graph, "scan", python_scan)
    with np.errstate(all="ignore"):
        assert_allclose(draws, [function(point) for point in POINTS], rtol=1e-10, atol=1e-12)


@each_expression
def test_lowering_keeps_the_value(function):
    node = function(X)
    original, lowered = graph.evaluate([node, *graph.lower([node])], {X: POINTS[0]})
    assert_allclose(lowered.ravel(), original.ravel(), rtol=1e-10, atol=1e-12)


@each_expression
def test_gradient_matches_finite_differences(function):
    output = scalar_of(function(X))
    _, slope = graph.evaluate(graph.value_and_gradient(output, X), {X: POINTS[0]})
    expected = finite_differences(output, X, POINTS[0])
    assert np.abs(expected).max() > 0
    assert_allclose(slope, expected, rtol=1e-5, atol=1e-7 * np.abs(expected).max())


def test_an_unused_branch_of_a_step_adds_no_nan_to_the_gradient():
    values, point = np.tile([4.0, -1.0], 20), np.array([0.3, 0.2])

    def last(x, root):
        def step(state, value):
            grown = (state * root(value) + state * x[1]) * root(value) * x[0] * 0.5
            return np.where(value > 0, grown, state) + 1, None

        return graph.scan(step, 1.0, values)[0]

    x = graph.symbol("x", (2,))
    guarded, safe = (
        graph.evaluate(graph.value_and_gradient(last(x, root), x), {x: point})[1]
        for root in (np.sqrt, lambda value: np.sqrt(abs(value)))
    )
    np.testing.assert_allclose(guarded, safe, equal_nan=False)


@pytest.mark.parametrize(
    "total", [special.log_total, lambda terms: special.logsumexp(np.stack(terms), 0)]
)
def test_a_sum_of_impossible_terms_adds_no_nan_to_the_gradient(total):
    allowed = np.array([True, False] * 10)
    inner = total([X[k] + np.where(allowed, 0.0, -np.inf) for k in range(3)])
    output = np.sum(np.logaddexp(inner, X[3]))
    logs, _, slope = graph.evaluate([inner, *graph.value_and_gradient(output, X)], {X: POINTS[0]})
    assert_allclose(logs, np.where(allowed, np.logaddexp.reduce(POINTS[0, :3]), -np.inf))
    assert_allclose(slope, finite_differences(output, X, POINTS[0]), atol=1e-6)
