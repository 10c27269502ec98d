"""Improper posteriors are flagged on every route, and proper ones with improper priors pass."""

import warnings

import numpy as np
import pytest

import posteriori as po
from posteriori.inference.problems import Kind
from tests.plans import by_gibbs

RNG = np.random.default_rng(0)
GROUP = np.repeat(np.arange(10), 8)
EFFECT = RNG.normal(size=10)[GROUP]
X = RNG.normal(size=80)
ROWS = {
    "g": GROUP,
    "x": X,
    "y": EFFECT + RNG.normal(size=80),
    "k": RNG.poisson(np.exp(1 + EFFECT)),
    "z": RNG.random(80) < po.expit(X + EFFECT),
    "two": GROUP % 2,
    "three": GROUP % 3,
}
SUCCESSES = RNG.binomial(30, RNG.beta(2, 5, 20))
FLAT = {"Intercept": po.Flat(), "coefficients": po.Flat()}
METHODS = ["auto", "nuts", "metropolis", "smc", "laplace", "vi"]


def fitted(model, data=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.UnreliableWarning)
        try:
            return po.fit(model, data, seed=1, **{"draws": 250} | options)
        except po.UnreliableError as error:
            return error.posterior


def assert_improper(post, named):
    assert [problem.kind for problem in post.solution.problems][:1] == [Kind.IMPROPER], (
        post.problems
    )
    assert named in post.problems[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("k", "poisson")])
def test_a_log_flat_group_sd(outcome, family, method):
    priors = {"sd": po.LogFlat()}
    post = fitted(f"{outcome} ~ (1|g)", ROWS, family=family, priors=priors, method=method)
    assert_improper(post, "'sd(1|g)'")


def test_a_log_flat_sd_of_correlated_slopes():
    priors = {"sd(x|g)": po.LogFlat()}
    assert_improper(fitted("z ~ x + (x|g)", ROWS, family="bernoulli", priors=priors), "'sd(x|g)'")


@by_gibbs()
def test_a_log_flat_sd_under_gibbs():
    a, b = RNG.integers(0, 300, (2, 3000))
    rows = {"a": a, "b": b, "y": RNG.normal(size=300)[a] + RNG.normal(size=3000)}
    post = fitted("y ~ (1|a) + (1|b)", rows, priors={"sd(1|a)": po.LogFlat()}, draws=50)
    assert post.method == "gibbs"
    assert_improper(post, "'sd(1|a)'")


def test_a_log_flat_sd_in_batches(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("g,k\n" + "".join(f"{g},{k}\n" for g, k in zip(GROUP, ROWS["k"], strict=True)))
    priors = {"sd": po.LogFlat()}
    post = fitted("k ~ (1|g)", path, family="poisson", priors=priors, batch_rows=30)
    assert_improper(post, "'sd(1|g)'")


def not_centred(m):
    m.tau, m.z = po.LogFlat(), po.StudentT(4, 0, 1).per(10)
    m.observe(ROWS["k"], po.Poisson(np.exp(1 + m.tau * m.z[GROUP])))


def log_flat_variance(m):
    m.tau = po.LogFlat()
    m.u = po.LogNormal(1, np.sqrt(m.tau)).per(10)
    m.observe(ROWS["k"], po.Poisson(m.u[GROUP]))


def beta_hyperpriors(m):
    m.tau, m.b = po.HalfFlat(), po.HalfFlat()
    m.p = po.Beta(m.tau, m.b).per(20)
    m.observe(SUCCESSES, po.Binomial(30, m.p))


def gamma_hyperpriors(m):
    m.tau, m.b = po.HalfFlat(), po.HalfFlat()
    m.rate = po.Gamma(m.tau, rate=m.b).per(20)
    m.observe(SUCCESSES, po.Poisson(m.rate))


def gamma_by_scale(m):
    m.tau, m.b = po.LogFlat(), po.LogFlat()
    m.rate = po.Gamma(m.tau, scale=m.b).per(20)
    m.observe(SUCCESSES, po.Poisson(m.rate))


def flat_degrees(m):
    m.tau = po.HalfFlat()
    m.observe(np.tan(X), po.StudentT(m.tau, 0, 1))


def flat_dispersion(m):
    m.tau, m.mean = po.HalfFlat(), po.HalfNormal(10)
    m.observe(ROWS["k"], po.NegativeBinomial(mean=m.mean, shape=m.tau))


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize(
    "model",
    [
        not_centred,
        log_flat_variance,
        beta_hyperpriors,
        gamma_hyperpriors,
        gamma_by_scale,
        flat_degrees,
        flat_dispersion,
    ],
)
def test_a_likelihood_that_tends_to_a_constant(model, method):
    assert_improper(fitted(model, method=method), "'tau'")


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("k", "poisson")])
@pytest.mark.parametrize(
    ("groups", "intercept", "is_proper"),
    [("two", po.Flat(), False), ("two", po.Normal(0, 1), True), ("three", po.Flat(), True)],
)
def test_a_flat_sd_needs_enough_groups(outcome, family, groups, intercept, is_proper):
    priors = {"sd": po.HalfFlat(), "Intercept": intercept}
    post = fitted(f"{outcome} ~ (1|{groups})", ROWS, family=family, priors=priors)
    if is_proper:
        assert post.solution.verdicts["propriety"].problems == ()
    else:
        assert_improper(post, f"'sd(1|{groups})'")


