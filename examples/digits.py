"""Six ways to get probabilities from one small network, on scikit-learn's handwritten digits.

The network learns the digits 0 to 7. The digits 8 and 9 are held out, and a method should be unsure
of them. The data are Alpaydin and Kaynak's, from the UCI repository, as scikit-learn ships them.

    python examples/digits.py [--seeds 5]
"""

import argparse
import time

import pandas as pd
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from posteriori import calibration, neural

KNOWN_CLASSES = 8


def split_digits(training_rows=600, validation_rows=200):
    """A training loader, validation and test rows of the known classes, and the unseen images."""
    images, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels))
    x, y = torch.tensor(images / 16, dtype=torch.float32)[order], torch.tensor(labels)[order]
    known = y < KNOWN_CLASSES
    cuts = [training_rows, training_rows + validation_rows]
    training, validation, test = zip(
        x[known].tensor_split(cuts), y[known].tensor_split(cuts), strict=True
    )
    return DataLoader(TensorDataset(*training), 64, shuffle=True), validation, test, x[~known]


def new_network():
    return nn.Sequential(
        nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, KNOWN_CLASSES)
    )


def train(net, loader):
    optimiser = torch.optim.Adam(net.parameters(), lr=0.003, fused=True)
    for _ in range(100):
        for x, y in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x), y).backward()
            optimiser.step()
    return net


def compare(seed, draws=30, members=5):
    torch.manual_seed(seed)
    loader, (x_valid, y_valid), (x_test, y_test), unseen = split_digits()
    net = train(new_network(), loader)

    def scaled(temperature):
        return lambda x: calibration.softmax(net(x).double(), temperature)

    methods = {
        "plug-in": lambda: scaled(1),
        "temperature scaling": lambda: scaled(calibration.fit_temperature(net(x_valid), y_valid)),
        "Laplace, last layer": lambda: neural.laplace(net, loader).predict,
        "Laplace, all layers": lambda: neural.laplace(net, loader, layers="all").predict,
        "Laplace, all layers, validated": lambda: (
            neural.laplace(net, loader, layers="all", validation=[(x_valid, y_valid)]).predict
        ),
        "SWAG": lambda: neural.swag(net, loader).predict,
        "SGLD": lambda: neural.sgld(net, loader, draws=draws).predict,
        "SGLD, temperature 0.1": lambda: (
            neural.sgld(net, loader, draws=draws, temperature=0.1).predict
        ),
        f"ensemble of {members}": lambda: (
            neural.ensemble(net, loader, members=members, train=train).predict
        ),
    }
    for name, fit in methods.items():
        start = time.process_time()
        predict = fit()
        seconds = time.process_time() - start
        probs, probs_unseen = (torch.as_tensor(predict(x)) for x in (x_test, unseen))
        entropy = torch.special.entr(torch.cat([probs, probs_unseen])).sum(1)
        bins = calibration.reliability(probs, y_test)
        yield {
            "method": name,
            "accuracy": calibration.accuracy(probs, y_test),
            "log loss": calibration.log_loss(probs, y_test),
            "ECE": bins.ece,
            "ECE by chance": bins.floor,
            "unseen AUROC": roc_auc_score([0] * len(probs) + [1] * len(unseen), entropy),
            "seconds": seconds,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    torch.set_num_threads(1)  # more threads only slow so small a network
    results = pd.DataFrame([row for seed in seeds for row in compare(seed)])
    by_method = results.groupby("method", sort=False)
    print(f"Mean ± standard error over {len(seeds)} seeds")
    means, errors = (each.map("{:.3f}".format) for each in (by_method.mean(), by_method.sem()))
    print((means + " ± " + errors).to_string())
    figures = ["log loss", "unseen AUROC"]
    plain = by_method.get_group("plug-in")[figures].to_numpy()
    print("\nSeeds in which each beats the plug-in on log loss, and on unseen digits")
    for name, rows in list(by_method)[1:]:
        wins = ((rows[figures].to_numpy() - plain) * [-1, 1] > 0).sum(axis=0)
        print(f"{name:32}{wins[0]:3}{wins[1]:3}")
