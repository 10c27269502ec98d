"""The cases of the contract: one for each family, kind of term and way to limit an outcome.

A case names what it `covers`, and simulates its outcome from `eta`, in which `x` has the slope
SLOPE and the level "b" of `f` adds SHIFT. Keep them small: each is fitted three times.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

ROWS = 96
SLOPE = 0.8
SHIFT = 0.6
_NONE = MappingProxyType({})


class Case(NamedTuple):
    """`simulate(rng, rows)` gives the outcome `y`, or a mapping of columns to add to the rows.

    `truth` has the simulated values of some parameters.
    `options` go to `po.fit`, and to the command as `--name value`. If the command spells them
    otherwise, `flags(folder)` gives its words for them. `var` picks one of several outcomes.
    If the expected outcome is a quantile and not the mean, `share_below` is its level.
    `exactly_known` are values that leave no predictor to be estimated from the others.
    """

    formula: str
    covers: tuple[str, ...]
    simulate: Callable[[np.random.Generator, pd.DataFrame], object]
    options: Mapping[str, object] = _NONE
    truth: Mapping[str, float] = _NONE
    flags: Callable[..., list[str]] | None = None
    var: str | None = None
    predicts_from_rows: bool = False  # as a forecast from fitted residuals does
    share_below: float | None = None
    exactly_known: Mapping[str, float] = _NONE

    def table(self):
        """Simulated rows. Every label of `f`, `g` and `time` is among the first 24."""
        rng, place = np.random.default_rng(1), np.arange(ROWS)
        rows = pd.DataFrame({"x": rng.uniform(-1.7, 1.7, ROWS), "z": rng.uniform(0, 6, ROWS)})
        rows.loc[:1, ["x", "z"]] = [[-1.7, 0.0], [1.7, 6.0]]
        rows["f"] = np.array(["a", "b"])[place // 8 % 2]
        rows["g"] = np.array(list("stuvwxyz"))[place % 8]
        rows["time"] = place // 8 % 3
        rows["n"] = rng.integers(4, 12, ROWS)
        eta = SLOPE * rows["x"] + SHIFT * (rows["f"] == "b")
        found = self.simulate(rng, rows.assign(eta=eta))
        return rows.assign(**(found if isinstance(found, Mapping) else {"y": found}))


def family(name, simulate, **truth):
    """The case of a family, whose outcome is `simulate(rng, eta)`."""

    def of_rows(rng, rows):
        return simulate(rng, rows["eta"].to_numpy())

    return Case("y ~ x + f", (name,), of_rows, {"family": name}, {"x": SLOPE} | truth)


def of_groups(rng, rows, sd=0.7):
    """An effect for each row's label of `g`."""
    return rng.normal(0, sd, 8)[pd.factorize(rows["g"])[0]]


def _counts(rng, eta):
    return rng.negative_binomial(4, 4 / (4 + np.exp(1 + eta)))


def _some_zero(rng, values):
    return values * (rng.random(ROWS) > 0.25)


def _above_zero(simulate):
    """Counts that are drawn again while they are 0."""

    def drawn(rng, eta):
        tries = np.array([simulate(rng, eta) for _ in range(50)])
        return tries[(tries > 0).argmax(0), np.arange(ROWS)]

    return drawn


def _poisson(rng, eta):
    return rng.poisson(np.exp(1 + eta))


def _gamma(rng, eta):
    return rng.gamma(4, np.exp(eta) / 4)


def _lognormal(rng, eta):
    return rng.lognormal(eta, 0.5)


def _with_zeros(name, simulate, **truth):
    return family(name, lambda rng, eta: _some_zero(rng, simulate(rng, eta)), p_zero=0.25, **truth)


def _beta(rng, eta):
    return rng.beta(12 * expit(eta), 12 * expit(-eta))


def _at_bounds(rng, eta):
    return np.where(rng.random(ROWS) < 0.2, rng.integers(0, 2, ROWS), _beta(rng, eta))


def _of_trials(name, simulate, **truth):
    def of_rows(rng, rows):
        return simulate(rng, rows["n"].to_numpy(), rows["eta"].to_numpy())

    return Case("y | trials(n) ~ x + f", (name,), of_rows, {"family": name}, {"x": SLOPE} | truth)


def _ordinal(link, noise):
    def of_rows(rng, rows):
        return np.searchsorted([-1, 0, 1], rows["eta"] + noise(rng))

    return Case("y ~ x + f", (link,), of_rows, {"family": f"cumulative({link})"}, {"x": SLOPE})


def _lifetimes(rng, rows):
    return np.exp(rows["eta"].to_numpy()) * rng.weibull(2, ROWS)


