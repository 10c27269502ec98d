"""Make the example tables in this folder. Both are simulated; no real plant or pump is in them."""

import csv
from pathlib import Path

import numpy as np


def plants(rng):
    """240 plants on 12 benches. Each unit of water adds 1.8 cm; benches differ with sd 3 cm."""
    bench = np.repeat(np.arange(12), 20)
    soil = rng.choice(3, len(bench))
    water = rng.uniform(1, 9, len(bench)).round(1)
    expected = 20 + 1.8 * water + np.array([0, 4, -3])[soil] + rng.normal(0, 3, 12)[bench]
    return {
        "bench": [f"B{each + 1:02}" for each in bench],
        "soil": np.array(["clay", "loam", "sand"])[soil],
        "water": water,
        "height": rng.normal(expected, 2.5).round(1),
        "flowered": np.where(rng.logistic(-2 + 0.45 * water) > 0, "yes", "no"),
        "aphids": rng.poisson(np.exp(1.6 - 0.12 * water)),
    }


def pumps(rng):
    """150 pumps, watched for at most 60 months. Lifetimes are Weibull with shape 1.7."""
    sealed = rng.random(150) < 0.5
    load = rng.uniform(0.4, 1.0, 150).round(2)
    life = np.exp(4.6 + 0.4 * sealed - 1.3 * load) * rng.weibull(1.7, 150)
    return {
        "bearing": np.where(sealed, "sealed", "open"),
        "load": load,
        "months": np.clip(life, 0.1, 60).round(1),
        "running": (life > 60).astype(int),
    }


def main(folder=Path(__file__).parent):
    for seed, make in enumerate((plants, pumps), 1):
        columns = make(np.random.default_rng(seed))
        with (folder / f"{make.__name__}.csv").open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))


if __name__ == "__main__":
    main()
