"""Random mixtures of Gaussians as posteriors: how often a fit passes without one of the modes.

    .venv/bin/python -m benchmarks.methods.random_modes [--first 0] [--count 44]

Each has 2 to 4 modes in 1 to 10 dimensions, at random places within the prior's range, with unlike
widths and weights. It is fitted once as a sum of densities, whose terms can be read from the model,
and once written so that they cannot.
"""

import argparse
from collections import Counter
from functools import reduce
from typing import NamedTuple

import numpy as np

import posteriori as po

PRIOR = po.Normal(0, 10)


class Modes(NamedTuple):
    weights: np.ndarray
    centres: np.ndarray
    sds: np.ndarray

    def log_terms(self, x):
        return [
            np.log(weight) + np.sum(po.Normal(centre, sd).log_density(x), axis=-1)
            for weight, centre, sd in zip(*self, strict=True)
        ]


def random_modes(seed: int) -> Modes:
    rng = np.random.default_rng([16, seed])
    size, count = 1 + seed % 10, rng.integers(2, 5)
    weights = rng.uniform(1, 4, count)
    widths = np.exp(rng.uniform(np.log(0.2), np.log(1.5), (count, 1)))
    sds = widths * rng.uniform(0.7, 1.4, (count, size))
    return Modes(weights / weights.sum(), rng.uniform(-15, 15, (count, size)), sds)


def hidden_logaddexp(a, b):
    return np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b)))


def outcome(modes: Modes, add, seed: int) -> str:
    """A fit is wrong if a mode's share of the draws is off by half of its weight."""

    def model(m):
        m.x = PRIOR.per(modes.centres.shape[1])
        m.factor(reduce(add, modes.log_terms(m.x)) - np.sum(PRIOR.log_density(m.x)))

    try:
        draws = po.fit(model, seed=seed)["x"].draws
    except po.UnreliableError:
        return "flagged"
    terms = np.array(modes.log_terms(draws))
    shares = np.exp(terms - np.logaddexp.reduce(terms)).mean((1, 2))
    return "wrong" if (np.abs(shares / modes.weights - 1) > 0.5).any() else "right"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=44)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    print("Runs that were right / flagged / wrong and not flagged\n")
    for form, add in (("a sum", np.logaddexp), ("hidden", hidden_logaddexp)):
        outcomes = {seed: outcome(random_modes(seed), add, seed) for seed in seeds}
        counts = Counter(outcomes.values())
        wrong = [seed for seed in seeds if outcomes[seed] == "wrong"]
        tally = f"{counts['right']} / {counts['flagged']} / {counts['wrong']}"
        print(f"| {form} | {tally} | wrong: {wrong} |", flush=True)


if __name__ == "__main__":
    main()
