"""Each method against temperature scaling with validation rows, and the plain network without.

python -m benchmarks.neural.held_out [tuning | untouched] [METHOD ...]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import stats

from benchmarks.neural.tasks import TRAININGS, TUNING, UNTOUCHED, split, trained
from posteriori import calibration, neural
from posteriori.errors import UnreliableError, UnreliableWarning

# The samplers run for less than their defaults, to keep the whole to a few minutes.
METHODS = {
    "laplace": neural.laplace,
    "laplace-all": partial(neural.laplace, layers="all"),
    "swag": partial(neural.swag, epochs=10, draws=20),
    "sgld": partial(neural.sgld, draws=10, epochs_per_draw=4),
    "ensemble": neural.ensemble,
}
MEMBERS = 3


def row_losses(predictive, y):
    if y.is_floating_point():
        return -stats.norm(*predictive).logpdf(y)[:, 0]
    return -np.log(np.asarray(predictive, float)[np.arange(len(y)), y].clip(1e-38))


@torch.no_grad()
def baseline_losses(net, fitting, test, scaled):
    """The plain network, with its noise or temperature from `fitting`."""
    (x, y), outputs = fitting, net(test[0]).double()
    if y.is_floating_point():
        return row_losses((outputs, (net(x) - y).square().mean().sqrt()), test[1])
    temperature = calibration.fit_temperature(net(x), y) if scaled else 1
    return row_losses(calibration.softmax(outputs, temperature), test[1])


def compare(nets, likelihood, rows, methods):
    training, validation, test = rows
    loader = list(zip(*(part.split(100) for part in training), strict=True))
    for validated in (True, False):
        baseline = baseline_losses(nets[0], validation if validated else training, test, validated)
        for method in methods:
            found = {"likelihood": likelihood, "validated": validated, "method": method}
            net, held_out = nets if method == "ensemble" else nets[0], [validation]
            try:
                post = METHODS[method](
                    net, loader, likelihood, validation=held_out if validated else None, seed=0
                )
            except UnreliableError:
                yield found | {"refused": True}
                continue
            predictive = post.predict(test[0])
            excess = row_losses(predictive, test[1]) - baseline
            found |= {"refused": False, "excess": excess.mean(), "error": stats.sem(excess)}
            if likelihood == "regression":
                inside = (test[1] - predictive.mean).abs() < 1.96 * predictive.sd
                found["coverage"] = float(inside.float().mean())
            yield found


def report(results):
    results["worse"] = results.excess > 2 * results.error
    figures = {
        "networks": ("refused", "size"),
        "refused": ("refused", "sum"),
        "median excess": ("excess", "median"),
        "largest excess": ("excess", "max"),
        "worse by 2 se": ("worse", "sum"),
    }
    if "coverage" in results:
        figures |= {f"{name} coverage": ("coverage", name) for name in ("min", "median", "max")}
    groups = results.groupby(["validated", "likelihood", "method"], sort=False)
    print(groups.agg(**figures).sort_index(level=[0, 1], sort_remaining=False).round(3).to_string())
    print(results[results.worse | results.refused].round(3).to_string())


if __name__ == "__main__":
    tasks = TUNING if sys.argv[1:2] == ["tuning"] else UNTOUCHED
    methods = sys.argv[2:] or list(METHODS)
    warnings.simplefilter("ignore", UnreliableWarning)
    torch.set_num_threads(1)
    results = []
    for task in tasks:
        rows = split(task)
        for regime, settings in TRAININGS.items():
            torch.manual_seed(0)
            count = MEMBERS if "ensemble" in methods else 1
            nets = [trained(*rows[0], *settings) for _ in range(count)]
            for found in compare(nets, task.likelihood, rows, methods):
                results.append({"task": task.name, "training": regime} | found)
    report(pd.DataFrame(results))
