"""Every page in a headless browser, with real clicks, drags and keys.

The browser is Chromium, or with EXPLORER_BROWSER=firefox an installed Firefox.
"""

import os
import shlex
import shutil
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori import calibration, cli, conjugate
from posteriori.explorer.pages import PAGES
from posteriori.explorer.points import points_in
from tests.browser import _QUIET
from tests.explorer.driver import Visitor, running
from tests.explorer.reference import enclosed_mass, variance_posterior

pytest.importorskip("bokeh")
playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")

IN_FIREFOX = os.environ.get("EXPLORER_BROWSER") == "firefox"
PHONE = {"width": 360, "height": 740}
TABLET = {"width": 768, "height": 640}
PRIORS = "Priors, one on each line"
HYPOTHESES = "Name, prior, likelihood"


@pytest.fixture(scope="module")
def address():
    with running() as found:
        yield found


@pytest.fixture(scope="module")
def browser():
    names = ["firefox-esr", "firefox"] if IN_FIREFOX else ["chromium", "chromium-browser"]
    names += [] if IN_FIREFOX else ["google-chrome"]
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        pytest.skip(f"needs {names[0]} on the PATH")
    with playwright.sync_playwright() as driver:
        if IN_FIREFOX:  # this channel drives a stock Firefox, over WebDriver BiDi
            launched = driver.firefox.launch(channel="moz-firefox", executable_path=program)
        else:
            launched = driver.chromium.launch(
                executable_path=program,
                args=_QUIET,
                ignore_default_args=["--disable-back-forward-cache"],
            )
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def context(browser):
    """One for all tests, which share its cache. Each tab has its own storage."""
    return browser.new_context()


@pytest.fixture
def user(context, address):
    visitor = Visitor(context.new_page(), address)
    yield visitor
    visitor.page.close()
    assert not visitor.faults


def assert_shown(user, expected):
    """The page's figures, to the digits that it shows."""
    shown = user.figures()
    for label, value in expected.items():
        for text, number in zip(shown[label].split(" to "), np.ravel(value), strict=True):
            text = text.replace(",", "")
            scale, text = (100, text[:-1]) if text.endswith("%") else (1, text)
            digits = len(text.partition(".")[2])
            assert abs(float(text) - scale * number) <= 0.5001 * 10**-digits, label


def assert_usable(user):
    """Tab reaches every control in order, each has a label, and a phone needs no side scroll."""
    controls = user.page.locator("form :is(input, select, textarea, button)")
    names = controls.evaluate_all("all => all.map((x) => (x.labels[0] ?? x).textContent.trim())")
    (declared,) = (page for page in PAGES if user.page.url.endswith(f"/{page.path}"))
    assert names == [control.label for control in declared.controls] + ["Reset"]
    controls.first.focus()
    for _ in range(
        controls.locator("visible=true").and_(user.page.locator(":not([disabled])")).count() - 1
    ):
        user.page.keyboard.press("Tab")
    assert user.page.evaluate("document.activeElement.id") == "reset"
    user.page.set_viewport_size(PHONE)
    assert user.page.evaluate("document.documentElement.scrollWidth") <= 360
    user.page.keyboard.press("Enter")
    user.settle()


def discrete_bayes(user):
    user.open("hypotheses")
    user.press("Medical test")
    test = po.Hypotheses({"ill": 0.001, "well": 0.999}).update({"ill": 0.99, "well": 0.01})
    assert_shown(user, {"Evidence": test.evidence, "P(ill | data)": test["ill"]})
    lengths = user.page.locator("#bars .posterior li").evaluate_all(
        "bars => bars.map((bar) => parseFloat(bar.style.getPropertyValue('--length')))"
    )
    assert_allclose(lengths, [100 * test["ill"], 100 * test["well"]])
    assert not user.text("notices")
    long_name = "a hypothesis with a name that goes on and on"
    user.type(HYPOTHESES, f"{long_name}, 1/3, 0.02%\nb, 1/3, 99.98%")
    assert "sum to 0.666667" in user.text("notices")
    assert list(user.figures().values())[1:] == ["0.020%", "99.980%"]
    label, value = (user.page.locator(f"#bars li {tag}").first for tag in ("span", "b"))
    assert label.text_content() == long_name
    assert label.bounding_box()["x"] + label.bounding_box()["width"] < value.bounding_box()["x"]
    user.type(HYPOTHESES, "a, 1, 0.5\nb, 1, 95")
    assert "Line 2: the likelihood 95 is above 1" in user.text("problem")
    user.type(HYPOTHESES, "a, 1, oops")
    assert "'oops' is not a number" in user.text("problem")
    user.type(HYPOTHESES, "<img src=x onerror=alert()>, 1, 0.3\n$$b$$, 1, 0.1")
    assert_shown(user, {"P(<img src=x onerror=alert()> | data)": 0.75})
    assert not user.text("problem")


