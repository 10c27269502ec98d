"""Time streaming regression against River, and check a long stream against the batch answer.

python -m venv .venv-river && .venv-river/bin/pip install river==0.27.0 scipy
PYTHONPATH=src .venv-river/bin/python benchmarks/streaming.py
"""

import resource
import sys
import time

import numpy as np
from river.linear_model import BayesianLinearRegression

from posteriori.conjugate import BetaBinomial, KnownNoiseRegression

FEATURES, ROWS, REPEATS = 10, 5_000, 9
LONG_BLOCKS, BLOCK_ROWS = 1_000, 10_000
FADING = 0.99


def simulate(rng, rows):
    x = rng.normal(size=(rows, FEATURES))
    return x, x @ np.linspace(-1, 1, FEATURES) + rng.normal(size=rows)


def prior():
    return KnownNoiseRegression(np.zeros(FEATURES), 1, noise_sd=1)


def ours(rows, task):
    belief = prior()
    for x, y in rows:
        if "mean" in task:
            x @ belief.mean
        elif task == "distribution":
            belief.predictive(x)
        if "forget" in task:
            belief = belief.forget(FADING)
        belief = belief.update(x, y)
    return belief.mean


def river(rows, task):
    model = BayesianLinearRegression(smoothing=FADING if "forget" in task else None)
    for x, y in rows:
        if "mean" in task:
            model.predict_one(x)
        elif task == "distribution":
            model.predict_dist_one(x)
        model.learn_one(x, y)
    return np.array([model.predict_one({j: 1.0}) for j in range(FEATURES)])


def seconds(function, *args):
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def compare():
    x, y = simulate(np.random.default_rng(0), ROWS)
    # Each library gets its rows ready made, in its own format.
    arrays = list(zip(x, y.tolist(), strict=True))
    dicts = [(dict(enumerate(row.tolist())), outcome) for row, outcome in arrays]
    np.testing.assert_allclose(ours(arrays, ""), river(dicts, ""), atol=1e-9)
    print(f"{'µs a row':<36}{'ours':>8}{'River':>8}{'ratio':>8}")
    for task, title in [
        ("", "update"),
        ("forget", "forget, then update"),
        ("mean", "predict the mean, then update"),
        ("distribution", "predict a distribution, then update"),
        ("mean, forget", "predict the mean, forget, update"),
    ]:
        pairs = [(seconds(ours, arrays, task), seconds(river, dicts, task)) for _ in range(REPEATS)]
        own, peer = np.min(pairs, axis=0) / ROWS * 1e6
        print(f"{title:<36}{own:8.2f}{peer:8.2f}{peer / own:8.1f}")


def peak_megabytes():
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def long_stream():
    rng, belief = np.random.default_rng(1), prior()
    precision, pull = np.eye(FEATURES, dtype=np.longdouble), np.zeros(FEATURES, np.longdouble)
    for block in range(LONG_BLOCKS):
        x, y = simulate(rng, BLOCK_ROWS)
        for row, outcome in zip(x, y.tolist(), strict=True):
            belief = belief.update(row, outcome)
        precision, pull = precision + x.T @ x, pull + x.T @ y
        if block == 9:
            early = peak_megabytes()
    growth = peak_megabytes() - early
    cov = np.linalg.inv(precision.astype(float))
    mean_error = np.abs(belief.mean - cov @ pull.astype(float)).max()
    sd_error = np.abs(belief.sd / np.sqrt(np.diag(cov)) - 1).max()
    print(
        f"\nAfter {belief.count:,.0f} single updates, against the batch answer: means within "
        f"{mean_error:.1e}, sds within {sd_error:.1e} (relative). Peak memory grew by "
        f"{growth:.1f} MB after the first {10 * BLOCK_ROWS:,}."
    )


def bandits():
    def toss(belief, count):
        for _ in range(count):
            belief = belief.update(1)

    rng, arms = np.random.default_rng(2), BetaBinomial(np.ones(1_000_000), 1)
    pulls, wins = rng.integers(0, 1_000_000, 100_000), rng.integers(0, 2, 100_000)
    single = min(seconds(toss, BetaBinomial(1, 1), ROWS) for _ in range(REPEATS)) / ROWS
    update = min(seconds(lambda: arms.update(wins, at=pulls)) for _ in range(REPEATS))
    print(f"\nBetaBinomial: {single * 1e6:.1f} µs for one toss; {update * 1e3:.0f} ms for", end=" ")
    print(f"{len(pulls):,} pulls of a million arms.")


if __name__ == "__main__":
    compare()
    bandits()
    long_stream()
