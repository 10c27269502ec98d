"""How the posterior sd falls as data come, under three priors."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.conjugate import NormalMean
from posteriori.explorer.charts import live_chart
from posteriori.explorer.controls import Slider, State, counts, growing
from posteriori.explorer.page import Figure, Page, View
from posteriori.plots.chart import Slot

_STRENGTHS = {"weak": ("dashes", 1.5, 1), "medium": ("line", 0.4, 0.45), "strong": ("line", 0.1, 1)}
_N = np.geomspace(1, 10_000, 60)


def _sd(prior_sd: float, noise: float, n: FloatArray) -> FloatArray:
    beliefs = NormalMean(np.zeros(len(n)), prior_sd, noise_sd=noise)
    return beliefs.update(np.zeros(len(n)), weights=n, at=np.arange(len(n))).sd


def _show(state: State) -> View:
    priors = {name: getattr(state, name) for name in _STRENGTHS}
    now = {name: _sd(sd, state.noise, np.array([state.n]))[0] for name, sd in priors.items()}
    return View(
        [Figure(f"Sd, {k} prior", now[k], f"sd_after({sd})", ".4f") for k, sd in priors.items()],
        f"""
        import numpy as np
        from posteriori.conjugate import NormalMean


        def sd_after(prior_sd):
            y = np.zeros({state.n})  # any values give the same sd
            return NormalMean(0, prior_sd, noise_sd={state.noise}).update(y).sd
        """,
        {
            **{name: (_N, _sd(sd, state.noise, _N)) for name, sd in priors.items()},
            "theory": (_N, state.noise / np.sqrt(_N)),
            **({"now": (state.n, list(now.values()))} if state.n else {}),
        },
        "Precisions add: 1 / posterior sd² = 1 / prior sd² + n / noise sd².",
    )


PAGE = Page(
    "certainty",
    "Certainty and n",
    "Three people measure the same mean with priors of different strength. Each curve stays level "
    "while its prior outweighs the data, and then joins the theory line, where four times the data "
    "halve the sd. Raise the noise, and see how much longer the priors matter.",
    [
        Slider("n", "Measurements, n", 10, counts(10_000), "likelihood"),
        Slider("noise", "Noise sd", 1, growing(0.1, 10), "likelihood"),
        *(
            Slider(name, f"Sd of the {name} prior", sd, growing(0.01, 10), "prior")
            for name, (_, sd, _) in _STRENGTHS.items()
        ),
    ],
    [
        live_chart(
            "Posterior sd against n",
            "n",
            "posterior sd",
            [
                Slot("theory", "line", "likelihood", "theory: noise / √n"),
                *(
                    Slot(name, kind, "posterior", f"{name} prior", opacity)
                    for name, (kind, _, opacity) in _STRENGTHS.items()
                ),
                Slot("now", "dots", "ink", "your n"),
            ],
            x=(0.85, 12_000),
            y=(None, None),
            logarithmic=True,
        )
    ],
    _show,
    summary="How fast the posterior narrows, and how long a prior matters.",
)
