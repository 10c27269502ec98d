"""What users of other libraries type first either works or names the remedy."""

import numpy as np
import pandas as pd
import pytest

import posteriori as po
from posteriori.data import read_table
from posteriori.formula import formula_recipe
from tests.monte_carlo import z_limit

DATA = {"k": [1, 0, 4, 2, 7, 3], "soil": list("abcabc"), "x": [1, 2, 3, 4, 5, 7]}


def test_a_family_is_known_by_its_name_in_brms():
    assert "shape" in po.prior("k ~ x", DATA, family="negbinomial", seed=1)


def test_a_prior_on_a_factor_covers_its_levels():
    priors = {
        "soil": po.Normal(0, 2),
        "soil[T.c]": po.Normal(0, 3),
        "coefficients": po.Normal(0, 4),
    }
    found = po.fit("k ~ soil + x", DATA, priors=priors, seed=1).priors
    assert [found[name].sd for name in ("soil[T.b]", "soil[T.c]", "x")] == [2, 3, 4]


def test_advice_on_dates_can_be_typed_as_it_stands():
    data = DATA | {"laid on": pd.date_range("2020-01-01", periods=6).to_numpy()}
    with pytest.raises(po.DataError, match=r"days\(`laid on`\)"):
        po.fit("k ~ `laid on`", data)


def test_an_unknown_option_offers_those_of_the_fit_too():
    with pytest.raises(po.ModelError, match="Did you mean 'draws'"):
        po.fit("k ~ x", DATA, n_draws=10)


def test_records_and_a_row_of_a_frame_are_rows():
    frame = pd.DataFrame(DATA)
    post = po.fit("k ~ soil + x", frame.to_dict("records"), seed=1)
    assert post["x"].mean == po.fit("k ~ soil + x", frame, seed=1)["x"].mean
    one, each = post.predict(frame.iloc[-1], noise=False), post.predict(frame, noise=False)
    assert one.mean == pytest.approx(each.mean[-1:])
    assert post.update(frame.iloc[0]).rows == 7
    with pytest.raises(po.DataError, match="no named columns"):
        post.predict(frame["x"])


def test_dropped_rows_are_named_as_a_spreadsheet_numbers_them(tmp_path):
    frame = pd.DataFrame(DATA).assign(x=[1, 2, None, 4, 5, 7])
    frame.to_excel(tmp_path / "book.xlsx", index=False, startrow=3)
    post = po.fit("k ~ x", tmp_path / "book.xlsx", seed=1)
    assert "row 2, counting from 0 (line 7 of the file)" in post.explain()


def model_of(formula, data=None, **options):
    return formula_recipe(formula, **options).build(read_table(TABLE if data is None else data))


TABLE = DATA | {
    "n": [3, 5, 9, 4, 8, 6],
    "dead": [1, 0, 1, 1, 0, 1],
    "side": ["none", "right", "left", "none", "right", "none"],
    "flag": [0, 1, -1, 0, 1, 0],
    "day": np.arange("2020-01-30", "2020-02-05", dtype="M8[D]"),
}
TRIALS = "cbind(k, n - k) ~ x", {"family": "binomial"}
SAME = [
    ("k | trials(n) ~ x", {"family": "binomial"}, *TRIALS),
    ("p(k, n) ~ x", {"family": "binomial()"}, *TRIALS),
    ("k/n ~ x", {"family": "binomial", "weights": "n"}, *TRIALS),
    ("(k / `n`) ~ x", {"family": "binomial", "weights": "`n`"}, *TRIALS),
    ("k/n | weights(n) ~ x", {"family": "binomial"}, *TRIALS),
    ("k/(n+0) ~ x", {"family": "binomial", "weights": "n + 0"}, *TRIALS),
    ("k | trials(9) ~ x", {"family": "binomial"}, "cbind(k, 9 - k) ~ x", TRIALS[1]),
    (
        "k | trials(n) + weights(x) ~ x",
        {"family": 'binomial(link = "probit")'},
        TRIALS[0],
        {"family": "binomial", "link": "probit", "weights": "x"},
    ),
    ("k | se(x) ~ 1", {}, "k ~ 1", {"se": "x"}),
    ("n | cens(1 - dead) ~ x", {}, "n ~ x", {"censored": "dead == 0"}),
    ("Surv(n, dead) ~ x", {}, "n ~ x", {"censored": "dead == 0", "family": "weibull"}),
    (
        "Surv(time = n, event = dead) ~ x",
        {"family": "gaussian"},
        "n ~ x",
        {"censored": "dead == 0"},
    ),
    ("censored(n, side) ~ x", {}, "n ~ x", {"censored": "flag"}),
    ("soil['a'] ~ x", {"family": "bernoulli"}, "soil == 'a' ~ x", {"family": "bernoulli"}),
    ("k ~ C(soil, Treatment('b')) + Q('x')", {}, "k ~ C(soil, ref='b') + x", {}),
    ("k ~ x + soil %in% c('a', 'c', 'a')", {}, "k ~ x + (soil != 'b')", {}),
    ("k ~ n %in% c(3, '3', 9)", {}, "k ~ I(n == 3 | n == 9)", {}),
    ("k ~ soil + (x + n > 7)", {}, "k ~ soil + I(x + n > 7)", {}),
    ("k ~ x + (x + n - x - 1)", {}, "k ~ 0 + x + n", {}),
    ("k ~ x + (-1)", {}, "k ~ 0 + x", {}),
    ("k ~ soil + x %in% soil", {}, "k ~ soil / x", {}),
    ("k ~ I(day >= '2020-02-01')", {}, "k ~ I(x > 2)", {}),
    ("k ~ (x - 1) + soil", {}, "k ~ 0 + x + soil", {}),
    ("k ~ (0 + x) + soil", {}, "k ~ 0 + x + soil", {}),
]


