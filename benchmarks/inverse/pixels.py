"""10,000 simulated pixels of 5 materials, beside a loop over stanli timed on a sample of them.

Both sides are scored by effective draws per second of processor time, taking each pixel's least
bulk or tail ESS. Our time includes the checks. stanli's leaves out the checks and the parsing of
its program, and it is given the spectra reduced to 5 rows and the best of several settings.
"""

import time
from itertools import product

import numpy as np
import stanli

from examples.unmixing import spectra
from posteriori import inverse
from posteriori.diagnostics import diagnose

PIXELS, SAMPLE, NOISE_SD = 10_000, 30, 0.02
DATA = "data { matrix[5, 5] R; vector[5] c; }"
PROGRAMS = {
    "simplex": DATA + "parameters { simplex[5] x; } model { c ~ normal(R * x, 1); }",
    "stick-breaking": DATA
    + """
    parameters { vector<lower=0, upper=1>[4] z; }
    transformed parameters {
      vector[5] x;
      x[5] = 1;
      for (k in 1:4) { x[k] = x[5] * z[k]; x[5] -= x[k]; }
    }
    model { z ~ beta(1, [4, 3, 2, 1]'); c ~ normal(R * x, 1); }""",
}


def least_ess(draws):
    found = diagnose(draws)
    return np.minimum(found.ess_bulk, found.ess_tail).min(-1)


def stanli_loop(A, y, form, **settings):
    program = stanli.stan_to_mir(PROGRAMS[form])
    start, draws = time.process_time(), []
    basis, triangle = np.linalg.qr(A / NOISE_SD)
    for seed, pixel in enumerate(y, 1):
        data = {"R": triangle, "c": pixel @ basis / NOISE_SD}
        model = stanli.Model(mir=program, data=data, fast_math=True)
        draws.append(model.sample(seed=seed, chains=1, refresh=0, **settings).draws("x"))
    return (time.process_time() - start) / len(y), np.stack(draws, axis=2)


def compare(label, concentration):
    rng, A = np.random.default_rng(1), spectra().to_numpy()
    truth = rng.dirichlet(np.full(5, concentration), PIXELS)
    y = truth @ A.T + rng.normal(0, NOISE_SD, (PIXELS, len(A)))
    inverse.solve(A, y[0], inverse.SumToOne(1), noise_sd=NOISE_SD)  # loads the compiled code

    start = time.process_time()
    x = inverse.solve(A, y, inverse.SumToOne(1), noise_sd=NOISE_SD, seed=1, threads=1)["x"]
    seconds = time.process_time() - start
    ours = x.draws[:, :, :SAMPLE]
    ess = least_ess(x.draws[:, :, :1000]).mean()
    print(f"{label}\n  posteriori: {seconds:.2f} s, ESS {ess:.0f} a pixel")

    ratios = []
    for form, metric, warmup in product(PROGRAMS, ("diag_e", "dense_e"), (200, 400, 1000)):
        each, draws = stanli_loop(A, y[:SAMPLE], form, metric=metric, warmup=warmup, samples=2000)
        their_ess = least_ess(draws).mean()
        ratios.append(each * PIXELS * ess / their_ess / seconds)
        errors = np.hypot(diagnose(draws).mcse_mean, diagnose(ours).mcse_mean)
        gaps = (draws.mean((0, 1)) - ours.mean((0, 1))) / errors
        print(
            f"  stanli, {form}, {metric}, warm-up {warmup}: "
            f"{each * PIXELS:.0f} s, ESS {their_ess:.0f}; "
            f"{ratios[-1]:.1f} times slower at equal ESS; means differ by "
            f"{np.sqrt(np.mean(gaps**2)):.2f} Monte Carlo errors (root mean square)"
        )
    print(f"  against the best of these: {min(ratios):.1f} times faster")


if __name__ == "__main__":
    compare("Evenly mixed pixels", 1.0)
    compare("Nearly pure pixels", 0.2)
