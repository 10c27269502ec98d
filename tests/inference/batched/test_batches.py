"""A fit from batches against the fit of the same rows in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.data import batches, read_table
from posteriori.errors import DataError, ModelError
from posteriori.graph import evaluate
from posteriori.inference.recipes import recipe_for
from tests.monte_carlo import z_limit

ROWS = 3000


def fit(model, data, batch_rows=None, client=None, **options):
    return po.fit(model, data, seed=1, batch_rows=batch_rows, client=client, **options)


@pytest.fixture(scope="module")
def frame():
    """Sorted, so that no batch is like the whole: each has other labels, means and spreads."""
    rng = np.random.default_rng(0)
    x = 2000 + np.sort(rng.normal(size=ROWS))
    g, f = np.sort(rng.integers(40, size=ROWS)), np.sort(rng.integers(3, size=ROWS))[::-1]
    z, h = rng.normal(size=ROWS), rng.integers(6, size=ROWS)
    eta = 0.5 * (x - 2000) + 0.3 * f + 0.2 * z
    y = eta + rng.normal(size=40)[g] + rng.normal(size=40)[g] * z / 2 + rng.normal(size=ROWS)
    found = pd.DataFrame({"x": x, "z": z, "g": g, "h": h, "f": np.array(list("abc"))[f]})
    found["y"], found["size"] = y + rng.normal(size=6)[h], np.exp(y / 3)
    found["w"] = rng.integers(4, size=ROWS) * (np.arange(ROWS) > 800)
    found["error"] = rng.uniform(1, 2, ROWS)
    found["hit"] = (rng.random(ROWS) < 1 / (1 + np.exp(-eta))) * 1
    found["visits"] = rng.poisson(np.exp(eta) * found["error"])
    found["rating"] = np.digitize(eta + rng.logistic(size=ROWS), [-1, 0, 1])
    found["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(ROWS)[::-1] // 9, "D")
    found["holed"] = np.where(
        (np.arange(ROWS) % 97 == 5) | (np.arange(ROWS) // 700 == 1), np.nan, z
    )
    return found


@pytest.fixture(scope="module")
def path(frame, tmp_path_factory):
    return saved(frame, tmp_path_factory.mktemp("rows") / "rows.parquet")


def saved(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, row_group_size=350)
    return path


def assert_same(ours, whole):
    assert ours.rows == whole.rows and ours.solution.absorbed_rows > 0
    assert repr(ours.priors) == repr(whole.priors)
    assert set(ours.model.notes) == set(whole.model.notes)
    a, b = ours.summary(), whole.summary()
    assert list(a.index) == list(b.index)
    # Two runs of at least 400 effective draws each
    assert np.all(abs(a["mean"] - b["mean"]) <= z_limit(len(a)) * b["sd"] * np.sqrt(2 / 400))
    assert_allclose(a["sd"], b["sd"], rtol=0.25, atol=1e-12)


GAUSSIAN = [
    ("y ~ x + (1|g)", {}),
    ("y ~ scale(x) * f + I(z > mean(z)) + days(day)", {}),
    ("y ~ 0 + f + holed + offset(z) + (1 + z|g)", {}),
    ("y ~ center(x) + (1|g) + (1|h)", {"weights": "w"}),
    ("y ~ C(h, ref=2) + I(f == 'a') + (1|g:f)", {"se": "error"}),
    ("size ~ x + z", {"family": "lognormal", "priors": {"z": 0.1, "x": po.Normal(1, 2)}}),
    ("y ~ x + z", {"priors": {"z": po.StudentT(3, 0, 1)}}),
    ("y ~ 1", {}),
]


@pytest.mark.parametrize(("formula", "options"), GAUSSIAN)
def test_the_squares_have_the_likelihood_of_all_rows(formula, options, path, monkeypatch):
    from posteriori.inference.batched import formulas

    seen = []

    class Stop(Exception):
        pass

    def spy(*args):
        seen.extend(condensed(*args))
        raise Stop

    condensed = formulas.condensed
    monkeypatch.setattr(formulas, "condensed", spy)
    with pytest.raises(Stop):
        fit(formula, path, 700, **options)
    (small, lacking), whole = seen, recipe_for(formula, options).build(read_table(path))
    assert repr(small.priors) == repr(whole.priors)
    assert set(small.notes) == set(whole.notes)
    rng = np.random.default_rng(1)
    point = {each.name: rng.uniform(0.2, 0.8, each.symbol.shape) for each in whole.unknowns}
    ours, theirs = (
        evaluate(
            [model.observations[0].log_likelihood()],
            {each.symbol: point[each.name] for each in model.unknowns},
        )[0]
        for model in (small, whole)
    )
    assert_allclose(ours + lacking, theirs, rtol=1e-9)


@pytest.mark.parametrize(("formula", "options"), GAUSSIAN[:4])
def test_a_gaussian_fit_takes_two_passes_and_equals_one_in_memory(
    formula, options, path, monkeypatch
):
    passes, fold = [], batches.Batches.fold
    monkeypatch.setattr(batches.Batches, "fold", lambda *args: passes.append(1) or fold(*args))
    assert_same(fit(formula, path, 700, **options), fit(formula, path, **options))
    assert len(passes) <= 2


def test_a_closed_form_stays_exact_and_updates(frame, path):
    priors = {"Intercept": po.Normal(0, 5), "coefficients": po.Normal(1, 2), "sigma": 1.5}
    ours, whole = (fit("y ~ scale(x) + f", path, n, priors=priors) for n in (700, None))
    assert ours.method == "exact"
    assert_allclose(ours.log_evidence, whole.log_evidence, rtol=1e-10)
    for a, b in [(ours, whole), (ours.update(frame[:50]), whole.update(frame[:50]))]:
        assert a.rows == b.rows
        assert_allclose(a.summary()[["mean", "sd"]], b.summary()[["mean", "sd"]], rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("hit ~ x + f", {"family": "bernoulli", "weights": "w"}),
        ("visits ~ scale(x) + holed + offset(log(error))", {"family": "poisson"}),
        ("rating ~ z", {"family": "ordinal"}),
    ],
)
def test_other_regressions_take_a_checked_surrogate(formula, options, path):
    ours = fit(formula, path, 1500, **options)
    assert ours.method == "surrogate" and "Pareto k" in ours.explain()
    assert_same(ours, fit(formula, path, **options))


def test_a_function_with_a_closed_form(frame, path):
    def model(m, g, hit):
        m.p = po.Beta(2, 2).per(g)
        m.observe(hit, po.Bernoulli(m.p[g]))

    post, counts = fit(model, path, 350), frame.groupby("g")["hit"]
    assert post.rows == ROWS and post.solution.absorbed_rows
    assert_allclose(post["p"].mean, (counts.sum() + 2) / (counts.size() + 4))


def test_it_predicts_saves_and_holds_no_rows(frame, path, tmp_path):
    ours, whole = (fit("y ~ scale(x) + f + (1|g)", path, n) for n in (700, None))
    new = frame[::500].assign(g=[0, 9, 17, 25, 30, 99])
    ours.save(tmp_path / "fit")
    expected = whole.predict(new, noise=False)
    for post in (ours, po.load(tmp_path / "fit")):
        found = post.predict(new, noise=False)
        error = expected.sd * np.sqrt(2 / 4000)
        assert np.all(abs(found.mean - expected.mean) < z_limit(len(new)) * error)
        assert post.rows == ROWS and "3000 rows in 5 batches" in post.explain()
        for use in (post.predict, lambda post=post: post.update(new)):
            with pytest.raises(ModelError, match="rows"):
                use()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("row", [3, 2345, ROWS - 1])
def test_errors_name_the_row_of_the_file(frame, tmp_path, suffix, row):
    broken = frame.assign(size=frame["size"].where(frame.index != row, -1.0))
    path = saved(broken, tmp_path / f"rows{suffix}")

    def model(m, size):
        m.rate = po.Gamma(1, rate=1)
        m.observe(size, po.Exponential(rate=m.rate))

    for how, options in [
        ("log(size) ~ holed", {}),
        ("y ~ scale(log(size))", {}),
        ("size ~ x", {"family": "lognormal"}),
        (model, {}),
    ]:
        with pytest.raises(DataError, match=rf"in row {row} \(counting"):
            fit(how, path, 700, **options)


def test_a_stray_word_is_named_with_its_row(frame, tmp_path):
    broken = frame.assign(z=frame["z"].astype(object).where(frame.index != 2345, "oops"))
    with pytest.raises(DataError, match=r"'oops' in row 2345 "):
        fit("y ~ z", saved(broken, tmp_path / "rows.csv"), 700)


def test_a_csv_file_as_people_save_it(frame, tmp_path):
    codes = np.where(frame["g"] == 39, "007", frame["g"].astype(str))
    region = np.where(frame.index % 50 == 1, "NA", frame["f"])
    text = frame.assign(g=codes, f=region).to_csv(index=False, sep=";", decimal=",")
    path = tmp_path / "rows.csv"
    path.write_text("Sales\n\n" + text + "\n", encoding="utf-8-sig", newline="\r\n")
    ours = fit("y ~ x + f + (1|G)", path, 700)
    assert "f[T.a]" in ours and "007" in ours["1|G"].labels
    assert_same(ours, fit("y ~ x + f + (1|G)", path))


def test_na_is_missing_in_labels_if_any_batch_shows_it_among_numbers(frame, tmp_path):
    late = frame["z"].astype(object).where(frame.index != ROWS - 2, "NA")
    rows = frame.assign(f=frame["f"].where(frame.index != 4, "NA"), z=late)
    path = saved(rows, tmp_path / "rows.csv")
    assert_same(fit("y ~ f", path, 700), fit("y ~ f", path))


@pytest.mark.parametrize(
    ("last", "message"), [("Total,1,2", "named like a total"), ("a,1", "one field per column")]
)
def test_an_irregular_end_is_refused(frame, tmp_path, last, message):
    path = tmp_path / "rows.csv"
    path.write_text(frame[["f", "y", "z"]].to_csv(index=False) + last + "\n")
    with pytest.raises(DataError, match=message):
        fit("y ~ z", path, 700)


def centred(m, x, y):
    m.b = po.Normal(0, 1)
    m.observe(y, po.Normal(m.b * (x - x.mean()), 1))


def robust(m, y):
    m.b = po.Normal(0, 1)
    m.observe(y, po.StudentT(3, m.b, 1))


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("y ~ s(x)", {}, r"s\(x\) rests on all values"),
        ("y ~ I(x - median(x))", {}, "median"),
        ("y ~ scale(exp(center(x)))", {}, r"those of center\(x\) first"),
        ("y ~ (1|g:h) + (1|day)", {}, "two grouping factors"),
        ("hit ~ x", {"family": "bernoulli", "method": "nuts"}, "every row"),
        (centred, {}, "first batch alone"),
        (robust, {}, "closed form"),
    ],
)
def test_what_needs_all_rows_at_once_is_refused(model, options, reason, path):
    with pytest.raises(ModelError, match=reason):
        fit(model, path, 700, **options)


def test_a_large_file_is_read_in_batches_unasked_where_that_will_do(path, monkeypatch):
    monkeypatch.setattr(batches, "LARGE_PARQUET_ROWS", 1000)
    assert fit("y ~ x", path).solution.absorbed_rows
    assert not fit("y ~ poly(x, 2)", path).solution.absorbed_rows


def test_bad_options_and_empty_data(frame, path, tmp_path):
    for data, options in [(path, {"batch_rows": 0}), (frame, {"batch_rows": 9})]:
        with pytest.raises(ModelError, match="batch_rows="):
            fit("y ~ x", data, **options)
    with pytest.raises(ModelError, match="client="):
        fit("y ~ x", path, client="somewhere")
    with pytest.raises(DataError, match="Did you mean 'holed'"):
        fit("y ~ holde", path, 700)
    for suffix in (".csv", ".parquet"):
        with pytest.raises(DataError, match="no rows"):
            fit("y ~ x", saved(frame[:0], tmp_path / f"empty{suffix}"), 700)
    with pytest.raises(DataError, match="None of the 3000 rows"):
        fit("y ~ x", saved(frame.assign(x=np.nan), tmp_path / "gaps.parquet"), 700)


def test_tiny_batches_and_priors_that_are_not_normal(frame, tmp_path):
    path = saved(frame[::75], tmp_path / "rows.csv")
    priors = {"coefficients": po.StudentT(7, 0, 1)}
    assert_same(*(fit("y ~ C(h) + z", path, n, priors=priors) for n in (3, None)))


def test_a_perfect_fit_and_a_constant_are_noticed(frame, tmp_path):
    rows = frame.assign(y=2 * frame["z"] + 1, same=4.0, f="a")
    path = saved(rows, tmp_path / "rows.parquet")
    with pytest.raises(po.UnreliableError, match="exactly"):
        fit("y ~ z", path, 700)
    with pytest.raises(DataError, match="is 4 in all 3000 rows"):
        fit("same ~ z", path, 700)
    with pytest.raises(DataError, match="single level 'a' in the 3000 complete rows"):
        fit("y ~ f", path, 700)


@pytest.mark.parametrize("extra", ["é,1,2\n", "Total,1,2\n"])
def test_a_large_csv_file_that_does_not_suit_batches_is_read_whole(
    frame, tmp_path, monkeypatch, extra
):
    monkeypatch.setattr(batches, "LARGE_TEXT_BYTES", 1000)
    path = tmp_path / "rows.csv"
    path.write_text(frame[["f", "y", "z"]].to_csv(index=False) + extra, encoding="cp1252")
    post = fit("y ~ z", path)
    assert post.rows == ROWS + 1 and not post.solution.absorbed_rows


def test_a_function_that_counts_its_rows_is_refused_at_its_line(path):
    def late_step(m, y):
        m.b = po.Normal(0, 1)
        m.observe(y, po.Normal(m.b * (np.arange(len(y)) >= 2900), 1))

    with pytest.raises(ModelError, match=r"in batches: its rows may depend.*len\(y\)"):
        fit(late_step, path, batch_rows=500)