def _entering_late(rng, rows):
    """Weibull lifetimes with a frailty, each given that it passed its start."""
    start, scale = rng.uniform(0, 0.5, ROWS), np.exp(rows["eta"] + of_groups(rng, rows, 0.3))
    stop = np.sqrt(start**2 + scale**2 * rng.exponential(size=ROWS))
    return {"start": start, "y": np.minimum(stop, 3), "event": 1 * (stop < 3)}


def _between_visits(rng, rows):
    """The ends of each interval, with a gap where it is open."""
    visits = np.array([np.nan, 0.3, 0.6, 1, 1.5, 2.2, 3, np.nan])
    place = visits[1:-1].searchsorted(_lifetimes(rng, rows))
    return {"y": visits[place], "upper": visits[place + 1]}


def _truncated(rng, rows):
    tries = rng.normal(rows["eta"], 0.7, (200, ROWS))
    return tries[(tries > -0.5).argmax(0), np.arange(ROWS)]


def _classes(rng, rows):
    utilities = rng.gumbel(np.outer(rows["eta"], [0, 0.7, 2]))
    return np.array(list("pqr"))[utilities.argmax(axis=1)]


def followed_up(rng, lifetimes):
    """The columns `y` and `event` of lifetimes, about a quarter of them censored."""
    limits = rng.exponential(4 * np.median(lifetimes), ROWS)
    return {"y": np.minimum(lifetimes, limits), "event": 1 * (lifetimes <= limits)}


FAMILY_CASES = [
    family("gaussian", lambda rng, eta: rng.normal(eta, 0.5), sigma=0.5),
    family("student_t", lambda rng, eta: eta + 0.5 * rng.standard_t(5, ROWS), sigma=0.5, df=5),
    family("lognormal", _lognormal, sigma=0.5),
    family("bernoulli", lambda rng, eta: rng.binomial(1, expit(2 * eta)), x=2 * SLOPE),
    _of_trials("binomial", lambda rng, n, eta: rng.binomial(n, expit(eta))),
    family("poisson", _poisson),
    family("negative_binomial", _counts, shape=4),
    _with_zeros("zero_inflated_poisson", _poisson),
    _with_zeros("zero_inflated_negative_binomial", _counts, shape=4),
    _with_zeros("hurdle_poisson", _above_zero(_poisson)),
    _with_zeros("hurdle_negative_binomial", _above_zero(_counts), shape=4),
    _with_zeros("hurdle_lognormal", _lognormal, sigma=0.5),
    _with_zeros("hurdle_gamma", _gamma, shape=4),
    family("gamma", _gamma, shape=4),
    family("beta", _beta, precision=12),
    family("weibull", lambda rng, eta: np.exp(eta) * rng.weibull(2, ROWS), shape=2),
    family("exponential", lambda rng, eta: rng.exponential(np.exp(eta))),
    family(
        "ordinal",
        lambda rng, eta: 1 + np.searchsorted([-1, 0.5, 2], rng.logistic(2 * eta)),
        x=2 * SLOPE,
    ),
    family("skew_normal", lambda rng, eta: eta + rng.gumbel(0, 0.4, ROWS)),
    family("geometric", lambda rng, eta: rng.geometric(1 / (1 + np.exp(1 + eta))) - 1),
    family("loglogistic", lambda rng, eta: np.exp(rng.logistic(eta, 0.2)), shape=5),
    _with_zeros("zero_inflated_beta", _beta, precision=12),
    family("zero_one_inflated_beta", _at_bounds, precision=12, p_bound=0.2, p_one=0.5),
    _of_trials("beta_binomial", lambda rng, n, eta: rng.binomial(n, _beta(rng, eta)), precision=12),
    _of_trials(
        "zero_inflated_binomial",
        lambda rng, n, eta: _some_zero(rng, rng.binomial(n, expit(eta))),
        p_zero=0.25,
    ),
    _ordinal("probit", lambda rng: rng.normal(size=ROWS)),
    _ordinal("cloglog", lambda rng: -rng.gumbel(size=ROWS)),
    Case(
        "y ~ x + f",
        ("quantile",),
        lambda rng, rows: rng.normal(rows["eta"], 0.5),
        {"quantile": 0.75},
        {"x": SLOPE, "Intercept": 0.337},
        share_below=0.75,
    ),
    Case(
        "Surv(y, event) ~ x + strata(f)",
        ("cox", "strata"),
        lambda rng, rows: followed_up(rng, _lifetimes(rng, rows)),
        {"family": "cox"},
        {"x": -2 * SLOPE},
    ),
    Case("y ~ x + f", ("categorical",), _classes, {"family": "categorical"}, {"r_x": 2 * SLOPE}),
]

