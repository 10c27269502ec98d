"""A design for each kind of term: `x` beside it, with effects drawn anew for each table."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.arrays import FloatArray

from .designs import GROUP_SD, ROWS, WEAK, Case, Design, simulated, usual_intercept
from .outcomes import SIGMA

SLOPE = 0.5
LABELS, VISITS = 20, 4
LABEL, VISIT = np.divmod(np.arange(ROWS), VISITS)
DISTANCES = np.abs(np.subtract.outer(range(LABELS), range(LABELS)))
CORRELATION, LENGTH, STEP_SD, MEASUREMENT_SD = 0.5, 0.25, 0.15, 0.5
MONOTONIC_SHARES = np.array([0.0, 0.7, 0.9, 1.0])


class Term(NamedTuple):
    """Its text, what it adds to each row's predictor, its columns and its true parameters."""

    text: str
    added: FloatArray
    columns: dict[str, FloatArray]
    truth: Mapping[str, float] = {}
    matrices: Mapping[str, FloatArray] = {}


def monotonic(rng: np.random.Generator) -> Term:
    added = (VISITS - 1) * 0.3 * MONOTONIC_SHARES[VISIT]
    return Term("mo(v)", added, {"v": VISIT}, {"mo(v)": 0.3})


def spline(rng: np.random.Generator) -> Term:
    u = rng.uniform(size=ROWS)
    return Term("s(u)", np.sin(5 * u), {"u": u})


def cycle(rng: np.random.Generator) -> Term:
    month = 1 + np.arange(ROWS) % 12
    return Term('s(month, bs="cc")', np.sin(np.pi * month / 6), {"month": month})


def surface(name: str, rng: np.random.Generator) -> Term:
    u, v = rng.uniform(size=(2, ROWS))
    return Term(f"{name}(u, v)", np.sin(3 * u) * np.cos(3 * v), {"u": u, "v": v})


def process(rng: np.random.Generator) -> Term:
    u = rng.uniform(size=ROWS)
    correlations = np.exp(-0.5 * (np.subtract.outer(u, u) / LENGTH) ** 2)
    values = GROUP_SD * rng.multivariate_normal(np.zeros(ROWS), correlations, method="eigh")
    return Term("gp(u)", values, {"u": u}, {"sd(gp(u))": GROUP_SD, "length(gp(u))": LENGTH})


def walk(rng: np.random.Generator) -> Term:
    return Term("rw(t)", np.cumsum(rng.normal(0, STEP_SD, ROWS)), {"t": np.arange(ROWS)})


def kinship(rng: np.random.Generator) -> Term:
    related = CORRELATION**DISTANCES
    effects = GROUP_SD * rng.multivariate_normal(np.zeros(LABELS), related)
    truth = {"sd(1|id)": GROUP_SD}
    return Term("(1 | gr(id, cov=A))", effects[LABEL], {"id": LABEL}, truth, {"A": related})


def areas(rng: np.random.Generator) -> Term:
    """Areas in a line, whose differences are independent."""
    effects = np.cumsum(rng.normal(0, 2 * STEP_SD, LABELS))[LABEL]
    text, truth = 'car(W, gr=id, type="icar")', {"sd(car(id))": 2 * STEP_SD}
    return Term(text, effects - effects.mean(), {"id": LABEL}, truth, {"W": 1.0 * (DISTANCES == 1)})


def members(rng: np.random.Generator) -> Term:
    effects, other = rng.normal(0, GROUP_SD, LABELS), rng.integers(LABELS, size=ROWS)
    added, truth = (effects[LABEL] + effects[other]) / 2, {"sd(1|mm(a, b))": GROUP_SD}
    return Term("(1 | mm(a, b))", added, {"a": LABEL, "b": other}, truth)


def beside_x(
    make: Callable[[np.random.Generator], Term], family: str, rng: np.random.Generator
) -> Case:
    """The level of a curve is not the intercept's, so the first row's mean is judged instead."""
    term, x, intercept = make(rng), rng.normal(size=ROWS), usual_intercept(family)
    case = simulated(family, rng, x, intercept, SLOPE, term.added)
    predictor = intercept + SLOPE * x[0] + term.added[0]
    return replace(
        case,
        rows=case.rows | term.columns,
        right_side=f"x + {term.text}",
        options={"matrices": term.matrices} if term.matrices else {},
        other_truth=dict(term.truth),
        first_mean=np.exp(predictor) if family == "poisson" else predictor,
    )


