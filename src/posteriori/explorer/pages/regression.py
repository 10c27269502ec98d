"""A line, or a Gaussian process, through points that the user places."""

from typing import NamedTuple

import numpy as np

import posteriori as po
from posteriori.arrays import FloatArray
from posteriori.conjugate import KnownNoiseRegression
from posteriori.explorer.charts import ellipses, live_chart
from posteriori.explorer.controls import Button, Slider, State, Switch, Text, growing, setter
from posteriori.explorer.page import Figure, Marks, Page, Range, View, literal
from posteriori.explorer.points import REMOVING, after_click, points_in, text_of
from posteriori.graph import Node
from posteriori.kernels import RBF, White
from posteriori.model.tracing import Scope
from posteriori.plots.chart import Slot

_GRID = np.linspace(-1, 1, 81)  # its middle is x = 0
_TRUTH = (-0.3, 0.5)  # intercept and slope
_STAGES = (0, 1, 2, 20)  # points of a replay
_STAGE_SECONDS = 1.5
_SAMPLES = 8  # draws that are shown
# Posterior sds on each side of the weights' chart, which leaves a margin around the outlines
_SDS_IN_SIGHT = 3.5
_rng = np.random.default_rng(1)
_x = _rng.uniform(-1, 1, 20)
_SIMULATED = np.column_stack([_x, _TRUTH[0] + _TRUTH[1] * _x + _rng.normal(0, 0.2, 20)]).round(2)


class _Fitted(NamedTuple):
    figures: list[Figure]
    code: str
    marks: Marks
    ranges: dict[int, tuple[Range, Range]]


def _click(state: State, x: float, y: float, remove: bool) -> None:
    state.data = after_click(state.data, [x, y], remove or state.removing, [2, 3])


def _replay(state: State, stage: int = 0) -> None:
    state.data = text_of(_SIMULATED[: _STAGES[stage]])
    state.stage, state.replaying = stage, True


def _around(mean: FloatArray, sd: FloatArray, has_truth: bool) -> tuple[Range, Range]:
    """The same width on both axes, so that the posterior keeps its shape as it narrows."""
    off_truth = np.abs(mean - _TRUTH).max() if has_truth else 0
    reach = max(_SDS_IN_SIGHT * sd.max(), off_truth + sd.max())
    return (mean[0] - reach, mean[0] + reach), (mean[1] - reach, mean[1] + reach)


def _curves(mean: FloatArray, sd: FloatArray, samples: FloatArray, noise: float) -> Marks:
    outer = np.hypot(sd, noise)
    return {
        "outer": (_GRID, mean - 2 * outer, mean + 2 * outer),
        "band": (_GRID, mean - 2 * sd, mean + 2 * sd),
        "samples": ([_GRID] * _SAMPLES, samples),
        "mean": (_GRID, mean),
    }


def _line(state: State, x: FloatArray, t: FloatArray) -> _Fitted:
    prior = KnownNoiseRegression([0, 0], state.prior_sd, noise_sd=state.noise)
    line, rows = prior.update(np.vander(x, 2, True), t), np.vander(_GRID, 2, True)
    expected, weights = line.predictive(rows, noise=False), line.draw(1, _SAMPLES)
    figures = [
        Figure("Intercept", line.mean[0], "line.mean[0]"),
        Figure("Intercept sd", line.sd[0], "line.sd[0]"),
        Figure("Slope", line.mean[1], "line.mean[1]"),
        Figure("Slope sd", line.sd[1], "line.sd[1]"),
    ]
    code = f"""
        prior = po.conjugate.KnownNoiseRegression([0, 0], {state.prior_sd}, noise_sd={state.noise})
        line = prior.update(np.column_stack([np.ones(len(x)), x]), t)
        """
    marks = _curves(
        np.asarray(expected.mean), np.asarray(expected.sd), weights @ rows.T, state.noise
    )
    marks["prior"] = ellipses(prior.mean, prior.cov)
    marks["posterior"] = ellipses(line.mean, line.cov)
    marks["weights"] = weights.T
    if state.replaying:
        marks["true_weights"] = _TRUTH
    return _Fitted(figures, code, marks, {1: _around(line.mean, line.sd, state.replaying)})