OUTCOME_CASES = [
    Case(
        "Surv(y, event) ~ x + f",
        ("Surv", "cens"),
        lambda rng, rows: followed_up(rng, _lifetimes(rng, rows)),
    ),
    Case(
        "Surv(start, y, event) ~ x + f + (1 | g)",
        ("delayed entry",),
        _entering_late,
        {"family": "cox"},
        {"x": -2 * SLOPE},
    ),
    Case(
        "Surv(y, upper, type='interval2') ~ x + f",
        ("intervals",),
        _between_visits,
        truth={"x": SLOPE, "shape": 2},
    ),
    Case("y | trunc(lb=-0.5) ~ x + f", ("trunc",), _truncated, truth={"x": SLOPE, "sigma": 0.7}),
    Case(
        "y | se(error) + weights(count) ~ x + f",
        ("se", "weights"),
        lambda rng, rows: {
            "y": rng.normal(rows["eta"], rows["n"] / 16),
            "error": rows["n"] / 16,
            "count": 1 + (rows["z"] > 5),
        },
    ),
    Case(
        "y ~ x + f; sigma ~ f",
        ("a second formula",),
        lambda rng, rows: rng.normal(rows["eta"], np.where(rows["f"] == "a", 0.3, 0.8)),
    ),
]

TERM_CASES = [
    Case(
        "y ~ x * f + offset(z) + (1 | g)",
        ("|", "offset"),
        lambda rng, rows: rng.normal(rows["eta"] + rows["z"] + of_groups(rng, rows), 0.5),
    ),
    Case(
        "y ~ x + f + s(z, k=8)",
        ("s",),
        lambda rng, rows: rng.normal(rows["eta"] + np.sin(rows["z"]), 0.5),
    ),
    Case(
        "y ~ x + f + gp(z, lengths=[0.7, 6])",
        ("gp",),
        lambda rng, rows: rng.normal(rows["eta"] + np.sin(rows["z"]), 0.5),
    ),
]


