"""A posterior with two peaks, by the grid, Metropolis, VI and the automatic fit."""

import warnings
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

import posteriori as po
from posteriori.diagnostics import diagnose
from posteriori.explorer.charts import curve, histogram, live_chart, skyline
from posteriori.explorer.controls import Button, Slider, State, even, growing, setter
from posteriori.explorer.page import Figure, Page, View
from posteriori.plots.chart import Slot

_ENDS, _STARTS = (-4, 4), (-2.5, 2.5, -0.5, 0.5)
_FRAME_SECONDS, _TRACED = 0.05, 300
_FITS = {"grid": "grid", "vi": "VI", "auto": "auto"}


def _root(m: Any, y: Any) -> None:
    m.x = po.Normal(0.5, 1.5)
    m.observe(y, po.Normal(m.x**2, 1))


@cache
def _fit(method: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=po.UnreliableWarning):
        return po.fit(_root, {"y": 4}, method=method, seed=1, progress=False)


def _walk(state: State) -> list[list[Any]]:
    """Each chain's first `state.made` proposals. New settings start new chains."""
    from posteriori.inference.stepping import metropolis_steps

    if state.settings != (state.step, state.chains):
        state.settings, state.made = (state.step, state.chains), 0
        state.walks = [
            (metropolis_steps(_root, {"y": 4}, step=state.step, start={"x": x}, seed=k), [])
            for k, x in enumerate(_STARTS[: state.chains])
        ]
    state.made = min(state.made, state.draws)
    for walk, steps in state.walks:
        steps.extend(islice(walk, max(state.made - len(steps), 0)))
    return [steps[: state.made] for _, steps in state.walks]


def _run(state: State) -> None:
    state.running = True
    if state.made == state.draws:
        state.made = 0


def _advance(state: State) -> None:
    state.made += 1 + state.made // 30  # slowly at first, so that single steps can be followed


def _one_step(state: State) -> None:
    state.running, state.made = False, state.made + 1


def _show(state: State) -> View:
    chains = _walk(state)
    state.running &= state.made < state.draws
    draws = np.array([[step.current["x"] for step in steps] for steps in chains])
    x, prior, vi = np.linspace(*_ENDS, 201), po.Normal(0.5, 1.5), _fit("vi")
    log_joint = prior.log_density(x) + po.Normal(x**2, 1).log_density(4)
    middles, tops = skyline(_fit("auto")["x"].draws, *_ENDS, bins=40)
    marks: dict[str, Any] = {
        "prior": curve(prior, *_ENDS),
        "grid": (x, np.exp(log_joint - _fit("grid").log_evidence)),
        "vi": curve(po.Normal(vi["x"].mean, vi["x"].sd), *_ENDS),
        "auto": (middles[tops > 0.03], tops[tops > 0.03]),
    }
    figures = [
        Figure(f"P(x > 0), {name}", _fit(k).prob("x > 0"), f'fits["{k}"].prob("x > 0")', ".2f")
        for k, name in _FITS.items()
    ]
    if state.made:
        latest, shown = [steps[-1] for steps in chains], np.arange(state.made)[-_TRACED:]
        rate = np.mean([step.acceptance_rate for step in latest])
        rate_python = "np.mean([steps[-1].acceptance_rate for steps in chains])"
        figures += [
            Figure("P(x > 0), chains", (draws > 0).mean(), "(draws > 0).mean()", ".2f", "guide"),
            Figure("Draws", state.made, "draws.shape[1]", ",.0f", "guide"),
            Figure("Accepted", rate, rate_python, ".0%", "guide"),
            Figure("R-hat", diagnose(draws).rhat, "diagnose(draws).rhat", ".2f", "guide"),
        ]
        marks |= {
            "draws": histogram(draws, *_ENDS),
            "proposed": ([step.proposed["x"] for step in latest], 0),
            "current": (draws[:, -1], 0),
            "trace": ([shown + 1] * len(draws), draws[:, shown]),
        }
    code = f"""
        from itertools import islice

        import numpy as np
        import posteriori as po
        from posteriori.diagnostics import diagnose
        from posteriori.inference.stepping import metropolis_steps


        def root(m, y):
            m.x = po.Normal(0.5, 1.5)
            m.observe(y, po.Normal(m.x**2, 1))


        data = {{"y": 4}}
        fits = {{how: po.fit(root, data, method=how, seed=1) for how in {list(_FITS)}}}
        chains = []
        for k, x in enumerate({list(_STARTS[: state.chains])}):
            walk = metropolis_steps(root, data, step={state.step}, start={{"x": x}}, seed=k)
            chains.append(list(islice(walk, {state.made})))
        draws = np.array([[step.current["x"] for step in steps] for steps in chains])
        """
    note = (
        f"VI fits one Gaussian, which covers one peak; it {'passed' if vi.ok else 'failed'} its "
        f"checks. The automatic fit: {_fit('auto').explain().splitlines()[-1].strip()}"
    )
    later = (_FRAME_SECONDS, _advance) if state.running else None
    return View(figures, code, marks, note, later=later)


PAGE = Page(
    "two-modes",
    "Two modes",
    "A noisy measurement says that x² is about 4, so x is near 2 or near −2. Press Run to let "
    "Metropolis chains walk. Small steps are mostly accepted, yet each chain stays on its own peak "
    "and R-hat stays far above 1. Try a step of 3: most are refused, but the answer comes right.",
    [
        Slider("step", "Step size", 0.3, growing(0.02, 20)),
        Slider("chains", "Chains", 4, even(1, len(_STARTS), 1)),
        Slider("draws", "Draws per chain", 2000, growing(10, 5000)),
        Button("Run", _run, main=True),
        Button("Pause", setter(running=False)),
        Button("One step", _one_step),
    ],
    [
        live_chart(
            "Posterior",
            "x",
            "density",
            [
                Slot("draws", "bars", "guide", "chains", opacity=0.45),
                Slot("prior", "line", "prior", "prior"),
                Slot("grid", "curve", "posterior", "grid"),
                Slot("vi", "dashes", "ink", "VI"),
                Slot("auto", "dots", "posterior", "automatic fit"),
                Slot("proposed", "rings", "guide", "proposal"),
                Slot("current", "dots", "ink", "position"),
            ],
            x=_ENDS,
            y=(None, None),
            height=250,
        ),
        live_chart(
            "The latest steps of each chain",
            "step",
            "x",
            [Slot("trace", "lines", "ink", opacity=0.6)],
            y=_ENDS,
            height=160,
        ),
    ],
    _show,
    memory={"running": False, "made": 0, "settings": None, "walks": ()},
)