@pytest.mark.parametrize(("dialect", "its_options", "own", "options"), SAME)
def test_another_librarys_notation_gives_the_same_fit_also_once_saved(
    dialect, its_options, own, options, tmp_path
):
    po.fit(dialect, TABLE, **its_options, seed=1).save(tmp_path / "a.fit")
    theirs, ours = po.load(tmp_path / "a.fit"), po.fit(own, TABLE, **options, seed=1)
    np.testing.assert_allclose(theirs.summary()["mean"], ours.summary()["mean"])
    np.testing.assert_allclose(*(x.predict(TABLE, noise=False).mean for x in (theirs, ours)))
    assert theirs.update(TABLE | {"k": [2, 1, 3, 3, 5, 4]}).rows == 12


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("k ~ x + n > 7", {}, "a single test of a sum"),
        ("k ~ n > 3 & x > 2 + dead", {}, "a single test of a sum"),
        ("k ~ (x - 1) * soil", {}, "at the end of the formula"),
        ("k ~ ifelse(log(x - 3) > 0, 1, 0)", {}, "is nan in row 0"),
        ("Surv(n, 2 * dead) ~ x", {}, "is 2 in row 0.*2 \\* dead == 2"),
        ("k | weights(n) ~ x", {"weights": "x"}, "Give only one"),
        ("Surv(n, dead) | cens(dead) ~ x", {}, "Give only one"),
        ("k/n | weights(x) ~ 1", {"family": "binomial"}, "can only be the trials"),
        ("k ~ n %in% 3:5", {}, "Write it as x %in% c"),
        ("k ~ Treatment(x)", {}, "cannot call 'Treatment'"),
        ("k ~ I(days(day) - days('2020-02-01'))", {}, "needs a column"),
        ("k/n ~ x", {"family": "binomial", "weights": "N"}, "can only be the trials, 'n'"),
        ("k | se(x, sigma = 2) ~ 1", {}, "TRUE or FALSE"),
        ("k | weights(n) + weights(x) ~ 1", {}, "each stand once"),
        ("k | trials(n) ~ x", {}, "choose the family binomial"),
        ("k ~ x", {"family": "poisson(log)", "link": "identity"}, "leave link= out"),
        ("k ~ bs(x, df=4)", {}, "not supported. It is a spline without a penalty"),
        ("k ~ poly(x, 2, raw=TRUE)", {}, "for raw powers"),
        ("k ~ I(x > '2020-01-01')", {}, "needs dates such as 2024-01-31, unlike 'x'"),
    ],
)
def test_a_habit_that_would_mean_something_else_is_refused(formula, options, message):
    with pytest.raises((po.ModelError, po.DataError), match=message):
        model_of(formula, **options)


def test_a_dot_knows_a_column_by_any_spelling():
    assert list(model_of("k ~ . + X - Soil", DATA).recorded) == ["Intercept", "X", "sigma"]


def test_fractions_in_a_file_are_levels_in_the_order_of_their_values(tmp_path):
    frame = pd.DataFrame(DATA).assign(dose=[10, 2.5, 5] * 2)
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    assert list(model_of("k ~ C(dose)", path).recorded)[1:3] == ["dose[T.5.0]", "dose[T.10.0]"]
    ours, theirs = (po.fit("dose ~ x", each, family="ordinal", seed=1) for each in (path, frame))
    np.testing.assert_array_equal(ours.predict().draws, theirs.predict().draws)


