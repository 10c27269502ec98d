"""python -m benchmarks.odes {posteriori,stanli} [--cases NAME ...] [--draws N]

Effective draws per CPU second for models with differential equations, on simulated data. The time
includes compiling the model. Run each library in an environment that has it, and ArviZ. Both solve
to a relative tolerance of 1e-6, and the mean and sd of the first rate should agree.
"""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import arviz
import numpy as np
from scipy.integrate import solve_ivp

NOISE = 0.15  # sd of the logarithm of a measurement
PRIOR_SD = 0.5  # of the logarithm of a rate


class Case(NamedTuple):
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


CASES = {
    "predator_prey": Case(
        predator_prey,
        [0.55, 0.028, 0.024, 0.8],
        [33, 6],
        np.arange(1.0, 21),
        "[(k[1] - k[2] * y[2]) * y[1], (k[3] * y[1] - k[4]) * y[2]]'",
        "ode_rk45_tol(slopes, start, 0, times, 1e-6, 1e-6, 100000, rates)",
    ),
    "epidemic": Case(
        epidemic,
        [1.7, 0.5],
        [999, 1],
        np.arange(1.0, 15),
        "[-k[1] * y[1] * y[2] / 1000, k[1] * y[1] * y[2] / 1000 - k[2] * y[2]]'",
        "ode_rk45_tol(slopes, start, 0, times, 1e-6, 1e-6, 100000, rates)",
    ),
    "robertson": Case(
        robertson,
        [0.04, 1e4, 3e7],
        [1, 0, 0],
        np.geomspace(0.01, 1e4, 13),
        """[k[2] * y[2] * y[3] - k[1] * y[1],
        k[1] * y[1] - k[2] * y[2] * y[3] - k[3] * y[2] * y[2], k[3] * y[2] * y[2]]'""",
        "ode_bdf_tol(slopes, start, 0, times, 1e-6, 1e-12, 100000, rates)",
    ),
}


def simulated(case):
    """Measurements of every state, shaped (time, state)."""
    solved = solve_ivp(
        lambda t, y: case.slopes(y, case.rates),
        (0, case.times[-1]),
        case.start,
        "LSODA",
        case.times,
        rtol=1e-9,
        atol=1e-15,
    )
    return np.random.default_rng(0).lognormal(np.log(solved.y.T), NOISE)


def with_posteriori(case, measured, draws):
    """The draws of the rates, shaped (chain, draw, rate)."""
    import posteriori as po

    def model(m, times, measured):
        m.rates = po.LogNormal(np.log(case.rates), PRIOR_SD)
        m.sigma = po.LogNormal(-1, 1)
        states = po.ode(lambda t, y: case.slopes(y, m.rates), case.start, times)
        m.observe(measured, po.LogNormal(np.log(states), m.sigma))

    data = {"times": case.times, "measured": measured}
    return po.fit(model, data, draws=draws, seed=1)["rates"].draws


def with_stanli(case, measured, draws):
    """The same from 4 chains, which begin near the priors' medians and warm up as long."""
    import stanli

    code = f"""functions {{ vector slopes(real t, vector y, vector k) {{
        return {case.stan_slopes}; }} }}
    data {{ int N; int D; int K; array[N] real times; array[N] vector[D] measured;
        vector[D] start; vector[K] medians; }}
    parameters {{ vector<multiplier=0.1>[K] z; real<lower=0> sigma; }}
    transformed parameters {{ vector[K] rates = medians .* exp(z); }}
    model {{ array[N] vector[D] states = {case.stan_solver};
        z ~ normal(0, {PRIOR_SD}); sigma ~ lognormal(-1, 1);
        for (n in 1:N) measured[n] ~ lognormal(log(states[n]), sigma); }}"""
    data = {"N": len(measured), "D": len(case.start), "K": len(case.rates), "measured": measured}
    data |= {
        "times": case.times,
        "start": np.array(case.start, float),
        "medians": np.array(case.rates),
    }
    model = stanli.Model(stan_code=code, data=data, fast_math=True)
    fit = model.sample(seed=1, metric="dense_e", refresh=0, warmup=draws, samples=draws)
    return np.reshape(fit["rates"], (4, -1, len(case.rates)))


LIBRARIES = {"posteriori": with_posteriori, "stanli": with_stanli}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--draws", type=int, default=1000, help="in each of 4 chains")
    options = parser.parse_args()
    fit = LIBRARIES[options.library]
    first = CASES["epidemic"]._replace(start=[990, 10], times=np.arange(1.0, 4))
    fit(first, simulated(first), 500)  # so that no case pays for the imports
    print("| case | CPU s | least ESS per s | first rate |\n|---|---|---|---|")
    for name in options.cases:
        measured = simulated(CASES[name])
        start = time.process_time()
        draws = fit(CASES[name], measured, options.draws)
        seconds = time.process_time() - start
        ess = min(float(arviz.ess(rate)) for rate in np.moveaxis(draws, -1, 0))
        rate = f"{draws[..., 0].mean():.4f} ± {draws[..., 0].std():.4f}"
        print(f"| {name} | {seconds:.2f} | {ess / seconds:,.0f} | {rate} |", flush=True)


if __name__ == "__main__":
    main()
