"""`post.plot`: which numbers go into each kind of plot."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from posteriori.errors import ModelError, suggest
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.posterior.prediction.parameters import parameter
from posteriori.posterior.prediction.pooling import shrinkage_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from posteriori.plots.chart import Chart

_MOST_PANELS, _LARGEST = 60, 1e150
_SHRINKAGE_NUMBERS = 200_000  # rows × draws, for weights that are shown to two digits
_BLUR = 3  # an intercept far from the data, as in the year 0, would hide how groups differ


def plot(
    post: Fit,
    kind: str = "intervals",
    names: str | Sequence[str] | None = None,
    *,
    var: str | None = None,
) -> Figure:
    """A Matplotlib figure, to show in a notebook or to write with `savefig`.

    `kind` is "intervals", "prior" (with the likelihood and the posterior), "trace" (with ranks),
    "pairs", "shrinkage", "regression" or "predictive". `names` picks parameters, or for
    "regression" predictors. `var` picks one of several outcomes. Names alone give intervals.
    """
    from posteriori.plots.figure import as_figure

    return as_figure(chart_of(post, kind, names, var))


def chart_of(
    post: Fit, kind: str, names: str | Sequence[str] | None = None, var: str | None = None
) -> Chart:
    """What `plot` draws."""
    if names is None and (
        not isinstance(kind, str) or (kind not in _KINDS and kind in post.model.recorded)
    ):
        kind, names = "intervals", kind
    if kind not in _KINDS:
        raise ModelError(f"There is no plot {kind!r}. {suggest(kind, _KINDS)}")
    chosen = [names] if isinstance(names, str) else list(names or ())
    if len(chosen) > _MOST_PANELS:
        raise ModelError(f"A plot takes at most {_MOST_PANELS} names. Make several plots.")
    return _KINDS[kind](post, chosen, var)


def report(
    post: Fit,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str | None = None,
    questions: Sequence[str] = (),
) -> str:
    """One HTML page that opens offline: the verdict, estimates, plots, priors and method.

    It is written to `path`, if one is given, and returned. `questions` are answered as by `prob`.
    """
    from posteriori.posterior.report.document import page_of, write_page

    page = page_of(post, title, [questions] if isinstance(questions, str) else questions)
    if path is not None:
        write_page(path, page)
    return page


def _varying(post: Fit) -> list[str]:
    """The reported names but those that are fixed at a number, single numbers first."""
    recorded = post.model.recorded
    names = [
        name
        for name in post.model.recorded
        if recorded[name].op != "constant" and recorded[name].size
    ]
    drawable = [name for name in names or post.model.recorded if _is_finite(post, name)]
    if not drawable:
        raise ModelError("Every parameter has infinite or undefined draws, so none can be drawn.")
    return sorted(drawable, key=lambda name: recorded[name].size > 1)


def _is_finite(post: Fit, name: str) -> bool:
    """Whether an axis can hold the draws, which in a failed fit may have run off."""
    if parameter(post, name).exact is not None:
        return True
    return bool(
        parameter(post, name).draws.min() > -_LARGEST
        and parameter(post, name).draws.max() < _LARGEST
    )


def _elements(post: Fit, names: list[str], most: int) -> list[tuple[str, int]]:
    """The name and position of each number asked for; by default, of the first few."""
    if not names:
        sizes = {name: post.model.recorded[name].size for name in _varying(post)}
        short = {name: size for name, size in sizes.items() if size <= 4} or sizes
        return [(name, k) for name, size in short.items() for k in range(min(size, most))][:most]
    found = []
    for name in names:
        owners = (
            each
            for each in post.model.recorded
            if name.startswith(f"{each}[") and name not in post.model.recorded
        )
        owner = next(
            (each for each in owners if name in parameter(post, each).scalar_names()), name
        )
        inside = parameter(post, owner).scalar_names()
        if not _is_finite(post, owner):
            raise ModelError(f"{owner!r} has infinite or undefined draws, so it cannot be drawn.")
        found += [(owner, k) for k, each in enumerate(inside) if name in (owner, each)]
    if len(found) > 2 * most:
        example = parameter(post, found[-1][0]).scalar_names()[found[-1][1]]
        raise ModelError(
            f"This plot has room for {2 * most} numbers, not {len(found)}. Name a few, such as "
            f"{example!r}, or use the plot 'intervals'."
        )
    return found


def _intervals(post: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.intervals import Estimates, intervals, probabilities

    formula = formula_of(post.model)
    described = {} if formula is None else formula.outline.parameters
    # The levels of a factor, like the elements of an array, share a scale and so a panel.
    # Each panel has the label and the quantiles of each number, by its name.
    panels: dict[str, dict[str, tuple[str, np.ndarray]]] = {}
    has_order: dict[str, bool] = {}
    for name in names or _varying(post):
        owner = name if name in post.model.recorded else _elements(post, [name], 1)[0][0]
        marginal, about = parameter(post, owner), described.get(owner)
        if about is not None and about.levels and not marginal.shape:
            title, labels = about.term, [":".join(map(str, about.levels))]
            has_order[title] = False
        else:
            title, labels = owner, [x[len(owner) + 1 : -1] for x in marginal.scalar_names()]
            is_of_groups = about is not None and about.grouping is not None
            has_order[title] = not is_of_groups and not isinstance((marginal.labels or [0])[0], str)
        quantiles = np.reshape(marginal.quantile(probabilities(0.95)), (5, -1)).T
        for element, label, column in zip(marginal.scalar_names(), labels, quantiles, strict=True):
            if name in (owner, element):
                panels.setdefault(title, {})[element] = label, column
    quantities = []
    for title, found in list(panels.items())[: _MOST_PANELS if names else _MOST_PANELS // 2]:
        ends = np.transpose([column for _, column in found.values()])
        if len(found) == 1:
            quantities.append(Estimates(next(iter(found)), [], ends, has_order[title]))
        else:
            labels = [label for label, _ in found.values()]
            quantities.append(Estimates(title, labels, ends, has_order[title]))
    chart = intervals(quantities)
    if len(quantities) < len(panels):
        chart.title = f"The first {len(quantities)} of {len(panels)}"
    return chart


def _prior(post: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.learning import prior_and_posterior
    from posteriori.posterior.report.curves import curves_of

    return prior_and_posterior([curves_of(post, *each) for each in _elements(post, names, 12)])


def _draws(post: Fit, names: list[str], most: int) -> dict[str, np.ndarray]:
    return {
        parameter(post, name).scalar_names()[k]: parameter(post, name).draws.reshape(
            *post.solution.shape, -1
        )[..., k]
        for name, k in _elements(post, names, most)
    }


def _divergent(post: Fit) -> np.ndarray | None:
    flags = post.solution.statistics.get("divergent")
    return flags.astype(bool) if flags is not None and flags.shape == post.solution.shape else None


def _trace(post: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.chains import traces_and_ranks

    return traces_and_ranks(_draws(post, names, 8), _divergent(post))


def _pairs(post: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.chains import pairs

    return pairs(_draws(post, names, 5), _divergent(post))


def _shrinkage(post: Fit, names: list[str], var: str | None) -> Chart:
    if names[1:]:
        raise ModelError("A plot of shrinkage takes the name of one group effect.")
    return shrinkage_of(post, names[0] if names else None, 0.95, _SHRINKAGE_NUMBERS, _BLUR).chart()


def _regression(post: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.outcomes import regression_bands
    from posteriori.posterior.report.plot_data import band_of, predictors_of

    choices = predictors_of(post)
    for name in (name for name in names if name not in choices):
        raise ModelError(f"No band can be drawn along {name!r}. {suggest(name, choices)}")
    if not (predictors := names or choices[:6]):
        raise ModelError("The model has no predictor of numbers or of few levels to draw along.")
    outcomes, bands = zip(*(band_of(post, name, var) for name in predictors), strict=True)
    return regression_bands(outcomes[0], bands)


def _predictive(post: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.outcomes import predictive_check
    from posteriori.posterior.report.plot_data import replicas_of

    post.require_rows("A predictive check")
    observed = {each.name: each for each in post.model.observations if each.values.size}
    wanted = names or ([var] if var else list(observed)[:6])
    if not observed or not post.rows:
        raise ModelError("The model has no observed values to check.")
    if unknown := [name for name in wanted if name not in observed]:
        raise ModelError(f"Nothing observed is {unknown[0]!r}. {suggest(unknown[0], observed)}")
    return predictive_check([replicas_of(post, observed[name]) for name in wanted])


_KINDS: dict[str, Callable[[Fit, list[str], str | None], Chart]] = {
    "intervals": _intervals,
    "prior": _prior,
    "trace": _trace,
    "pairs": _pairs,
    "shrinkage": _shrinkage,
    "regression": _regression,
    "predictive": _predictive,
}