@pytest.mark.parametrize("term", ["(1 | dose)", "(1 | soil:dose)", "C(dose)"])
def test_a_dose_is_the_same_label_whichever_program_wrote_it(term, tmp_path):
    frame = pd.DataFrame(DATA).assign(dose=[0.5, 1, 2] * 2)
    frame.to_csv(by_pandas := tmp_path / "a.csv", index=False)
    frame.to_csv(by_r := tmp_path / "b.csv", index=False, float_format="%g")
    post = po.fit(f"k ~ {term}", by_pandas, seed=1)
    for rows in (frame, by_r):
        expected = post.predict(noise=False).mean
        np.testing.assert_allclose(post.predict(rows, noise=False).mean, expected)
        assert len(post.update(rows).summary()) == len(post.summary())


def test_ids_that_lost_their_zeros_are_noticed(tmp_path):
    pd.DataFrame(DATA).assign(id=["01", "02", "03"] * 2).to_csv(path := tmp_path / "a.csv")
    post = po.fit("k ~ (1 | id)", path, seed=1)
    for use in (post.predict, post.update):
        with pytest.warns(UserWarning, match="1 is not taken for the label '01'"):
            use(pd.read_csv(path))


def test_the_weights_of_lmer_are_an_offset_of_sigma():
    priors = {"Intercept": po.Flat(), "sigma_Intercept": 0}
    post = po.fit("k ~ 1; sigma ~ offset(-log(n) / 2)", TABLE, priors=priors, seed=1)
    sd = sum(TABLE["n"]) ** -0.5
    expected = np.average(TABLE["k"], weights=TABLE["n"])
    assert post["Intercept"].mean == pytest.approx(expected, abs=0.07 * sd)
    assert post["Intercept"].sd == pytest.approx(sd, rel=0.05)


def test_a_column_named_pi_is_not_taken_for_the_number():
    data = DATA | {"pi": [3, 1, 4, 1, 5, 9]}
    with pytest.raises(po.ModelError, match="Write `pi` for it"):
        model_of("k ~ I(x - pi)", data)
    assert model_of("k ~ I(np.pi * `pi`)", data).recipe.columns == ("k", "pi")


def yearly():
    rng = np.random.default_rng(0)
    firm, year = np.repeat(np.arange(12), 20), np.tile(np.arange(1990, 2010), 12)
    lines = rng.normal(0, 2, 12)[firm] + rng.normal(0.05, 0.02, 12)[firm] * (year - 2000)
    return pd.DataFrame({"firm": firm, "year": year, "y": rng.normal(lines, 0.3)})


@pytest.mark.parametrize("batch_rows", [None, 70])
def test_slopes_by_year_are_those_by_centred_year(batch_rows, tmp_path):
    yearly().to_csv(path := tmp_path / "a.csv")
    post = po.fit("y ~ year + (year | firm)", path, batch_rows=batch_rows, seed=1)
    centred = po.fit("y ~ center(year) + (center(year) | firm)", path, method="nuts", seed=2)
    assert centred.ok  # the neck of its funnel is no mode
    level, slope = centred["sd(1|firm)"], centred["sd(center(year)|firm)"]
    shared = centred["cor(1,center(year)|firm)"] * level - 1999.5 * slope
    at_zero = np.sqrt(level**2 + shared**2 - (centred["cor(1,center(year)|firm)"] * level) ** 2)
    expected = {
        "year": centred["center(year)"],
        "sd(year|firm)": slope,
        "sd(1|firm)": at_zero,
        "cor(1,year|firm)": np.clip(shared / at_zero, -1, 1),
        "1|firm": centred["1|firm"] - 1999.5 * centred["center(year)|firm"],
    }
    for name, theirs in expected.items():
        ours = post[name]
        error = np.hypot(*(x.summary()["mcse_mean"].to_numpy() for x in (ours, theirs)))
        assert np.all(np.abs(ours.mean - theirs.mean) < z_limit(error.size) * error), name


@pytest.mark.parametrize(
    ("term", "priors"), [("(year || firm)", {}), ("(year | firm)", {"sd": po.HalfNormal(3)})]
)
def test_slopes_whose_priors_must_stay_at_the_year_0_get_a_note(term, priors):
    model = model_of(f"y ~ year + {term}", yearly(), priors=priors)
    assert any("far from the data and can hide" in note for note in model.notes)
    assert "sd(1|firm)" in {each.name for each in model.unknowns}
