"""Design matrices, against formulaic and against their definitions."""

from typing import NamedTuple

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from posteriori.data import read_table
from posteriori.formula.design import bases
from posteriori.formula.design.factors import groups
from posteriori.formula.design.matrix import design
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import right_side
from posteriori.formula.notation.syntax import parse
from posteriori.formula.parameters import Response
from posteriori.formula.terms.coefficients import coefficient_parameters

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        **{name: rng.uniform(1, 5, 300) for name in "xz"},
        "a": rng.choice(["p", "q", "r"], 300),
        "b": rng.choice(["u", "v"], 300),
        "c": rng.choice(["k", "l", "m"], 300),
    }
)


def rows_of(data):
    table = read_table(data)
    return Rows(table, table.rows, {})


class Named(NamedTuple):
    names: list
    matrix: np.ndarray


def ours(text, data=FRAME):
    columns, matrix, _ = design(right_side(parse(text)[0]).terms, rows_of(data))
    return Named([x.name for x in coefficient_parameters(columns, Response())], matrix)


@pytest.mark.parametrize(
    "text",
    [
        "x + z",
        "a",
        "0 + a + b",
        "a * b",
        "a:b",
        "0 + a:b",
        "a * x",
        "a:x",
        "x + a:x",
        "a / b",
        "(a + b) / x",
        "a * b * c",
        "(a + b + x)^2",
        "a * b * x - a:b:x",
        "x + z - 1",
        "-1 + a",
        "log(x) + scale(z) + center(x)",
        "poly(x, 3) * b",
    ],
)
def test_columns_and_names_match_formulaic(text):
    names, matrix = ours(text)
    theirs = formulaic.model_matrix(text, FRAME)
    assert sorted(names) == sorted(theirs.columns)
    assert_allclose(matrix, theirs[names], atol=1e-12)


TERMS = st.lists(st.sampled_from("abcxz"), min_size=1, max_size=3, unique=True).map(":".join)


@given(st.lists(TERMS, min_size=1, max_size=5), st.booleans())
def test_any_design_has_full_rank_and_spans_all_its_terms(terms, intercept):
    text = " + ".join([str(int(intercept)), *terms])
    matrix = ours(text).matrix
    everything = np.asarray(formulaic.model_matrix(text, FRAME, ensure_full_rank=False))
    rank = np.linalg.matrix_rank
    assert matrix.shape[1] == rank(matrix) == rank(everything)
    assert rank(np.hstack([matrix, everything])) == matrix.shape[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(x^2)", lambda x, z: x**2),
        ("I(-x**2 + 2^-z)", lambda x, z: -(x**2) + 2**-z),
        ("I(2^x^0.5)", lambda x, z: 2 ** (x**0.5)),
        ("I(x - z - 1 + x / z * 3)", lambda x, z: x - z - 1 + x / z * 3),
        ("I(x > 2 & !(z <= 3) | x < 1.5)", lambda x, z: (x > 2) & (z > 3) | (x < 1.5)),
        ("I((x - x.mean()) / x.std())", lambda x, z: (x - x.mean()) / x.std()),
        ("np.log10(x)", lambda x, z: np.log10(x)),
        ("sin(2 * pi * x)", lambda x, z: np.sin(2 * np.pi * x)),
        ("pmax(x - median(x), 0)", lambda x, z: np.maximum(x - np.median(x), 0)),
        ("ifelse(a == 'q', x, -z)", lambda x, z: np.where(FRAME.a == "q", x, -z)),
    ],
)
def test_arithmetic(text, expected):
    assert_allclose(ours(text).matrix[:, 1], expected(FRAME.x, FRAME.z) * 1.0)


def test_small_integers_do_not_overflow():
    assert ours("0 + I(x^2) + I(x * x)", {"x": np.int16([300])}).matrix.tolist() == [[9e4, 9e4]]


def test_dates_count_days_from_the_first():
    dates = np.array(["2024-03-01", "2024-02-27"], "M8[D]")
    assert ours("0 + days(t)", {"t": dates}).matrix.ravel().tolist() == [3, 0]


def test_reference_levels():
    assert ours("C(a, ref='q')").names == ["Intercept", "a[T.p]", "a[T.r]"]
    assert ours("C(n, levels=c(3, 1, 2))", {"n": [1, 2, 3]}).names[1:] == ["n[T.1]", "n[T.2]"]
    declared = pd.Categorical(["lo", "hi", "lo"], ["unused", "lo", "hi"])
    assert ours("f", pd.DataFrame({"f": declared})).names == ["Intercept", "f[T.hi]"]


def test_joined_groups_stay_apart_when_labels_hold_colons():
    (term,) = right_side(parse("(1 | a:b)")[0]).groups
    labels, codes = groups(term.grouping, rows_of({"a": ["x:y", "x"], "b": ["z", "y:z"]}))
    assert len(set(labels)) == 2
    assert sorted(codes) == [0, 1]


def test_spline_is_natural_and_its_penalty_is_the_sum_of_squares():
    x = FRAME.x.to_numpy() ** 2
    fitted = bases.fit_spline(x, 8)
    knots, grid = np.array(fitted["knots"]), np.linspace(x.min(), x.max(), 20_001)
    twin = CubicSpline(knots, bases.spline(knots, fitted), bc_type="natural")
    columns = bases.spline(x, fitted)
    assert_allclose(columns, twin(x), atol=1e-9)
    penalty = twin(grid, 2).T @ twin(grid, 2)
    assert_allclose(penalty / penalty[0, 0], np.eye(6), atol=1e-3)
    assert_allclose(np.vander(x, 2).T @ columns, 0, atol=1e-8)
    assert np.mean(np.sum(columns**2, axis=1)) == pytest.approx(1)
    beyond = bases.spline(knots[-1:] + 50, fitted)[0]
    assert_allclose(beyond, twin(knots[-1]) + 50 * twin(knots[-1], 1), atol=1e-8)
