"""Energy disaggregation: which appliance ran when, from a home's one meter.

The meter readings are simulated. Each appliance has a known signature, its power minute by minute.
An unknown is the strength of one appliance's start at one minute, and nearly all of them are 0.

    python examples/disaggregation.py [picture.png]
"""

import sys

import numpy as np
import pandas as pd
from scipy.linalg import convolution_matrix
from scipy.optimize import nnls

from posteriori import inverse
from posteriori.plots import palette
from posteriori.plots.canvas import new_figure

SIGNATURES = {  # kW
    "kettle": np.full(3, 2.0),
    "microwave": np.full(5, 1.1),
    "fridge": np.r_[0.5, np.full(14, 0.15)],
    "washing machine": np.repeat([0.2, 1.9, 0.25, 0.6], [4, 10, 20, 6]),
}


def run(minutes=180, seed=1):
    rng, minute = np.random.default_rng(seed), np.arange(minutes)
    blocks = np.array([convolution_matrix(each, minutes)[:minutes] for each in SIGNATURES.values()])
    starts = np.zeros((len(blocks), minutes))
    for own, gap in zip(starts, (60, 60, 45, minutes), strict=True):
        times = np.arange(0, minutes - gap + 1, gap)
        own[times + rng.integers(gap // 2, size=len(times))] = rng.normal(1, 0.1, len(times))
    truth = np.matvec(blocks, starts)
    meter = truth.sum(0) + rng.normal(0, 0.08, minutes)

    A = np.hstack(blocks)
    x = inverse.solve(A, meter, inverse.Sparse(sd=1, nonnegative=True), seed=seed)["x"]

    # Draws are joint, so any function of them has its posterior too.
    power = np.matvec(blocks, x.draws.reshape(-1, *starts.shape))
    mean, (low, high) = power.mean(0), np.quantile(power, [0.05, 0.95], axis=0)
    plain = np.matvec(blocks, nnls(A, meter)[0].reshape(starts.shape))
    found = (x.draws > 0).mean((0, 1)).reshape(starts.shape) > 0.5
    scores = {
        "share of energy assigned rightly": 1 - np.abs(mean - truth).sum() / (2 * truth.sum()),
        "by non-negative least squares": 1 - np.abs(plain - truth).sum() / (2 * truth.sum()),
        "share of starts found to the minute": found[starts > 0].mean(),
        "false starts": found[starts == 0].sum(),
    }
    figure, axes = new_figure(5, 1, (9, 7), sharex=True)
    axes[0, 0].step(minute, meter, color=palette.LIKELIHOOD)
    band = {"color": palette.POSTERIOR, "alpha": palette.BAND_OPACITY, "linewidth": 0}
    for k, panel in enumerate(axes[1:, 0]):
        panel.fill_between(minute, low[k], high[k], step="pre", label="90% interval", **band)
        panel.step(minute, mean[k], color=palette.POSTERIOR, label="posterior mean")
        panel.step(minute, truth[k], ":", color=palette.INK, label="truth")
    for panel, name in zip(axes.flat, ["meter", *SIGNATURES], strict=True):
        panel.set_ylabel(f"{name}\nkW")
    panel.set_xlabel("minute")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return scores, figure


if __name__ == "__main__":
    scores, figure = run()
    print(pd.Series(scores).round(3).to_string())
    figure.savefig(sys.argv[1] if sys.argv[1:] else "disaggregation.png")
