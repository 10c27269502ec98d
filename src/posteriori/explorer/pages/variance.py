"""An unknown mean and variance, under a conjugate and a semi-conjugate prior."""

from typing import Any

import numpy as np

import posteriori as po
from posteriori.conjugate import NormalInverseGamma
from posteriori.explorer.charts import contours, curve, live_chart, skyline
from posteriori.explorer.controls import Slider, State, Text, even, growing, points_in
from posteriori.explorer.page import Figure, Page, View, literal
from posteriori.plots.chart import Chart, Slot

_CELLS, _TAILS = 70, [0.001, 0.995]


def _cells(mean: Any, variance: Any) -> tuple[np.ndarray, np.ndarray]:
    """A row of means and a column of variances that cover these marginals."""
    (left, right), (low, high) = mean.interval(0.996), variance.interval(0.998)
    means = np.linspace(left - (right - left) / 4, right + (right - left) / 4, _CELLS)
    return means, np.geomspace(0.6 * low, 1.3 * high, _CELLS)[:, None]


def _show(state: State) -> View:
    y = points_in(state.data)[:, 0]
    of_mean, of_variance = po.Normal(state.prior_mean, state.prior_sd), po.InverseGamma(3, scale=2)

    def independent(m: Any, y: Any) -> None:
        m.mu, m.variance = of_mean, of_variance
        m.observe(y, po.Normal(m.mu, np.sqrt(m.variance)))

    # The variance has the prior mean 1, so this kappa gives the mean the same prior sd.
    tied = NormalInverseGamma(state.prior_mean, state.prior_sd**-2, 3, 2).update(y)
    semi = po.fit(independent, {"y": y}, seed=1, draws=5000, progress=False)
    marks: dict[str, Any] = {}
    for name, other in (("mean", semi["mu"]), ("variance", semi["variance"])):
        ends = np.append(tied.marginal(name).quantile(_TAILS), other.quantile(_TAILS))
        marks[f"tied_{name}"] = curve(tied.marginal(name), ends.min(), ends.max())
        marks[f"semi_{name}"] = skyline(other.draws, ends[2], ends[3], bins=36)

    mu, v = _cells(tied.marginal("mean"), tied.marginal("variance"))
    height = tied.marginal("variance").log_density(v) + tied.conditional(variance=v).log_density(mu)
    marks["tied"] = contours(mu, v[:, 0], height)
    mu, v = _cells(semi["mu"], semi["variance"])
    height = po.Normal(mu, np.sqrt(v)).log_density(y[:, None, None]).sum(0)
    marks["semi"] = contours(
        mu, v[:, 0], height + of_mean.log_density(mu) + of_variance.log_density(v)
    )
    return View(
        [
            Figure("Mean, conjugate", tied.mean, "tied.mean", ".2f"),
            Figure(
                "Variance, conjugate",
                tied.marginal("variance").mean,
                'tied.marginal("variance").mean',
                ".2f",
            ),
            Figure("Mean, semi-conjugate", semi["mu"].mean, 'semi["mu"].mean', ".2f", "ink"),
            Figure(
                "Variance, semi-conjugate",
                semi["variance"].mean,
                'semi["variance"].mean',
                ".2f",
                "ink",
            ),
        ],
        f"""
        import numpy as np
        import posteriori as po


        def independent(m, y):
            m.mu = po.Normal({state.prior_mean}, {state.prior_sd})
            m.variance = po.InverseGamma(3, scale=2)
            m.observe(y, po.Normal(m.mu, np.sqrt(m.variance)))


        y = np.array({literal(y)})
        prior = po.conjugate.NormalInverseGamma({state.prior_mean}, {state.prior_sd}**-2, 3, 2)
        tied = prior.update(y)
        semi = po.fit(independent, {{"y": y}}, seed=1, draws=5000)
        """,
        marks,
        "The figures are posterior means; the semi-conjugate ones come from 20,000 draws.",
    )


def _marginal(name: str) -> Chart:
    marks = [Slot(f"tied_{name}", "curve", "posterior"), Slot(f"semi_{name}", "dashes", "ink")]
    return live_chart(f"The {name} alone", name, "density", marks, width=3, height=170)


PAGE = Page(
    "variance",
    "Mean and variance",
    "Now the noise is unknown too. The conjugate prior ties the two together: a larger variance "
    "loosens the prior on the mean. The semi-conjugate prior keeps them independent, and has no "
    "closed form. Drag the prior mean far from the data, and see how each explains the conflict.",
    [
        Slider("prior_mean", "Prior mean", 0.0, even(-5, 5, 0.1), "prior"),
        Slider("prior_sd", "Prior sd of the mean", 0.7, growing(0.1, 10), "prior"),
        Text("data", "Measurements", "1.2, 3.1, 2.4, 0.9, 2.8", rows=3),
    ],
    [
        live_chart(
            "Joint posterior",
            "mean",
            "variance",
            [
                Slot("tied", "regions", "posterior", "conjugate"),
                Slot("semi", "outlines", "ink", "semi-conjugate"),
            ],
            height=250,
        ),
        _marginal("mean"),
        _marginal("variance"),
    ],
    _show,
)
