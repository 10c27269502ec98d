"""Eight group means: separate, pooled and partially pooled."""

import numpy as np

import posteriori as po
from posteriori.explorer.charts import live_chart
from posteriori.explorer.controls import Slider, State, Switch, growing
from posteriori.explorer.page import Figure, Page, View
from posteriori.graph import Node
from posteriori.model.tracing import Scope
from posteriori.plots.chart import Slot

_NAMES = "ABCDEFGH"
_TRUE_MEANS = [3.2, 4.1, 4.4, 5.0, 5.3, 5.9, 6.4, 8.0]
# As good as flat. With a flat prior, each redraw would also check that the posterior is proper.
_VAGUE_SD = 10_000


def _groups(m: Scope, group: Node, y: Node, tau: Node, sigma: Node) -> None:
    m.mu = po.Normal(0, _VAGUE_SD)
    m.theta = po.Normal(m.mu, tau).per(group)
    m.observe(y, po.Normal(m.theta[group], sigma))


def _show(state: State) -> View:
    rows = 72 if state.small else 80
    group = np.repeat(np.arange(8), 10)[:rows]
    y = np.random.default_rng(2).normal(np.take(_TRUE_MEANS, group), 1.5)
    data = {"group": group, "y": y, "tau": state.tau, "sigma": state.sigma}
    theta = po.fit(_groups, data)["theta"]
    places, (low, high) = np.arange(8), theta.interval(0.95)
    separate = np.array([y[group == k].mean() for k in places])
    return View(
        [
            Figure("H, separate", separate[7], "y[group == 7].mean()", ".2f", "likelihood"),
            Figure("H, partially pooled", theta.mean[7], "theta.mean[7]", ".2f"),
            Figure("Its sd", theta.sd[7], "theta.sd[7]", ".2f"),
            Figure("All pooled", y.mean(), "y.mean()", ".2f", "prior"),
        ],
        f"""
        import numpy as np
        import posteriori as po


        def groups(m, group, y):
            m.mu = po.Normal(0, {_VAGUE_SD})
            m.theta = po.Normal(m.mu, {state.tau}).per(group)
            m.observe(y, po.Normal(m.theta[group], {state.sigma}))


        group = np.repeat(np.arange(8), 10)[:{rows}]
        true_means = np.array({_TRUE_MEANS})
        y = np.random.default_rng(2).normal(true_means[group], 1.5)  # simulated
        theta = po.fit(groups, {{"group": group, "y": y}})["theta"]
        """,
        {
            "data": (group - 0.2, y),
            "pooled": ([-0.5, 7.5], y.mean()),
            "pulls": (places - 0.2, separate, places + 0.2, theta.mean),
            "intervals": (places + 0.2, low, places + 0.2, high),
            "separate": (places - 0.2, separate),
            "partial": (places + 0.2, theta.mean),
        },
    )


PAGE = Page(
    "pooling",
    "Partial pooling",
    "Eight simulated groups have ten measurements each. τ says how much groups can differ, and σ "
    "how noisy a measurement is. A small τ pools them all, and a large one leaves each on its own. "
    "Cut group H to two points, and watch it lean much harder on the others.",
    [
        Slider("tau", "Sd between groups, τ", 0.8, growing(0.02, 20), "prior"),
        Slider("sigma", "Sd within a group, σ", 1.5, growing(0.1, 10), "likelihood"),
        Switch("small", "Group H has two points", False),
    ],
    [
        live_chart(
            "Group means",
            "group",
            "value",
            [
                Slot("data", "dots", "likelihood", opacity=0.25),
                Slot("pulls", "segments", "guide", opacity=0.5),
                Slot("separate", "rings", "likelihood", "separate"),
                Slot("pooled", "dashes", "prior", "pooled"),
                Slot("intervals", "segments", "posterior"),
                Slot("partial", "dots", "posterior", "partially pooled, with 95% interval"),
            ],
            y=(None, None),
            ticks=_NAMES,
        )
    ],
    _show,
    summary="Groups learn from each other, and a small group learns most.",
)
