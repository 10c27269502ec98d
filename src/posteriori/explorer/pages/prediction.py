"""The posterior predictive beside the prediction from one best guess."""

import numpy as np

from posteriori.conjugate import NormalMean
from posteriori.explorer.charts import curve, live_chart
from posteriori.explorer.controls import Slider, State, counts, growing
from posteriori.explorer.page import Figure, Page, View
from posteriori.plots.chart import Slot


def _show(state: State) -> View:
    y = np.random.default_rng(1).normal(1, state.noise, state.n)
    belief = NormalMean(0, 3, noise_sd=state.noise).update(y)
    full, plug_in = belief.predictive(), belief.plug_in()
    low, high = plug_in.interval(0.95)
    return View(
        [
            Figure("Predictive sd", full.sd, "full.sd"),
            Figure("Plug-in sd", plug_in.sd, "plug_in.sd", role="ink"),
            Figure(
                "What the plug-in's 95% interval really holds",
                full.cdf(high) - full.cdf(low),
                "full.cdf(high) - full.cdf(low)",
                ".1%",
                "ink",
            ),
        ],
        f"""
        import numpy as np
        from posteriori.conjugate import NormalMean

        y = np.random.default_rng(1).normal(1, {state.noise}, {state.n})  # simulated
        belief = NormalMean(0, 3, noise_sd={state.noise}).update(y)
        full, plug_in = belief.predictive(), belief.plug_in()
        low, high = plug_in.interval(0.95)
        """,
        {"full": curve(full, -10, 10), "plug_in": curve(plug_in, -10, 10), "data": (y, 0 * y)},
        "The predictive variance is the noise's plus the posterior variance of the mean.",
    )


PAGE = Page(
    "prediction",
    "Predictions",
    "Where will the next measurement fall? The plug-in prediction takes the best guess of the mean "
    "for the truth. The posterior predictive averages over every mean that is still plausible, so "
    "it is wider. Slide n from 0 upwards: the two meet, but the noise never goes away.",
    [
        Slider("n", "Simulated measurements, n", 1, counts(200), "likelihood"),
        Slider("noise", "Noise sd", 1.5, growing(0.2, 4), "likelihood"),
    ],
    [
        live_chart(
            "The next measurement",
            "value",
            "density",
            [
                Slot("full", "curve", "posterior", "posterior predictive"),
                Slot("plug_in", "dashes", "ink", "plug-in"),
                Slot("data", "dots", "likelihood", "data"),
            ],
            x=(-10, 10),
            y=(None, None),
        )
    ],
    _show,
    summary="Why a prediction from the whole posterior is wider than one from a best guess.",
)
