import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori import graph
from tests.monte_carlo import assert_moments
from tests.reductions.hierarchies import build

X, Y = np.array([1.0, 2, 3, 4]), np.array([2.2, 3.7, 6.1, 8.3])


def line(m, x, y):
    m.b = po.Normal(0, 10)
    m.observe(y, po.Normal(m.b * x, 1))


def test_broadcasting_never_changes_the_number_of_observations():
    with pytest.raises(po.ModelError, match=r"'y' has shape \(4,\).*shape \(4, 1\)"):
        po.fit(line, {"x": X[:, None], "y": Y})
    with pytest.raises(po.ModelError, match=r"'y' has shape \(4, 1\).*shape \(4,\)"):
        po.fit(line, {"x": X, "y": Y[:, None]})
    assert_moments(po.fit(line, {"x": X, "y": Y}, method="nuts", seed=1)["b"].draws, 2.036, 0.1825)


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        (po.Poisson, [3, 2.5, 4], "'y' is 2.5 in row 1"),
        (po.Poisson, [3, -1, 4], "'y' is -1 in row 1"),
        (lambda p: po.Binomial(10, p), [3, 4, 12], "'y' is 12 in row 2"),
        (lambda p: po.LogNormal(0, p), [0, 1, 2], "'y' is 0 in row 0"),
        (po.Poisson, [np.nan, 1, 2.5], "'y' is 2.5 in row 2"),
        (po.Bernoulli, ["yes", "no"], 'y == "yes"'),
    ],
)
def test_impossible_data_are_refused_by_row(family, values, message):
    def model(m, y):
        m.p = po.Beta(1, 1)
        m.observe(y, family(m.p))

    with pytest.raises(po.DataError, match=message):
        po.fit(model, {"y": values})


def test_counts_may_be_stored_as_floats():
    def model(m, y):
        m.rate = po.Gamma(2, rate=1)
        m.observe(y, po.Poisson(m.rate))

    draws = po.fit(model, {"y": [3.0, 2.0, 4.0]}, method="nuts", seed=1)["rate"].draws
    assert_moments(draws, 11 / 4, 11**0.5 / 4)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_bound_may_depend_on_an_unknown(method):
    def model(m):
        m.a = po.Exponential(rate=1)
        m.b = po.Uniform(0, m.a)
        m.observe(1.5, po.Normal(m.b, 0.5))

    post = po.fit(model, method=method, seed=1, draws=2000)
    assert_moments(post["b"].draws, 1.084, 0.513)
    assert abs(post["a"].mean - 1.749) < 4.5 * post.summary().mcse_mean["a"]
    assert (post["b"].draws < post["a"].draws).all()


def test_integers_do_not_overflow_and_the_users_data_stay_unchanged():
    data = {"x": np.array([300, 2], dtype=np.int16), "n": np.array([4 * 10**9, 1])}

    def model(m, x, n):
        m.a = po.Normal(0, 1)
        m.squares, m.huge = x**2, n * n
        x -= 1
        m.shifted = x

    recorded = build(model, data).recorded
    assert recorded["squares"].value.tolist() == [90000, 4]
    assert recorded["huge"].value.tolist() == [1.6e19, 1]
    assert recorded["shifted"].value.tolist() == [299, 1]
    assert data["x"].tolist() == [300, 2]


def test_integer_labels_are_labels_not_positions():
    def model(m, g, y):
        m.a = po.Normal(0, 100).per(g)
        m.first = m.a[1]
        m.observe(y, po.Normal((2 * m.a)[g], 0.01))

    post = po.fit(model, {"g": [3, 1, 2, 1], "y": [60.0, 20, 40, 20]}, seed=1)
    assert post["a"].labels == [1, 2, 3]
    assert_allclose([*post["a"].mean, post["first"].mean], [10, 20, 30, 10], atol=0.01)
    assert list(post.summary().index) == ["a[1]", "a[2]", "a[3]", "first"]


def grouped_prior(m, g, z):
    m.slope = po.Normal(0, 1)
    m.a = po.Normal(m.slope * z, 1).per(g)


def test_an_argument_per_row_is_reduced_to_its_label():
    model = build(grouped_prior, {"g": ["b", "a", "b"], "z": [5.0, 7.0, 5.0]})
    slope, a = model.unknowns
    assert graph.evaluate([a.prior.mean], {slope.symbol: 2})[0].tolist() == [14, 10]
    with pytest.raises(po.DataError, match=r"rows 0 and 2 .* g = 'b'"):
        build(grouped_prior, {"g": ["b", "a", "b"], "z": [5.0, 7.0, 6.0]})
    with pytest.raises(po.DataError, match="'g' has no label in row 1"):
        build(grouped_prior, {"g": ["b", None, "b"], "z": [5.0, 7.0, 5.0]})


