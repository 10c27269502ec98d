"""A coin's chance of heads, under a beta prior."""

from functools import partial

import numpy as np

from posteriori.conjugate import BetaBinomial
from posteriori.explorer.charts import curve, live_chart
from posteriori.explorer.controls import Button, Slider, State, growing
from posteriori.explorer.page import Figure, Page, View
from posteriori.plots.chart import Slot

_BIAS = 0.65
_ENDS = 0.002, 0.998  # a density may be infinite at 0 and 1


def _flip(state: State, count: int, chance: float) -> None:
    state.heads += int(np.random.default_rng().binomial(count, chance))
    state.flips += count


def _show(state: State) -> View:
    belief = BetaBinomial(state.alpha, state.beta).update(state.heads, state.flips)
    interval = belief.marginal().interval(0.95)
    x, density = curve(belief.marginal(), *np.clip(interval, *_ENDS))
    marks = {
        "prior": curve(belief.prior.marginal(), *_ENDS),
        "posterior": curve(belief.marginal(), *_ENDS),
        "interval": (x, 0, density),
    }
    if state.flips:
        data_alone = BetaBinomial.flat().update(state.heads, state.flips)
        marks["likelihood"] = curve(data_alone.marginal(), *_ENDS)
    return View(
        [
            Figure("Heads", state.heads, "heads", ",.0f", "likelihood"),
            Figure("Tails", state.flips - state.heads, "flips - heads", ",.0f", "likelihood"),
            Figure("Posterior mean", belief.mean, "belief.mean"),
            Figure("95% interval", interval, "belief.marginal().interval(0.95)"),
        ],
        f"""
        from posteriori.conjugate import BetaBinomial

        heads, flips = {state.heads}, {state.flips}
        belief = BetaBinomial({state.alpha}, {state.beta}).update(heads, flips)
        """,
        marks,
        "" if state.flips else "With no flips, the posterior is the prior.",
    )


PAGE = Page(
    "coin",
    "The coin",
    "The prior counts as α heads and β tails that you have already seen. Add flips by hand, or "
    f"flip a simulated coin that lands heads {_BIAS:.0%} of the time. Set α and β to 50, a firm "
    f"belief in fairness, and see how many flips it takes for the interval to leave 0.5 behind.",
    [
        Slider("alpha", "Prior heads, α", 2, growing(0.1, 100), "prior"),
        Slider("beta", "Prior tails, β", 2, growing(0.1, 100), "prior"),
        Button("Add heads", partial(_flip, count=1, chance=1)),
        Button("Add tails", partial(_flip, count=1, chance=0)),
        *(Button(f"Flip {n}", partial(_flip, count=n, chance=_BIAS)) for n in (1, 10, 100)),
    ],
    [
        live_chart(
            "Beliefs about the coin",
            "chance of heads",
            "density",
            [
                Slot("prior", "curve", "prior", "prior"),
                Slot("likelihood", "line", "likelihood", "likelihood, scaled to area 1"),
                Slot("posterior", "line", "posterior", "posterior"),
                Slot("interval", "band", "posterior", "95% interval"),
            ],
            x=(0, 1),
        )
    ],
    _show,
    memory={"heads": 0, "flips": 0},
)
