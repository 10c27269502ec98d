"""Awkward but ordinary designs. Each simulates one table for a family, from fixed true values."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.arrays import FloatArray

from .outcomes import CUTPOINT_GAP, OUTCOMES, TRIALS

ROWS = 80
DOSES = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000], 12)
GROUPS, GROUP_SD = 4, 0.7
CENSORED_ROWS, CENSORED_SHARE = 150, 0.9
# The reference's priors are this many of the true values' units wide.
WEAK = 100
FIRST_MEAN = "the first mean"
_ORDINAL = ("ordinal", "ordinal_probit", "ordinal_cloglog")
_OF_EVENTS = (
    "bernoulli", "binomial", "beta_binomial", "zero_inflated_binomial", *_ORDINAL, "categorical",
    "beta", "zero_inflated_beta", "zero_one_inflated_beta",
)  # fmt: skip


@dataclass(frozen=True)
class Case:
    """One table, with the true intercept and slope, and the units of the predictor and of x.

    A whole formula as `text` has only the `other_truth`, and the reference then the `other_weak`
    priors. With the true `first_mean` of the outcome, that is judged in place of the intercept.
    """

    family: str
    rows: dict[str, FloatArray]
    intercept: float = 0.0
    slope: float = 0.0
    right_side: str = "x"
    options: dict[str, object] = field(default_factory=dict)
    unit: float = 1.0
    unit_of_x: float = 1.0
    slope_name: str = "x"
    first_mean: float | None = None
    text: str | None = None
    other_truth: dict[str, float] = field(default_factory=dict)
    other_weak: dict[str, po.Distribution] = field(default_factory=dict)

    @property
    def formula(self) -> str:
        left = "C(y)" if self.family == "categorical" else "y"
        left = "cbind(y, n - y)" if OUTCOMES[self.family].of_trials else left
        return self.text or f"{left} ~ {self.right_side}"

    @property
    def truth(self) -> dict[str, float]:
        """By the parameters' names. Of cutpoints, the first counts."""
        if self.text is not None:
            return self.other_truth
        prefix = "1_" if self.family == "categorical" else ""
        found = {prefix + self.slope_name: self.slope, **OUTCOMES[self.family].further}
        if self.family in _ORDINAL:
            found["cutpoints"] = -self.intercept
        elif self.first_mean is not None:
            found[FIRST_MEAN] = self.first_mean
        elif self.family != "cox":
            found[f"{prefix}Intercept"] = self.intercept
        if "sigma" in found:
            found["sigma"] *= self.unit
        if "g" in self.rows:
            found[f"sd({prefix}1|g)"] = GROUP_SD
        return found | self.other_truth

    @property
    def weak_priors(self) -> dict[str, po.Distribution]:
        """Very wide priors for all but a probability of zeros, whose default is flat."""
        if self.text is not None:
            return self.other_weak
        location = po.Normal(0, WEAK * self.unit)
        priors = {
            "coefficients": po.Normal(0, WEAK * self.unit / self.unit_of_x),
            "sd": po.HalfNormal(WEAK),
        }
        further = {
            "cutpoints": location,
            "Intercept": location,
            "alpha": po.Normal(0, 20),
            "sigma": po.HalfNormal(WEAK * self.unit),
            "df": po.LogNormal(2, 3),
            "shape": po.LogNormal(0, 5),
            "precision": po.LogNormal(0, 5),
        }
        if self.family == "categorical":
            priors["Intercept"] = location
        return priors | {name: further[name] for name in further.keys() & self.truth.keys()}


def simulated(
    family: str,
    rng: np.random.Generator,
    x: FloatArray,
    intercept: float,
    slope: float,
    added: FloatArray | float = 0.0,
) -> Case:
    y = OUTCOMES[family].draw(intercept + slope * x + added, rng)
    return Case(family, {"x": x, "y": y, "n": np.full(len(x), TRIALS)}, intercept, slope)


def usual_intercept(family: str) -> float:
    return -0.5 if family in _OF_EVENTS else 1.5


def skewed(family: str, rng: np.random.Generator) -> Case:
    """Doses over four decades. Where the outcome can saturate, it does so by the dose 10."""
    if slope := OUTCOMES[family].saturates:
        return simulated(family, rng, DOSES, -2.0 * slope, slope)
    return simulated(family, rng, DOSES, usual_intercept(family), 0.002)