def _process(state: State, x: FloatArray, t: FloatArray) -> _Fitted:
    def process(m: Scope, t: Node) -> None:
        kernel = RBF(state.length, state.prior_sd) + White(1e-3)
        m.f = po.MultivariateNormal(0, cov=kernel(np.append(_GRID, x)))
        m.observe(t, po.Normal(m.f[len(_GRID) :], state.noise))

    f = po.fit(process, {"t": t}, seed=1, chains=1, draws=10)["f"]
    mean, sd, samples = (
        np.asarray(values)[..., : len(_GRID)] for values in (f.mean, f.sd, f.draws[0, :_SAMPLES])
    )
    figures = [
        Figure("Curve at x = 0", mean[40], "f.mean[40]"),
        Figure("Its sd", sd[40], "f.sd[40]"),
    ]
    code = f"""
        grid = np.linspace(-1, 1, 81)
        kernel = po.kernels.RBF({state.length}, {state.prior_sd}) + po.kernels.White(1e-3)


        def process(m, t):
            m.f = po.MultivariateNormal(0, cov=kernel(np.append(grid, x)))
            m.observe(t, po.Normal(m.f[len(grid) :], {state.noise}))


        f = po.fit(process, {{"t": t}})["f"]
        """
    return _Fitted(figures, code, _curves(mean, sd, samples, state.noise), {})


def _show(state: State) -> View:
    x, t = points_in(state.data, 2).T
    # Any edit ends a replay.
    state.replaying &= state.data == text_of(_SIMULATED[: _STAGES[state.stage]])
    figures, code, marks, ranges = (_process if state.process else _line)(state, x, t)
    later, note = None, ""
    if state.replaying:
        marks["truth"] = (_GRID, _TRUTH[0] + _TRUTH[1] * _GRID)
        note = "These points are simulated from t = −0.3 + 0.5x, with noise of sd 0.2."
        if state.stage + 1 < len(_STAGES):
            later = _STAGE_SECONDS, lambda state: _replay(state, state.stage + 1)
    if hidden := np.sum((np.abs(x) > 1) | (np.abs(t) > 1.5)):
        note = f"Points outside the chart count too; there are {hidden}."
    data = f"""
        import numpy as np
        import posteriori as po

        x = np.array({literal(x)})
        t = np.array({literal(t)})"""
    figures.append(Figure("Points", len(x), "len(x)", ".0f", "likelihood"))
    marks["data"] = (x, t)
    disabled = [] if state.process else ["length"]
    return View(figures, data + code, marks, note, later, ranges=ranges, disabled=disabled)


PAGE = Page(
    "regression",
    "Regression",
    "Click or tap in the first chart to add a point; to remove one, use the switch or shift-click. "
    "Each thin line is a draw from the posterior, and a dot among the weights, whose axes follow "
    "the posterior. Replay shows a line being learnt from 0, 1, 2 and 20 points. A Gaussian "
    "process can bend, and doubts more in the gaps.",
    [
        Slider("prior_sd", "Prior sd", 0.7, growing(0.05, 10), "prior"),
        Slider("noise", "Noise sd", 0.2, growing(0.02, 2), "likelihood"),
        Switch("process", "Gaussian process", False),
        Slider("length", "Its length scale", 0.3, growing(0.05, 3), "prior"),
        REMOVING,
        Text("data", "Points: x, t", "-0.6, -0.7\n-0.15, -0.25\n0.1, -0.35\n0.45, 0.1", rows=4),
        Button("Replay", _replay),
        Button("Clear", setter(data="", replaying=False)),
    ],
    [
        live_chart(
            "Data",
            "x",
            "t",
            [
                Slot("outer", "band", "guide", "±2σ, new point"),
                Slot("band", "band", "posterior", "±2σ, mean"),
                Slot("samples", "lines", "posterior", opacity=0.55),
                Slot("mean", "line", "posterior"),
                Slot("truth", "dashes", "ink", "truth"),
                Slot("data", "dots", "likelihood"),
            ],
            x=(-1, 1),
            y=(-1.5, 1.5),
            width=3,
        ),
        live_chart(
            "Weights, to 3σ",
            "intercept",
            "slope",
            [
                Slot("prior", "outlines", "prior", "prior"),
                Slot("posterior", "regions", "posterior", "posterior"),
                Slot("weights", "specks", "ink", opacity=0.7),
                Slot("true_weights", "rings", "ink", "truth"),
            ],
            y=(None, None),
            width=3,
        ),
    ],
    _show,
    memory={"replaying": False, "stage": 0},
    click=_click,
    summary="A line and its weights, or a Gaussian process, through points that you place.",
)
