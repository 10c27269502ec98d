"""Each page without a browser: its Python, its extremes, and what it draws."""

import base64
import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from posteriori import UnreliableWarning
from posteriori.explorer.analysis.jobs import JOBS
from posteriori.explorer.controls import Slider
from posteriori.explorer.pages import BY_PATH, PAGES
from posteriori.explorer.points import points_in, text_of
from posteriori.explorer.tab import Tab
from tests.explorer.reference import enclosed_mass, variance_posterior

WITH_DATA = ["mean", "regression", "variance"]
LINE = b"x,y\n1,2.1\n2,3.9\n3,6.2\n4,7.8\n5,10.1\n6,12.2\n"


def visit(path, *buttons, **values):
    tab = Tab(BY_PATH[path])
    reply = tab.reply({"reset": True})
    for request in [{"set": pair} for pair in values.items()] + [{"press": x} for x in buttons]:
        tab = Tab(tab.page, json.loads(json.dumps(reply["state"])))  # as the server does
        reply = tab.reply(request)
    json.dumps(reply, allow_nan=False)
    return tab, reply


def upload(content, name="table.csv"):
    return {"name": name, "content": base64.b64encode(content).decode()}


def figures(tab):
    return {each.label: each.value for each in tab.view.figures}


def assert_sensible(reply):
    assert "problem" not in reply
    assert all(text != "undefined" for _, text, _ in reply["figures"])
    assert all(low < high for chart in reply["ranges"] for low, high in chart)


CASES = [(page.path, [], {}) for page in PAGES[:-1]] + [
    ("hypotheses", ["Medical test"], {}),
    ("hypotheses", [], {"hypotheses": "it's \"{x}\\, 2, 0.5\n\n'); 1/0 #, 1, 0"}),
    ("mean", [], {"prior_mean": 2.5, "prior_sd": 0.2, "noise": 3, "data": "-1e-5 2.25 " * 40}),
    ("certainty", [], {"n": 500, "noise": 4, "weak": 3, "medium": 1, "strong": 0.02}),
    ("coin", ["Add heads", "Flip 100"], {"alpha": 0.5, "beta": 30}),
    ("prediction", [], {"n": 12, "noise": 0.4}),
    ("two-modes", ["One step"] * 12, {"step": 2, "chains": 3}),
    ("regression", ["Replay"], {"prior_sd": 2, "noise": 0.5}),
    ("regression", [], {"process": True, "length": 0.6, "prior_sd": 2, "noise": 0.5}),
    ("pooling", [], {"tau": 0.3, "sigma": 4, "small": True}),
    ("variance", [], {"prior_mean": -3, "prior_sd": 2, "data": "1 2"}),
    ("calibration", ["Find the best"], {}),
    (
        "your-data",
        ["Fit"],
        {"file": upload(LINE), "formula": "y ~ x", "priors": "x = Normal(1, 0.5)\n\nsigma = 2"},
    ),
    ("your-data", ["Fit"], {"file": upload(LINE), "formula": "y ~ 1", "sampling_weights": "x"}),
]


@pytest.mark.parametrize(("path", "buttons", "values"), CASES, ids=[case[0] for case in CASES])
def test_the_python_prints_the_statistics_of_the_page(path, buttons, values, tmp_path, monkeypatch):
    tab, reply = visit(path, *buttons, **values)
    assert_sensible(reply)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_bytes(LINE)
    printed = {}
    with warnings.catch_warnings(action="ignore", category=UnreliableWarning):
        exec(reply["python"], {"print": printed.__setitem__})
    assert printed and list(printed) == list(figures(tab))
    for label, value in figures(tab).items():
        assert "np." not in str(printed[label])
        if isinstance(value, str):
            assert printed[label] == value
        else:
            assert_allclose(printed[label], value, rtol=1e-9, atol=1e-12, err_msg=label)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("path", "values"),
    [(page.path, {}) for page in PAGES[1:-1]]
    + [("regression", {"process": True}), ("pooling", {"small": True})]
    + [(path, {"data": data}) for path in WITH_DATA for data in ("", "1000 -1000\n" * 100)]
    + [("mean", {"data": "1"}), ("variance", {"data": "1"}), ("variance", {"data": "5 " * 200})]
    + [
        ("regression", {"data": x, "process": p})
        for x in ("", "0 1", "0 1\n" * 200)
        for p in (0, 1)
    ],
    ids=lambda each: str(each)[:30],
)
def test_every_corner_of_the_sliders_gives_a_sensible_page(path, values):
    tab, _ = visit(path, **values)
    sliders = [each for each in tab.page.controls if isinstance(each, Slider)]
    assert all(each.value in each.stops for each in sliders)
    for corner in np.ndindex((2,) * len(sliders)):
        vars(tab.state).update({x.name: x.stops[-k] for x, k in zip(sliders, corner, strict=True)})
        reply = tab.reply({})
        json.dumps(reply, allow_nan=False)
        assert_sensible(reply)


