"""A posterior with two peaks, by the grid, Metropolis, VI and the automatic fit."""

import threading
import warnings
from functools import cache, lru_cache
from itertools import islice

import numpy as np

import posteriori as po
from posteriori.diagnostics import diagnose
from posteriori.explorer.charts import curve, histogram, histogram_tops, live_chart
from posteriori.explorer.controls import Button, Slider, State, even, growing, setter
from posteriori.explorer.page import Figure, Marks, Notice, Page, View
from posteriori.graph import Node
from posteriori.inference.stepping import Proposal, metropolis_steps
from posteriori.model.tracing import Scope
from posteriori.plots.chart import Slot

_ENDS = (-4, 4)
_STARTS = (-2.5, 2.5, -0.5, 0.5)  # of the chains
_FRAME_SECONDS = 0.05
_TRACED = 300  # steps in the lower chart
_FITS = {"grid": "grid", "vi": "VI", "auto": "auto"}
_ONE_CHAIN = (
    "With one chain, R-hat can only compare its two halves. It may read 1.00 although the chain "
    "has never seen the other peak, which is why several are run."
)


def _root(m: Scope, y: Node) -> None:
    m.x = po.Normal(0.5, 1.5)
    m.observe(y, po.Normal(m.x**2, 1))


@cache
def _fit(method: str) -> po.Posterior:
    with warnings.catch_warnings(action="ignore", category=po.UnreliableWarning):
        return po.fit(_root, {"y": 4}, method=method, seed=1, progress=False)


class _Chain:
    """A chain follows from its seed, so any tab may use the steps that were made for another."""

    def __init__(self, step: float, seed: int) -> None:
        start = {"x": _STARTS[seed]}
        self._walk = metropolis_steps(_root, {"y": 4}, step=step, start=start, seed=seed)
        self._steps: list[Proposal] = []
        self._lock = threading.Lock()

    def first(self, count: int) -> list[Proposal]:
        with self._lock:
            self._steps.extend(islice(self._walk, max(count - len(self._steps), 0)))
            return self._steps[:count]


_chain = lru_cache(4 * len(_STARTS))(_Chain)


def _walk(state: State) -> list[list[Proposal]]:
    """Each chain's first `state.made` proposals. New settings start new chains."""
    settings = f"{state.step} {state.chains}"
    if state.settings != settings:
        state.settings, state.made = settings, 0
    state.made = min(state.made, state.draws)
    return [_chain(state.step, seed).first(state.made) for seed in range(state.chains)]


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
    middles, tops = histogram_tops(_fit("auto")["x"].draws, *_ENDS, bins=40)
    marks: Marks = {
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
        }
        for number, chain in enumerate(draws, 1):
            marks[f"trace{number}"] = ([shown + 1], [chain[shown]])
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
    notices = [Notice("warning", _ONE_CHAIN)] if state.chains == 1 else []
    return View(figures, code, marks, note, later, notices=notices)


PAGE = Page(
    "two-modes",
    "Two modes",
    "A noisy measurement says that x² is about 4, so x is near 2 or near −2. Press Run to let "
    "Metropolis chains walk. Small steps are mostly accepted, yet each chain stays on its own "
    "peak. With several chains, R-hat then stays far above 1. Try a step of 3: most are refused, "
    "but the answer comes right.",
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
            [Slot(f"trace{k}", "lines", f"chain{k}", f"chain {k}") for k in (1, 2, 3, 4)],
            y=_ENDS,
            height=160,
        ),
    ],
    _show,
    memory={"running": False, "made": 0, "settings": ""},
    terms={
        "R-hat": "The spread of all draws against that within each half of a chain. It is near 1 "
        "if the chains agree, and above 1.01 they should not be trusted.",
        "VI": "Variational inference: it searches for the Gaussian that is nearest to the "
        "posterior. That is quick, but one Gaussian cannot cover two peaks.",
        "Grid": "Prior × likelihood, computed at many values of x. With one unknown it is as good "
        "as exact.",
    },
    summary="Watch Metropolis chains walk a posterior with two peaks, and R-hat judge them.",
)