def correlated(term, covers, by_lag, visits=12, **truth):
    """The case of residuals that have these correlations at the lags 0, 1, ... of `visit`."""

    def simulate(rng, rows):
        place, steps = np.arange(ROWS), np.arange(visits)
        cov = by_lag(np.abs(steps[:, None] - steps))
        residuals = rng.multivariate_normal(np.zeros(visits), cov, ROWS // visits).T.ravel()
        unit, visit = place % (ROWS // visits), place // (ROWS // visits)
        return {"y": rows["eta"] + 0.5 * residuals, "unit": unit, "visit": visit}

    truth |= {"x": SLOPE, "sigma": 0.5}
    return Case(f"y ~ x + f + {term}", covers, simulate, truth=truth, predicts_from_rows=True)


def _correlated_counts(rng, rows):
    found = correlated("", (), lambda lag: 0.6**lag).simulate(rng, rows)
    return found | {"y": rng.poisson(np.exp(2 + found["y"]))}


TERM_CASES += [
    Case(
        "y ~ x + f + ar(visit, unit)",
        ("latent residuals",),
        _correlated_counts,
        {"family": "poisson"},
        {"x": SLOPE, "sderr": 0.5, "ar[1]": 0.6},
        predicts_from_rows=True,
    ),
    correlated("ar(visit, unit)", ("ar", "arma"), lambda lag: 0.6**lag, **{"ar[1]": 0.6}),
    correlated(
        "ma(visit, unit)", ("ma",), lambda lag: (lag == 0) + 0.2 * (lag == 1), **{"ma[1]": 0.21}
    ),
    correlated("cosy(visit, unit)", ("cosy",), lambda lag: 0.5 ** (lag > 0), cosy=0.5),
    correlated("unstr(visit, unit)", ("unstr",), lambda lag: 0.6**lag, 3, **{"cortime(0,1)": 0.6}),
]

LABELS = list("stuvwxyz")
# Each label of g is a neighbour of the next, and "w" and "x" have a gap between them.
NEIGHBOURS = pd.DataFrame({"from": list("stuvxy"), "to": list("tuvwyz")})
KINSHIP = pd.DataFrame(0.5 ** np.abs(np.subtract.outer(range(8), range(8))), LABELS, LABELS)


def _with_matrix(term, name, matrix):
    def flags(folder):
        matrix.to_csv(folder / "matrix.csv", index=matrix is KINSHIP)
        return ["--matrix", f"M={folder / 'matrix.csv'}"]

    def simulate(rng, rows):
        return rng.normal(rows["eta"] + of_groups(rng, rows), 0.5)

    return Case(f"y ~ x + f + {term}", (name,), simulate, {"matrices": {"M": matrix}}, flags=flags)


def _wavy(term, *covers):
    def simulate(rng, rows):
        return {"y": rng.normal(rows["eta"] + np.sin(rows["z"]), 0.5), "week": rows["z"].round()}

    return Case(f"y ~ x + f + {term}", covers, simulate)


def _of_members(rng, rows):
    other = np.array(LABELS)[np.arange(ROWS) // 3 % 8]
    effects = dict(zip(LABELS, np.linspace(-1.5, 1.5, 8), strict=True))
    shared = (rows["g"].map(effects) + pd.Series(other).map(effects)) / 2
    return {"y": rng.normal(rows["eta"] + shared, 0.5), "h": other}


TERM_CASES += [
    _wavy("s(z, n)", "thin plate"),
    _wavy('te(z, n, bs=c("cc", "cr"), k=c(4, 3), period=6.3)', "te"),
    _wavy("t2(z, n, k=c(5, 3))", "t2"),
    _wavy("s(z, k=6) + n + ti(z, n, k=3)", "ti"),
    _wavy("rw(week)", "rw"),
    _with_matrix("(1 | gr(g, cov=M))", "gr", KINSHIP),
    _with_matrix('car(M, gr=g, type="bym2")', "car", NEIGHBOURS),
    Case("y ~ x + f + (1 | mm(g, h))", ("mm",), _of_members),
]


def _with_steps(rng, rows):
    return rng.normal(rows["eta"] + np.array([0, 0.2, 1.2])[rows["time"]], 0.5)


def _shrunk(name, prior):
    def simulate(rng, rows):
        idle = {f"w{k}": rng.normal(size=ROWS) for k in range(6)}
        return idle | {"y": rng.normal(rows["eta"], 0.5)}

    return Case(
        "y ~ x + f + w0 + w1 + w2 + w3 + w4 + w5",
        (name,),
        simulate,
        {"priors": {"coefficients": prior}},
        {"x": SLOPE, "sigma": 0.5, "w0": 0},
        flags=lambda folder: ["--prior", f"coefficients={prior}"],
    )


TERM_CASES += [
    Case("y ~ x + f + mo(time)", ("mo",), _with_steps, truth={"x": SLOPE, "mo(time)": 0.6}),
    _shrunk("horseshoe", "Horseshoe(expected=2)"),
    _shrunk("R2D2", "R2D2()"),
]


def _two_outcomes(rng, rows):
    shared, own, errors = of_groups(rng, rows), of_groups(rng, rows, 0.4), rng.normal(size=ROWS)
    first = rows["z"] / 3 + shared + errors
    second = rows["eta"] + shared + own + rng.normal(0.3 * errors, 0.4)
    return {"v": first.mask(np.arange(ROWS) % 7 == 3), "y": second}


def _with_gaps(rng, rows):
    true = rng.normal(0.5 * rows["x"], 1)
    counts = rng.poisson(np.exp(rows["eta"] + 0.4 * true))
    return {"v": np.where(np.arange(ROWS) % 5 == 3, np.nan, true), "y": counts}


def _with_errors(rng, rows):
    true, errors = rng.normal(0.5 * rows["x"], 1), rng.uniform(0.2, 0.6, ROWS)
    return {"v": rng.normal(true, errors), "se": errors, "y": rng.normal(rows["eta"] + true, 0.7)}


JOINT_CASES = [
    Case(
        "y ~ top * x / (half + z); top ~ f + (1 | g); half ~ 1",
        ("nl",),
        lambda rng, rows: rng.normal((4 + of_groups(rng, rows)) * rows["x"] / (2 + rows["z"]), 0.3),
        {"nl": True},
        {"top_Intercept": 4, "half_Intercept": 2, "sigma": 0.3},
        flags=lambda folder: ["--nl"],
    ),
    Case(
        "v ~ z + (1 | p | g); y ~ x + f + (1 | p | g)",
        ("rescor",),
        _two_outcomes,
        truth={"y_x": SLOPE, "rescor(v,y)": 0.6},
        var="y",
    ),
    Case(
        "y ~ x + f + mi(v); v | mi() ~ x",
        ("mi",),
        _with_gaps,
        {"family": ["poisson", "gaussian"]},
        {"x": SLOPE, "mi(v)": 0.4, "v_x": 0.5},
        flags=lambda folder: ["--family", "poisson", "--family", "gaussian"],
        predicts_from_rows=True,  # the estimates of its gaps are saved only with the rows
        exactly_known={"v": 0.3},
    ),
    Case(
        "y ~ x + f + me(v, se)",
        ("me",),
        _with_errors,
        truth={"x": SLOPE, "me(v, se)": 1, "sigma": 0.7},
        predicts_from_rows=True,
        exactly_known={"se": 1e-9},
    ),
]

CASES = {
    case.covers[0]: case for case in (*FAMILY_CASES, *OUTCOME_CASES, *TERM_CASES, *JOINT_CASES)
}