@pytest.mark.parametrize(
    ("path", "values", "message"),
    [
        ("hypotheses", {"hypotheses": ""}, "from 1 to 8"),
        ("hypotheses", {"hypotheses": "a, 1"}, "Line 1 needs a name"),
        ("hypotheses", {"hypotheses": "a, 1, 1\na, 1, 1"}, "Line 2 repeats"),
        ("hypotheses", {"hypotheses": "a, 1, 0\nb, 1, 0"}, "hypothes"),
        ("hypotheses", {"hypotheses": "a, -1, 1"}, "Line 1: '-1' is no chance"),
        ("hypotheses", {"hypotheses": "a, 1/0, 1"}, "'1/0' is no chance"),
        ("coin", {"heads": "2.5"}, "Heads: '2.5' is not a whole number"),
        ("mean", {"data": "1.000,5"}, "may be one number or more"),
        ("mean", {"data": "1,000,000"}, "may be one number or more"),
        ("mean", {"data": "1 000"}, "'000' looks like part of a number"),
        ("regression", {"data": "0 1\n1,5 2,5"}, "Line 2: '1,5'"),
        ("regression", {"data": "1,000"}, "'000' looks like part of a number"),
        ("mean", {"data": "1, two"}, "'two' is not a number"),
        ("mean", {"data": "nan"}, "'nan' is not a number"),
        ("mean", {"data": "1e300"}, "from -1000 to 1000"),
        ("mean", {"data": "1 " * 201}, "up to 200 points"),
        ("mean", {"noise": 0}, "Noise sd has no setting 0"),
        ("regression", {"data": "1 2 3"}, "needs 2 numbers"),
        ("your-data", {"file": {"name": "big.csv", "content": None}}, "larger than 50 MB"),
        ("your-data", {"file": upload(b"")}, "'table.csv'"),
        ("your-data", {"file": upload(b"PK\3\4junk", "a.xlsx")}, "'a.xlsx'"),
        ("your-data", {"file": upload(LINE, "..")}, "Rename the file"),
    ],
)
def test_bad_input_gets_a_message_and_reset_recovers(path, values, message):
    tab, reply = visit(path, **values)
    assert message in reply["problem"]
    assert_sensible(tab.reply({"reset": True}))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"formula": ""}, "Type a formula"),
        ({"formula": "y ~ z"}, "'z'"),
        ({"formula": "y ~ (x"}, ")"),
        ({"formula": "y ~ open('made', 'w')"}, "open"),
        ({"formula": "y ~ I(__import__('os').mkdir('made'))"}, "__import__"),
        ({"formula": "y ~ x", "priors": "x = open('made', 'w')"}, "no distribution 'open'"),
        ({"formula": "y ~ x", "family": "poisson"}, "whole numbers"),
    ],
)
def test_a_bad_model_gets_a_message_and_runs_no_code(values, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in visit("your-data", "Fit", file=upload(LINE), **values)[1]["problem"]
    assert not list(tmp_path.iterdir())


def test_an_upload_is_read_by_its_format_and_loses_its_folders():
    workbook = io.BytesIO()
    pd.DataFrame({"größe": [1, 2], "y": [3, 4]}).to_excel(workbook, index=False)
    _, reply = visit("your-data", file=upload(workbook.getvalue(), "../some/mine.xlsx"))
    assert reply["notices"][0].text == "mine.xlsx has 2 rows, and the columns größe and y."


def fitted(rows, formula, **values):
    content = rows.to_parquet()
    return visit("your-data", "Fit", file=upload(content, "a.parquet"), formula=formula, **values)


@pytest.mark.parametrize(
    ("formula", "priors", "at_the_means"),
    [
        ("y ~ 1", "sigma = 1", set()),
        ("y ~ year", "year = Normal(0.123456789, 1)\nsigma = 1", {"Intercept"}),
        ("y ~ 0 + g + year", "sigma = 1", {f"g[{g}]" for g in "abcdef"}),
        ("y ~ year", "Intercept = Normal(0, 1)\nsigma = 1", set()),
        ("y ~ year + (year | g)", "", {"Intercept", "sd(1|g)", "sd(year|g)", "cor(1,year|g)"}),
    ],
)
def test_the_priors_that_are_shown_give_the_same_fit(formula, priors, at_the_means):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"year": np.arange(2000, 2010).repeat(6), "g": list("abcdef") * 10})
    tab, reply = fitted(rows.assign(y=rng.normal(rows.year / 2)), formula, priors=priors)
    first = reply["tables"][0].rows[1:]
    assert {row[0] for row in first if row[-1].endswith("means")} == at_the_means
    lines = [f"{row[0]} = {row[-1]}" for row in first if row[-1]] + ["sigma = 1"] * bool(priors)
    tab.reply({"set": ["priors", "\n".join(lines)]})
    reply = tab.reply({"press": "Fit"})
    assert "problem" not in reply
    assert [row[:4] for row in reply["tables"][0].rows[1:]] == [row[:4] for row in first]


