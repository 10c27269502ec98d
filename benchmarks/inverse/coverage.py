"""How often 90% intervals hold a truth that was drawn from the prior, for each method.

A truth's rank among the draws is uniform if the posterior is right, so the cover is 90% whatever
the problem. Ties, as at the zeros of a sparse x, are broken at random.
"""

from functools import partial

import numpy as np
from scipy import sparse

import posteriori as po
from posteriori import inverse

NOISE, SD = po.LogNormal(-2, 0.5), po.LogNormal(0, 0.5)


def blur(rows, size, width=1.5):
    return np.exp(-(((np.linspace(0, size - 1, rows)[:, None] - np.arange(size)) / width) ** 2))


def simulate(prior, size, count, rng):
    """Truths from the prior, written without its code. A free level is set far from any bound."""
    normal = rng.standard_normal((count, size))
    if isinstance(prior, inverse.SumToOne):
        return {"x": rng.dirichlet(np.full(size, prior.concentration or 1.0), count)}
    learned = isinstance(prior.sd, po.LogNormal)
    sd = prior.sd.draw(rng, (count,)) if learned else np.full(count, prior.sd)
    x = sd[:, None] * (np.abs(normal) if prior.nonnegative else normal)
    if isinstance(prior, inverse.Smooth):
        x = sd[:, None] * normal
        for _ in range(prior.used_order):
            x = x.cumsum(1)
        x += 1000
    if isinstance(prior, inverse.Sparse):
        x *= rng.random(x.shape) < (prior.share or rng.beta(1, 4, (count, 1)))
    return {"x": x, "prior_sd": sd} if learned else {"x": x}


def cover(prior, A, noise_sd, count, rng, A_sd=0.0, draws=250):
    """For each unknown, the share of its elements that are covered in each of `count` problems."""
    truths = simulate(prior, A.shape[1], count, rng)
    noise = noise_sd
    if isinstance(noise_sd, po.LogNormal):
        truths["noise_sd"] = noise_sd.draw(rng, (count,))
        noise = truths["noise_sd"][:, None]
    if A_sd:
        truths["A"] = rng.normal(A, A_sd)
    y = rng.normal(truths["x"] @ truths.get("A", A).T, noise)
    found = inverse.solve(A, y, prior, noise_sd=noise_sd, A_sd=A_sd, seed=rng, draws=draws)
    shares = {}
    for name, truth in truths.items():
        if found[name].exact is None:
            values = found[name].draws
            ties = 1 + (values == truth).sum((0, 1))
            rank = (values < truth).sum((0, 1)) + rng.random(truth.shape) * ties
            level = rank / (values.shape[0] * values.shape[1] + 1)
        else:
            level = found[name].cdf(truth)
        shares[name] = (np.abs(level - 0.5) < 0.45).reshape(len(level), -1).mean(1)
    return shares


def cover_with_uncertain_map(prior, A, noise_sd, count, rng):
    """Problems that share one A are not independent, so each trial is a call of its own."""
    trials = [cover(prior, A, noise_sd, 3, rng, A_sd=0.1, draws=1000) for _ in range(count)]
    return {name: np.array([each[name].mean() for each in trials]) for name in trials[0]}


def long_blur(size):
    return sparse.diags_array([0.25, 0.5, 0.25], offsets=[-1, 0, 1], shape=(size, size))


def case(prior, A, noise_sd, count, trial=cover):
    return partial(trial, prior, A, noise_sd), count


CASES = {
    "Gaussian": case(inverse.Gaussian(2.0), blur(8, 12), 0.1, 4000),
    "Smooth, order 2": case(inverse.Smooth(0.3, order=2), blur(20, 30), 0.1, 4000),
    "Smooth, learned scales": case(inverse.Smooth(SD), blur(20, 15), NOISE, 600),
    "Smooth, 3,000 unknowns, learned scales": case(inverse.Smooth(SD), long_blur(3000), NOISE, 150),
    "Smooth from 0 up": case(inverse.Smooth(SD, nonnegative=True), blur(15, 10), NOISE, 2000),
    "NonNegative": case(inverse.NonNegative(SD), blur(12, 10), NOISE, 2000),
    "Sparse": case(inverse.Sparse(SD), blur(20, 20), NOISE, 1000),
    "Sparse from 0 up": case(inverse.Sparse(1.0, 0.15, True), blur(12, 20), 0.1, 1000),
    "SumToOne": case(inverse.SumToOne(), blur(12, 5, 3), NOISE, 4000),
    "SumToOne, concentration 0.5": case(inverse.SumToOne(0.5), blur(12, 4), 0.1, 300),
    "NonNegative, uncertain A": case(
        inverse.NonNegative(1.0), blur(6, 3), 0.2, 100, cover_with_uncertain_map
    ),
}


def mean_and_error(shares):
    """The error of a single scalar's cover is binomial; that of an array's is measured."""
    scalar = np.isin(shares, (0, 1)).all()
    return shares.mean(), (0.3 if scalar else shares.std(ddof=1)) / len(shares) ** 0.5


if __name__ == "__main__":
    for label, (trial, count) in CASES.items():
        found = trial(count, np.random.default_rng(1))
        figures = (
            "{} {:.1%} ± {:.1%}".format(name, *mean_and_error(found[name])) for name in found
        )
        print(f"{label}, {count} trials: {', '.join(figures)}", flush=True)