def gaussian_mean(user):
    user.open("mean")
    user.press("Clear the data")
    assert_shown(user, {"Posterior mean": -1, "Posterior sd": 1, "Points": 0})
    for x in (-3, 2):
        user.click_chart(x, 0.2)
    user.click_chart(-2, 0.2, shift=True)
    y = points_in(user.control("Measurements").input_value())[:, 0]
    assert_allclose(y, [2], atol=0.05)
    user.key("Prior mean", "ArrowRight")
    belief = conjugate.NormalMean(-0.9, user.drag("Prior sd", 0.8), noise_sd=1.5).update(y)
    assert_shown(user, {"Posterior mean": belief.mean, "Posterior sd": belief.sd})
    curve = user.drawn("posterior")
    assert_allclose(curve["y"], stats.norm(belief.mean, belief.sd).pdf(curve["x"]))
    for text, word in [("1\n1,5 2,5", "Line 2: '1,5'"), ("1,000", "Line 1: '1,000'")]:
        user.type("Measurements", text)
        assert word in user.text("problem")
    user.type("Measurements", "1 " * 200)
    user.click_chart(2, 0.2)
    assert "not added" in user.text("problem") and user.figures()["Points"] == "200"
    user.click_chart(2, 0.2, shift=True)
    assert not user.text("problem") and user.figures()["Points"] == "199"


def certainty(user):
    user.open("certainty")
    n = int(user.drag("Measurements, n", 0.6))
    belief = conjugate.NormalMean(0, 0.1, noise_sd=1).update(np.ones(n))
    assert_shown(user, {"Sd, strong prior": belief.sd})
    curve = user.drawn("strong")
    assert_allclose(curve["y"], (100 + np.array(curve["x"])) ** -0.5)


def coin(user):
    user.open("coin")
    for label in ("Add heads", "Add heads", "Add tails"):
        user.press(label)
    assert_shown(user, {"Heads": 2, "Tails": 1})
    user.press("Flip 10")
    user.key("Prior tails, β", "Home")
    alpha = user.drag("Prior heads, α", 0.9)
    belief = conjugate.BetaBinomial(alpha, 0.1).update(int(user.figures()["Heads"]), 13)
    interval = belief.marginal().interval(0.95)
    assert_shown(user, {"Posterior mean": belief.mean, "95% interval": interval})
    user.press("Undo")
    assert_shown(user, {"Heads": 2, "Tails": 1})
    user.press("Reset")
    user.type("Heads", "7")
    user.type("Tails", "3")
    assert user.figures()["Posterior"] == "Beta(9, 5)" and "Beta(9, 5)" in user.text("python")
    assert "9" in user.control("Prior heads, α").get_attribute("data-stops").split()


def prediction(user):
    user.open("prediction")
    n, noise = user.drag("Simulated measurements, n", 0.2), user.drag("Noise sd", 0.95)
    belief = conjugate.NormalMean(0, 3, noise_sd=noise).update(user.drawn("data")["x"])
    assert belief.count == n
    assert_shown(user, {"Predictive sd": belief.predictive().sd, "Plug-in sd": noise})