def test_only_the_default_can_be_at_the_means():
    prior = "Intercept = Normal(1, 2) at the predictors' means\nsigma = 1"
    _, reply = visit("your-data", "Fit", file=upload(LINE), formula="y ~ x", priors=prior)
    assert "center(x)" in reply["problem"]


def test_a_long_table_is_announced_and_its_download_is_whole_and_stays_text():
    rows = pd.DataFrame({"=g": [f"g{k}" for k in range(510)] * 2, "y": np.sin(np.arange(1020))})
    tab, reply = fitted(rows.assign(x=rows.index), "y ~ `=g` + x", priors="sigma = 1")
    assert "the first 500 of 512" in reply["tables"][0].caption
    table = pd.read_csv(io.BytesIO(JOBS.get(tab.state.fit).result.files["table.csv"]))
    assert len(table) == 512 and table.parameter[1].startswith("'=g")


def test_other_means_come_from_the_last_fit():
    rows = pd.read_csv(io.BytesIO(LINE)).assign(unused=1)
    tab, _ = fitted(rows, "y ~ x", priors="sigma = 1", means="unused")
    assert "no means by unused" in tab.view.notices[-1].text
    tab.reply({"set": ["means", "x"]})
    parameters, _, effect = tab.reply({"press": "Fit"})["tables"]
    assert_allclose(float(effect.rows[1][1]), float(parameters.rows[2][1]), atol=0.02)


def test_a_saved_state_that_no_longer_fits_the_page_falls_back():
    saved = {"alpha": 0.123, "beta": 9, "heads": 7, "history": None, "gone": 1}
    state = Tab(BY_PATH["coin"], saved).reply({})["state"]
    assert state == {"alpha": 2, "beta": 9, "heads": "0", "tails": "0", "history": []}


@pytest.mark.parametrize(
    ("text", "width", "numbers"),
    [
        ("1,2,3", 1, [1, 2, 3]),
        ("[1.5,2.5]; −3", 1, [1.5, 2.5, -3]),
        ("1,5\n(2, 3)", 2, [1, 5, 2, 3]),
    ],
)
def test_commas_that_can_only_separate_do(text, width, numbers):
    assert points_in(text, width).ravel().tolist() == numbers


@given(st.lists(st.tuples(*[st.floats(-1000, 1000)] * 2), max_size=20))
def test_points_survive_being_written_as_text(points):
    points = np.reshape(points, (-1, 2))
    assert_allclose(points_in(text_of(points), 2), points, rtol=1e-11)


