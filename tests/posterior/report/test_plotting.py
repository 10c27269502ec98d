"""Plots show the right numbers, and the report says them in a page that stands alone."""

import base64
import html
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori.plots.chains import rank_shares
from posteriori.posterior.report import wording
from posteriori.posterior.report.bands import BandMaker
from posteriori.posterior.report.curves import curves_of
from posteriori.posterior.report.plot_data import replicas_of, thinned
from tests.browser import page  # noqa: F401

LABELS = ["<script>alert(1)</script>", "$x$", "[red]", "=1+1", "_hidden", "a\\b$"]


def shops(groups=6, rows=120):
    rng = np.random.default_rng(1)
    g, x, f = np.arange(rows) % groups, rng.uniform(0, 10, rows), rng.integers(2, size=rows)
    names = np.array([*LABELS, *(f"shop {k}" for k in range(6, groups))], object)
    mean = 1 + 0.5 * x - 2 * f + rng.normal(0, 1, groups)[g]
    return {
        "g": names[g],
        "x": x,
        "f": np.array(["$a$", "<b>"])[f],
        "y": mean + rng.normal(size=rows),
        "k": rng.poisson(np.exp(0.3 * x)),
        "yes": rng.random(rows) < po.expit(x - 5),
        "grade": rng.choice(["low", "mid", "top"], rows),
    }


@pytest.fixture(scope="module")
def post():
    data = shops()
    data["y"][7] = np.nan
    return po.fit("y ~ x + f + (1 | g)", data, seed=1, draws=400)


@pytest.fixture(scope="module")
def report(post):
    return post.report(title="<i>Sales</i>", questions=["x > 0.5"])


def words_in(report):
    """The text of the page, and that of its pictures."""
    drawings = map(base64.b64decode, re.findall(r'base64,([^"]+)"', report))
    drawn = [text for each in drawings for text in ElementTree.fromstring(each).itertext()]
    return html.unescape(re.sub("<[^>]*>", " ", report)), " ".join(drawn)


def bands_of(fit, predictor, by=None, groups=None):
    return BandMaker(fit, by, groups=groups).along(predictor)


def band_of(post, predictor):
    return bands_of(post.fit, predictor).panels[0].bands[0]


def coin(m, k, n):
    m.p = po.Beta(12, 12)
    m.observe(k, po.Binomial(n, m.p))


def test_exact_curves_are_the_prior_the_likelihood_and_the_posterior():
    curves = curves_of(po.fit(coin, {"k": 17, "n": 20}).fit, "p", 0)
    assert_allclose(curves.prior, stats.beta(12, 12).pdf(curves.x))
    assert_allclose(curves.posterior, stats.beta(29, 15).pdf(curves.x))
    likelihood = stats.binom.pmf(17, 20, curves.x)
    assert_allclose(curves.likelihood, likelihood / likelihood.max())
    assert curves.x[-1] > 0.95


def test_a_discrete_unknown_has_exact_bars():
    def fair(m, flips):
        m.fair = po.Bernoulli(0.7)
        m.observe(flips, po.Bernoulli(np.where(m.fair, 0.5, 0.8)))

    curves = curves_of(po.fit(fair, {"flips": [1, 1, 0]}, seed=1).fit, "fair", 0)
    assert_allclose(curves.prior, [0.3, 0.7])
    assert_allclose(curves.likelihood * 0.1259, [0.128, 0.125])


def test_curves_from_draws_are_close_to_the_exact_ones():
    curves = curves_of(po.fit(coin, {"k": 13, "n": 20}, method="grid", seed=1).fit, "p", 0)
    assert_allclose(curves.posterior, stats.beta(25, 19).pdf(curves.x), atol=0.5)
    known = np.isfinite(curves.likelihood)
    ours, true = curves.likelihood[known], stats.binom.pmf(13, 20, curves.x[known])
    assert_allclose(ours / ours.sum(), true / true.sum(), atol=0.15 * true.max() / true.sum())


