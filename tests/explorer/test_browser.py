"""Every page in headless Chromium, with real clicks, drags and keys."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from posteriori import calibration, conjugate
from posteriori.explorer.controls import points_in
from posteriori.explorer.pages import PAGES
from tests.browser import page  # noqa: F401
from tests.explorer.driver import Visitor, running

pytest.importorskip("bokeh")


@pytest.fixture(scope="module")
def address():
    with running() as found:
        yield found


@pytest.fixture
def user(page, address):  # noqa: F811
    visitor = Visitor(page, address)
    yield visitor
    assert not visitor.faults


def assert_shown(user, expected):
    """The page's figures, to the digits that it shows."""
    shown = user.figures()
    for label, value in expected.items():
        for text, number in zip(shown[label].split(" to "), np.ravel(value), strict=True):
            scale, text = (100, text[:-1]) if text.endswith("%") else (1, text)
            digits = len(text.partition(".")[2])
            assert abs(float(text) - scale * number) <= 0.5001 * 10**-digits, label


def assert_usable(user):
    """Tab reaches every control in order, each has a label, and a phone needs no side scroll."""
    controls = user.page.locator("form :is(input, select, textarea, button)")
    names = controls.evaluate_all("all => all.map((x) => (x.labels[0] ?? x).textContent.trim())")
    (declared,) = (each for each in PAGES if user.page.url.endswith(f"/{each.path}"))
    assert names == [each.label for each in declared.controls] + ["Reset"]
    controls.first.focus()
    for _ in names[1:]:
        user.page.keyboard.press("Tab")
    assert user.page.evaluate("document.activeElement.id") == "reset"
    laptop = user.page.viewport_size
    user.page.set_viewport_size({"width": 360, "height": 740})
    assert user.page.evaluate("document.documentElement.scrollWidth") == 360
    user.page.keyboard.press("Enter")
    user.settle()
    user.page.set_viewport_size(laptop)


def discrete_bayes(user):
    user.open("")
    user.press("Medical test")
    test = po.Hypotheses({"ill": 0.001, "well": 0.999}).update({"ill": 0.99, "well": 0.01})
    assert_shown(user, {"Evidence": test.evidence, "P(ill | data)": test["ill"]})
    assert_allclose(user.drawn("posterior")["right"], [test["ill"], test["well"]])
    user.type("Name, prior, likelihood", "a, 1, oops")
    assert "'oops' is not a number" in user.text("problem")
    user.type("Name, prior, likelihood", "<img src=x onerror=alert()>, 1, 0.3\n$$b$$, 1, 0.1")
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
    user.page.wait_for_function("Bokeh.documents[0].get_model_by_name('trace').data.xs[0]?.[11]")
    user.press("Pause")
    draws = np.array(user.drawn("trace")["ys"])
    user.page.wait_for_timeout(200)
    rhat = po.diagnostics.diagnose(draws).rhat
    assert_shown(user, {"Draws": draws.shape[1], "P(x > 0), chains": (draws > 0).mean()})
    assert user.figures()["R-hat"] == f"{rhat:.2f}".replace("nan", "undefined")
    assert user.figures()["P(x > 0), VI"] == "1.00"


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
    user.page.wait_for_function("document.getElementById('data').value")
    user.press("Clear")
    user.key("Gaussian process", "Space")
    assert_shown(user, {"Curve at x = 0": 0, "Its sd": 0.7})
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


@pytest.mark.parametrize(
    "visits",
    [
        (discrete_bayes, gaussian_mean, certainty, coin, prediction),
        (two_modes, regression, pooling, variance, reliability),
    ],
    ids=["1 to 5", "6 to 10"],
)
def test_the_pages_show_what_the_library_gives(user, visits):
    for visit in visits:  # several to a browser, since starting one is slow
        visit(user)
        assert_usable(user)


def test_a_file_is_fitted_and_a_prior_moves_it(user, tmp_path):
    def choose(content):
        (tmp_path / "mine.csv").write_text(content)
        with user.page.expect_file_chooser() as chooser:
            user.control("Table").click()
        chooser.value.set_files(tmp_path / "mine.csv")

    user.open("your-data")
    choose("")
    user.page.get_by_role("alert").get_by_text("'mine.csv'").wait_for()
    choose("<b>x,y\n1,2.1\n2,3.9\n3,6.2\n4,7.8\n5,10.1\n6,12.2\n")
    user.page.get_by_text("has the columns <b>x, y").wait_for()
    user.type("Formula", "y ~ eval(y)")
    user.key("Formula", "Enter")
    assert "eval" in user.text("problem")
    user.type("Formula", "y ~ `<b>x`")
    for prior in ("Normal(0, 10)", "Normal(0, 0.1)"):
        user.type("Priors, one on each line", f"<b>x = {prior}")
        user.press("Fit")
    post = po.fit("y ~ `<b>x`", tmp_path / "mine.csv", priors={"<b>x": po.Normal(0, 0.1)}, seed=1)
    assert_shown(user, {name: post[name].mean for name in post})
    cells = user.page.locator("tr", has_text="<b>x").locator("td").all_text_contents()
    assert abs(float(cells[4]) - 2) < 0.1 and cells[5].startswith("-")
    user.page.frame_locator("#report").get_by_text("passed its checks").wait_for()
    assert_usable(user)
    assert user.page.locator("#report").is_hidden()


def test_tabs_keep_their_states_apart(user):
    other = Visitor(user.page.context.browser.new_page(), user.address)
    for each in (user, other):
        each.open("coin")
    user.press("Add heads")
    other.press("Add tails")
    user.press("Add heads")
    assert_shown(user, {"Heads": 2, "Tails": 0})
    assert_shown(other, {"Heads": 0, "Tails": 1})
    user.press("Reset")
    assert_shown(user, {"Heads": 0, "Posterior mean": 0.5})


def test_the_server_listens_on_loopback_alone(address):
    psutil = pytest.importorskip("psutil")
    sockets = [each for child in psutil.Process().children() for each in child.net_connections()]
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert [f"http://{ip}:{port}/" for ip, port in listening] == [address]
    assert address.startswith("http://127.0.0.1:")
