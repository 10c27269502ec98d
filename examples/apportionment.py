"""Air-quality source apportionment: how much of each day's fine dust came from which source.

The profiles and the samples are simulated. A source's profile, the share of each species in its
dust, is known from a catalogue only to 20%, so it is learned along with the contributions. The
total mass, to which every source adds exactly its contribution, fixes their scale.

    python examples/apportionment.py [picture.png]
"""

import sys

import numpy as np
import pandas as pd

from posteriori import inverse
from posteriori.plots import palette
from posteriori.plots.canvas import new_figure

CATALOGUE = pd.DataFrame(
    {  # made up, in per cent by mass
        "traffic": [35, 30, 2, 1, 1, 3, 0.2, 0.01, 0.3, 0.3, 100],
        "wood smoke": [55, 10, 1, 0.1, 0.2, 0.05, 3, 0.01, 0.05, 0.01, 100],
        "soil": [4, 0.5, 0.5, 25, 6, 4, 1.5, 0.02, 0.02, 0.01, 100],
        "oil burning": [6, 8, 40, 0.5, 0.5, 0.6, 0.1, 1.5, 0.1, 0.02, 100],
    },
    index=["organic C", "black C", "sulphate", "Si", "Ca", "Fe", "K", "V", "Zn", "Cu", "mass"],
).div(100)


def run(days=40, seed=1):
    rng, day = np.random.default_rng(seed), np.arange(days)
    doubt = 0.2 * CATALOGUE
    doubt.loc["mass"] = 0
    profiles = rng.normal(CATALOGUE, doubt)
    usual = [np.where(day % 7 < 5, 8, 3), 1 + 9 * day / days, 2 + 12 * (day % 17 == 9), 4 + 0 * day]
    truth = np.column_stack(usual) * rng.lognormal(0, 0.3, (days, 4))  # µg/m³
    noise_sd = 0.3 * CATALOGUE.max(axis=1).to_numpy()  # each species has its own
    samples = rng.normal(truth @ profiles.T, noise_sd)
    samples[rng.random(samples.shape) < 0.03] = np.nan  # failed analyses

    prior = inverse.NonNegative(sd=6)
    fixed = inverse.solve(CATALOGUE, samples, prior, noise_sd=noise_sd, seed=seed)["x"]
    sources = inverse.solve(CATALOGUE, samples, prior, noise_sd=noise_sd, A_sd=doubt, seed=seed)[
        "x"
    ]

    scores = {}
    for label, x in (("profiles taken as exact", fixed), ("profiles learned", sources)):
        low, high = x.interval(0.9)
        scores[f"error in µg/m³, {label}"] = np.sqrt(np.mean((x.mean - truth) ** 2))
        scores[f"cover of 90% intervals, {label}"] = np.mean((low < truth) & (truth < high))
    figure, axes = new_figure(2, 2, (10, 5.5), sharex=True)
    band = {"color": palette.POSTERIOR, "alpha": palette.BAND_OPACITY, "linewidth": 0}
    for k, panel in enumerate(axes.flat):
        panel.fill_between(day, low[:, k], high[:, k], label="90% interval", **band)
        panel.plot(day, sources.mean[:, k], color=palette.POSTERIOR, label="posterior mean")
        panel.plot(day, truth[:, k], ".", color=palette.INK, label="truth")
        panel.set(title=CATALOGUE.columns[k], ylim=0, ylabel="µg/m³", xlabel="day" * (k > 1))
    axes[0, 1].legend(frameon=False)
    return scores, figure


if __name__ == "__main__":
    scores, figure = run()
    print(pd.Series(scores).round(3).to_string())
    figure.savefig(sys.argv[1] if sys.argv[1:] else "apportionment.png")
