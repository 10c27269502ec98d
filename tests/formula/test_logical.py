"""True-or-false variables span what R's factors do. The data are simulated."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import matrix_rank
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.formula.design.matrix import design
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import right_side
from posteriori.formula.notation.syntax import parse

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.normal(size=200),
        "z": rng.normal(size=200),
        "soil": rng.choice(["clay", "loam", "sand"], 200),
        "wet": rng.random(200) < 0.5,
        "g": rng.integers(5, size=200),
    }
)
FRAME["y"] = np.where(FRAME.wet, 1, 3) * FRAME.x + rng.normal(size=200)
FLAT = {"Intercept": po.Normal(0, 1e4), "coefficients": po.Normal(0, 1e4), "sigma": 1}
SLOPES = ["Intercept", "wet", "wet[False]:x", "wet[True]:x"]


def design_of(text):
    return design(right_side(parse(text)[0]).terms, Rows(read_table(FRAME), len(FRAME), {}))


def names_of(right, data=FRAME):
    model = formula_recipe(f"y ~ {right}", priors={"sigma": 1}).build(read_table(data))
    return [name for name in model.recorded if name != "sigma"]


def least_squares(frame):
    wet = frame.wet.to_numpy(float)
    matrix = np.column_stack([np.ones(len(frame)), wet, (1 - wet) * frame.x, wet * frame.x])
    return np.linalg.lstsq(matrix, frame.y)[0]


VARIABLES = st.sampled_from(["x", "soil", "wet", "I(z > 0)"])
TERMS = st.lists(VARIABLES, min_size=1, max_size=3, unique=True).map(":".join)


@settings(max_examples=100)
@given(st.lists(TERMS, min_size=1, max_size=4), st.booleans())
def test_a_design_has_full_rank_and_spans_every_cell_of_its_terms(terms, intercept):
    text = " + ".join([str(int(intercept)), *terms])
    ours = design_of(text)
    as_factors = text.replace("wet", "C(wet)").replace("I(z", "C(z")
    cells = np.asarray(formulaic.model_matrix(as_factors, FRAME, ensure_full_rank=False))
    assert ours.matrix.shape[1] == matrix_rank(ours.matrix) == matrix_rank(cells)
    assert matrix_rank(np.hstack([ours.matrix, cells])) == matrix_rank(cells)
    as_numbers = design_of(text.replace("wet", "I(1 * wet)").replace("(z > 0)", "(1 * (z > 0))"))
    if len(as_numbers.columns) == len(ours.columns):
        np.testing.assert_array_equal(ours.matrix, as_numbers.matrix)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("wet * x", ["Intercept", "wet", "x", "wet:x"]),
        ("x / wet", ["Intercept", "x", "x:wet"]),
        ("0 + wet + soil", ["wet", "soil[clay]", "soil[loam]", "soil[sand]"]),
        ("x:I(1 * wet)", ["Intercept", "x:I(1 * wet)"]),
        ("wet / x", SLOPES),
        ("x:wet", ["Intercept", "x:wet[False]", "x:wet[True]"]),
        ("0 + wet", ["wet[False]", "wet[True]"]),
        ("0 + (!wet)", ["!wet[False]", "!wet[True]"]),
        ("x:(z > 0)", ["Intercept", "x:z > 0[False]", "x:z > 0[True]"]),
        ("0 + g %in% c(1)", ["g %in% c(1)[False]", "g %in% c(1)[True]"]),
        (
            "0 + (0 + wet || g)",
            ["sd(wet[False]|g)", "sd(wet[True]|g)", "wet[False]|g", "wet[True]|g"],
        ),
    ],
)
def test_names_have_levels_only_where_0_and_1_would_be_a_smaller_model(right, names):
    assert names_of(right) == names


def test_each_value_has_the_slope_of_least_squares_also_once_updated_and_saved(tmp_path):
    post = po.fit("y ~ wet / x", FRAME[:150], priors=FLAT, seed=1)
    post.update(FRAME[150:].astype({"wet": int})).save(tmp_path / "a.fit")
    post, expected = po.load(tmp_path / "a.fit"), least_squares(FRAME)
    assert_allclose([post[name].mean for name in SLOPES], expected, atol=1e-6)
    slopes = post.effect("x", by="wet")
    assert_allclose(slopes.mean, expected[2:], atol=5 * slopes.sd.max() / 4000**0.5)
    with pytest.raises(po.DataError, match=r"'wet' is 2 in row 0.*true or false"):
        post.predict({"wet": [2], "x": [1]})


@pytest.mark.parametrize("source", ["object", "boolean", "csv", "parquet", "batches"])
def test_a_gap_leaves_a_column_true_or_false(source, tmp_path):
    frame = FRAME.astype({"wet": object if source == "object" else "boolean"})
    frame.loc[120, "wet"] = None
    data, options = frame, {"batch_rows": 50} if source == "batches" else {}
    if source in ("csv", "batches"):
        frame.to_csv(data := tmp_path / "a.csv", index=False)
    elif source == "parquet":
        frame.to_parquet(data := tmp_path / "a.parquet")
    post = po.fit("y ~ wet / x", data, priors=FLAT, seed=1, **options)
    assert_allclose([post[name].mean for name in SLOPES], least_squares(FRAME.drop(120)), atol=1e-6)


def test_a_spline_by_a_truth_value_is_that_by_its_labels():
    rng = np.random.default_rng(0)
    x, wet = rng.uniform(0, 6, 120), rng.random(120) < 0.5
    rows = {"x": x, "y": np.where(wet, np.sin(x), np.cos(x)) + rng.normal(0, 0.1, 120)}
    curves = []
    for values in (wet, np.where(wet, "wet", "dry")):
        post = po.fit("y ~ s(x, by=wet)", rows | {"wet": values}, priors={"sigma": 0.1}, seed=1)
        curves.append(post.predict({"x": x[:9], "wet": values[:9]}, noise=False))
    assert (abs(curves[0].mean - curves[1].mean) < 0.2 * curves[1].sd).all()