def test_the_three_curves_are_the_normal_densities_however_narrow():
    _, reply = visit("mean", prior_mean=1, prior_sd=2, noise=0.05, data="3 " * 100)
    precision = 1 / 4 + 100 / 0.05**2
    for name, exact in {
        "prior": stats.norm(1, 2),
        "likelihood": stats.norm(3, 0.005),
        "posterior": stats.norm((1 / 4 + 300 / 0.05**2) / precision, precision**-0.5),
    }.items():
        x, y = reply["marks"][name].values()
        assert_allclose(y, exact.pdf(x), rtol=1e-8, atol=1e-200)
        assert max(y) > 0.99 * exact.pdf(exact.mean())


def test_the_process_band_matches_the_textbook_formula():
    _, reply = visit("regression", process=True, data="-0.5 1\n0.3 -0.2", prior_sd=1, noise=0.1)
    grid, low, high = map(np.array, reply["marks"]["band"].values())
    x = np.array([-0.5, 0.3])
    cross, inner = (np.exp(-0.5 * (np.subtract.outer(z, x) / 0.3) ** 2) for z in (grid, x))
    gain = cross @ np.linalg.inv(inner + 0.01 * np.eye(2))
    assert_allclose((low + high) / 2, gain @ [1, -0.2], atol=1e-4)
    assert_allclose((high - low) / 4, np.sqrt(1 - (gain * cross).sum(1)), atol=1e-4)


@pytest.mark.parametrize(
    ("y", "mean", "sd"),
    [([1, 2, 4], 0, 0.5), ([], 1, 1), (20 + np.linspace(-1, 1, 10).round(2), -1, 2)],
)
def test_the_outlines_and_marginals_match_a_plain_grid(y, mean, sd):
    _, reply = visit("variance", prior_mean=mean, prior_sd=sd, data=" ".join(map(str, y)))
    for name, prior_sd in (("tied", lambda v: sd * np.sqrt(v)), ("semi", lambda v: sd)):
        mu, v, mass = variance_posterior(y, mean, prior_sd)
        enclosed = enclosed_mass(reply["marks"][name], mu, v, mass)
        assert_allclose(enclosed, [0.95, 0.8, 0.5], atol=0.01)
        for mark, cells, axis, scale in [
            ("mean", mu[0], 0, np.array),
            ("variance", v[:, 0], 1, np.log),
        ]:
            x, drawn = reply["marks"][f"{name}_{mark}"].values()
            density = mass.sum(axis) / np.diff(scale(cells))[0]
            assert_allclose(drawn, np.interp(x, cells, density), atol=0.015 * density.max())
            assert max(drawn) > 0.98 * density.max()


def test_the_replay_passes_through_its_stages_and_an_edit_ends_it():
    tab, reply = visit("regression", "Replay")
    seen = [figures(tab)["Points"]]
    while reply["later"]:
        reply = tab.reply({"later": True})
        seen.append(figures(tab)["Points"])
    assert seen == [0, 1, 2, 20]
    assert abs(figures(tab)["Slope"] - 0.5) < 2 * figures(tab)["Slope sd"]
    assert tab.reply({"press": "Replay"})["later"]
    assert not tab.reply({"click": [0, 0, False]})["later"]


@pytest.mark.parametrize(("step", "mixes"), [(0.3, False), (3, True)])
def test_the_chains_behave_as_the_advice_says(step, mixes):
    tab, _ = visit("two-modes", "Run", step=step)
    tab.state.made = 1990
    reply = tab.reply({"later": True})
    found = figures(tab)
    assert (found["Draws"], reply["later"]) == (2000, None)
    assert (found["R-hat"] < 1.05, found["Accepted"] < 0.5) == (mixes, mixes)
    x, density = map(np.array, reply["marks"]["grid"].values())
    assert_allclose(np.trapezoid(density, x), 1, atol=0.005)
    share = density[x > 0].sum() / density.sum()
    for name in ("grid", "auto"):
        assert abs(found[f"P(x > 0), {name}"] - share) < 4 * np.sqrt(share * (1 - share) / 4000)


def test_random_flips_come_from_the_stated_coin():
    tab, _ = visit("coin", *["Flip 100"] * 50)
    assert abs(figures(tab)["Heads"] / 5000 - 0.65) < 4 * np.sqrt(0.65 * 0.35 / 5000)