def two_modes(user):
    user.open("two-modes")
    user.drag("Step size", 0.75)
    user.press("Run")
    user.page.wait_for_function("Bokeh.documents[0].get_model_by_name('trace1').data.xs[0]?.[11]")
    user.press("Pause")
    draws = np.array([user.drawn(f"trace{k}")["ys"][0] for k in (1, 2, 3, 4)])
    user.page.wait_for_timeout(200)
    rhat = po.diagnostics.diagnose(draws).rhat
    assert_shown(user, {"Draws": draws.shape[1], "P(x > 0), chains": (draws > 0).mean()})
    assert user.figures()["R-hat"] == f"{rhat:.2f}".replace("nan", "undefined")
    assert user.figures()["P(x > 0), VI"] == "1.00"
    colours = user.page.locator(".key[data-mark^=trace]").evaluate_all(
        "keys => keys.map((key) => getComputedStyle(key, '::before').borderTopColor)"
    )
    assert len(set(colours)) == 4
    assert {"R-hat", "VI"} <= set(user.page.locator(".terms dt").all_text_contents())
    user.key("Chains", "Home")
    assert "With one chain, R-hat" in user.text("notices")


def regression(user):
    user.open("regression")
    user.press("Clear")
    for place in [(-0.8, -1), (0, 1), (0.3, 0.4), (0.7, 0.5)]:
        user.click_chart(*place)
    user.click_chart(0.05, 0.9, button="right")
    user.click_chart(0.3, 0.4, shift=True)
    x, t = points_in(user.control("Points: x, t").input_value(), 2).T
    assert_allclose([x, t], [[-0.8, 0.7], [-1, 0.5]], atol=0.03)
    prior = conjugate.KnownNoiseRegression([0, 0], 0.7, noise_sd=user.drag("Noise sd", 0.3))
    line = prior.update(np.column_stack([[1, 1], x]), t)
    assert_shown(user, {"Intercept": line.mean[0], "Slope": line.mean[1], "Slope sd": line.sd[1]})
    user.press("Replay")
    user.page.wait_for_function("document.getElementById('data').value.split('\\n').length === 20")
    (left, right), (bottom, top) = user.ranges(1)
    assert np.ptp(user.drawn("posterior")["ys"]) > 0.4 * (top - bottom)
    assert left < -0.3 < right and bottom < 0.5 < top
    user.type("Points: x, t", "0 1 2\n3 4 5")
    assert "Line 1 needs 2 numbers, but has 3" in user.text("problem")
    user.press("Clear")
    for key in "-1 0":  # each but the last leaves half a point
        user.key("Points: x, t", key)
        assert not user.text("problem")
    user.control("Points: x, t").press_sequentially(" 7")
    user.until("Line 1 needs 2 numbers")
    assert user.control("Its length scale").is_disabled()
    user.press("Clear")
    user.key("Gaussian process", "Space")
    assert_shown(user, {"Curve at x = 0": 0, "Its sd": 0.7})
    assert user.control("Its length scale").is_enabled()
    assert user.page.get_by_text("Weights, to").is_hidden()


def pooling(user):
    user.open("pooling")
    user.control("Group H has two points").click()
    tau = user.drag("Sd between groups, τ", 0.3)
    groups = np.split(np.array(user.drawn("data")["y"]), range(10, 80, 10))
    means, noise = np.array([[y.mean(), 1.5**2 / len(y)] for y in groups]).T
    centre = np.average(means, weights=1 / (noise + tau**2))
    pooled = means + noise / (noise + tau**2) * (centre - means)
    assert len(groups[7]) == 2
    assert_allclose(user.drawn("partial")["y"], pooled)
    assert_shown(user, {"H, separate": means[7], "H, partially pooled": pooled[7]})


def variance(user):
    user.open("variance")
    user.type("Measurements", "1 2 4")
    belief = conjugate.NormalInverseGamma(user.drag("Prior mean", 0.3), 0.7**-2, 3, 2)
    belief = belief.update([1, 2, 4])
    expected = belief.marginal("variance").mean
    assert_shown(user, {"Mean, conjugate": belief.mean, "Variance, conjugate": expected})
    assert "InverseGamma(3, scale=2)" in user.text("note")
    y = 20 + np.linspace(-1, 1, 10).round(2)
    user.type("Measurements", " ".join(map(str, y)))
    for label, value in [("Prior mean", -1), ("Prior sd of the mean", 2)]:
        stops = list(map(float, user.control(label).get_attribute("data-stops").split()))
        user.type(label, str(stops.index(value)))
    mu, v, mass = variance_posterior(y, -1, lambda v: 2)
    means = {"Mean, semi-conjugate": mu, "Variance, semi-conjugate": v}
    assert_shown(user, {"Points": 10} | {label: np.sum(mass * x) for label, x in means.items()})
    outlines = user.drawn("semi")
    assert_allclose(enclosed_mass(outlines, mu, v, mass), [0.95, 0.8, 0.5], atol=0.01)
    for (low, high), lines in zip(user.ranges(0), (outlines["xs"], outlines["ys"]), strict=True):
        assert low < min(map(min, lines)) and max(map(max, lines)) < high