def test_the_intercept_is_shown_with_the_prior_that_it_really_has():
    """The default prior is for the mean row, which is far from x = 0."""
    data = shops()
    post = po.fit("y ~ x", data | {"x": data["x"] + 50}, seed=1)
    centred, slope = post.priors["Intercept"], post.priors["x"]
    implied = stats.norm(centred.mean, np.hypot(centred.sd, (data["x"].mean() + 50) * slope.sd))
    curves = curves_of(post.fit, "Intercept", 0)
    assert_allclose(curves.prior.mean(), implied.pdf(curves.x).mean(), rtol=0.1)


def test_a_band_is_the_line_averaged_over_the_other_columns(post):
    band = bands_of(post.fit, "x", groups="known").panels[0].bands[0]
    x, y = band.points.x, band.points.y
    assert_allclose(np.polyfit(band.grid, band.expected.mean(0), 1)[0], post["x"].mean, atol=0.01)
    assert_allclose(np.interp(x.mean(), band.grid, band.expected.mean(0)), y.mean(), atol=0.05)
    low, high = (np.interp(x, band.grid, end) for end in band.spread)
    assert 0.9 < np.mean((low < y) & (y < high)) < 1
    assert bands_of(post.fit, "f").panels[0].levels == ["$a$", "<b>"]
    band = band_of(post, "f")
    assert_allclose(np.diff(band.expected.mean(0)), post["f[T.<b>]"].mean, atol=0.05)


def test_a_check_counts_rows_by_their_weights():
    post = po.fit("y ~ 1", {"y": [0, 1], "w": [30, 70]}, family="bernoulli", weights="w", seed=1)
    replicas = replicas_of(post.fit, post.model.observations[0])
    assert replicas.observed.sum() == 70
    assert_allclose(replicas.simulated.mean(), 0.7, atol=0.02)


def test_ranks_show_a_chain_that_is_apart_but_not_ties():
    draws = np.random.default_rng(0).normal(size=(4, 2000))
    assert_allclose(rank_shares(draws > 0), 1, atol=0.4)
    assert rank_shares(draws + 9 * np.eye(4, 1))[0, -1] == 4


def test_intervals_are_drawn_at_the_quantiles(post):
    (panel,) = post.plot("intervals", "x").axes
    drawn = [each.get_segments()[0][:, 0] for each in panel.collections]
    assert_allclose(drawn, [post["x"].interval(0.5), post["x"].interval(0.95)])


@pytest.mark.parametrize("kind", ["intervals", "prior", "trace", "pairs"])
def test_a_plot_takes_single_elements_and_shows_in_a_notebook(post, kind):
    assert post.plot(kind, ["x", "1|g[$x$]", "1|g[a\\b$]"])._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["traces"], "'trace'"),
        (["prior", "sigm"], "'sigma'"),
        (["intervals", "1|g[none]"], "no '1|g"),
        (["regression", "y"], "No band"),
        (["predictive", "x"], "Nothing observed"),
        (["pairs", ["x", "1|g", "1|g"]], "room for 10"),
    ],
)
def test_a_wrong_request_is_explained(post, arguments, message):
    with pytest.raises(po.ModelError, match=re.escape(message)):
        post.plot(*arguments)


def test_the_report_gives_the_verdict_first_and_then_plain_words(post, report):
    text, _ = words_in(report)
    order = [
        "passed its checks",
        "Used 119 of 120",
        "that x > 0.5 is",
        "For each further unit of x",
    ]
    places = [text.index(each) for each in [*order, "Plots", "HalfNormal", "Method"]]
    assert places == sorted(places)
    assert f"y is higher by {post['x'].quantile(0.5):.2f} (95%" in text
    assert (
        f"Where f is <b> and not $a$, y is lower by {-post['f[T.<b>]'].quantile(0.5):.2f}" in text
    )


def test_labels_stay_text_in_the_page_its_plots_and_a_notebook(post, report):
    text, drawn = words_in(report)
    for each in LABELS:
        assert each in text and each in drawn and html.escape(each) in post._repr_html_()
    assert not re.search("<(script|i|b)>", report + post._repr_html_())


def test_a_failed_fit_says_so_before_anything_else(post):
    failed = po.Posterior(
        replace(post.fit, solution=replace(post.solution, problems=("'x' is <stuck>.",)))
    )
    text, _ = words_in(failed.report())
    assert text.index("Do not rely") < text.index("'x' is <stuck>.") < text.index("Estimates")
    assert "FAILED" in failed._repr_html_()