def test_a_label_outside_the_stated_levels_is_refused():
    def model(m, g):
        m.a = po.Normal(0, 1).per(g, levels=["sand", "clay"])

    with pytest.raises(po.DataError, match=r"'sandy' \(row 1.*Did you mean 'sand'"):
        build(model, {"g": ["clay", "sandy"]})


def branches(m):
    m.a = po.Normal(0, 1)
    if m.a > 0:
        m.b = 1


def uses_math(m):
    m.a = po.Normal(0, 1)
    m.b = math.exp(m.a)


def fills_an_array(m):
    m.a = po.Normal(0, 1)
    np.zeros(3)[0] = m.a


def mistypes(m):
    m.sigma = po.HalfNormal(1)
    m.b = m.sigam


def declares_twice(m):
    m.a = po.Normal(0, 1)
    m.a = po.Normal(0, 2)


@pytest.mark.parametrize(
    ("model", "advice", "code"),
    [
        (branches, "np.where", "if m.a > 0:"),
        (uses_math, "np.exp, not math.exp", "m.b = math.exp(m.a)"),
        (fills_an_array, "np.stack", "np.zeros(3)[0] = m.a"),
        (mistypes, "Did you mean 'sigma'", "m.b = m.sigam"),
        (declares_twice, "defined twice", "m.a = po.Normal(0, 2)"),
    ],
)
def test_a_mistake_is_reported_at_the_users_line(model, advice, code):
    with pytest.raises(po.ModelError, match=advice) as caught:
        po.fit(model)
    assert str(caught.value).endswith(code)


def test_missing_values_are_counted_in_an_outcome_and_refused_in_a_predictor():
    gap = np.array([0, np.nan, 0, 0])
    post = po.fit(line, pd.DataFrame({"x": X, "y": Y + gap}), seed=1)
    without = po.fit(line, {"x": X[[0, 2, 3]], "y": Y[[0, 2, 3]]}, seed=1)
    assert (post.rows, post["b"].mean) == (3, without["b"].mean)
    assert "'y' is missing in 1 of 4 rows" in post.explain()
    with pytest.raises(po.DataError, match="'x' is missing or infinite in row 1"):
        po.fit(line, {"x": X + gap, "y": Y})


def test_a_mistyped_column_gets_the_nearest_name():
    with pytest.raises(po.DataError, match="no column 'y'"):
        po.fit(line, {"x": X, "yy": Y})


def test_a_model_that_is_nowhere_possible_names_the_term():
    def model(m, y):
        m.low = po.Uniform(5, 6).per(4)
        m.observe(y, po.Uniform(m.low, 9))

    with pytest.raises(po.ModelError, match=r"observed 'y'.*row 0"):
        po.fit(model, {"y": Y})


def test_a_table_of_numbers_is_indexed_by_an_unknown_once_recorded():
    def model(m, recorded):
        m.k = po.Bernoulli(0.5)
        m._table = [0.2, 0.6]
        m.observe(1, po.Bernoulli((m._table if recorded else np.array([0.2, 0.6]))[m.k]))

    with pytest.raises(po.ModelError, match="record it first"):
        po.fit(model, {"recorded": False})
    assert po.fit(model, {"recorded": True})["k"].mean == pytest.approx(0.75)


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_row_of_weight_zero_rules_nothing_out(method):
    def model(m, y):
        m.top = po.Uniform(0, 2)
        m.observe(y, po.Uniform(0, m.top), weights=y < 1)

    # The density is 1/top from 0.5 to 2.
    mean, square = 1.5 / np.log(4), 1.875 / np.log(4)
    post = po.fit(model, {"y": [0.5, 1.9]}, seed=1, method=method)
    assert_moments(post["top"].draws, mean, np.sqrt(square - mean**2))


def test_a_loop_over_a_million_rows_is_refused_as_it_passes_the_limit():
    def model(m):
        m.a = po.Normal(0, 1)
        for _ in range(10**9):
            m.observe(0.0, po.Normal(m.a, 1))

    with pytest.raises(po.ModelError, match="in place of a Python loop"):
        po.fit(model)


@pytest.mark.parametrize("prior", [po.Normal(np.zeros(0), 1), po.Dirichlet([2.0])])
def test_an_unknown_with_nothing_to_learn_is_refused(prior):
    with pytest.raises(po.ModelError, match="'u' has shape"):
        po.fit(lambda m: setattr(m, "u", prior))
