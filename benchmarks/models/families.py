"""Each family and limit of an outcome, on simulated tables with three predictors.

Stan's quantile intervals are those of the plain asymmetric Laplace, so only the means should agree.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .case import Case, Stan

SLOPES = {"a": 0.5, "b": -0.3, "c": 0.2}
TRIALS, LOWER_BOUND = 15, -0.5
MOST_PIECES = 40
GROUPS, FRAILTY_SD = 20, 0.5
DETECTION_LIMIT = 1.0


class Outcome(NamedTuple):
    """Our left side and options; and Stan's further data, further parameters and likelihood."""

    left: str
    options: dict[str, object]
    data: str
    parameters: str
    model: str
    further_terms: str = ""


_SCALED = "real alpha; real<lower=0> s;"
_PRIORS = "alpha ~ normal(0, 3); s ~ lognormal(1, 2);"
_COX = Outcome(
    "Surv(y, event)",
    {"family": "cox"},
    "vector[N] y; vector[N] event; int K; matrix[N, K] exposure; array[N] int piece;",
    "vector[K] log_rate;",
    """log_rate ~ normal(0, 30);
    target += dot_product(event, eta + log_rate[piece]);
    target += -dot_product(exp(eta), exposure * exp(log_rate));""",
)
OUTCOMES = {
    "cox": _COX,
    "cox_entry": _COX._replace(left="Surv(start, y, event)"),
    "cox_frailty": _COX._replace(
        data=f"{_COX.data} array[N] int g;",
        parameters=f"{_COX.parameters} real<lower=0> s; vector[{GROUPS}] z;",
        model=f"s ~ normal(0, 2.5); z ~ std_normal(); eta += s * z[g]; {_COX.model}",
        further_terms=" + (1 | g)",
    ),
    "quantile": Outcome(
        "y",
        {"quantile": 0.8},
        "vector[N] y;",
        _SCALED,
        f"""{_PRIORS} vector[N] r = y - alpha - eta;
        target += -N * log(s) - (0.5 * sum(abs(r)) + 0.3 * sum(r)) / s;""",
    ),
    "beta_binomial": Outcome(
        f"cbind(y, {TRIALS} - y)",
        {"family": "beta_binomial"},
        "array[N] int y;",
        _SCALED,
        f"""{_PRIORS} vector[N] mu = inv_logit(alpha + eta);
        y ~ beta_binomial({TRIALS}, mu * s, (1 - mu) * s);""",
    ),
    "skew_normal": Outcome(
        "y",
        {"family": "skew_normal"},
        "vector[N] y;",
        f"{_SCALED} real skew;",
        f"""{_PRIORS} skew ~ normal(0, 4);
        real shift = sqrt(2 / pi()) * skew / sqrt(1 + skew^2);
        real omega = s / sqrt(1 - shift^2);
        y ~ skew_normal(alpha + eta - omega * shift, omega, skew);""",
    ),
    "zero_one_inflated_beta": Outcome(
        "y",
        {"family": "zero_one_inflated_beta"},
        "vector[N] y; int M; array[M] int between; int ones;",
        f"{_SCALED} real<lower=0, upper=1> zoi; real<lower=0, upper=1> coi;",
        f"""{_PRIORS} (N - M) ~ binomial(N, zoi); ones ~ binomial(N - M, coi);
        vector[M] mu = inv_logit(alpha + eta[between]);
        y[between] ~ beta(mu * s, (1 - mu) * s);""",
    ),
    "ordinal_probit": Outcome(
        "y",
        {"family": "ordinal", "link": "probit"},
        "array[N] int y;",
        "ordered[3] cutpoints;",
        "cutpoints ~ normal(0, 5); y ~ ordered_probit(eta, cutpoints);",
    ),
    "ordinal_cloglog": Outcome(
        "y",
        {"family": "ordinal", "link": "cloglog"},
        "array[N] int y;",
        "ordered[3] cutpoints;",
        """cutpoints ~ normal(0, 5);
        vector[4] below = append_row(-40, cutpoints), above = append_row(cutpoints, 40);
        target += sum(log(exp(-exp(below[y] - eta)) - exp(-exp(above[y] - eta))));""",
    ),
    "censored_t": Outcome(
        "y | cens(beyond)",
        {"family": "student_t"},
        "vector[N] y; int M; array[M] int exact; array[N - M] int censored;",
        f"{_SCALED} real<lower=0> df;",
        f"""{_PRIORS} df ~ lognormal(2, 1); y[exact] ~ student_t(df, alpha + eta[exact], s);
        target += student_t_lccdf(y[censored] | df, alpha + eta[censored], s);""",
    ),
    "intervals": Outcome(
        "Surv(y, end, type='interval2')",
        {"family": "weibull"},
        "vector[N] y; vector[N] end;",
        _SCALED,
        f"""{_PRIORS} vector[N] mu = alpha + eta;
        target += sum(log_diff_exp(-exp(s * (log(y) - mu)), -exp(s * (log(end) - mu))));""",
    ),
    "truncated": Outcome(
        f"y | trunc(lb={LOWER_BOUND})",
        {},
        "vector[N] y;",
        _SCALED,
        f"""{_PRIORS} y ~ normal(alpha + eta, s);
        target += -normal_lccdf(rep_vector({LOWER_BOUND}, N) | alpha + eta, s);""",
    ),
}


