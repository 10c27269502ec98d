"""A coin's chance of heads, under a beta prior."""

import re
from functools import partial

import numpy as np

from posteriori.conjugate import BetaBinomial
from posteriori.errors import DataError
from posteriori.explorer.charts import curve, live_chart
from posteriori.explorer.controls import Button, Count, Slider, State, even
from posteriori.explorer.page import Figure, Marks, Page, View
from posteriori.plots.chart import Slot

_BIAS = 0.65
_ENDS = 0.002, 0.998  # a density may be infinite at 0 and 1
_PRIOR_COUNTS = [*even(0.1, 0.9, 0.1), 1, 1.5, 2, 2.5, *even(3, 30, 1), *even(35, 100, 5)]
# Heads or tails. With more, the posterior is narrower than a line of the chart.
_LARGEST_COUNT = 1_000_000
# Presses that can be undone
_LONGEST_HISTORY = 100
_WHOLE_NUMBER = re.compile(r"\d{0,20}|\d{1,3}(,\d{3}){1,5}")


def _count(text: str, label: str) -> int:
    if _WHOLE_NUMBER.fullmatch(text.strip()):
        count = int(text.strip().replace(",", "") or 0)
        if count <= _LARGEST_COUNT:
            return count
    raise DataError(f"{label}: {text[:40]!r} is not a whole number from 0 to {_LARGEST_COUNT:,}.")


def _counts(state: State) -> tuple[int, int]:
    return _count(state.heads, "Heads"), _count(state.tails, "Tails")


def _flip(state: State, count: int, chance: float) -> None:
    heads, tails = _counts(state)
    new_heads = int(np.random.default_rng().binomial(count, chance))
    after = heads + new_heads, tails + count - new_heads
    if max(after) > _LARGEST_COUNT:
        raise DataError(f"This page counts up to {_LARGEST_COUNT:,} heads or tails.")
    state.history = [*state.history, f"{heads} {tails}"][-_LONGEST_HISTORY:]
    state.heads, state.tails = map(str, after)


def _undo(state: State) -> None:
    if state.history:
        *state.history, last = state.history
        state.heads, state.tails = last.split()


def _show(state: State) -> View:
    heads, tails = _counts(state)
    belief = BetaBinomial(state.alpha, state.beta).update(heads, heads + tails)
    interval = belief.marginal().interval(0.95)
    x, density = curve(belief.marginal(), *np.clip(interval, *_ENDS))
    marks: Marks = {
        "prior": curve(belief.prior.marginal(), *_ENDS),
        "posterior": curve(belief.marginal(), *_ENDS),
        "interval": (x, 0, density),
    }
    if heads + tails:
        data_alone = BetaBinomial.flat().update(heads, heads + tails)
        marks["likelihood"] = curve(data_alone.marginal(), *_ENDS)
    name = f"Beta({state.alpha + heads:.10g}, {state.beta + tails:.10g})"
    sums = f"Beta({state.alpha:g} + {heads}, {state.beta:g} + {tails})"
    return View(
        [
            Figure("Posterior", name, 'f"Beta({alpha + heads:.10g}, {beta + tails:.10g})"'),
            Figure("Posterior mean", belief.mean, "belief.mean"),
            Figure("95% interval", interval, "belief.marginal().interval(0.95)"),
            Figure("Heads", heads, "heads", ",.0f", "likelihood"),
            Figure("Tails", tails, "tails", ",.0f", "likelihood"),
        ],
        f"""
        from posteriori.conjugate import BetaBinomial

        alpha, beta = {state.alpha}, {state.beta}
        heads, tails = {heads}, {tails}
        belief = BetaBinomial(alpha, beta).update(heads, heads + tails)  # {name}
        """,
        marks,
        f"The posterior adds the counts to the prior's: {sums} = {name}."
        if heads + tails
        else "With no flips, the posterior is the prior.",
        disabled=[] if state.history else ["Undo"],
    )


PAGE = Page(
    "coin",
    "The coin",
    "The prior counts as α heads and β tails that you have already seen. Add flips by hand, or "
    f"flip a simulated coin that lands heads {_BIAS:.0%} of the time. Set α and β to 50, a firm "
    f"belief in fairness, and see how many flips it takes for the interval to leave 0.5 behind.",
    [
        Slider("alpha", "Prior heads, α", 2, _PRIOR_COUNTS, "prior"),
        Slider("beta", "Prior tails, β", 2, _PRIOR_COUNTS, "prior"),
        Count("heads", "Heads", "0"),
        Count("tails", "Tails", "0"),
        Button("Add heads", partial(_flip, count=1, chance=1)),
        Button("Add tails", partial(_flip, count=1, chance=0)),
        *(Button(f"Flip {n}", partial(_flip, count=n, chance=_BIAS)) for n in (1, 10, 100)),
        Button("Undo", _undo),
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
    memory={"history": []},
    summary="A beta prior learns a coin's chance of heads, flip by flip.",
)
