"""Time the convergence checks and Pareto smoothing against arviz-stats.

Run: python benchmarks/diagnostics.py
"""

import timeit
from dataclasses import astuple
from functools import partial

import numpy as np
from arviz_stats.base import array_stats as arviz

from posteriori.diagnostics import diagnose, pareto_smooth

CHAINS, DRAWS = 4, 1000
CASES = [(1, 0.0), (4, 0.0), (4, 0.5), (400, 0.5), (400, 0.95), (4000, 0.0)]
# The peer loops over parameters, so a part of them shows its time for each.
PEER_PARAMETERS = 100


def autoregressive(parameters, phi):
    draws = np.random.default_rng(0).normal(size=(CHAINS, DRAWS, parameters))
    for t in range(1, DRAWS):
        draws[:, t] = phi * draws[:, t - 1] + np.sqrt(1 - phi**2) * draws[:, t]
    return draws


def arviz_diagnose(draws):
    return (
        arviz.rhat(draws),
        arviz.ess(draws, method="bulk"),
        arviz.ess(draws, method="tail", prob=(0.05, 0.95)),
        arviz.mcse(draws, method="mean"),
    )


def milliseconds_each(call, parameters):
    repeat = max(3, 100 // parameters)
    return 1e3 * min(timeit.repeat(call, number=1, repeat=repeat)) / parameters


def report(case, ours, theirs):
    print(f"{case:<42}{ours:>10.3f}{theirs:>13.3f}{theirs / ours:>8.1f}")


def main():
    print(f"{'ms per parameter, best run':<42}{'ours':>10}{'arviz-stats':>13}{'ratio':>8}")
    for parameters, phi in CASES:
        draws = autoregressive(parameters, phi)
        part = np.moveaxis(draws[..., :PEER_PARAMETERS], 2, 0).copy()  # the peer's own layout
        ours = milliseconds_each(partial(diagnose, draws), parameters)
        theirs = milliseconds_each(partial(arviz_diagnose, part), len(part))
        found = astuple(diagnose(draws[..., :PEER_PARAMETERS]))
        np.testing.assert_allclose(found, arviz_diagnose(part), rtol=1e-8)
        report(f"diagnose, {parameters} with autocorrelation {phi}", ours, theirs)

    logs = autoregressive(400, 0.0).reshape(CHAINS * DRAWS, -1)
    negated = -logs.T.copy()
    np.testing.assert_allclose(pareto_smooth(logs)[1], arviz.psislw(negated)[1], atol=1e-9)
    ours = milliseconds_each(partial(pareto_smooth, logs), 400)
    report("pareto_smooth, 400", ours, milliseconds_each(partial(arviz.psislw, negated), 400))


if __name__ == "__main__":
    main()
