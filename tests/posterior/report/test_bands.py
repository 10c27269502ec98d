"""Regression, forest and survival plots draw what `means`, the table and `survival` say."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori.plots.chart import Dots
from posteriori.posterior.report import wording
from posteriori.posterior.report.bands import BandMaker
from posteriori.posterior.report.plotting import chart_of

RNG = np.random.default_rng(2)
ROWS = 900
X, Z, NOISE = RNG.uniform(0, 4, ROWS), RNG.normal(size=ROWS), RNG.logistic(size=ROWS)
ARM, SITE = np.arange(ROWS) % 2, np.arange(ROWS) // 2 % 9
LATENT = X * (ARM - 0.5) + 1.5 * Z + 1.5 * np.sin(SITE) + NOISE
LIFE = RNG.weibull(1.5, ROWS) * np.exp(0.7 * ARM + 0.3 * Z)
DATA = {
    "x": X,
    "z": Z,
    "arm": np.array(["control", "drug"])[ARM],
    "site": SITE,
    "y": LATENT,
    "state": np.where(LATENT > 0, "well", "ill"),
    "grade": np.array(["low", "mid", "top"])[np.digitize(LATENT, [-1, 1])],
    "time": np.minimum(LIFE, 1 + X / 2),
    "died": LIFE < 1 + X / 2,
    "n": 1 + 4 * (Z > 0),
}


def bands_of(fit, predictor, by=None, groups=None):
    return BandMaker(fit, by, groups=groups).along(predictor)


def assert_is_the_mean(expected, found):
    """To within the error of 400 draws: 0.05 sds of the mean, and 4% of the sd."""
    assert_allclose((expected.mean(0) - found.mean) / found.sd, 0, atol=0.25)
    assert_allclose(expected.std(0), found.sd, rtol=0.15)


def marks(chart, label):
    return [mark for panel in chart.panels for mark in panel.marks if mark.label == label]


@pytest.fixture(scope="module")
def mixed():
    return po.fit("y ~ x * arm + z + (1 | site)", DATA, weights="n", seed=1)


@pytest.fixture(scope="module")
def binary():
    return po.fit("state ~ x * arm + z + (1 | site)", DATA, family="bernoulli", seed=1, draws=400)


@pytest.fixture(scope="module")
def lifetimes():
    return po.fit("Surv(time, died) ~ arm + z", DATA, family="weibull", seed=1, draws=400)


@pytest.mark.parametrize("groups", [None, "known"])
@pytest.mark.parametrize("model", ["mixed", "binary"])
def test_the_bands_of_an_interaction_are_the_means(model, groups, request):
    post = request.getfixturevalue(model)
    (panel,) = bands_of(post.fit, "x", "arm", groups=groups).panels
    assert [band.series for band in panel.bands] == ["arm = control", "arm = drug"]
    found = post.means("x", panel.bands[0].grid[::27], by="arm", groups=groups)
    for band, arm in zip(panel.bands, ["control", "drug"], strict=True):
        assert_is_the_mean(band.expected[:, ::27], found[arm])


def test_a_band_is_about_the_population_and_says_so(mixed):
    wide, known = (bands_of(mixed.fit, "x", groups=x).panels[0].bands[0] for x in (None, "known"))
    assert (wide.expected.std(0) > 3 * known.expected.std(0)).all()
    assert chart_of(mixed.fit, "regression").title == "For the population of site"


def test_many_subgroups_get_a_panel_each_with_their_own_rows(mixed):
    panels = bands_of(mixed.fit, "x", "site").panels
    assert [panel.title for panel in panels] == [f"site = {site}" for site in range(9)]
    (band,) = panels[4].bands
    assert sorted(band.points.y) == sorted(LATENT[SITE == 4])
    assert_is_the_mean(band.expected[:, :1], mixed.means("x", band.grid[:1], by="site")[4])


def test_a_number_as_by_is_set_to_three_values(mixed):
    (panel,) = bands_of(mixed.fit, "arm", "x").panels
    assert len(panel.bands) == 3
    value = float(panel.bands[2].series.removeprefix("x = "))
    assert value == pytest.approx(3.6, abs=0.15)
    assert_is_the_mean(panel.bands[2].expected, mixed.means("arm", data=DATA | {"x": value}))


@pytest.mark.parametrize(
    ("kind", "names", "options", "message"),
    [
        ("regression", "x", {"by": "x"}, "needs another column"),
        ("regression", "x", {"by": "y"}, "has room for 36"),
        ("regression", "x", {"by": "armm"}, "Did you mean 'arm'"),
        ("regression", "x", {"by": ["arm", "site"]}, "one column"),
        ("regression", "x", {"groups": "all"}, "cannot be 'all'"),
        ("forest", None, {"by": "arm"}, "are for the plots"),
        ("survival", "arm", {"by": "site"}, "not both"),
    ],
)
def test_a_wrong_request_is_explained(mixed, kind, names, options, message):
    with pytest.raises(ValueError, match=message):
        mixed.plot(kind, names, **options)


def test_axes_name_the_event_and_dots_are_its_shares(binary):
    chart = chart_of(binary.fit, "regression", "arm")
    assert chart.panels[0].y.label == "Probability of state = 'well'"
    (shares,) = marks(chart, "observed shares")
    assert_allclose(shares.y, [np.mean(LATENT[arm == ARM] > 0) for arm in (0, 1)])
    ticks = chart_of(binary.fit, "predictive").panels[0].x.ticks
    assert [name for _, name in ticks] == ["ill", "well"]


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_each_category_has_its_probability_by_name(family):
    post = po.fit("C(grade, levels=['low', 'mid', 'top']) ~ z", DATA, family=family, seed=1)
    (panel,) = bands_of(post.fit, "z").panels
    assert [band.series for band in panel.bands] == [f"grade = {x}" for x in ("low", "mid", "top")]
    found = post.predict({"z": panel.bands[0].grid}, var="probabilities")
    for place, band in enumerate(panel.bands):
        assert_allclose(band.expected.mean(0), found.mean[:, place], atol=0.005)
    assert_allclose(sum(band.points.y for band in panel.bands), 1)
    assert "logit scale" in post.report()


def test_a_smooth_has_partial_residuals():
    y = np.sin(2 * X) + 5 * Z + 0.1 * NOISE
    post = po.fit("y ~ s(x) + z", DATA | {"y": y}, seed=1)
    (points,) = marks(chart_of(post.fit, "regression", "x"), "partial residuals")
    order = np.argsort(points.x)
    assert_allclose(points.y[order], (y - 5 * (Z - Z.mean()))[np.argsort(X)], atol=0.1)


def test_censored_rows_are_marked(lifetimes):
    (censored,) = marks(chart_of(lifetimes.fit, "regression", "z"), "censored: at least this")
    assert isinstance(censored, Dots) and censored.shape == "up"
    assert sorted(censored.y) == sorted(DATA["time"][~DATA["died"]])


@pytest.mark.parametrize("option", [{"names": "arm"}, {"by": "arm"}, {}])
def test_survival_curves_stand_over_kaplan_meiers(lifetimes, option):
    chart = chart_of(lifetimes.fit, "survival", **option)
    (curve,), steps = marks(chart, "arm = drug"), marks(chart, "Kaplan-Meier")[1]
    asked = {"name": "arm"} if "names" in option else {"by": "arm"}
    assert_allclose(curve.y, lifetimes.survival(curve.x, **asked)["drug"].mean, atol=0.004)
    rows = ARM == 1
    reference = stats.ecdf(
        stats.CensoredData.right_censored(DATA["time"][rows], ~DATA["died"][rows])
    )
    assert_allclose(steps.y[2::2], reference.sf.evaluate(steps.x[2::2]))


def test_a_forest_has_one_axis_of_ratios(binary, mixed):
    (panel,) = chart_of(binary.fit, "forest").panels
    assert panel.x.logarithmic and panel.x.label == "Odds ratio of state = 'well'"
    names = [name for _, name in panel.y.ticks]
    assert names == ["x", "arm[T.drug]", "z", "x:arm[T.drug]"]
    assert_allclose(panel.marks[1].x, [np.exp(binary[name].interval()) for name in names])
    assert len(binary.plot("forest").axes) == 1
    assert chart_of(binary.fit, "forest").title == "Against arm = 'control'"

    (panel,) = chart_of(mixed.fit, "forest", "1|site").panels
    assert not panel.x.logarithmic
    assert_allclose(panel.marks[2].x, mixed["1|site"].median)


def test_a_sentence_on_an_interaction_gives_the_average_effect(binary):
    sentences = " ".join(wording.findings(binary.fit, 20))
    lead = "On average in the population of site, where arm is drug and not control"
    amount = sentences.split(f"{lead}, the probability of state = 'well' is higher by ")[1]
    assert float(amount.split()[0]) == pytest.approx(binary.effect("arm").median, abs=0.006)


def test_a_small_ratio_keeps_its_digits():
    assert wording.rounded_ratios([0.00031, 0.000012, 0.26]) == ["0.00031", "0.000012", "0.26"]
    assert wording.rounded_ratios([1.00021, 1.00012, 1.0003]) == ["1.00021", "1.00012", "1.00030"]


def test_an_empty_cell_is_left_blank_and_said_to_be():
    data = {name: DATA[name][(ARM == 1) | (SITE > 0)] for name in ("y", "arm", "site")}
    post = po.fit("y ~ arm * C(site)", data, seed=1)
    control, drug = bands_of(post.fit, "site", "arm").panels[0].bands
    assert np.isnan(control.expected[:, 0]).all() and np.isfinite(control.expected[:, 1:]).all()
    assert np.isfinite(drug.expected).all()
    assert "do not determine the average effect of arm" in post.report()
