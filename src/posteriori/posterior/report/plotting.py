"""`post.plot`: which numbers go into each kind of plot."""

from __future__ import annotations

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

# Panels of one figure; half as many unless the user names them
_MOST_PANELS = 60
# Draws beyond this size overflow when they are squared, as laying out an axis does.
_LARGEST = 1e150
# Arrays of up to this many elements are drawn by default, ahead of longer ones.
_SHORT_ARRAY = 4
# Predictors or outcomes that get a panel by default
_DEFAULT_PANELS = 6
_SHRINKAGE_NUMBERS = 200_000  # rows × draws, for weights that are shown to two digits
_BLUR = 3  # an intercept far from the data, as in the year 0, would hide how groups differ


def plot(
    fit: Fit,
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

    return as_figure(chart_of(fit, kind, names, var))


def chart_of(
    fit: Fit, kind: str, names: str | Sequence[str] | None = None, var: str | None = None
) -> Chart:
    """What `plot` draws."""
    if names is None and (
        not isinstance(kind, str) or (kind not in _KINDS and kind in fit.model.recorded)
    ):
        kind, names = "intervals", kind
    if kind not in _KINDS:
        raise ModelError(f"There is no plot {kind!r}. {suggest(kind, _KINDS)}")
    chosen = [names] if isinstance(names, str) else list(names or ())
    if len(chosen) > _MOST_PANELS:
        raise ModelError(f"A plot takes at most {_MOST_PANELS} names. Make several plots.")
    return _KINDS[kind](fit, chosen, var)


def _varying(fit: Fit) -> list[str]:
    """The reported names but those that are fixed at a number, single numbers first."""
    recorded = fit.model.recorded
    names = [
        name
        for name in fit.model.recorded
        if recorded[name].op != "constant" and recorded[name].size
    ]
    drawable = [name for name in names or fit.model.recorded if _is_finite(fit, name)]
    if not drawable:
        raise ModelError("Every parameter has infinite or undefined draws, so none can be drawn.")
    return sorted(drawable, key=lambda name: recorded[name].size > 1)


def _is_finite(fit: Fit, name: str) -> bool:
    """Whether an axis can hold the draws, which in a failed fit may have run off."""
    quantity = parameter(fit, name)
    if quantity.exact is not None:
        return True
    return bool(quantity.draws.min() > -_LARGEST and quantity.draws.max() < _LARGEST)


def _elements(fit: Fit, names: list[str], most: int) -> list[tuple[str, int]]:
    """The name and position of each number asked for; by default, of the first few."""
    if not names:
        sizes = {name: fit.model.recorded[name].size for name in _varying(fit)}
        short = {name: size for name, size in sizes.items() if size <= _SHORT_ARRAY} or sizes
        return [(name, k) for name, size in short.items() for k in range(min(size, most))][:most]
    found = []
    for name in names:
        owner = _owner_of(fit, name)
        elements = parameter(fit, owner).scalar_names()
        if not _is_finite(fit, owner):
            raise ModelError(f"{owner!r} has infinite or undefined draws, so it cannot be drawn.")
        found += [(owner, k) for k, element in enumerate(elements) if name in (owner, element)]
    if len(found) > 2 * most:
        owner, position = found[-1]
        example = parameter(fit, owner).scalar_names()[position]
        raise ModelError(
            f"This plot has room for {2 * most} numbers, not {len(found)}. Name a few, such as "
            f"{example!r}, or use the plot 'intervals'."
        )
    return found


def _owner_of(fit: Fit, name: str) -> str:
    """The array of which a name such as "a[north]" is an element; else the name itself."""
    if name in fit.model.recorded:
        return name
    for array in fit.model.recorded:
        if name.startswith(f"{array}[") and name in parameter(fit, array).scalar_names():
            return array
    return name


def _intervals(fit: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.intervals import Estimates, intervals, probabilities

    formula = formula_of(fit.model)
    described = {} if formula is None else formula.outline.parameters
    # The levels of a factor, like the elements of an array, share a scale and so a panel.
    # Each panel has the label and the quantiles of each number, by its name.
    panels: dict[str, dict[str, tuple[str, np.ndarray]]] = {}
    has_order: dict[str, bool] = {}
    for name in names or _varying(fit):
        owner = name if name in fit.model.recorded else _elements(fit, [name], 1)[0][0]
        marginal, about = parameter(fit, owner), described.get(owner)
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


def _prior(fit: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.learning import prior_and_posterior
    from posteriori.posterior.report.curves import curves_of

    return prior_and_posterior(
        [curves_of(fit, name, k) for name, k in _elements(fit, names, most=12)]
    )


def _draws(fit: Fit, names: list[str], most: int) -> dict[str, np.ndarray]:
    """Each chosen number's draws, shaped (chain, draw)."""
    found = {}
    for name, position in _elements(fit, names, most):
        quantity = parameter(fit, name)
        draws = quantity.draws.reshape(*fit.solution.shape, -1)
        found[quantity.scalar_names()[position]] = draws[..., position]
    return found


def _divergent(fit: Fit) -> np.ndarray | None:
    flags = fit.solution.statistics.get("divergent")
    return flags.astype(bool) if flags is not None and flags.shape == fit.solution.shape else None


def _trace(fit: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.chains import traces_and_ranks

    return traces_and_ranks(_draws(fit, names, most=8), _divergent(fit))


def _pairs(fit: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.chains import pairs

    return pairs(_draws(fit, names, most=5), _divergent(fit))


def _shrinkage(fit: Fit, names: list[str], var: str | None) -> Chart:
    if names[1:]:
        raise ModelError("A plot of shrinkage takes the name of one group effect.")
    return shrinkage_of(fit, names[0] if names else None, 0.95, _SHRINKAGE_NUMBERS, _BLUR).chart()


def _regression(fit: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.outcomes import regression_bands
    from posteriori.posterior.report.plot_data import band_of, predictors_of

    choices = predictors_of(fit)
    for name in names:
        if name not in choices:
            raise ModelError(f"No band can be drawn along {name!r}. {suggest(name, choices)}")
    if not (predictors := names or choices[:_DEFAULT_PANELS]):
        raise ModelError("The model has no predictor of numbers or of few levels to draw along.")
    outcomes, bands = zip(*(band_of(fit, name, var) for name in predictors), strict=True)
    return regression_bands(outcomes[0], bands)


def _predictive(fit: Fit, names: list[str], var: str | None) -> Chart:
    from posteriori.plots.outcomes import predictive_check
    from posteriori.posterior.report.plot_data import replicas_of

    fit.require_rows("A predictive check")
    observed = {x.name: x for x in fit.model.observations if x.values.size}
    wanted = names or ([var] if var else list(observed)[:_DEFAULT_PANELS])
    if not observed or not fit.rows:
        raise ModelError("The model has no observed values to check.")
    if unknown := [name for name in wanted if name not in observed]:
        raise ModelError(f"Nothing observed is {unknown[0]!r}. {suggest(unknown[0], observed)}")
    return predictive_check([replicas_of(fit, observed[name]) for name in wanted])


_KINDS: dict[str, Callable[[Fit, list[str], str | None], Chart]] = {
    "intervals": _intervals,
    "prior": _prior,
    "trace": _trace,
    "pairs": _pairs,
    "shrinkage": _shrinkage,
    "regression": _regression,
    "predictive": _predictive,
}