def test_draws_that_are_not_numbers_leave_the_rest_of_the_report():
    def undefined(m):
        m.x = po.Normal(0, 1)
        m.z = np.log(m.x)

    post = po.fit(undefined, seed=1, draws=200)
    assert post.report().count("<img") >= 2
    with pytest.raises(po.ModelError, match="'z' has infinite or undefined"):
        post.plot("prior", "z")


def test_a_bare_density_has_a_report():
    density = po.LogDensity(lambda x: -(x**2) / 2, start={"x": 0.0})
    assert "x is about" in po.fit(density, seed=1, draws=300).report()


def test_a_prior_is_drawn_without_data():
    data = shops()
    prior = po.prior("y ~ x", data, seed=1)
    assert not band_of(prior, "x").points.y.size
    text, _ = words_in(prior.report())
    assert "seen no data" in text and "resemble" not in text


def test_printing_shows_dropped_rows(post):
    assert "Used 119 of 120 rows" in repr(post) and "Used 119 of 120" in post._repr_html_()

    def level(m, y):
        m.mu = po.Normal(0, 1)
        m.observe(y, po.Normal(m.mu, 1))

    assert "missing in 1 of 3 rows" in repr(po.fit(level, {"y": [1, np.nan, 2]}))


@pytest.mark.parametrize(
    ("formula", "family", "sentence"),
    [
        ("k ~ x", "poisson", "For each further unit of x, k is multiplied by 1.3"),
        ("yes ~ x", "bernoulli", "the odds of yes = 1 are multiplied by"),
        ("y ~ x * f", "gaussian", "On average, where f is <b> and not $a$, the mean y is lower"),
        ("y ~ x + I(x^2)", "gaussian", "On average, for each further unit of x, the mean y is"),
        ("y ~ I(x > 5)", "gaussian", "The parameter I(x > 5)"),
        ("yes ~ x + (1 | g)", "bernoulli", "Within the same g, for each further unit of x"),
        ("y ~ C(f, ref='<b>')", "gaussian", "Where f is $a$ and not <b>, y is higher"),
    ],
)
def test_a_sentence_claims_an_effect_only_where_one_coefficient_states_it(
    formula, family, sentence
):
    post = po.fit(formula, shops(), family=family, seed=1)
    assert sentence in " ".join(wording.findings(post.fit, 9))


def test_a_category_gets_its_odds_and_no_sentence_repeats_the_table():
    post = po.fit("grade ~ x + f", shops(), family="categorical", seed=1, draws=400)
    found, odds = list(wording.findings(post.fit, 9)), np.exp(post["top_x"].median)
    start = "For each further unit of x, the odds of grade being top and not low are multiplied by"
    assert len(found) == 4 and found[2].startswith(f"{start} {odds:.2f}")
    assert found[1].startswith(
        "Where f is <b> and not $a$, the odds of grade being mid and not low"
    )
    text = words_in(po.fit("grade ~ x * f", shops(), family="categorical", seed=1).report())[0]
    assert "is about" not in text and "held equal" not in text and "top_x" in text


@pytest.mark.parametrize(
    ("formula", "options", "pictures"),
    [
        ("y ~ x + (1 | g)", {"priors": {"sigma": 1, "sd": 1}}, 4),
        ("cbind(k, 40 - k) ~ x", {"family": "binomial"}, 4),
        ("C(grade, levels=['low', 'mid', 'top']) ~ x", {"family": "ordinal"}, 4),
        ("grade ~ 1", {"family": "categorical"}, 3),
        ("exp(y) ~ x", {"family": "lognormal", "censored": "yes"}, 3),
    ],
)
def test_other_families_get_the_plots_that_apply(formula, options, pictures):
    report = po.fit(formula, shops(), seed=1, draws=300, **options).report()
    assert report.count("<img") >= pictures


def test_a_browser_opens_the_report_of_400_groups_offline(page, tmp_path):  # noqa: F811
    path = tmp_path / "report.html"
    po.fit("y ~ x + (1 | g)", shops(400, 2000), seed=1, draws=250).report(path)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.context.set_offline(True)
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert "passed its checks" in page.inner_text(".verdict")
    widths = page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)")
    assert len(widths) >= 4 and min(widths) > 300
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    cell = page.get_by_text("1|g[<script>alert(1)</script>]")
    assert not cell.is_visible()
    page.get_by_text("Show the 400 values").click()
    assert cell.is_visible() and page.locator("script").count() == 0
    assert path.stat().st_size < 2_000_000


