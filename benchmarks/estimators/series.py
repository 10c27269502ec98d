"""One long simulated series. Run as a script, it times celerite2 on it and prints JSON."""

import json

import numpy as np

from benchmarks.neural.timing import best_of, timed

LENGTH, SD, NOISE_SD = 50.0, 1.0, 0.3


def simulate(rows=1_000_000):
    """Times, values, and a tenth as many sorted times to predict at."""
    rng = np.random.default_rng(0)
    t = np.cumsum(rng.exponential(1.0, rows))
    y = np.sin(t / 37) + np.sin(t / 11.3) / 2 + rng.normal(0, NOISE_SD, rows)
    return t, y, np.sort(rng.uniform(0, t[-1], rows // 10))


def time_celerite():
    from celerite2 import GaussianProcess, terms
    from scipy.optimize import minimize

    t, y, new = simulate()
    process = GaussianProcess(terms.Matern32Term(sigma=SD, rho=LENGTH))

    def log_evidence(length, sd, noise_sd):
        # Its term tends to a Matérn as eps falls; the default of 0.01 is far off at this length.
        process.kernel = terms.Matern32Term(sigma=sd, rho=length, eps=1e-5)
        process.compute(t, diag=noise_sd**2, check_sorted=False)
        return process.log_likelihood(y)

    def fixed():
        return log_evidence(LENGTH, SD, NOISE_SD), process.predict(y, t=new)

    def learnt():
        start = np.log([LENGTH, SD, NOISE_SD])
        found = minimize(lambda x: -log_evidence(*np.exp(x)) / len(t), start, method="L-BFGS-B")
        return log_evidence(*np.exp(found.x)), process.predict(y, t=new)

    runs = {"given": best_of(fixed), "learnt": timed(learnt)}
    return {
        k: (seconds, value, mean[::1000].tolist()) for k, (seconds, (value, mean)) in runs.items()
    }


if __name__ == "__main__":
    print(json.dumps(time_celerite()))