def simulated(rows):
    """The predictors, and the columns of each case's outcome."""
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, len(SLOPES)))
    eta = x @ list(SLOPES.values())
    lifetimes, limits = np.exp(eta) * rng.weibull(1.5, rows), rng.exponential(3, rows)
    shares = rng.beta(10 * expit(eta), 10 * expit(-eta))
    visits = np.floor(2 * lifetimes) / 2 + 0.001
    tries = rng.normal(eta, 1, (999, rows))
    outcomes = {
        "cox": followed(lifetimes, limits),
        "quantile": {"y": rng.normal(eta)},
        "beta_binomial": {"y": rng.binomial(TRIALS, shares)},
        "skew_normal": {"y": eta + rng.gumbel(size=rows)},
        "zero_one_inflated_beta": {
            "y": np.where(rng.random(rows) < 0.2, rng.integers(0, 2, rows), shares)
        },
        "ordinal_probit": {"y": 1 + np.searchsorted([-1, 0, 1], rng.normal(eta))},
        "intervals": {"y": visits, "end": visits + 0.5},
        "truncated": {"y": tries[(tries > LOWER_BOUND).argmax(0), np.arange(rows)]},
    }
    group, heavy_tailed = np.arange(rows) % GROUPS, eta + rng.standard_t(4, rows)
    frail = lifetimes * rng.lognormal(0, FRAILTY_SD, GROUPS)[group]
    start = rng.uniform(0, 0.5, rows)  # after which the Weibull hazard goes on
    after_entry = followed((start**1.5 + lifetimes**1.5) ** (1 / 1.5), start + limits)
    return x, outcomes | {
        "cox_entry": after_entry | {"start": start},
        "cox_frailty": followed(frail, limits) | {"g": 1 + group},
        "ordinal_cloglog": {"y": 1 + np.searchsorted([-1, 0, 1], eta - rng.gumbel(size=rows))},
        "censored_t": {
            "y": np.minimum(heavy_tailed, DETECTION_LIMIT),
            "beyond": 1.0 * (heavy_tailed > DETECTION_LIMIT),
        },
    }


def followed(lifetimes, limits):
    return {"y": np.minimum(lifetimes, limits), "event": 1.0 * (lifetimes <= limits)}


def in_stan(name, x, outcome):
    case, y, data = OUTCOMES[name], outcome["y"], outcome | {"N": len(x), "X": x}
    if name.startswith("cox"):
        events = y[outcome["event"] == 1]
        count = min(MOST_PIECES, int(1.5 * len(events) ** 0.5))
        edges = np.hstack([0, np.quantile(events, np.arange(1, count) / count), y.max()])
        until_entry, until_exit = (
            np.clip(time[:, None] - edges[:-1], 0, np.diff(edges))
            for time in (outcome.get("start", 0 * y), y)
        )
        exposure = until_exit - until_entry
        data |= {"K": count, "exposure": exposure, "piece": 1 + edges[1:-1].searchsorted(y)}
    if name == "zero_one_inflated_beta":
        between = 1 + np.flatnonzero((y > 0) & (y < 1))
        data |= {"M": len(between), "between": between, "ones": int(np.sum(y == 1))}
    if name == "censored_t":
        exact, censored = (1 + np.flatnonzero(outcome["beyond"] == flag) for flag in (0, 1))
        data |= {"M": len(exact), "exact": exact, "censored": censored}
    code = f"""data {{ int N; matrix[N, 3] X; {case.data} }}
    parameters {{ vector[3] slopes; {case.parameters} }}
    model {{ vector[N] eta = X * slopes; slopes ~ normal(0, 2.5); {case.model} }}"""
    return Stan(code, data, ["slopes"], "dense_e")


def regression(name, rows):
    x, outcomes = simulated(rows)
    table = outcomes[name] | dict(zip(SLOPES, x.T, strict=True))
    case = OUTCOMES[name]
    formula, options = f"{case.left} ~ a + b + c{case.further_terms}", case.options
    return Case(formula, table, options, list(SLOPES), lambda _: in_stan(name, x, outcomes[name]))


CASES = {
    f"{name}_{size}": partial(regression, name, rows)
    for name in OUTCOMES
    for size, rows in {"small": 200, "large": 3000}.items()
}