def test_a_band_of_a_family_without_a_mean_needs_no_quadrature(monkeypatch):
    class Gumbel(po.Distribution):
        support = po.REAL

        def log_density(self, x):
            return self.loc - x - np.exp(self.loc - x)

        def log_cdf(self, x):
            return -np.exp(self.loc - x)

    def maxima(m, x, z, y):
        m.b = po.Normal(0, 5).per(2)
        m.observe(y, Gumbel(loc=m.b[0] * x + m.b[1] * z))

    rng = np.random.default_rng(1)
    x, z = rng.uniform(0, 2, (2, 150))
    post = po.fit(maxima, {"x": x, "z": z, "y": rng.gumbel(x - 2 * z)}, seed=1)
    monkeypatch.delattr("posteriori.distributions.numerics.fallbacks.expectation")
    band = band_of(post, "x")
    slope, other = post["b"].mean
    truth = slope * band.grid + other * z.mean() + np.euler_gamma
    assert_allclose(band.expected.mean(0), truth, atol=0.04)


def test_a_name_alone_plots_its_interval():
    post = po.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]}, seed=1)
    assert len(post.plot("x").axes) == len(post.plot("intervals", "x").axes) < len(post.plot().axes)
    assert len(post.plot(["x", "sigma"]).axes) == len(post.plot("intervals", ["x", "sigma"]).axes)


def test_bands_run_along_dates_and_groups_of_numbers_and_words(tmp_path):
    rng, day = np.random.default_rng(1), np.arange(100)
    dates, grades = np.datetime64("2024-01-01") + day, ["9", "10"] * 49 + ["other"] * 2
    rows = zip(dates, grades, rng.normal(0.1 * day, 0.5), strict=True)
    path = tmp_path / "days.csv"
    path.write_text("date,grade,y\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    post = po.fit("y ~ days(date) + C(grade)", path, seed=1)
    band = band_of(post, "date")
    since = (band.grid - dates[0]) / np.timedelta64(1, "D")
    assert_allclose(band.expected.mean(0), 0.1 * since, atol=0.3)
    assert [each.get_xlabel() for each in post.plot("regression").axes] == ["date", "grade"]


@pytest.mark.parametrize(
    ("formula", "family"),
    [("yes ~ x", "bernoulli"), ("k ~ x", "poisson"), ("y ~ x + I(x > 6)", "gaussian")],
)
def test_a_band_from_a_few_points_is_that_of_them_all(formula, family):
    post = po.fit(formula, shops(), family=family, seed=1, draws=300)
    band = band_of(post, "x")
    whole = po.Posterior(thinned(post.fit, len(band.expected))).predict(
        {"x": band.grid}, noise=False
    )
    assert_allclose((band.expected - whole.draws.reshape(-1, 40)) / whole.sd, 0, atol=0.1)
    if family != "bernoulli":
        outcomes = post.predict({"x": band.grid})
        assert_allclose((band.spread - outcomes.interval()) / outcomes.sd, 0, atol=1)


def test_a_band_follows_a_series_through_its_own_times():
    def level(m, t, y):
        m.level = po.AR(0.9, 1.0).over(t)
        m.observe(y, po.Normal(m.level[t], 0.1))

    data = {"t": np.arange(90), "y": np.random.default_rng(0).normal(size=90)}
    (line,) = po.fit(level, data, seed=1).plot("regression").axes[0].lines[1:]
    assert np.abs(line.get_ydata() - data["y"]).max() < 0.15


def test_an_intercept_far_from_the_data_does_not_hide_the_groups():
    rng, g = np.random.default_rng(0), np.arange(80) % 8
    data = {"g": g, "x": rng.normal(size=80), "y": np.sin(g) + rng.normal(size=80)}
    for shift, name in (0, "1|g + Intercept"), (2000, "1|g"):
        post = po.fit("y ~ x + (1 | g)", data | {"x": data["x"] + shift}, seed=1)
        assert post.plot("shrinkage").axes[0].get_xlabel() == name
