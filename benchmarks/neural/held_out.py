"""Each method against temperature scaling with validation rows, and the plain network without.

python -m benchmarks.neural.held_out [untouched | tuning | pretrained] [--reviews FILE] [--cases]
"""

import argparse
import warnings
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats

from benchmarks.neural import reviews
from benchmarks.neural.tasks import TRAININGS, TUNING, UNTOUCHED, divided, split, trained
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
            found |= {"refused": False, "baseline": baseline.mean()}
            found |= {"excess": excess.mean(), "error": stats.sem(excess)}
            if likelihood == "regression":
                inside = (test[1] - predictive.mean).abs() < 1.96 * predictive.sd
                found["coverage"] = float(inside.float().mean())
            yield found


def report(results, every_case):
    """`excess` is the test log loss less the baseline's, and `error` its paired standard error."""
    results["errors"] = results.excess / results.error
    results["worse"] = results.errors > 2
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
    shown = (results.errors > 1) | results.refused | every_case
    print(results[shown].drop(columns="worse").round(3).to_string())


def small_networks(tasks, members):
    """The task, the training, the networks, their likelihood and their rows."""
    for task in tasks:
        rows = split(task)
        for regime, settings in TRAININGS.items():
            torch.manual_seed(0)
            nets = [trained(*rows[0], *settings) for _ in range(members)]
            yield task.name, regime, nets, task.likelihood, rows


def pretrained_network(path, members):
    if path is None:
        print("Skipping the pretrained encoder, which needs --reviews=fine_foods.csv.")
        return
    x, y, layer = reviews.encoded(path)
    rows = divided(x, y)
    torch.manual_seed(0)
    nets = [reviews.fine_tuned(layer, *rows[0]) for _ in range(members)]
    yield "fine foods", "overfitted", nets, "classification", rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="?", choices=["untouched", "tuning", "pretrained"])
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--reviews", type=Path, help="fine_foods.csv of R's modeldata")
    parser.add_argument("--cases", action="store_true", help="print every case")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UnreliableWarning)
    torch.set_num_threads(1)
    members = MEMBERS if "ensemble" in arguments.methods else 1
    pretrained = pretrained_network(arguments.reviews, members)
    networks = {
        "untouched": chain(small_networks(UNTOUCHED, members), pretrained),
        "tuning": small_networks(TUNING, members),
        "pretrained": pretrained,
    }
    results = [
        {"task": task, "training": regime} | found
        for task, regime, *case in networks[arguments.tasks or "untouched"]
        for found in compare(*case, arguments.methods)
    ]
    if results:
        report(pd.DataFrame(results), arguments.cases)
