"""An unknown mean and variance, under a conjugate and a semi-conjugate prior."""

import numpy as np

from posteriori.conjugate import NormalInverseGamma
from posteriori.distributions import Normal
from posteriori.explorer.charts import curve, live_chart
from posteriori.explorer.controls import Slider, State, Text, even, growing
from posteriori.explorer.normal_joint import (
    SCALE,
    SHAPE,
    VARIANCES,
    Joint,
    semi_conjugate_density,
)
from posteriori.explorer.page import Figure, Marks, Page, View, literal
from posteriori.explorer.points import points_in
from posteriori.plots.chart import Slot


def _show(state: State) -> View:
    y, mean, sd = points_in(state.data)[:, 0], state.prior_mean, state.prior_sd
    # The variance has the prior mean 1, so this kappa gives the mean the same prior sd.
    belief = NormalInverseGamma(mean, sd**-2, SHAPE, SCALE).update(y)
    tied = Joint(y, mean, lambda variance: sd**2 * variance)
    semi = Joint(y, mean, lambda variance: np.full_like(variance, sd**2))
    means = semi.places_for_the_mean()
    ends = np.append(means, belief.marginal("mean").interval(0.998))
    marks: Marks = {
        "tied": tied.outlines(),
        "semi": semi.outlines(),
        "tied_mean": curve(belief.marginal("mean"), ends.min(), ends.max()),
        "semi_mean": (means, semi_conjugate_density(means, y, Normal(mean, sd))),
        "tied_variance": (tied.slices.variance, tied.slices.density),
        "semi_variance": (semi.slices.variance, semi.slices.density),
    }
    variance = belief.marginal("variance").mean
    return View(
        [
            Figure("Mean, conjugate", belief.mean, "tied.mean", ".2f"),
            Figure("Variance, conjugate", variance, 'tied.marginal("variance").mean', ".2f"),
            Figure("Mean, semi-conjugate", semi.mean_of_mean, "weights @ centre", ".2f", "ink"),
            Figure("Variance, semi-conjugate", semi.mean_of_variance, "weights @ v", ".2f", "ink"),
            Figure("Points", len(y), "len(y)", ".0f", "likelihood"),
        ],
        f"""
        import numpy as np
        import posteriori as po

        y = np.array({literal(y)})
        m, s = {mean}, {sd}
        tied = po.conjugate.NormalInverseGamma(m, s**-2, {SHAPE}, {SCALE}).update(y)

        # Semi-conjugate: given the variance v, the mean is normal. That leaves one integral.
        v = np.geomspace({VARIANCES[0]:g}, {VARIANCES[1]:g}, {VARIANCES[2]})
        precision = s**-2 + len(y) / v
        centre = (m / s**2 + y.sum() / v) / precision
        log_joint = po.InverseGamma({SHAPE}, scale={SCALE}).log_density(v)
        log_joint += po.Normal(m, s).log_density(centre)
        log_joint += po.Normal(centre, np.sqrt(v)).log_density(y[:, None]).sum(axis=0)
        weights = np.exp(log_joint - log_joint.max()) * v / np.sqrt(precision)
        weights /= weights.sum()
        """,
        marks,
        f"In both, the variance has the prior InverseGamma({SHAPE}, scale={SCALE}), whose mean is "
        f"1. The mean has the prior Normal({mean:g}, {sd:g} × √variance) if conjugate, and "
        f"Normal({mean:g}, {sd:g}) if semi-conjugate. The figures are posterior means. The "
        "variance is drawn on a log scale, with the density of its log.",
    )


def _marginals(name: str) -> list[Slot]:
    return [Slot(f"tied_{name}", "curve", "posterior"), Slot(f"semi_{name}", "dashes", "ink")]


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
            "Joint posterior: 50, 80 and 95%",
            "mean",
            "variance",
            [
                Slot("tied", "regions", "posterior", "conjugate"),
                Slot("semi", "outlines", "ink", "semi-conjugate"),
            ],
            y=(None, None),
            height=250,
            logarithmic="y",
        ),
        live_chart("The mean alone", "mean", "density", _marginals("mean"), width=3, height=170),
        live_chart(
            "The variance alone",
            "variance",
            "density",
            _marginals("variance"),
            width=3,
            height=170,
            logarithmic="x",
        ),
    ],
    _show,
    summary="Two unknowns at once, and two ways to explain a conflict between prior and data.",
)