def reliability(user):
    user.open("calibration")
    temperature = user.drag("Temperature", 0.7)
    rng = np.random.default_rng(0)
    truth = 1.5 * rng.normal(size=(3000, 4))
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    ece = calibration.ece(calibration.softmax(2.5 * truth, temperature), labels)
    assert_shown(user, {"Calibration error, ECE": ece})
    user.press("Find the best")
    assert abs(float(user.control("Temperature").get_attribute("aria-valuetext")) - 2.5) < 0.15
    assert "least log loss" in user.text("note")


@pytest.mark.parametrize(
    ("screen", "visits"),
    [
        (TABLET, (discrete_bayes, gaussian_mean)),
        (
            PHONE,
            (certainty, coin, prediction, two_modes, regression, pooling, variance, reliability),
        ),
    ],
    ids=["tablet", "phone"],
)
def test_the_pages_show_what_the_library_gives(user, screen, visits):
    for visit in visits:  # several to a tab, which then has Bokeh compiled
        user.page.set_viewport_size(screen)
        visit(user)
        assert_usable(user)


def test_work_survives_back_leaving_and_a_dropped_connection(user):
    user.open("coin")
    user.press("Add heads")
    user.page.evaluate("window.wasKept = true")
    user.page.get_by_role("link", name="Discrete Bayes").click()
    user.until("Evidence")
    user.page.evaluate("history.back()")
    user.page.wait_for_function("document.getElementById('heads')?.value === '1'")
    # Chromium took it from its back/forward cache, and Firefox may have loaded it again.
    assert IN_FIREFOX or user.page.evaluate("window.wasKept")
    user.page.evaluate("document.querySelector('[data-press=\"Add heads\"]').click()")
    user.settle()
    assert user.page.evaluate("document.getElementById('heads').value") == "2"
    user.open("hypotheses")
    user.open("coin")
    assert_shown(user, {"Heads": 2})
    user.page.evaluate("socket.close()")
    user.press("Add heads")
    # This press is under way as the line drops, and must count once.
    user.page.evaluate("""async () => {
      document.querySelector('[data-press="Add heads"]').click();
      await null;
      socket.close();
    }""")
    user.settle()
    assert_shown(user, {"Heads": 4})
    assert not user.text("connection") and not user.text("problem")


def test_a_page_dims_when_the_explorer_stops_and_goes_on_after_a_restart(user, tmp_path):
    (path := tmp_path / "mine.csv").write_text("x,y\n1,2\n2,4\n")
    with running() as user.address:
        user.open("your-data")
        user.upload(path)
        user.type("Formula", "y ~ x")
    user.until("The explorer has stopped")
    assert user.page.evaluate("getComputedStyle(document.getElementById('notices')).opacity") < "1"
    with running(urlsplit(user.address).port):
        user.page.locator("#connection").wait_for(state="hidden")
        user.until("mine.csv has 2 rows")
        user.settle()
        assert user.control("Formula").input_value() == "y ~ x" and not user.text("problem")
        user.press("Fit")  # Ctrl+C must be quiet with a fit under way too
    user.page.close()
    user.faults = [fault for fault in user.faults if "/socket" not in fault]  # failed attempts


def test_the_first_page_the_skip_link_the_live_region_and_copy(user):
    user.open("")
    assert all(page.summary in user.page.locator("main").inner_text() for page in PAGES)
    user.page.locator(".cards").get_by_text("Discrete Bayes").click()
    user.page.get_by_role("status").filter(has_text="P(fair | data): 22.8%").wait_for()
    for key in ("Tab", "Enter", "Tab"):
        user.page.keyboard.press(key)
    assert user.page.evaluate("document.activeElement.id") == "hypotheses"
    user.press("Copy")
    user.until("Copied")


