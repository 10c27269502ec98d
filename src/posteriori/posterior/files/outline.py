"""A model's outline: enough to show the results where the model cannot be built again.

That is so where a function was not passed to `load`, or where a file holds no rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn, NotRequired, TypedDict

import numpy as np

from posteriori.distributions import REAL, Distribution
from posteriori.errors import ModelError
from posteriori.graph import Node, Shape, is_symbolic, symbol
from posteriori.inference.fit import Fit, MissingRows
from posteriori.inference.solution import Draws
from posteriori.model import Labels, Model, Observation, Unknown
from posteriori.posterior.files.packing import can_pack
from posteriori.posterior.files.terms import Term, sum_of, terms_of
from posteriori.posterior.marginals.tails import Tails, WithStatedTails, tails_of_unknowns
from posteriori.posterior.prediction.parameters import parameter

NEEDS_FUNCTION = MissingRows.NO_FUNCTION.value
# Draws of up to this many numbers (800 KB) are saved even where something smaller would do.
_FEW_NUMBERS = 100_000

AxisLabels = tuple[Labels | None, ...] | None


class PriorText(TypedDict):
    """A prior that depends on other unknowns, or is of a user's own family."""

    text: str
    proper: bool
    normalised: bool
    tails: NotRequired[int]


class RecordedOutline(TypedDict):
    """A reported quantity. Unless it is an unknown or `exact`, it has `terms` or `draws`."""

    shape: Shape
    labels: AxisLabels
    exact: Distribution | None
    tails: NotRequired[int]
    terms: NotRequired[list[Term]]
    draws: NotRequired[np.ndarray]


class Outline(TypedDict):
    """Each unknown's shape, labels and prior; each reported quantity; the priors as shown."""

    unknowns: dict[str, tuple[Shape, AxisLabels, Distribution | PriorText]]
    recorded: dict[str, RecordedOutline]
    priors: dict[str, Distribution | PriorText]


class Described(WithStatedTails):
    """A prior of which only the description was saved."""

    support = REAL
    settings = ("text", "proper", "normalised", "tails")

    def _lacks(self, method: str) -> ModelError:
        return ModelError(f"The prior {self!r} {NEEDS_FUNCTION}")

    def __repr__(self) -> str:
        return str(self.text)


@dataclass(frozen=True)
class SavedMarginals:
    """The closed form of each reported name, without the model that it came from."""

    known: Mapping[Node, Distribution]

    def marginal(self, model: Model, expression: Node) -> Distribution | None:
        return self.known.get(expression)

    def predictive(self, model: Model, observation: Observation, noise: bool) -> None:
        return None

    def mode(self) -> NoReturn:
        raise ModelError(f"The mode {NEEDS_FUNCTION}")


def outline_of(fit: Fit) -> Outline:
    """The outline of a fit, so far without draws."""
    recorded: dict[str, RecordedOutline] = {}
    for name, node in fit.model.recorded.items():
        exact = parameter(fit, name).exact
        exact = exact if can_pack(exact) else None
        recorded[name] = {"shape": node.shape, "labels": node.labels, "exact": exact}
        recorded[name]["tails"] = int(parameter(fit, name).tails)
    tails = tails_of_unknowns(fit.model)
    unknowns = {}
    for unknown in fit.model.unknowns:
        node = unknown.symbol
        unknowns[unknown.name] = node.shape, node.labels, _saved(unknown.prior, tails(node))
    return {
        "unknowns": unknowns,
        "recorded": recorded,
        "priors": {name: _saved(prior) for name, prior in fit.model.priors.items()},
    }


