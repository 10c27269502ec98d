"""Differential equations, on simulated data. Both solve to a relative tolerance of 1e-6."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

import posteriori as po

from .case import Case, Stan

NOISE = 0.15  # sd of the logarithm of a measurement
PRIOR_SD = 0.5  # of the logarithm of a rate


class System(NamedTuple):
    """A system with its true rates, which are also the priors' medians; and Stan's version."""

    slopes: Callable[..., list]
    rates: list[float]
    start: list[float]
    times: np.ndarray
    stan_slopes: str
    stan_solver: str


def predator_prey(y, k):
    return [(k[0] - k[1] * y[1]) * y[0], (k[2] * y[0] - k[3]) * y[1]]


def epidemic(y, k):
    infections = k[0] * y[0] * y[1] / 1000
    return [-infections, infections - k[1] * y[1]]


def robertson(y, k):
    forth, back, onward = k[0] * y[0], k[1] * y[1] * y[2], k[2] * y[1] * y[1]
    return [back - forth, forth - back - onward, onward]


SYSTEMS = {
    "predator_prey": System(
        predator_prey,
        [0.55, 0.028, 0.024, 0.8],
        [33, 6],
        np.arange(1.0, 21),
        "[(k[1] - k[2] * y[2]) * y[1], (k[3] * y[1] - k[4]) * y[2]]'",
        "ode_rk45_tol(slopes, start, 0, times, 1e-6, 1e-6, 100000, rates)",
    ),
    "epidemic_small": System(
        epidemic,
        [1.7, 0.5],
        [999, 1],
        np.arange(1.0, 15),
        "[-k[1] * y[1] * y[2] / 1000, k[1] * y[1] * y[2] / 1000 - k[2] * y[2]]'",
        "ode_rk45_tol(slopes, start, 0, times, 1e-6, 1e-6, 100000, rates)",
    ),
    "robertson": System(
        robertson,
        [0.04, 1e4, 3e7],
        [1, 0, 0],
        np.geomspace(0.01, 1e4, 13),
        """[k[2] * y[2] * y[3] - k[1] * y[1],
        k[1] * y[1] - k[2] * y[2] * y[3] - k[3] * y[2] * y[2], k[3] * y[2] * y[2]]'""",
        "ode_bdf_tol(slopes, start, 0, times, 1e-6, 1e-12, 100000, rates)",
    ),
}
SYSTEMS["epidemic_large"] = SYSTEMS["epidemic_small"]._replace(times=np.linspace(0.05, 14, 280))


def simulated(system):
    """Measurements of every state, shaped (time, state)."""
    solved = solve_ivp(
        lambda t, y: system.slopes(y, system.rates),
        (0, system.times[-1]),
        system.start,
        "LSODA",
        system.times,
        rtol=1e-9,
        atol=1e-15,
    )
    return np.random.default_rng(0).lognormal(np.log(solved.y.T), NOISE)


def in_stan(system, measured):
    """Its chains begin near the priors' medians."""
    code = f"""functions {{ vector slopes(real t, vector y, vector k) {{
        return {system.stan_slopes}; }} }}
    data {{ int N; int D; int K; array[N] real times; array[N] vector[D] measured;
        vector[D] start; vector[K] medians; }}
    parameters {{ vector<multiplier=0.1>[K] z; real<lower=0> sigma; }}
    transformed parameters {{ vector[K] rates = medians .* exp(z); }}
    model {{ array[N] vector[D] states = {system.stan_solver};
        z ~ normal(0, {PRIOR_SD}); sigma ~ lognormal(-1, 1);
        for (n in 1:N) measured[n] ~ lognormal(log(states[n]), sigma); }}"""
    data = {
        "N": len(measured),
        "D": len(system.start),
        "K": len(system.rates),
        "measured": measured,
    }
    data |= {
        "times": system.times,
        "start": np.array(system.start, float),
        "medians": np.array(system.rates),
    }
    return Stan(code, data, ["rates"], "dense_e")


def measured_system(name):
    system = SYSTEMS[name]

    def model(m, times, measured):
        m.rates = po.LogNormal(np.log(system.rates), PRIOR_SD)
        m.sigma = po.LogNormal(-1, 1)
        states = po.ode(lambda t, y: system.slopes(y, m.rates), system.start, times)
        m.observe(measured, po.LogNormal(np.log(states), m.sigma))

    data = {"times": system.times, "measured": simulated(system)}
    return Case(model, data, {}, ["rates"], lambda _: in_stan(system, data["measured"]))


CASES = {name: partial(measured_system, name) for name in SYSTEMS}