def correlated(name: str, family: str, rng: np.random.Generator) -> Case:
    """Residuals that correlate within subjects: all alike, or else less with each visit."""
    lags = DISTANCES[:VISITS, :VISITS]
    correlations = CORRELATION ** (lags > 0 if name == "cosy" else lags)
    residuals = SIGMA * rng.multivariate_normal(np.zeros(VISITS), correlations, LABELS).ravel()
    x, intercept = rng.normal(size=ROWS), usual_intercept(family)
    rows = {"x": x, "y": intercept + SLOPE * x + residuals, "t": VISIT, "id": LABEL}
    parameter = {"ar": "ar[1]", "cosy": "cosy", "unstr": "cortime(0,1)"}[name]
    return Case(
        family, rows, intercept, SLOPE, f"x + {name}(t, id)", other_truth={parameter: CORRELATION}
    )


def uncertain(name: str, family: str, rng: np.random.Generator) -> Case:
    """x with known errors, or missing more often where the outcome is high."""
    case = simulated(family, rng, rng.normal(size=ROWS), usual_intercept(family), SLOPE)
    x, y = case.rows["x"], case.rows["y"]
    if name == "me":
        columns = {"x": rng.normal(x, MEASUREMENT_SD), "se": np.full(ROWS, MEASUREMENT_SD)}
        term, further = "me(x, se)", ""
    else:
        columns = {"x": np.where((y > np.median(y)) & (rng.random(ROWS) < 0.6), np.nan, x)}
        term, further = "mi(x)", "; x | mi() ~ 1"
    return replace(
        case,
        rows=case.rows | columns,
        right_side=term + further,
        slope_name=term,
        other_truth={"x_sigma": 1.0},
    )


def curve(family: str, rng: np.random.Generator) -> Case:
    """Michaelis and Menten's, with doses over three decades."""
    x, truth = np.geomspace(0.1, 100, ROWS), {"top_Intercept": 10.0, "half_Intercept": 5.0}
    rows = {"x": x, "y": rng.normal(10 * x / (5 + x), SIGMA)}
    text = "y ~ top * x / (half + x); top + half ~ 1"
    weak = dict.fromkeys(truth, po.Normal(0, WEAK))
    return Case(family, rows, options={"nl": True}, text=text, other_truth=truth, other_weak=weak)


def two_outcomes(family: str, rng: np.random.Generator) -> Case:
    """The second is in units a million times as large."""
    x, noise = rng.normal(size=ROWS), rng.normal(0, SIGMA, (2, ROWS))
    other = CORRELATION * noise[0] + np.sqrt(1 - CORRELATION**2) * noise[1]
    rows = {"x": x, "y": SLOPE * x + noise[0], "w": (other - SLOPE * x) * 1e-6}
    truth = {
        "y_x": SLOPE,
        "w_x": -SLOPE * 1e-6,
        "w_sigma": SIGMA * 1e-6,
        "rescor(y,w)": CORRELATION,
    }
    weak = {"y_x": po.Normal(0, WEAK), "w_x": po.Normal(0, WEAK * 1e-6)}
    return Case(family, rows, text="mvbind(y, w) ~ x", other_truth=truth, other_weak=weak)


_GAUSSIAN, _ALSO_COUNTS = ("gaussian",), ("gaussian", "poisson")
_BESIDE_X = {
    "mo": monotonic,
    "s": spline,
    "cycle": cycle,
    "plate": partial(surface, "s"),
    "t2": partial(surface, "t2"),
    "gp": process,
    "rw": walk,
    "kinship": kinship,
    "car": areas,
    "mm": members,
}

TERM_DESIGNS = {
    **{name: Design(partial(beside_x, make), _ALSO_COUNTS) for name, make in _BESIDE_X.items()},
    **{name: Design(partial(correlated, name), _GAUSSIAN) for name in ("ar", "cosy", "unstr")},
    **{name: Design(partial(uncertain, name), _ALSO_COUNTS) for name in ("mi", "me")},
    "nl": Design(curve, _GAUSSIAN),
    "mvbind": Design(two_outcomes, _GAUSSIAN),
}