def hide_arrays_of_priors(outline: Outline, model: Model) -> None:
    """Save each prior as text without its arrays, which may have been computed from the rows."""

    def hidden(prior: Distribution, tails: Tails = Tails.POWER) -> PriorText:
        return _as_text(prior.map(lambda x: symbol("...", x.shape) if np.size(x) > 1 else x), tails)

    tails = tails_of_unknowns(model)
    for unknown in model.unknowns:
        node = unknown.symbol
        outline["unknowns"][unknown.name] = (
            node.shape,
            node.labels,
            hidden(unknown.prior, tails(node)),
        )
    outline["priors"] = {name: hidden(prior) for name, prior in model.priors.items()}


def wants_draws(outline: Outline, fit: Fit) -> bool:
    """Whether some quantity has no closed form, or the draws take little room anyway."""
    numbers_per_draw = sum(node.size for node in fit.model.recorded.values())
    if numbers_per_draw * math.prod(fit.solution.shape) <= _FEW_NUMBERS:
        return True
    return any(quantity["exact"] is None for quantity in outline["recorded"].values())


def add_derived_quantities(outline: Outline, fit: Fit, points: Draws) -> None:
    """Give each quantity that is not itself an unknown its draws, or terms that make them."""
    unknown_names = {unknown.symbol: unknown.name for unknown in fit.model.unknowns}
    for name, node in fit.model.recorded.items():
        if unknown_names.get(node) == name:
            continue
        is_large = node.size > 1 and node.size * math.prod(fit.solution.shape) > _FEW_NUMBERS
        if is_large and (terms := terms_of(node, fit.model, points)):
            outline["recorded"][name]["terms"] = terms
        else:
            outline["recorded"][name]["draws"] = parameter(fit, name).draws.reshape(-1, *node.shape)


def model_from(
    outline: Outline, draws: Draws | None
) -> tuple[Model, Draws | None, SavedMarginals | None]:
    """A model with no rows, with its draws and closed forms. Derived quantities become unknowns."""
    unknowns = {
        name: Unknown(name, _checked_symbol(name, shape, labels), _restored(prior))
        for name, (shape, labels, prior) in outline["unknowns"].items()
    }
    recorded, marginals = {}, {}
    for name, quantity in outline["recorded"].items():
        shape, labels = quantity["shape"], quantity["labels"]
        if "terms" in quantity:
            node = sum_of(quantity["terms"], unknowns, _checked_symbol(name, shape, labels))
        elif name in unknowns and "draws" not in quantity:
            node = unknowns[name].symbol
        else:
            key = f"the recorded {name}"
            node = _checked_symbol(key, shape, labels)
            tails = Tails(quantity.get("tails", Tails.POWER))
            prior = Described.unchecked(
                text=f"of {name}", proper=True, normalised=True, tails=tails
            )
            unknowns[key] = Unknown(key, node, prior)
            if draws:
                draws = {**draws, key: quantity["draws"]}
        recorded[name] = node
        if quantity["exact"] is not None:
            marginals[node] = quantity["exact"]
    priors = {name: _restored(prior) for name, prior in outline["priors"].items()}
    model = Model(tuple(unknowns.values()), (), recorded=recorded, priors=priors)
    return model, draws, SavedMarginals(marginals) if marginals else None


def _saved(prior: Distribution, tails: Tails = Tails.POWER) -> Distribution | PriorText:
    if not is_symbolic(prior.leaves()) and can_pack(prior):
        return prior
    return _as_text(prior, tails)


def _as_text(prior: Distribution, tails: Tails) -> PriorText:
    return {
        "text": repr(prior),
        "proper": prior.proper,
        "normalised": prior.normalised,
        "tails": int(tails),
    }


def _restored(prior: Distribution | PriorText) -> Distribution:
    if isinstance(prior, Distribution):
        return prior
    return Described.unchecked(**{**prior, "tails": Tails(prior.get("tails", Tails.POWER))})


def _checked_symbol(name: str, shape: Shape, labels: AxisLabels) -> Node:
    if labels:
        for axis, length in zip(labels, shape, strict=True):
            if axis and len(axis) != length:
                raise ValueError(f"the labels of {name!r} do not have its shape")
    return symbol(name, shape, labels)
