import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special as sp

import posteriori as po
from posteriori import graph
from posteriori.model import Labels

X = graph.symbol("x", (3,))


def value_of(node, x):
    return graph.evaluate([node], {X: x})[0]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (lambda x: np.log(sp.expit(x)), [-800, math.log(0.5), 0]),
        (lambda x: np.log(1 - sp.expit(x)), [0, math.log(0.5), -800]),
        (lambda x: np.log(1 / (1 + np.exp(-x))), [-800, math.log(0.5), 0]),
        (lambda x: np.log(sp.expit(x)[[2, 0]]), [0, -800]),
        (lambda x: np.log(2 * np.exp(x)), np.array([-800, 0, 800]) + math.log(2)),
        (lambda x: np.log(1 + np.exp(x)), [0, math.log(2), 800]),
        (lambda x: np.log(sp.ndtr(x)), sp.log_ndtr([-800, 0, 800])),
        (lambda x: np.log(po.softmax(x)), [-1600, -800, 0]),
    ],
)
def test_logs_of_tail_probabilities_do_not_underflow(expression, expected):
    point = np.array([-800.0, 0, 800])
    assert_allclose(value_of(expression(X), point), expected, atol=1e-12)
    slope = graph.value_and_gradient(expression(X).sum(), X)[1]
    assert np.isfinite(value_of(slope, point)).all()


@pytest.mark.parametrize("exponent", [-3, -0.5, 0, 1.5, 5, 6])
def test_powers_match_numpy_at_negative_bases_and_zero(exponent):
    point = np.array([-1.5, 0, 2])
    with np.errstate(all="ignore"):
        assert_allclose(value_of(X**exponent, point), point**exponent, rtol=1e-14)


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda: bool(X[0] > 0), "np.where"),
        (lambda: max(X[0], 1), "np.maximum"),
        (lambda: math.exp(X[0]), "np.exp, not math.exp"),
        (lambda: X.__setitem__(0, 1), "po.scan"),
        (lambda: np.sort(X), "po.Ordered"),
        (lambda: np.linalg.inv(np.outer(X, X)), "cholesky"),
        (lambda: X + np.ones(4), r"\(3,\) and \(4,\)"),
        (lambda: X @ np.ones((4, 2)), r"\(3,\) and \(4, 2\)"),
        (lambda: X[3], "count from 0"),
        (lambda: X[0, 0], "fewer axes"),
        (lambda: X * np.array(["a", "b", "c"]), r"\.per\(column\)"),
        (lambda: np.ones(3).__iadd__(X), r"a = a \+ b"),
        (lambda: po.scan(lambda s, x: s + x, 0.0, X), "two things"),
        (lambda: po.scan(lambda s, x: (s * X, s), 0.0, X), "Give `start`"),
        (lambda: po.scan(lambda s, x: (s, s), 0.0, (X, np.ones(4))), "one length"),
    ],
)
def test_misuse_says_what_to_write(misuse, advice):
    with pytest.raises(po.ModelError, match=advice):
        misuse()


def test_labels_follow_arithmetic_transposes_and_products():
    table = graph.symbol("table", (3, 2), (Labels("g", [2, 0, 1]), None))
    values = np.arange(6.0).reshape(3, 2)
    mix = np.array([[1.0, 2], [3, 4]])
    for expression in (
        lambda t: 2 * t[:, 1] + 1,
        lambda t: (mix @ t.T).T,
        lambda t: t.sum(axis=1),
        lambda t: np.stack([t[:, 1], t[:, 0]], axis=1),
    ):
        (found,) = graph.evaluate([expression(table)[np.array([0, 2])]], {table: values})
        assert_allclose(found, expression(values)[[1, 0]])


def test_different_groupings_do_not_combine():
    a, b = (graph.symbol(name, (2,), (Labels(name, [name, "z"]),)) for name in ("county", "year"))
    with pytest.raises(
        po.ModelError, match="'county' cannot be combined with one value per 'year'"
    ):
        a + b


def test_scan_of_plain_arrays_gives_arrays():
    last, path = po.scan(lambda total, x: (total + x, total), 1.0, np.arange(4.0))
    assert last == 7
    assert path.tolist() == [1, 1, 2, 4]


def test_a_graph_deeper_than_the_stack_is_differentiated():
    node = X[0]
    for _ in range(3000):
        node = node * 1.0001 + X[1]
    slope = value_of(graph.value_and_gradient(node, X)[1], np.ones(3))
    assert_allclose(slope, [1.0001**3000, (1.0001**3000 - 1) / 0.0001, 0])


def test_a_column_of_many_draws_is_not_copied():
    table, draws = graph.symbol("table", (3000, 2)), np.arange(2.4e6).reshape(400, 3000, 2)
    (column,) = graph.evaluate_draws([table[:, 1]], {table: draws})
    assert np.shares_memory(column, draws)
    assert np.array_equal(column, draws[..., 1])