def logistic(design, outcome):
    def model(m):
        m.b = po.Flat().per(design.shape[1])
        m.observe(outcome, po.Bernoulli(po.expit(design @ m.b)))

    return model


@pytest.mark.parametrize("method", ["auto", "laplace", "vi"])
@pytest.mark.parametrize("case", ["complete", "reference level", "empty cell", "sum"])
def test_flat_coefficients_that_the_data_do_not_bound(case, method):
    levels = [ROWS["three"] == 1, ROWS["three"] == 2]
    last, outcome = {
        "complete": (X**2, X + 0.3 * X**2 > 0.5),
        "reference level": (X**2, ROWS["z"] & (ROWS["three"] > 0)),
        "empty cell": (0 * X, ROWS["z"]),
        "sum": (ROWS["three"] == 0, ROWS["z"]),
    }[case]
    design = np.column_stack([np.ones(80), X, *levels, last])
    assert_improper(fitted(logistic(design, outcome), method=method, draws=100), "'b[")


def test_a_function_with_a_plateau():
    model = po.LogDensity(lambda a: float(np.logaddexp(-a * a / 2, -30)), {"a": 0.0})
    assert_improper(fitted(model), "'a'")


@pytest.mark.parametrize(
    ("formula", "family", "priors"),
    [
        ("z ~ x + C(three)", "bernoulli", FLAT),
        ("y ~ x + (1|g)", "gaussian", FLAT | {"sd": po.HalfFlat(), "sigma": po.LogFlat()}),
        ("y ~ x", "student_t", FLAT | {"sigma": po.LogFlat()}),
        ("k ~ x + (x|g)", "poisson", FLAT | {"sd": po.HalfFlat()}),
        ("I(k + 1) ~ I(x / 1e6)", "gamma", FLAT | {"shape": po.HalfFlat()}),
    ],
)
@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_improper_priors_that_the_data_bound(formula, family, priors, method):
    post = fitted(formula, ROWS, family=family, priors=priors, method=method)
    assert post.solution.verdicts["propriety"].problems == ()
    assert post.ok or method == "nuts"


@pytest.mark.parametrize(
    ("family", "link", "noise"),
    [
        ("student_t", lambda eta: eta, "sigma"),
        ("lognormal", np.exp, "sigma"),
        ("gamma", np.exp, "shape"),
        ("weibull", np.exp, "shape"),
        ("beta", po.expit, "precision"),
    ],
)
def test_a_perfect_fit_in_any_family(family, link, noise):
    x = np.linspace(-1, 1, 20)
    post = fitted("y ~ x", {"x": x, "y": link(0.5 + x)}, family=family, draws=100)
    assert_improper(post, f"exactly, so '{noise}'")
    close = link(0.5 + x + 3e-5 * RNG.normal(size=20))
    post = fitted("y ~ x", {"x": x, "y": close}, family=family, draws=100)
    assert post.solution.verdicts["perfect fit"].problems == ()