def test_on_a_phone_the_chart_stays_in_sight_of_controls_and_problems(user):
    user.page.set_viewport_size(PHONE)
    user.open("regression")
    user.control("Clicks and taps remove").click()
    user.click_chart(0.4, 0.1)
    assert user.figures()["Points"] == "3"
    user.type("Points: x, t", "oops")
    user.page.evaluate("document.getElementById('data').scrollIntoView()")
    chart, box, problem = (
        user.page.locator(part).first.bounding_box() for part in (".plot", "#data", "#problem")
    )
    assert chart["y"] >= 0 and chart["y"] + chart["height"] <= box["y"] < problem["y"]
    assert problem["y"] + problem["height"] < PHONE["height"]


def test_a_file_is_fitted_a_prior_moves_it_and_all_can_be_taken_away(user, tmp_path, monkeypatch):
    user.open("your-data")
    (path := tmp_path / "mine.csv").write_text("")
    user.upload(path)
    assert "'mine.csv'" in user.text("problem")
    path.write_text("<b>x,y\n11,2.1\n12,3.9\n13,6.2\n14,7.8\n15,10.1\n16,12.2\n")
    user.upload(path)
    user.until("the columns <b>x and y")
    user.type("Formula", "y ~ eval(y)")
    user.key("Formula", "Enter")
    user.page.locator("#problem", has_text="eval").wait_for()
    user.type("Formula", "y ~ `<b>x`")
    assert "eval" in user.text("problem")  # it stays while it is corrected
    assert user.control("Formula").bounding_box()["width"] > 800
    user.fit()
    assert not user.text("problem")

    first = user.table()
    typed_back = "\n".join(f"{name} = {row['Prior']}" for name, row in first.items())
    user.type(PRIORS, typed_back)
    user.fit()
    assert first["Intercept"]["Prior"].endswith("at the predictors' means")
    assert {row["Moved by"] for row in user.table().values()} == {"+0.0 sd"}

    user.type(PRIORS, "<b>x = Normal(0, 0.1)")
    user.fit()
    user.fit()
    user.reload()
    slope = user.table()["<b>x"]
    assert (slope["Prior"], slope["Prior before"]) == ("Normal(0, 0.1)", first["<b>x"]["Prior"])
    assert slope["Median before"] == first["<b>x"]["Median"] and slope["Moved by"].startswith("-")
    post = po.fit("y ~ `<b>x`", path, priors={"<b>x": po.Normal(0, 0.1)}, seed=1)
    assert_shown(user, {name: post[name].median for name in post})
    user.page.frame_locator("#report iframe").get_by_text("passed its checks").wait_for()

    (taken := tmp_path / "taken").mkdir()
    report, table, saved = (user.download(f"the {x}", taken) for x in ("report", "table", "fit"))
    monkeypatch.chdir(tmp_path)
    assert cli.main(shlex.split(user.text("command"))[1:]) == 0
    assert report.read_text("utf-8") == (tmp_path / report.name).read_text("utf-8")
    ours, commands = (pd.read_csv(file, index_col=0) for file in (table, tmp_path / table.name))
    pd.testing.assert_frame_equal(ours, commands, check_like=True)
    assert po.load(saved)["<b>x"].median == pytest.approx(post["<b>x"].median)

    assert "Replace your file" in user.press_and_answer("Example", accept=False)
    assert "mine.csv has" in user.text("notices")
    with (large := tmp_path / "large.csv").open("wb") as file:
        file.truncate(51 * 2**20)
    user.upload(large)
    user.fit()
    assert "larger than 50 MB" in user.text("problem") and not user.figures()
    user.press_and_answer("Example", accept=True)
    assert "simulated-plants.csv has 24 rows" in user.text("notices")
    assert_usable(user)
    assert user.page.locator("#report iframe").count() == 0


