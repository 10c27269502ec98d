"""Hard targets: how often a fit is right, refused, or wrong without saying so.

    .venv/bin/python -m benchmarks.methods.hard [--seeds 20] [--peer-seeds 3] [NAME ...]

A run is wrong if a 5%, 25%, 50%, 75% or 95% quantile is off by more than 5 MCSE and 0.1 sd (the
smaller of the sd and the interquartile range over 1.349), or if the posterior is improper. A peer
passes with R-hat below 1.01, 400 effective draws and no divergence, as its own warnings ask.
"""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

import posteriori as po
from posteriori.diagnostics import diagnose, mcse_quantile

from .ordinary import ORDINARY
from .targets import TARGETS, Hard

ROOT = Path(__file__).parents[2]
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
PEERS = ("stanli", "nutpie")


def is_wrong(draws: np.ndarray, exact: np.ndarray | None) -> bool:
    if exact is None:
        return True
    truth = np.quantile(exact, LEVELS, axis=0)
    sd = np.minimum(exact.std(0), (truth[3] - truth[1]) / 1.349)
    # The exact draws have an error too, which is large for a median between two equal modes.
    levels, found = np.array(LEVELS), np.quantile(draws, LEVELS, axis=(0, 1))
    doubt = 3 * np.sqrt(levels * (1 - levels) / len(exact))
    low, high = (np.quantile(exact, levels + side * doubt, axis=0) for side in (-1, 1))
    gap = np.maximum(low - found, found - high)
    error = np.array([mcse_quantile(draws, level) for level in LEVELS])
    return bool(((gap > 5 * error) & (gap > 0.1 * sd)).any())


def fit(hard: Hard, seed: int, method: str = "auto") -> po.Posterior:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", po.UnreliableWarning)
        try:
            return po.fit(lambda m: hard.model(po, m), seed=seed, method=method)
        except po.UnreliableError as error:
            return error.posterior


def peer_runs(peer: str, name: str, seeds: int) -> list[tuple[bool, np.ndarray]]:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/draws.npz"
        command = [ROOT / ".venv-peers/bin/python", "-m", "benchmarks.methods.hard_peers"]
        subprocess.run([*command, peer, name, str(seeds), path], cwd=ROOT, check=True)
        runs = dict(np.load(path))
    checks = map(diagnose, runs["draws"])
    return [(False, np.zeros(0))] * (seeds - len(runs["draws"])) + [
        (x.rhat.max() < 1.01 and min(x.ess_bulk.min(), x.ess_tail.min()) > 400 and not n, draws)
        for x, n, draws in zip(checks, runs["divergences"], runs["draws"], strict=True)
    ]


def tally(runs: list[tuple[bool, np.ndarray]], exact: np.ndarray | None) -> str:
    passed = [is_wrong(draws, exact) for ok, draws in runs if ok]
    return f"{len(passed) - sum(passed)} / {len(runs) - len(passed)} / {sum(passed)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*TARGETS, *ORDINARY])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--peer-seeds", type=int, default=3)
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    peers = PEERS if options.peer_seeds else ()
    print("Runs that were right / flagged / wrong and not flagged\n")
    print("| target | method | posteriori |", *(f"{peer} |" for peer in peers))
    for name in options.names:
        hard = (TARGETS | ORDINARY)[name]
        exact = hard.exact and hard.exact(np.random.default_rng(0), 200_000)
        posts = [fit(hard, seed, options.method) for seed in range(options.seeds)]
        cells = [name, ", ".join(sorted({post.method for post in posts}))]
        cells.append(tally([(post.ok, post["x"].draws) for post in posts], exact))
        cells += [
            tally(peer_runs(peer, name, options.peer_seeds), exact) for peer in peers if hard.stan
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
