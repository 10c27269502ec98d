"""Hard targets: each as a model of a vector `x`, as a Stan program, and as exact draws of `x`.

`po` is passed in, so that the peers' environment can read this file without posteriori.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit


class Hard(NamedTuple):
    model: Callable
    stan: str | None  # None if the peers do not run it
    exact: Callable | None  # (rng, count) -> rows of x; None if the posterior is improper


TARGETS: dict[str, Hard] = {}


def target(parameters, density, exact, generated=""):
    stan = f"parameters {{ {parameters} }} model {{ {density} }}"
    if generated:
        stan += f" generated quantities {{ {generated} }}"

    def register(model):
        TARGETS[model.__name__.replace("_", " ")] = Hard(model, stan, exact)
        return model

    return register


def by_rejection(prior, log_likelihood):
    """Exact draws, for a likelihood that is at most 1."""

    def exact(rng, count):
        kept = []
        while sum(map(len, kept)) < count:
            x = prior(rng, 500_000)
            kept.append(x[log_likelihood(x) > -rng.standard_exponential(len(x))])
        return np.vstack(kept)[:count]

    return exact


def normals(size, sd=1.0):
    return lambda rng, count: sd * rng.standard_normal((count, size))


def stan_vector(values):
    return f"[{', '.join(repr(float(each)) for each in values)}]'"


def funnel_draws(rng, count):
    x = rng.standard_normal((count, 10))
    return np.column_stack([3 * x[:, 0], np.exp(1.5 * x[:, :1]) * x[:, 1:]])


FUNNEL = ("vector[10] x;", "x[1] ~ normal(0, 3); x[2:] ~ normal(0, exp(x[1] / 2));", funnel_draws)


@target(*FUNNEL)
def funnel(po, m):
    m._v = po.Normal(0, 3)
    m._z = po.Normal(0, np.exp(m._v / 2)).per(9)
    m.x = np.concatenate([m._v.reshape(1), m._z])


@target(*FUNNEL)
def funnel_as_a_bare_density(po, m):
    m.x = po.Flat().per(10)
    m.factor(-(m.x[0] ** 2) / 18 - 4.5 * m.x[0] - 0.5 * np.sum(m.x[1:] ** 2) * np.exp(-m.x[0]))


def bananas(pairs):
    def exact(rng, count):
        a = rng.standard_normal((count, pairs))
        return np.hstack([a, 2 * a**2 + 0.5 * rng.standard_normal(a.shape)])

    density = f"x[:{pairs}] ~ std_normal(); x[{pairs + 1}:] ~ normal(2 * x[:{pairs}]^2, 0.5);"
    return f"vector[{2 * pairs}] x;", density, exact


def bend(po, m, pairs):
    m.x = po.Flat().per(2 * pairs)
    a, b = m.x[:pairs], m.x[pairs:]
    m.factor(-0.5 * a**2 - 2 * (b - 2 * a**2) ** 2)


@target(*bananas(1))
def banana(po, m):
    bend(po, m, 1)


@target(*bananas(3))
def three_bananas(po, m):
    bend(po, m, 3)


@target("vector[5] x;", "x ~ cauchy(0, 1);", lambda rng, n: rng.standard_cauchy((n, 5)))
def five_Cauchy_tails(po, m):
    m.x = po.Flat().per(5)
    m.factor(-np.log1p(m.x**2))


@target(
    "vector[6] x;",
    "target += -4 * log1p(dot_self(x) / 2);",
    lambda rng, n: rng.standard_normal((n, 6)) / np.sqrt(rng.chisquare(2, (n, 1)) / 2),
)
def Student_t_with_2_degrees(po, m):
    m.x = po.Flat().per(6)
    m.factor(-4 * np.log1p(np.sum(m.x**2) / 2))


def ridge_draws(rng, count):
    x = 100 * rng.standard_normal((count, 6))
    total = 5 + 0.01 * rng.standard_normal((count, 1))
    return x + (total - x.sum(1, keepdims=True)) / (6 + 1e-8)


@target("vector[6] x;", "x ~ normal(0, 100); target += -5000 * (sum(x) - 5)^2;", ridge_draws)
def straight_ridge(po, m):
    m.x = po.Normal(0, 100).per(6)
    m.factor(-5000 * (np.sum(m.x) - 5) ** 2)


@target(
    "vector[4] x;",
    "x ~ normal(0, 2); target += -50 * (x[1] * x[2] - 2)^2;",
    by_rejection(normals(4, 2), lambda x: -50 * (x[:, 0] * x[:, 1] - 2) ** 2),
)
def two_curved_ridges(po, m):
    m.x = po.Normal(0, 2).per(4)
    m.factor(-50 * (m.x[0] * m.x[1] - 2) ** 2)


@target(
    "vector[4] x;",
    "x ~ normal(0, 2); target += -50 * (sqrt(dot_self(x)) - 3)^2;",
    by_rejection(normals(4, 2), lambda x: -50 * (np.linalg.norm(x, axis=1) - 3) ** 2),
)
def thin_shell(po, m):
    m.x = po.Normal(0, 2).per(4)
    m.factor(-50 * (np.sqrt(np.sum(m.x**2)) - 3) ** 2)


# Predictors times the sign of the outcome; the second column separates the classes.
SIGNED = np.random.default_rng(0).normal(size=(8, 4)).round(2)
SIGNED[:, 0], SIGNED[:, 1] = np.resize([1, -1], 8), np.abs(SIGNED[:, 1]) + 0.5


def separated(size, prior):
    rows = ", ".join(stan_vector(row[:size])[:-1] for row in SIGNED)
    return f"vector[{size}] x;", f"{prior} target += log_inv_logit([{rows}] * x);"


def all_successes(po, m):
    m.observe(np.ones(len(SIGNED)), po.Bernoulli(expit(SIGNED[:, : len(m.x)] @ m.x)))


def log_successes(x):
    return log_expit(x @ SIGNED[:, : x.shape[1]].T).sum(1)


@target(
    *separated(2, "x ~ cauchy(0, 2.5);"),
    by_rejection(lambda rng, n: 2.5 * rng.standard_cauchy((n, 2)), log_successes),
)
def separation_with_Cauchy_priors(po, m):
    m.x = po.Cauchy(0, 2.5).per(2)
    all_successes(po, m)


@target(*separated(4, "x ~ normal(0, 100);"), by_rejection(normals(4, 100), log_successes))
def separation_with_wide_priors(po, m):
    m.x = po.Normal(0, 100).per(4)
    all_successes(po, m)


@target(
    "vector[5] x;",
    "x ~ std_normal(); if (sum(x) < 1) target += negative_infinity();",
    by_rejection(normals(5), lambda x: np.where(x.sum(1) < 1, -np.inf, 0)),
)
def undeclared_hard_bound(po, m):
    m.x = po.Normal(0, 1).per(5)
    m.factor(np.where(np.sum(m.x) < 1, -np.inf, 0.0))


@target(
    "vector<lower=0>[1] x;",
    "target += -log(x[1]); [2.0, 7.0, 4.5]' ~ uniform(0, x[1]);",
    lambda rng, n: 7 * (1 + rng.pareto(3, (n, 1))),
)
def bound_set_by_the_data(po, m):
    m.x = po.LogFlat().per(1)
    m.observe(np.array([2.0, 7.0, 4.5]), po.Uniform(0, m.x[0]))


SCALES = 10.0 ** np.arange(-6, 7, 2)


@target(
    "vector[7] x;",
    f"x ~ logistic(10 * {stan_vector(SCALES)}, {stan_vector(SCALES)});",
    lambda rng, n: rng.logistic(10 * SCALES, SCALES, (n, 7)),
)
def scales_over_12_decades(po, m):
    m.x = po.Flat().per(7)
    m.factor(po.Logistic(10 * SCALES, SCALES).log_density(m.x))


@target(
    "simplex[5] p;",
    "p ~ dirichlet(rep_vector(0.1, 5)); target += -3 * p[1];",
    by_rejection(
        lambda rng, n: np.log(rng.dirichlet(np.full(5, 0.1), n) + 1e-300),
        lambda x: -3 * np.exp(x[:, 0]),
    ),
    "vector[5] x = log(p);",
)
def sparse_shares(po, m):
    m._p = po.Dirichlet(np.full(5, 0.1))
    m.x = np.log(m._p)
    m.factor(-3 * m._p[0])


SIGNALS = np.array([0.3, -1.0, 2.0, 4.0])


def horseshoe_prior(rng, count):
    scales = np.abs(rng.standard_cauchy((count, 1)) * rng.standard_cauchy((count, 4)))
    return scales * rng.standard_normal((count, 4))


@target(
    "real<lower=0> tau; vector<lower=0>[4] own; vector[4] x;",
    f"tau ~ cauchy(0, 1); own ~ cauchy(0, 1); x ~ normal(0, tau * own); {stan_vector(SIGNALS)} "
    "~ normal(x, 2);",
    by_rejection(horseshoe_prior, lambda x: -np.square(x - SIGNALS).sum(1) / 8),
)
def horseshoe(po, m):
    m._tau = po.HalfCauchy(1)
    m._own = po.HalfCauchy(1).per(4)
    m.x = po.Normal(0, m._tau * m._own)
    m.observe(SIGNALS, po.Normal(m.x, 2))


def two_modes(size, narrow=1.0):
    """Weights 0.3 and 0.7, 20 sds apart along the diagonal; the first has the sd `narrow`."""
    shift = float(10 / np.sqrt(size))

    def model(po, m):
        m.x = po.Normal(0, 10).per(size)
        first = np.log(0.3) + np.sum(po.Normal(-shift, narrow).log_density(m.x))
        second = np.log(0.7) + np.sum(po.Normal(shift, 1).log_density(m.x))
        m.factor(np.logaddexp(first, second) - np.sum(po.Normal(0, 10).log_density(m.x)))

    def exact(rng, count):
        z = rng.standard_normal((count, size))
        return np.where(rng.random((count, 1)) < 0.3, narrow * z - shift, z + shift)

    modes = f"normal_lpdf(x | {-shift}, {narrow}), normal_lpdf(x | {shift}, 1)"
    stan = f"parameters {{ vector[{size}] x; }} model {{ target += log_mix(0.3, {modes}); }}"
    return Hard(model, stan, exact)


TARGETS |= {f"two modes in {size}-D": two_modes(size) for size in (1, 2, 10)}
TARGETS["two modes of unlike widths"] = two_modes(5, narrow=0.3)


@target(*separated(4, ""), None)
def improper_separation(po, m):
    m.x = po.Flat().per(4)
    all_successes(po, m)


@target("vector[4] x;", "x[3:] ~ logistic(0, 1); target += -0.5 * (x[1] + x[2])^2;", None)
def improper_ridge(po, m):
    m.x = po.Flat().per(4)
    m.factor(np.sum(po.Logistic(0, 1).log_density(m.x[2:])) - 0.5 * (m.x[0] + m.x[1]) ** 2)