def test_sheets_options_means_long_tables_warnings_and_failure(user, tmp_path):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"x": rng.normal(size=90), "arm": ["a", "b", "c"] * 30})
    rows = rows.assign(y=rng.normal(rows.x), n=[1, 2] * 45, lost=[0, 0, 0, 0, 1] * 18)
    rows = rows.assign(site=[f"s{k // 2}" for k in range(90)], kind=["Oak", "oak", "elm"] * 30)
    rows = rows.assign(grade=np.digitize(rows.y, [-0.5, 0.5]), level=1.0)
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        rows[["x", "y"]].to_excel(book, sheet_name="draft", index=False)
        rows.to_excel(book, sheet_name="final", index=False)
    user.open("your-data")
    user.upload(path)
    for label, option in [("Sheet", "final"), ("Weights", "n"), ("Censored", "lost")]:
        user.choose(label, option)
    user.choose("Means by", "arm")
    user.type("Formula", "y ~ x + arm")
    user.fit()
    means = po.fit("y ~ x + arm", rows, weights="n", censored="lost", seed=1).means("arm")
    for place, expected in [(1, means), (2, means.pairs())]:
        shown = [float(row["Median"]) for row in user.table(place).values()]
        assert_allclose(shown, expected.median, atol=0.0051)

    for label in ("Weights", "Censored", "Means by"):
        user.choose(label, "")
    user.type("Formula", "y ~ site + kind")
    user.fit()
    assert len(user.table()) == 48 and "Oak" in user.page.locator("#notices .warning").inner_text()
    user.choose("Family of the outcome", "ordinal")
    user.type("Formula", "grade ~ x")
    user.fit()
    assert sum(name.startswith("cutpoints") for name in user.table()) == 2

    user.choose("Family of the outcome", "gaussian")
    user.type("Formula", "y ~ x + I(2 * x)")
    user.type(PRIORS, "coefficients = Flat()")
    user.fit()
    assert "Do not rely" in user.page.locator("#notices .failed").inner_text()
    assert not user.figures()


def test_a_slow_fit_shows_progress_blocks_no_other_and_can_be_stopped(user, tmp_path):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(50_000, 3)).round(2), columns=list("abc"))
    rows.assign(y=rng.choice(list("pqrstu"), 50_000)).to_csv(path := tmp_path / "slow.csv")
    user.open("your-data")
    user.upload(path)
    user.type("Formula", "y ~ a * b * c")
    user.type(PRIORS, "coefficients = Cauchy(0, 1)")
    user.choose("Family of the outcome", "categorical")
    user.press("Fit")
    user.until("s · Fitting")
    user.press("Stop")
    user.until("The fit was stopped")
    assert user.control("Formula").input_value() == "y ~ a * b * c"
    user.choose("Family of the outcome", "gaussian")
    user.type("Formula", "a ~ 1")
    user.type(PRIORS, "sigma = 1")
    user.fit()
    assert_shown(user, {"Intercept": rows.a.mean()})


def test_tabs_keep_their_states_apart(user):
    other = Visitor(user.page.context.new_page(), user.address)
    for visitor, text in [(user, "a, 1, 0.5"), (other, "b, 1, 0.25")]:
        visitor.open("hypotheses")
        visitor.type(HYPOTHESES, text)
    user.reload()
    assert_shown(user, {"Evidence": 0.5})
    assert_shown(other, {"Evidence": 0.25})
    other.page.close()


def test_other_origins_and_hosts_are_refused(address):
    def status(path, **headers):
        connection = HTTPConnection(urlsplit(address).netloc)
        connection.request("GET", path, headers=headers)
        found = connection.getresponse().status
        connection.close()
        return found

    handshake = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    handshake["Sec-WebSocket-Key"] = "A" * 22 + "=="
    assert status("/coin/socket", Origin=address.rstrip("/"), **handshake) == 101
    assert status("/coin/socket", Origin="http://127.0.0.1:1", **handshake) == 403
    assert status("/coin", Host="elsewhere.invalid") == 404
    assert status("/fits/0/report.html") == 404


def test_the_server_listens_on_loopback_alone(address):
    psutil = pytest.importorskip("psutil")
    sockets = [found for child in psutil.Process().children() for found in child.net_connections()]
    listening = [found.laddr for found in sockets if found.status == psutil.CONN_LISTEN]
    assert [f"http://{ip}:{port}/" for ip, port in listening] == [address]
    assert address.startswith("http://127.0.0.1:")
