"""The mean of normal data whose noise is known."""

from posteriori.conjugate import NormalMean
from posteriori.explorer.charts import curve, live_chart
from posteriori.explorer.controls import Button, Slider, State, Text, even, growing, setter
from posteriori.explorer.page import Figure, Marks, Page, View, literal
from posteriori.explorer.points import REMOVING, after_click, points_in
from posteriori.plots.chart import Slot


def _click(state: State, x: float, y: float, remove: bool) -> None:
    state.data = after_click(state.data, [x], remove or state.removing, [1])


def _show(state: State) -> View:
    y = points_in(state.data)[:, 0]
    belief = NormalMean(state.prior_mean, state.prior_sd, noise_sd=state.noise).update(y)
    ends = y.min(initial=-5.5) - 0.5, y.max(initial=5.5) + 0.5
    marks: Marks = {
        "prior": curve(belief.prior.marginal(), *ends),
        "posterior": curve(belief.marginal(), *ends),
        "data": (y, 0 * y),
    }
    if len(y):
        data_alone = NormalMean.flat(noise_sd=state.noise).update(y)
        marks["likelihood"] = curve(data_alone.marginal(), *ends)
    return View(
        [
            Figure("Posterior mean", belief.mean, "belief.mean"),
            Figure("Posterior sd", belief.sd, "belief.sd"),
            Figure("Points", belief.count, "belief.count", ".0f", "likelihood"),
            Figure(
                "Prior's worth in points", belief.prior_worth, "belief.prior_worth", ",.2f", "prior"
            ),
        ],
        f"""
        from posteriori.conjugate import NormalMean

        y = {literal(y)}
        belief = NormalMean({state.prior_mean}, {state.prior_sd}, noise_sd={state.noise}).update(y)
        """,
        marks,
        "" if len(y) else "With no data, the posterior is the prior.",
    )


PAGE = Page(
    "mean",
    "A Gaussian mean",
    "Click or tap in the chart to add a measurement; to remove one, use the switch or shift-click. "
    "The posterior lies between the prior and the likelihood, nearer to the narrower one, and is "
    "narrower than both. Make the prior very sure of itself, and count the points that it takes to "
    "move it.",
    [
        Slider("prior_mean", "Prior mean", -1.0, even(-5, 5, 0.1), "prior"),
        Slider("prior_sd", "Prior sd", 1, growing(0.05, 20), "prior"),
        Slider("noise", "Noise sd", 1.5, growing(0.05, 20), "likelihood"),
        REMOVING,
        Text("data", "Measurements", "1.4, 2.9, 2.1", rows=3),
        Button("Clear the data", setter(data="")),
    ],
    [
        live_chart(
            "Beliefs about the mean",
            "mean",
            "density",
            [
                Slot("prior", "curve", "prior", "prior"),
                Slot("likelihood", "curve", "likelihood", "likelihood, scaled to area 1"),
                Slot("posterior", "curve", "posterior", "posterior"),
                Slot("data", "dots", "likelihood", "data"),
            ],
            y=(None, None),
        )
    ],
    _show,
    click=_click,
    summary="Prior, likelihood and posterior of a mean, as you click in measurements.",
)
