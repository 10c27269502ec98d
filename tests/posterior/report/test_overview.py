"""The printed fit says what was fitted, to what, and to how much of it."""

import pickle
import re

import numpy as np
import pytest

import posteriori as po
from posteriori.notes import Topic, notes_about

SMOKED = np.arange(60) % 2
IS_LOW = np.arange(60) % 5 < 1 + 2 * SMOKED


def header(post):
    lines = repr(post).splitlines()
    return lines[: next(k for k, line in enumerate(lines) if line.startswith(" "))]


@pytest.mark.parametrize(
    ("left", "values", "event"),
    [
        ("y", np.where(IS_LOW, "Low", "Normal"), "y = 'Normal'"),
        ("y", np.where(IS_LOW, "Y", "N"), "y = 'Y'"),
        ("y", IS_LOW, "y = 1"),
        ("y == 'Low'", np.where(IS_LOW, "Low", "Normal"), "y == 'Low'"),
        ("relevel(y, ref='Normal')", np.where(IS_LOW, "Low", "Normal"), "y = 'Low'"),
    ],
)
def test_the_event_is_named(left, values, event):
    post = po.fit(f"{left} ~ x", {"y": values, "x": SMOKED}, family="bernoulli", seed=1, draws=200)
    assert header(post)[1] == "Family bernoulli, logit link."
    assert header(post)[2].startswith(f"The event is {event}")
    assert post.model.recipe.event == event


def test_the_hint_for_the_other_event_runs_as_it_stands():
    data = {"Birth weight": np.where(IS_LOW, "Low", "Normal"), "x": SMOKED}
    post = po.fit("`Birth weight` ~ x", data, family="bernoulli", seed=1)
    left = re.search(r"write (.*)\.", repr(post))[1]
    other = po.fit(f"{left} ~ x", data, family="bernoulli", seed=1)
    assert other["x"].mean == pytest.approx(-post["x"].mean, abs=0.1)


def test_files_counts_and_topics_outlast_updates_saving_and_pickling(tmp_path):
    rows = "".join(f"{k % 7},{k % 3},1000\n" for k in range(30))
    (tmp_path / "may.csv").write_text(f"y,x,n\n{rows},1,1\n")
    (tmp_path / "june.csv").write_text(f"y,x,n\n{rows}")
    post = po.fit("y ~ x", tmp_path / "may.csv", weights="n", seed=1)
    assert header(post)[0].startswith("Posterior from 30 rows that count as 30,000 (")
    assert header(post)[1] == "Family gaussian, identity link. Data from may.csv."
    assert header(post)[2].startswith("Used 30 of 31 rows")

    both = post.update(tmp_path / "june.csv")
    assert "60 rows that count as 60,000" in header(both)[0]
    assert header(both)[1].endswith("Data from may.csv and june.csv.")
    assert header(pickle.loads(pickle.dumps(both))) == header(both)
    for with_rows in (True, False):
        both.save(tmp_path / "both.fit", rows=with_rows)
        loaded = po.load(tmp_path / "both.fit")
        assert header(loaded) == header(both)
        assert notes_about(loaded.model.notes, Topic.PRIORS)

    in_batches = po.fit("y ~ x", tmp_path / "june.csv", weights="n", batch_rows=10, seed=1)
    assert "30 rows that count as 30,000" in header(in_batches)[0]


def two_outcomes(m, a, b):
    m.mu = po.Normal(0, 10)
    m.observe(a, po.Normal(m.mu, 1))
    m.observe(b, po.Normal(m.mu, 2))


@pytest.mark.parametrize(
    ("a", "b", "rows"),
    [
        ([1, 2, 3], [1, 2, 3, 4, 5], 8),
        ([1, 2, 3], [4, 5, 6], 3),
        ([np.nan, 2, 3, np.nan, 1], [4, np.nan, 6, np.nan, 1], 4),
        (1, 2, 2),
    ],
)
def test_rows_are_counted_over_all_observations(a, b, rows):
    post = po.fit(two_outcomes, {"a": a, "b": b})
    assert post.rows == rows and f"from {rows} rows" in header(post)[0]


def test_a_column_that_is_observed_in_parts_counts_whole():
    def arms(m, y, treated):
        m.mu = po.Normal(0, 10)
        m.observe(y[treated], po.Normal(m.mu, 1))
        m.observe(y[~treated], po.Normal(m.mu, 2))

    assert po.fit(arms, {"y": np.arange(60.0), "treated": IS_LOW}).rows == 60


def test_weights_are_counted_after_the_rows_are_let_go():
    def level(m, y, n):
        m.mu = po.Normal(0, 10)
        m.observe(y, po.Normal(m.mu, 1), weights=n)

    data = {"y": np.arange(2500) % 3, "n": np.full(2500, 2)}
    post = po.fit(level, data).update(data).update(data)
    assert post.solution.absorbed_rows
    assert "7,500 rows that count as 15,000" in header(post)[0]


def test_a_failure_comes_first_and_names_what_the_table_does():
    rng = np.random.default_rng(0)
    data = {"k": rng.poisson(1, 60), "my x": rng.normal(size=60), "my g": np.arange(60) % 5}
    options = {"family": "poisson", "method": "metropolis", "step": 0.002, "draws": 50, "seed": 1}
    with pytest.warns(po.UnreliableWarning):
        post = po.fit("k ~ `my x` + (1 + `my x` | `my g`)", data, **options)
    assert header(post)[1 : 1 + len(post.problems)] == post.problems
    names = post.solution.measurements.names()
    assert {"Intercept", "my x", "1|my g[0]", "my x|my g[4]"} <= set(names)
    assert "is multiplied by" not in post.report()