def in_units(unit: float, family: str, rng: np.random.Generator) -> Case:
    """x in this unit, and amounts in its inverse."""
    case = simulated(family, rng, rng.normal(size=ROWS), usual_intercept(family), 0.5)
    rows = case.rows | {"x": case.rows["x"] * unit}
    case = replace(case, rows=rows, slope=case.slope / unit, unit_of_x=unit)
    if OUTCOMES[family].units is None:
        return case
    case = replace(case, rows=rows | {"y": rows["y"] / unit})
    if OUTCOMES[family].units == "log":
        return replace(case, intercept=case.intercept - np.log(unit))
    return replace(case, intercept=case.intercept / unit, slope=case.slope / unit, unit=1 / unit)


def censored(side: int, family: str, rng: np.random.Generator) -> Case:
    """Nine rows in ten lie beyond one limit: above it if `side` is 1, and below if -1."""
    intercept = 0.0 if family == "beta" else 3.0
    slope = 0.1 if family == "poisson" else 0.5  # about half of the noise's sd

    def uncensored(count: int, generator: np.random.Generator) -> Case:
        return simulated(family, generator, np.resize([-1.0, 0, 1], count), intercept, slope)

    population = uncensored(5000, np.random.default_rng(0)).rows["y"]
    limit = np.quantile(population, 0.5 - side * (CENSORED_SHARE - 0.5), method="nearest")
    case = uncensored(CENSORED_ROWS, rng)
    is_beyond = side * (case.rows["y"] - limit) >= 0
    recorded = [case.rows["x"], np.where(is_beyond, limit, case.rows["y"]), side * is_beyond]
    # Equal rows are counted, since some families' tails are slow to compute.
    (x, y, flags), counts = np.unique(recorded, axis=1, return_counts=True)
    rows = {"x": x, "y": y, "c": flags, "w": counts * 1.0}
    return replace(case, rows=rows, options={"censored": "c", "weights": "w"})


def rare(family: str, rng: np.random.Generator) -> Case:
    """About 20 events in all, at a rate of a few in a million."""
    x = np.repeat([0.0, 1.0], ROWS // 2)
    if family not in _OF_EVENTS:
        exposure = np.full(ROWS, 1e5)
        case = simulated(family, rng, x, -13.0, 0.5, np.log(exposure))
        return replace(case, rows=case.rows | {"t": exposure}, right_side="x + offset(log(t))")
    x, trials = np.array([0.0, 1.0]), np.full(2, 3_000_000)
    events = rng.binomial(trials, 1 / (1 + np.exp(13 - 0.5 * x))) * 1.0
    if family == "binomial":
        return Case(family, {"x": x, "y": events, "n": trials}, -13.0, 0.5)
    # A table of counts. The other rows are all class 0, or for three classes half of them 2.
    counts = {0.0: trials - events, 1.0: events}
    if family == "categorical":
        counts[2.0] = rng.poisson(trials) * 1.0
    if family == "ordinal":
        counts[2.0] = rng.binomial(events.astype(int), np.exp(-CUTPOINT_GAP)) * 1.0
        counts[1.0] = events - counts[2.0]
    weights = np.concatenate(list(counts.values()))
    rows = {"x": np.tile(x, len(counts)), "y": np.repeat(list(counts), 2), "w": weights}
    return Case(family, rows, -13.0, 0.5, options={"weights": "w"})


def few_groups(family: str, rng: np.random.Generator) -> Case:
    """Four groups, whose effects are drawn anew for each table."""
    g = np.arange(ROWS) % GROUPS
    effects = rng.normal(0, GROUP_SD, GROUPS)[g]
    case = simulated(family, rng, rng.normal(size=ROWS), usual_intercept(family), 0.5, effects)
    return replace(case, rows=case.rows | {"g": g * 1.0}, right_side="x + (1 | g)")


class Design(NamedTuple):
    """How to simulate a table, and the families that the design makes sense for."""

    simulate: Callable[[str, np.random.Generator], Case]
    families: Collection[str] = tuple(OUTCOMES)


_CENSORABLE = (
    "gaussian", "student_t", "lognormal", "gamma", "weibull", "exponential", "beta", "poisson",
    "loglogistic",
)  # fmt: skip
_RARE = (
    "bernoulli", "binomial", "ordinal", "categorical", "poisson", "negative_binomial",
    "zero_inflated_poisson", "zero_inflated_negative_binomial", "geometric",
)  # fmt: skip

FAMILY_DESIGNS = {
    "skewed": Design(skewed),
    "right-censored": Design(partial(censored, 1), (*_CENSORABLE, "cox")),
    "left-censored": Design(partial(censored, -1), _CENSORABLE),
    "rare": Design(rare, _RARE),
    "tiny": Design(partial(in_units, 1e-12)),
    "huge": Design(partial(in_units, 1e12)),
    "groups": Design(few_groups),
}
