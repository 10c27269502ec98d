import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from posteriori import graph
from posteriori.codegen.tape.recording import elements_on_a_tape
from posteriori.codegen.tape.tape import Tape
from posteriori.graph.elementwise import apply
from posteriori.graph.primitives import PRIMITIVES
from tests.graph.expressions import EXPRESSIONS, SIZE, scalar_of

X = graph.symbol("x", (SIZE,))
POINTS = np.random.default_rng(0).normal(size=(11, SIZE))  # the last block is partly filled


def assert_matches_numpy(output, x, points):
    """The twin's gradient comes from lowering, of which a tape knows nothing."""
    scalar = scalar_of(output)
    expected, twin = graph.evaluate_draws(
        [output, graph.value_and_gradient(scalar, x)[1]], {x: points}
    )
    found = Tape([output], x).values(points)
    assert_allclose(found, expected.reshape(len(points), -1), rtol=1e-9, atol=1e-11)
    _, gradients = Tape([scalar], x).values_and_gradients(points, np.ones(1))
    assert_allclose(gradients, twin, rtol=1e-7, atol=1e-9 * (1 + np.abs(twin).max()))


@pytest.mark.parametrize("function", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_values_and_gradients_match_numpy(function):
    output = graph.as_node(function(X))
    if elements_on_a_tape(graph.topological([output])) < np.inf:
        assert_matches_numpy(output, X, POINTS)
    else:
        assert any(node.op == "scan" or not node.size for node in graph.topological([output]))


@pytest.mark.parametrize("op", PRIMITIVES)
def test_each_primitive_and_its_derivative(op):
    count = len(PRIMITIVES[op].rules)
    x, rng = graph.symbol("x", (count,)), np.random.default_rng(3)
    spread = rng.uniform(0.1, 1, size=(count, 5))
    result = apply(op, *(x[i] * spread[i] for i in range(count)))
    assert_matches_numpy(result, x, rng.uniform(0.5, 0.9, (3, count)))


def test_a_branch_that_is_not_taken_adds_no_nan():
    x = graph.symbol("x", (1,))
    tape = Tape([np.where(x > 0, np.log(x) * np.sqrt(x), 2 * x)], x)
    values, gradients = tape.values_and_gradients(np.array([[-3.0], [1.0]]), np.ones(1))
    assert_allclose(np.hstack([values, gradients]), [[-6, 2], [0, 1]])


def test_each_point_has_weights_of_its_own_for_the_outputs():
    tape = Tape([X[:2] ** 2, graph.constant(3.0), X[0]], X)
    weights = POINTS[:, -4:]
    _, gradients = tape.values_and_gradients(POINTS, weights)
    assert_allclose(gradients[:, 0], 2 * POINTS[:, 0] * weights[:, 0] + weights[:, 3])
    assert_allclose(gradients[:, 1], 2 * POINTS[:, 1] * weights[:, 1])
    assert not gradients[:, 2:].any()


@pytest.mark.parametrize("place", [0, 3, 5])
def test_a_failed_cholesky_gives_nan(place):
    matrix = np.diag(np.where(np.arange(6) == place, X[0], 4.0))
    points = np.multiply.outer([-1.0, 0.0, 4.0], np.ones(SIZE))
    found = Tape([np.linalg.cholesky(matrix)[0, 0]], X).values(points)
    assert_array_equal(found[:, 0], [np.nan, np.nan, 2])


def test_a_constant_has_no_gradient():
    values, gradients = Tape([graph.constant(2.0)], X).values_and_gradients(POINTS, np.ones(1))
    assert (values == 2).all()
    assert not gradients.any()


def test_a_result_depends_on_neither_its_neighbours_nor_the_thread():
    tape = Tape([np.exp(X).sum()], X)
    with ThreadPoolExecutor(4) as pool:
        one_by_one = list(pool.map(lambda point: tape.values(point[None])[0], POINTS))
    assert_array_equal(one_by_one, tape.values(POINTS))


def test_a_copy_has_memory_of_its_own():
    tape = Tape([np.exp(X[::2]).sum()], X)
    expected = tape.values(POINTS)
    copy = pickle.loads(pickle.dumps(tape))
    del tape
    assert_array_equal(copy.values(POINTS), expected)


def test_a_position_outside_its_array_is_refused():
    outside = graph.Node("take", (X,), (2,), np.array([SIZE - 1, SIZE]))
    with pytest.raises(IndexError, match="outside"):
        Tape([outside], X)
