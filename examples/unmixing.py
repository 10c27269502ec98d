"""Pixel unmixing: the share of each of five materials in every pixel of a hyperspectral image.

The spectra and the scene are simulated. Each pixel is its own problem, with its own unknown noise.

    python examples/unmixing.py [picture.png]
"""

import sys

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import posteriori as po
from posteriori import inverse
from posteriori.plots.canvas import new_figure


def spectra(bands=50):
    """Made-up reflectances from 0.4 to 2.4 µm, with a column per material."""
    wavelength = np.linspace(0.4, 2.4, bands)

    def band(centre, width):
        return np.exp(-(((wavelength - centre) / width) ** 2))

    leaf = 0.5 * po.expit((wavelength - 0.72) * 40) * np.exp(-((wavelength - 0.9) ** 2) / 2)
    reflectance = {
        "trees": 0.04 + 0.06 * band(0.55, 0.05) + leaf * (1 - 0.7 * band(1.45, 0.1)),
        "dry grass": 0.1 + 0.4 * band(1.3, 0.6) - 0.1 * band(2.1, 0.1),
        "soil": 0.1 + 0.2 * (wavelength - 0.4) - 0.15 * band(2.2, 0.08),
        "roof": 0.5 - 0.05 * wavelength - 0.2 * band(0.9, 0.2),
        "water": 0.01 + 0.1 * band(0.45, 0.2),
    }
    return pd.DataFrame(reflectance, index=wavelength)


def run(side=100, seed=1):
    rng, A = np.random.default_rng(seed), spectra()
    fields = gaussian_filter(rng.standard_normal((side, side, 5)), (side / 16, side / 16, 0))
    truth = po.softmax(1.3 * fields / fields.std())
    image = truth @ A.to_numpy().T + rng.normal(0, 0.02, (side, side, len(A)))

    shares = inverse.solve(A, image, inverse.SumToOne(), seed=seed)["x"]

    mean, sd, (low, high) = shares.mean, shares.sd, shares.interval(0.9)
    plain = image @ np.linalg.pinv(A).T
    scores = {
        "error of the shares": np.sqrt(np.mean((mean - truth) ** 2)),
        "error of least squares": np.sqrt(np.mean((plain - truth) ** 2)),
        "cover of 90% intervals": np.mean((low < truth) & (truth < high)),
    }
    figure, axes = new_figure(3, 5, (11, 6))
    rows = {"truth": (truth, 1), "posterior mean": (mean, 1), "posterior sd": (sd, sd.max())}
    for panels, (label, (maps, top)) in zip(axes, rows.items(), strict=True):
        for k, panel in enumerate(panels):
            drawn = panel.imshow(maps[..., k], vmin=0, vmax=top)
            panel.set(xticks=[], yticks=[], title=A.columns[k] * (label == "truth"))
        panels[0].set_ylabel(label)
        figure.colorbar(drawn, ax=panels, pad=0.01)
    return scores, figure


if __name__ == "__main__":
    scores, figure = run()
    print(pd.Series(scores).round(3).to_string())
    figure.savefig(sys.argv[1] if sys.argv[1:] else "unmixing.png")
