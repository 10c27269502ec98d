"""Small simulated models with group effects, and their integrals by brute force."""

from itertools import product

import numpy as np
from scipy.special import logsumexp

import posteriori as po
from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.graph import as_node, evaluate_draws, symbol
from tests.reductions.hierarchies import build


def simulated(groups=6, rows=4, seed=0):
    """Rows in shuffled order, with `rows` in each group `g` and two of those in each group `h`."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(2 * groups), rows))
    x = rng.normal(size=len(g))
    eta = 0.3 + 0.5 * x + rng.normal(0, 0.6, 2 * groups)[g]
    k = rng.poisson(np.exp(eta))
    return {
        "g": g,
        "h": g // 2,
        "f": rng.integers(3, size=len(g)),
        "x": x,
        "w": rng.integers(0, 3, len(g)) * 1.0,
        "k": k,
        "n": k + 2,
        "yes": (rng.logistic(size=len(g)) < eta) * 1,
        "grade": np.digitize(eta + rng.logistic(size=len(g)), [-0.5, 1]),
        "time": np.exp(eta) * rng.weibull(1.5, len(g)),
        "event": rng.integers(2, size=len(g)),
        "share": rng.beta(3, 3, len(g)),
        "y": eta + rng.normal(size=len(g)),
    }


DATA = simulated()


def formula(text, data=DATA, **options):
    return formula_recipe(text, **options).build(read_table(data))


def non_centred(m, g, x, k):
    m.tau, m.b = po.HalfNormal(1), po.StudentT(4, 0, 1)
    m.z = po.Normal(0, 1).per(g)
    m.observe(k, po.Poisson(np.exp(m.tau * m.z[g] + m.b * x)))


def around_a_mean(m, g, yes):
    m.mu, m.tau = po.Normal(0, 1), po.HalfNormal(1)
    m.a = po.Normal(m.mu, m.tau).per(g)
    m.observe(yes, po.Bernoulli(po.expit(m.a)[g]))


def lognormal_frailties(m, g, time):
    m.tau, m.shape = po.HalfNormal(1), po.LogNormal(0, 1)
    m.frailty = po.LogNormal(0, m.tau).per(g)
    m.observe(time, po.Weibull(m.shape, scale=m.frailty[g]))


def curved(m, g, x, y):
    m.tau, m.top = po.HalfNormal(1), po.Normal(0, 1)
    m.middle = po.Normal(0, m.tau).per(g)
    m.observe(y, po.Normal(m.top * po.expit(x - m.middle[g]), 1))


# With one number for each group g
MODELS = {
    "bernoulli": lambda: formula("yes ~ x + (1 | g)", family="bernoulli"),
    "probit": lambda: formula("yes ~ x + (1 | g)", family="bernoulli", link="probit"),
    "binomial": lambda: formula("k | trials(n) ~ x + (1 | g)", family="binomial"),
    "weights": lambda: formula("k ~ x + (1 | g)", family="poisson", weights="w"),
    "slope alone": lambda: formula("k ~ x + (0 + x | g)", family="poisson"),
    "crossed": lambda: formula("k ~ x + (1 | g) + (1 | f)", family="poisson"),
    "zeros": lambda: formula("k ~ x + (1 | g)", family="zero_inflated_negative_binomial"),
    "hurdle": lambda: formula("k ~ x + (1 | g)", family="hurdle_poisson"),
    "gamma": lambda: formula("time ~ x + (1 | g)", family="gamma", link="log"),
    "student_t": lambda: formula("y ~ x + (1 | g)", family="student_t"),
    "ordinal": lambda: formula("grade ~ x + (1 | g)", family="ordinal"),
    "censored": lambda: formula("Surv(time, event) ~ x + (1 | g)", family="weibull"),
    "beta": lambda: formula("share ~ x + (1 | g)", family="beta"),
    "in a scale": lambda: formula("y ~ x; sigma ~ 1 + (1 | g)"),
    **{
        function.__name__: lambda function=function: build(function, DATA)
        for function in (non_centred, around_a_mean, lognormal_frailties, curved)
    },
}


def some_values(model, count, seed=0):
    """Draws of the unknowns near 0 in their unconstrained coordinates."""
    rng, values = np.random.default_rng(seed), {}
    for unknown in model.unknowns:
        support = unknown.prior.support
        free = symbol("free", support.free_shape(unknown.symbol.shape))
        draws = rng.normal(-0.2, 0.3, (count, *free.shape))
        (values[unknown.symbol],) = evaluate_draws([support.constrain(free)[0]], {free: draws})
    return values


def on_a_grid(model, values, effect, points=41):
    """Each group's effects on a lattice, and the log of its mass there, shaped (cell, group).

    `values` has one draw of each other unknown. The groups are those of `g`.
    """
    size = effect.symbol.size // len(effect.symbol)
    axis = np.linspace(-6, 6, points)
    cells = np.array(list(product(axis, repeat=size)))
    log_volume = size * np.log(axis[1] - axis[0])
    if type(effect.prior) is po.LogNormal:
        cells, log_volume = np.exp(cells), log_volume + cells
    shape = (len(cells), len(effect.symbol), size)
    lattice = np.broadcast_to(cells[:, None], shape).reshape(len(cells), *effect.symbol.shape)
    given = {own: np.repeat(draw, len(cells), 0) for own, draw in values.items()}
    (observed,) = model.observations
    terms = [
        observed.distribution.log_density(observed.values),
        effect.prior.log_density(effect.symbol),
    ]
    rows, prior = evaluate_draws(list(map(as_node, terms)), given | {effect.symbol: lattice})
    weights = 1 if observed.weights is None else observed.weights
    by_group = (rows * weights) @ np.eye(len(effect.symbol))[DATA["g"]]
    return cells, by_group + prior + log_volume


def integrated_by_brute_force(model, values, effect, points=41):
    return logsumexp(on_a_grid(model, values, effect, points)[1], axis=0).sum()
