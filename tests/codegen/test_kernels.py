from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special as sp

from posteriori import graph
from posteriori.codegen.kernel import Kernel
from posteriori.graph.elementwise import apply
from posteriori.graph.primitives import PRIMITIVES
from tests.graph.expressions import EXPRESSIONS, SIZE, finite_differences, scalar_of

POINT = np.random.default_rng(2).normal(size=SIZE)
X = graph.symbol("x", (SIZE,))


def assert_three_agree(output, x, point, **options):
    """Machine code against the NumPy twin, and the twin against finite differences."""
    value, slope = Kernel(output, x, **options)(point)
    twin_slope = graph.evaluate(graph.value_and_gradient(output, x), {x: point})[1]
    numeric = finite_differences(output, x, point)
    scale = 1 + np.abs(twin_slope).max() + abs(value)
    assert np.isfinite(scale)
    assert_allclose(value, graph.evaluate([output], {x: point})[0], atol=1e-12 * scale, rtol=0)
    assert_allclose(slope, twin_slope, atol=1e-9 * scale, rtol=0)
    assert_allclose(slope, numeric, atol=1e-6 * scale, rtol=0)


@pytest.mark.parametrize(("width", "optimise"), [(2, False), (4, True), (8, False), (8, True)])
@pytest.mark.parametrize("function", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_machine_code_matches_its_twin(function, width, optimise):
    assert_three_agree(scalar_of(function(X)), X, POINT, width=width, optimise=optimise)


@pytest.mark.parametrize("length", [1, 11, 403])
@pytest.mark.parametrize("op", PRIMITIVES)
def test_each_primitive_and_its_derivative(op, length):
    count = len(PRIMITIVES[op].rules)
    x = graph.symbol("x", (count,))
    spread = np.random.default_rng(3).uniform(0.1, 1, size=(count, length))
    result = apply(op, *(x[i] * spread[i] for i in range(count)))
    if op == "detach":
        assert not Kernel(scalar_of(result), x)(np.ones(1))[1].any()
    else:
        assert_three_agree(scalar_of(result), x, np.array([0.9, 0.7, 0.8])[:count])


UNARY = [
    np.sin,
    np.tanh,
    sp.expit,
    np.negative,
    lambda a: np.log1p(a * a),
    lambda a: np.exp(-a * a),
]
BINARY = [np.add, np.multiply, np.subtract, np.logaddexp, lambda a, b: a / (1 + b * b)]


def random_step(rng, pool):
    a, b = (pool[i] for i in rng.integers(len(pool), size=2))
    shape = tuple(rng.choice([1, 2, 3, 5, 17, 33], size=rng.integers(0, 3)))

    def fitted(node, shape):
        return np.ravel(node)[rng.integers(node.size, size=shape)]

    match rng.integers(9):
        case 0:
            return UNARY[rng.integers(len(UNARY))](a)
        case 1:
            other = tuple(n if rng.random() < 0.7 else 1 for n in a.shape)[rng.integers(2) :]
            return BINARY[rng.integers(len(BINARY))](a, fitted(b, other))
        case 2:
            return fitted(a, shape) * rng.normal(size=shape)
        case 3:
            return a.mean(int(rng.integers(a.ndim))) if a.ndim else a
        case 4:
            return np.where(rng.random(a.shape) < 0.5, a, fitted(b, a.shape))
        case 5:
            return np.concatenate([np.ravel(a)[:40], np.ravel(b)[1:30:2]])
        case 6:
            return np.tanh(a.T @ fitted(b, (len(a), *shape[:1]))) if a.ndim else a
        case 7:
            return np.sin(rng.normal(size=(*shape[:1], len(a))) @ a) if a.ndim else a
    if not a.ndim:
        return a
    weight = np.tanh(fitted(b, ()))
    return graph.scan(lambda s, row: (np.sin(weight * s + row), s * row), a[0], a)[1]


@pytest.mark.parametrize("width", [2, 4, 8])
@given(seed=st.integers(0, 2**32), steps=st.integers(1, 14), size=st.sampled_from([1, 3, 9]))
def test_gradients_of_random_graphs(width, seed, steps, size):
    rng = np.random.default_rng(seed)
    pool = [graph.symbol("x", (size,))]
    for _ in range(steps):
        pool.append(graph.as_node(random_step(rng, pool)))
    output = sum(scalar_of(node) for node in pool[-3:])
    assert_three_agree(output, pool[0], rng.normal(size=size), width=width)


def test_other_data_and_lengths_reuse_the_code():
    def kernel(rows):
        rng = np.random.default_rng(rows)
        x = graph.symbol("x", (3,))
        path = graph.scan(lambda s, y: (x[0] * s + y, s), x[1], rng.normal(size=rows))[1]
        return Kernel(np.sum(np.exp(path * x[2]) * rng.normal(size=rows)), x)

    assert kernel(500).address == kernel(50_001).address


@pytest.mark.parametrize("order", [6, 70])
@pytest.mark.parametrize("place", [0, 3, -1])
def test_a_failed_cholesky_gives_nan(order, place):
    matrix = np.diag(np.where(np.arange(order) == place % order, X[0], 4.0))
    kernel = Kernel(np.linalg.cholesky(matrix)[0, 0], X)
    assert np.isnan(kernel(-np.ones(SIZE))[0]) and np.isnan(kernel(np.zeros(SIZE))[0])
    assert kernel(4 * np.ones(SIZE))[0] == 2


@given(
    order=st.integers(5, 70),
    columns=st.integers(1, 70),
    width=st.sampled_from([2, 4, 8]),
    transposed=st.booleans(),
)
def test_dense_algebra_of_any_size_matches_its_twin(order, columns, width, transposed):
    rng = np.random.default_rng(order)
    root, table = rng.normal(size=(order, order)), rng.normal(size=(order, columns))
    low = graph.cholesky(root @ root.T * np.exp(X[0]) + np.eye(order))
    solved = graph.solve_triangular(low, np.sin(table * X[1]), transposed=transposed)
    output = scalar_of(low @ np.tanh(solved)) + np.log(np.diagonal(low)).sum()
    assert_three_agree(output, X, POINT, width=width)


@given(rows=st.integers(2, 20_000), groups=st.integers(5, 3000), skew=st.sampled_from([1, 8]))
def test_group_totals_match_bincount(rows, groups, skew):
    rng = np.random.default_rng(rows)
    codes, weights = (rng.random(rows) ** skew * groups).astype(int), rng.normal(size=rows)
    x = graph.symbol("x", (groups,))
    _, slope = Kernel(np.sum(x[codes] * weights), x)(np.ones(groups))
    assert_allclose(slope, np.bincount(codes, weights, groups), atol=1e-11)


@pytest.mark.parametrize("steps", [8, 50])
def test_a_scan_keeps_what_its_unused_branches_hide(steps):
    """The linear part of a long scan is moved out of its loop."""
    y = np.random.default_rng(4).normal(size=steps)
    y[::5] = np.nan

    def step(state, value):
        level, slope = state
        guess = (level + slope) * X[0] / 4 - X[1]
        miss = np.where(value == value, value - guess, 0.0)
        root = np.where(value > 10, np.sqrt(-1 - level**2), 0.5)
        return (guess + root * miss, -(slope - np.tanh(level) * X[2]) / 3 + miss / 5), miss

    assert_three_agree(np.sum(graph.scan(step, (0.0, X[3]), y)[1] ** 2), X, POINT)


def test_threads_share_a_kernel():
    kernel = Kernel(scalar_of(EXPRESSIONS["hidden markov"](X)), X)
    points = np.random.default_rng(4).normal(size=(200, SIZE))
    with ThreadPoolExecutor(4) as pool:
        together = [value for value, _ in pool.map(kernel, points)]
    reused = kernel.workspace()
    assert together == [kernel(point, reused)[0] for point in points]
