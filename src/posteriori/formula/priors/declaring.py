"""`Priors`: gives each parameter its stated or default prior, and adds it to the model."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from posteriori.distributions import (
    Distribution,
    Flat,
    HalfFlat,
    HalfNormal,
    LogNormal,
    Normal,
    Support,
    Truncated,
)
from posteriori.errors import ModelError, suggest
from posteriori.formula.parameters import CLASSES, Parameter, Response
from posteriori.formula.priors.defaults import default_half_normal, default_normal
from posteriori.formula.priors.matching import StatedPriors
from posteriori.formula.priors.text import Prior
from posteriori.graph import Node, symbol
from posteriori.model import Builder, Labels
from posteriori.model.defaults import DefaultPrior, Form
from posteriori.model.shrinkage import Shrinkage
from posteriori.notes import Note, Topic


class _Chosen(NamedTuple):
    """A default prior, before its parameter is declared."""

    form: Form
    centre: float
    sd: float


class TiedEffect(NamedTuple):
    """The `placeholder` of the effects of some `labels`, until their tie is declared."""

    placeholder: Node
    labels: Labels
    sd_prior: Prior


class Priors:
    """Declares the parameters of one model, and keeps what `Model.priors` will show.

    `from_data` tells whether a default was scaled to the data. The `hidden` unknowns are not
    reported under their own names. `widened` has the power of ten by which earlier fits widened
    a default. `outcome_growth` is how many times the outcome's spread has grown since the first
    rows. It is infinite unless the fit is by least squares, where that bounds the coefficients.
    """

    def __init__(
        self, stated: Mapping[str, Prior], builder: Builder, widened: Mapping[str, int]
    ) -> None:
        self.stated = StatedPriors(stated)
        self.builder = builder
        self.shown: dict[str, Distribution] = {}
        self.from_data = False
        self.outcome_growth = math.inf
        self._widened = widened
        self._chosen: dict[str, _Chosen] = {}
        self._placed: dict[str, DefaultPrior] = {}
        self.hidden: set[str] = set()
        self.tied: dict[str, TiedEffect] = {}
        self._parameters: dict[str, Parameter] = {}
        self._used_keys: set[str] = set()

    def find(self, parameter: Parameter) -> Prior | None:
        """The prior stated for the parameter, its term or its class. Ask once for each."""
        name = parameter.name
        if name in self._parameters:
            raise ModelError(
                f"Two parameters would be named {name!r}. Remove the repeated term, or rename a "
                f"column: I(x) is another name for x, and (0 + x | g) has no intercept."
            )
        self._parameters[name] = parameter
        self._used_keys.update(self.stated.keys_covering(parameter))
        prior = self.stated.prior_of(parameter)
        if isinstance(prior, Shrinkage) and parameter.kind != "coefficient":
            raise ModelError(
                f"{type(prior).__name__} is a prior for coefficients, and is not supported for "
                f"{name!r}. Give it to the class 'coefficients', or to terms."
            )
        return prior

    def settle(self, name: str, prior: Prior, allowed: Support) -> Prior:
        """A single number's prior, cut to the values that are allowed, and put on record."""
        if not isinstance(prior, Distribution):
            if not allowed.contains(prior):
                raise ModelError(
                    f"{name!r} cannot be fixed at {prior:g}: it needs {allowed.description}."
                )
            self.builder.notes.append(f"{name} is fixed at {prior:g}.")
            return prior
        self.shown[name] = cut_to(name, prior, allowed)
        return self.shown[name]

    def declare(self, name: str, prior: Prior, allowed: Support) -> Node | float:
        """Add a single number to the model: an unknown, or a constant if it is fixed."""
        prior = self.settle(name, prior, allowed)
        if isinstance(prior, Distribution):
            return self.builder.declare(name, prior)
        self.builder.record(name, prior)
        return prior

    def declare_hidden(
        self, name: str, prior: Distribution, per: Labels | tuple[int, ...] = ()
    ) -> Node:
        """Add an array that is reported only through its parts, if at all."""
        self.hidden.add(f"_{name}")
        return self.builder.declare(f"_{name}", prior, per)

    def tie(self, effect: Parameter, labels: Labels, sd_prior: Prior) -> Node:
        """A placeholder for an effect of each label, which is correlated with other formulas'."""
        self.tied[effect.name] = TiedEffect(symbol(effect.name, (len(labels),)), labels, sd_prior)
        return self.tied[effect.name].placeholder

    def normal(self, name: str, centre: float, spread: float, from_data: bool) -> Normal:
        """The default prior of a location."""
        self.from_data |= from_data
        prior = default_normal(centre, spread * self._widening(name))
        self._chosen[name] = _Chosen("location", float(prior.mean), float(prior.sd))
        return prior

    def half_normal(self, name: str, spread: float, from_data: bool) -> HalfNormal:
        """The default prior of a scale."""
        self.from_data |= from_data
        prior = default_half_normal(spread * self._widening(name))
        self._chosen[name] = _Chosen("scale", 0.0, float(prior.scale))
        return prior

    def log_normal(self, name: str, usual: LogNormal, form: Form) -> LogNormal:
        """The default prior of a shape."""
        chosen = _Chosen(form, float(usual.meanlog), float(usual.sdlog) * self._widening(name))
        self._chosen[name] = chosen
        return LogNormal(chosen.centre, chosen.sd)

    def place(
        self,
        name: str,
        vector: Node,
        position: int,
        intercepts: tuple[str, ...],
        shift: float,
        is_safe: bool,
    ) -> None:
        """Record where a coefficient is, if its prior is a default. See `DefaultPrior`."""
        if name in self._chosen:
            form, centre, sd = self._chosen[name]
            self._placed[name] = DefaultPrior(
                name, form, centre, sd, vector, (position,), intercepts, shift, is_safe
            )

    def defaults(self) -> tuple[DefaultPrior, ...]:
        """The default priors that a fit may widen, each with its unknown."""
        named, found = self.builder.named, dict(self._placed)
        for name, chosen in self._chosen.items():
            if name not in found:
                unknown = named[f"_{name}" if f"_{name}" in self.hidden else name]
                found[name] = DefaultPrior(name, *chosen, unknown, tuple(range(unknown.size)))
        return tuple(found.values())

    def _widening(self, name: str) -> float:
        factor = 10.0 ** self._widened.get(name, 0)
        if factor > 1:
            self.from_data = True
            sentence = (
                f"The default prior of {name} is {factor:,.0f} times as wide as usual, since the "
                "usual one overruled the data."
            )
            self.builder.notes.append(Note(sentence, Topic.PRIORS))
        return factor

    def require_all_used(self, responses: Iterable[Response]) -> None:
        """Refuse a key that covers no parameter, unless it is a class of one of the responses.

        A class may be empty, so that one set of priors serves a model and its null model.
        """
        classes = {response.prefix + name for response in responses for name in CLASSES.values()}
        for key in (key for key in self.stated.priors if key not in self._used_keys):
            if key not in classes:
                present = (parameter.prior_class for parameter in self._parameters.values())
                known = suggest(key, [*self._parameters, *filter(None, dict.fromkeys(present))], 40)
                raise ModelError(f"The model has no parameter {key!r} to take a prior. {known}")
            unused = f"The prior of the class {key!r} is unused"
            self.builder.notes.append(
                Note(f"{unused}, since the model has no such parameter.", Topic.PRIORS)
            )


def cut_to(name: str, prior: Distribution, allowed: Support) -> Distribution:
    """The prior of a single continuous number, truncated to the values that are allowed."""
    own = prior.support
    if prior.batch_shape or prior.event_shape or own.discrete:
        raise ModelError(
            f"{name!r} is a single continuous number, which {prior!r} does not describe. Give "
            "it a prior such as Normal(0, 1)."
        )
    if own.low >= allowed.low and own.high <= allowed.high:
        return prior
    if own.high <= allowed.low or own.low >= allowed.high:
        raise ModelError(f"{name!r} needs {allowed.description}, which {prior!r} never gives.")
    if allowed.low == 0 and allowed.high == math.inf:
        if type(prior) is Normal and prior.mean == 0:
            return HalfNormal(prior.sd)
        if type(prior) is Flat:
            return HalfFlat()
    return Truncated(prior, allowed.low, allowed.high if allowed.high < math.inf else None)
