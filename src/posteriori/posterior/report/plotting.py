"""`post.plot`: which numbers go into each kind of plot."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError, printable, suggest
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.posterior.prediction import one_outcome
from posteriori.posterior.prediction.parameters import parameter
from posteriori.posterior.prediction.pooling import shrinkage_of
from posteriori.posterior.report.grids import predictors_of, smoothed_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from posteriori.formula import FormulaRecipe
    from posteriori.plots.chart import Chart
    from posteriori.posterior.marginals.meaning import Scale

# Panels of one figure; half as many unless the user names them
_MOST_PANELS = 60
# Draws beyond this size overflow when they are squared, as laying out an axis does.
_LARGEST = 1e150
# Arrays of up to this many elements are drawn by default, ahead of longer ones.
_SHORT_ARRAY = 4
# Predictors or outcomes that get a panel by default
_DEFAULT_PANELS = 6
# Letters that fit above a figure
_LONGEST_TITLE = 85
_SHRINKAGE_NUMBERS = 200_000  # rows × draws, for weights that are shown to two digits
_BLUR = 3  # an intercept far from the data, as in the year 0, would hide how groups differ
_OF_ONE_OUTCOME = ("regression", "surface", "survival")


@dataclass(frozen=True)
class _Request:
    """The arguments of `plot`."""

    names: list[str]
    var: str | None
    by: str | None
    groups: str | Mapping[str, str] | None


def plot(
    fit: Fit,
    kind: str = "intervals",
    names: str | Sequence[str] | None = None,
    *,
    var: str | None = None,
    by: str | None = None,
    groups: str | Mapping[str, str] | None = None,
) -> Figure:
    """A Matplotlib figure; `Posterior.plot` has the options."""
    from posteriori.plots.figure import as_figure

    return as_figure(chart_of(fit, kind, names, var=var, by=by, groups=groups))


def chart_of(
    fit: Fit,
    kind: str,
    names: str | Sequence[str] | None = None,
    *,
    var: str | None = None,
    by: str | None = None,
    groups: str | Mapping[str, str] | None = None,
) -> Chart:
    """What `plot` draws."""
    is_names = not isinstance(kind, str) or (kind not in _KINDS and kind in fit.model.recorded)
    if names is None and is_names:
        kind, names = "intervals", kind
    if kind not in _KINDS:
        raise ModelError(f"There is no plot {kind!r}. {suggest(kind, _KINDS)}")
    chosen = [names] if isinstance(names, str) else list(names or ())
    if len(chosen) > _MOST_PANELS:
        raise ModelError(f"A plot takes at most {_MOST_PANELS} names. Make several plots.")
    if kind not in ("regression", "surface", "survival") and (by is not None or groups is not None):
        raise ModelError(
            f"by= and groups= are for the plots 'regression' and 'survival', and for 'surface', "
            f"not {kind!r}."
        )
    if by is not None and not isinstance(by, str):
        raise ModelError(f"by= needs the name of one column, not {by!r}.")
    if kind in _OF_ONE_OUTCOME or (kind == "forest" and not chosen):
        fit, var = one_outcome.about(fit, var)
    return _KINDS[kind](fit, _Request(chosen, var, by, groups))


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
    if quantity.exact is not None or quantity.thinned:  # those follow from other parameters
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


def _intervals(fit: Fit, request: _Request) -> Chart:
    from posteriori.plots.intervals import Estimates, intervals, probabilities

    # Each panel has the label and the quantiles of each number, by the number's name.
    panels: dict[str, dict[str, tuple[str, FloatArray]]] = {}
    has_order: dict[str, bool] = {}
    for name in request.names or _varying(fit):
        owner = name if name in fit.model.recorded else _elements(fit, [name], 1)[0][0]
        marginal = parameter(fit, owner)
        title, labels, has_order_of_own = _place_among_panels(fit, owner)
        has_order[title] = has_order_of_own
        quantiles = np.reshape(marginal.quantile(probabilities(0.95)), (5, -1)).T
        for element, label, column in zip(marginal.scalar_names(), labels, quantiles, strict=True):
            if name in (owner, element):
                panels.setdefault(title, {})[element] = label, column

    most = _MOST_PANELS if request.names else _MOST_PANELS // 2
    quantities = []
    for title, numbers in list(panels.items())[:most]:
        ends = np.transpose([column for _, column in numbers.values()])
        if len(numbers) == 1:
            quantities.append(Estimates(next(iter(numbers)), [], ends, has_order[title]))
        else:
            labels = [label for label, _ in numbers.values()]
            quantities.append(Estimates(title, labels, ends, has_order[title]))
    chart = intervals(quantities)
    is_cut = len(quantities) < len(panels)
    titles = [_scale_of_event(fit), f"The first {len(quantities)} of {len(panels)}" * is_cut]
    chart.title = ". ".join(filter(None, titles))
    return chart


def _scale_of_event(fit: Fit) -> str:
    """A title for the parameters of a binary outcome, whose signs depend on which is the event."""
    formula = formula_of(fit.model)
    if formula is None or formula.event is None or len(fit.model.observations) > 1:
        return ""
    return printable(f"On the {formula.statement.link} scale of {formula.event}")[:_LONGEST_TITLE]


def _place_among_panels(fit: Fit, name: str) -> tuple[str, list[str], bool]:
    """The title of a parameter's panel, its elements' labels, and whether they have an order.

    The levels of a factor, like the elements of an array, share a scale and so a panel.
    """
    formula, marginal = formula_of(fit.model), parameter(fit, name)
    about = None if formula is None else formula.outline.parameters.get(name)
    if about is not None and about.levels and not marginal.shape:
        return about.term, [":".join(map(str, about.levels))], False
    labels = [element[len(name) + 1 : -1] for element in marginal.scalar_names()]
    is_of_groups = about is not None and about.grouping is not None
    has_names = isinstance((marginal.labels or [0])[0], str)
    return name, labels, not is_of_groups and not has_names


def _forest(fit: Fit, request: _Request) -> Chart:
    from posteriori.plots.forest import forest
    from posteriori.plots.intervals import probabilities
    from posteriori.posterior.report import wording

    formula = formula_of(fit.model)
    coefficients = [] if formula is None else _coefficients(fit, formula)
    if formula is not None and not (request.names or coefficients):
        raise ModelError("The formula has only an intercept and smooths. Name what to draw.")
    chosen = request.names or coefficients[:_MOST_PANELS] or _varying(fit)
    elements = _elements(fit, chosen, _MOST_PANELS // 2)
    quantiles_of = {
        name: np.reshape(parameter(fit, name).quantile(probabilities(0.95)), (5, -1))
        for name in dict(elements)
    }
    quantiles = np.transpose([quantiles_of[name][:, place] for name, place in elements])
    names = [parameter(fit, name).scalar_names()[place] for name, place in elements]

    scale, base, references = _scale_of_event(fit) or "Estimate", None, ""
    if (
        formula is not None
        and set(quantiles_of) <= set(coefficients)
        and len(fit.model.observations) < 2
    ):
        scale, base = wording.scale_of_coefficients(fit, formula)
        references = _references(formula, quantiles_of)
    if base is not None and np.abs(quantiles).max() * np.log(base) > np.log(_LARGEST):
        scale, base = f"Log of the {scale[0].lower()}{scale[1:]}", None
    quantiles = quantiles if base is None else base**quantiles
    rounded = wording.rounded if base is None else wording.rounded_ratios
    figures = ["{} ({} to {})".format(*rounded(column[[2, 0, 4]])) for column in quantiles.T]
    chart = forest(names, quantiles, figures, scale, of_ratios=base is not None)
    chart.title = references
    if not request.names and len(coefficients) > _MOST_PANELS:
        chart.title = f"The first {_MOST_PANELS} of {len(coefficients):,}"
    return chart


def _references(formula: FormulaRecipe, names: Iterable[str]) -> str:
    """A title that names the levels which these coefficients are compared with, if they are few."""
    pieces = [piece for name in names for piece in formula.outline.parameters[name].pieces]
    factors = (piece.variable for piece in pieces if piece.is_contrast)
    levels = dict.fromkeys(f"{factor.name} = {factor.levels[0]!r}" for factor in factors)
    title = f"Against {', '.join(levels)}"
    return printable(title) if levels and len(title) <= _LONGEST_TITLE else ""


def _coefficients(fit: Fit, formula: FormulaRecipe) -> list[str]:
    """Those of the main formula, without its intercept or the straight part of a smooth."""
    smoothed = smoothed_columns(formula)
    return [
        name
        for name in _varying(fit)
        if (about := formula.outline.parameters.get(name)) is not None
        and about.kind == "coefficient"
        and about.response.family_parameter is None
        and smoothed.isdisjoint(about.columns)
    ]


def _prior(fit: Fit, request: _Request) -> Chart:
    from posteriori.plots.learning import prior_and_posterior
    from posteriori.posterior.report.curves import curves_of

    return prior_and_posterior(
        [curves_of(fit, name, k) for name, k in _elements(fit, request.names, most=12)]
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


def _trace(fit: Fit, request: _Request) -> Chart:
    from posteriori.plots.chains import traces_and_ranks

    return traces_and_ranks(_draws(fit, request.names, most=8), _divergent(fit))


def _pairs(fit: Fit, request: _Request) -> Chart:
    from posteriori.plots.chains import pairs

    return pairs(_draws(fit, request.names, most=5), _divergent(fit))


def _shrinkage(fit: Fit, request: _Request) -> Chart:
    name = _single_name(request, "A plot of shrinkage takes the name of one group effect.")
    chart = shrinkage_of(fit, name, 0.95, _SHRINKAGE_NUMBERS, _BLUR).chart()
    return replace(chart, title=_scale_of_event(fit))


def _single_name(request: _Request, refusal: str) -> str | None:
    if len(request.names) > 1:
        raise ModelError(refusal)
    return request.names[0] if request.names else None


def _regression(fit: Fit, request: _Request) -> Chart:
    from posteriori.plots.chart import label
    from posteriori.plots.regression import regression_bands
    from posteriori.posterior.report.bands import BandMaker

    choices = predictors_of(fit)
    for name in request.names:
        if name not in choices:
            raise ModelError(f"No band can be drawn along {name!r}. {suggest(name, choices)}")
    predictors = request.names or [x for x in choices if x != request.by][:_DEFAULT_PANELS]
    if not predictors:
        raise ModelError("The model has no predictor of numbers or of few levels to draw along.")
    first, *others = predictors
    maker = BandMaker(fit, request.by, request.var, request.groups)
    drawn = [maker.along(first)]
    if len(drawn[0].panels) * len(predictors) > _MOST_PANELS:
        raise ModelError(f"This would take over {_MOST_PANELS} panels. Name one predictor.")
    drawn += map(maker.along, others)
    about = drawn[0].about
    unnamed = {name: kind for name, kind in about.groups.items() if name != request.by}
    whom = replace(about, groups=unnamed).whom
    panels = [panel for along in drawn for panel in along.panels]
    scale, title = drawn[0].scale, f"For {label(whom, 70)}" if whom else ""
    return regression_bands(_axis_of(scale), panels, title, scale.measure != "mean")


def _axis_of(scale: Scale) -> str:
    """The label of an axis that shows both the means and the data."""
    labels = {
        "probability": f"Probability of {scale.event}",
        "share": f"{scale.outcome}, as a share of the trials",
        "class probability": f"Probability of each {scale.outcome}",
    }
    return labels.get(scale.measure, scale.outcome)


def _surface(fit: Fit, request: _Request) -> Chart:
    from posteriori.posterior.report.surfaces import surface_chart

    return surface_chart(fit, request.names, request.by, request.var, request.groups)


def _survival(fit: Fit, request: _Request) -> Chart:
    from posteriori.posterior.report.survival_curves import survival_chart

    name = _single_name(request, "A survival plot takes the name of one column.")
    return survival_chart(fit, name, request.by, request.var, request.groups)


def _predictive(fit: Fit, request: _Request) -> Chart:
    from posteriori.plots.outcomes import predictive_check
    from posteriori.posterior.report.plot_data import replicas_of

    fit.require_rows("A predictive check")
    fits = one_outcome.each_outcome(fit, with_predictors=True)
    observed = {x.name: (own, x) for own in fits for x in own.model.observations if x.values.size}
    wanted = request.names or ([request.var] if request.var else list(observed)[:_DEFAULT_PANELS])
    if not observed or not fit.rows:
        raise ModelError("The model has no observed values to check.")
    if unknown := [name for name in wanted if name not in observed]:
        raise ModelError(f"Nothing observed is {unknown[0]!r}. {suggest(unknown[0], observed)}")
    return predictive_check([replicas_of(*observed[name]) for name in wanted])


_KINDS: dict[str, Callable[[Fit, _Request], Chart]] = {
    "intervals": _intervals,
    "forest": _forest,
    "prior": _prior,
    "trace": _trace,
    "pairs": _pairs,
    "shrinkage": _shrinkage,
    "regression": _regression,
    "surface": _surface,
    "survival": _survival,
    "predictive": _predictive,
}
