"""Sleep stages from a wristband, by a hidden Markov model that is given no labels.

The night is simulated: a heart rate and a log of movement every 30 seconds. The forward recursion
sums the stages out, `po.fit` learns the rest, and the backward recursion recovers the stages.

    python examples/sleep_stages.py [picture.png]
"""

import sys

import numpy as np
import pandas as pd

import posteriori as po
from posteriori import calibration
from posteriori.plots import palette
from posteriori.plots.canvas import new_figure

STAGES = ["awake", "REM", "light", "deep"]
# What is typical of each stage. Priors about these values tell the stages apart.
TYPICAL = np.array([[72, 2.0], [66, -0.5], [60, 0.4], [54, -0.6]])
TYPICAL_SD = np.array([2, 0.3])


def sleep(m, signals):
    m.transition = po.Dirichlet(1 + 20 * np.eye(4))
    m.mean = po.Normal(TYPICAL, TYPICAL_SD)
    m.sd = po.LogNormal(np.log([4, 0.8]), 0.5)
    emission = np.exp(np.sum(po.Normal(m.mean, m.sd).log_density(signals[:, None, :]), axis=2))

    def forward(belief, likelihood):
        joint = belief * likelihood
        return joint @ m.transition / joint.sum(), joint.sum()

    _, evidence = po.scan(forward, np.full(4, 0.25), emission)
    m.factor(np.log(evidence))


def stage_probabilities(post, signals):
    """P(stage) per epoch, averaged over draws: given the whole night, and given that epoch only."""
    transition, mean, sd = (np.concatenate(post[name].draws[:, ::10]) for name in post)
    emission = po.Normal(mean, sd[:, None]).log_density(signals[:, None, None, :]).sum(-1)
    emission = po.softmax(emission)
    before, after = np.ones((2, *emission.shape))
    for t in range(1, len(signals)):
        before[t] = shares(np.vecmat(before[t - 1] * emission[t - 1], transition))
        after[-t - 1] = shares(np.matvec(transition, after[-t] * emission[-t]))
    night = shares(before * emission * after)
    return night.mean(1), shares(emission * night.mean(0)).mean(1)


def shares(weights):
    return weights / weights.sum(-1, keepdims=True)


def run(epochs=960, seed=1):
    rng = np.random.default_rng(seed)
    moves = shares(np.array([[85, 1, 14, 0], [2, 95, 3, 0], [1, 1.5, 95, 2.5], [0.5, 0, 3.5, 96]]))
    truth = np.zeros(epochs, int)
    for t in range(1, epochs):
        truth[t] = rng.choice(4, p=moves[truth[t - 1]])
    signals = rng.normal(rng.normal(TYPICAL, TYPICAL_SD)[truth], [4, 0.8])

    post = po.fit(sleep, {"signals": signals}, seed=seed)

    night, alone = stage_probabilities(post, signals)
    scores = {
        "accuracy": calibration.accuracy(night, truth),
        "accuracy from each epoch alone": calibration.accuracy(alone, truth),
        "mean confidence": night.max(1).mean(),
        "log loss": calibration.log_loss(night, truth),
    }
    figure, axes = new_figure(3, 1, (10, 6), sharex=True)
    hours = np.arange(epochs) / 120
    for panel, values, name in zip(
        axes.flat, signals.T, ("heart rate", "log movement"), strict=False
    ):
        panel.plot(hours, values, color=palette.LIKELIHOOD, linewidth=0.6)
        panel.set_ylabel(name)
    panel = axes[2, 0]
    drawn = panel.pcolormesh(hours, range(4), night.T, cmap="BuGn", vmin=0, vmax=1, alpha=0.7)
    panel.step(hours, truth, where="mid", color=palette.INK, linewidth=0.9)
    panel.set(yticks=range(4), yticklabels=STAGES, ylim=(3.5, -0.5), xlabel="hours in bed")
    panel.set_title("The true stage (line) and its posterior probability (shade)", fontsize=10)
    figure.colorbar(drawn, ax=panel, pad=0.01)
    return scores, figure


if __name__ == "__main__":
    scores, figure = run()
    print(pd.Series(scores).round(3).to_string())
    figure.savefig(sys.argv[1] if sys.argv[1:] else "sleep_stages.png")
