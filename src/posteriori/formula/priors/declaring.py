"""`Priors`: gives each parameter its stated or default prior, and adds it to the model."""

import math
from collections.abc import Iterable, Mapping

from posteriori.distributions import (
    Distribution,
    Flat,
    HalfFlat,
    HalfNormal,
    Normal,
    Support,
    Truncated,
)
from posteriori.errors import ModelError, suggest
from posteriori.formula.parameters import CLASSES, Parameter, Response
from posteriori.formula.priors.defaults import default_half_normal, default_normal
from posteriori.formula.priors.matching import StatedPriors
from posteriori.formula.priors.text import Prior
from posteriori.graph import Node
from posteriori.model import Builder, Labels
from posteriori.notes import Note, Topic


class Priors:
    """Declares the parameters of one model, and keeps what `Model.priors` will show.

    `from_data` tells whether a default was scaled to the data. The `hidden` unknowns are not
    reported under their own names.
    """

    def __init__(self, stated: Mapping[str, Prior], builder: Builder) -> None:
        self.stated = StatedPriors(stated)
        self.builder = builder
        self.shown: dict[str, Distribution] = {}
        self.from_data = False
        self.hidden: set[str] = set()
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
        keys = self.stated.keys_covering(parameter)
        self._used_keys.update(keys)
        return self.stated.priors[keys[0]] if keys else None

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

    def normal(self, centre: float, spread: float, from_data: bool) -> Normal:
        """The default prior of a location."""
        self.from_data |= from_data
        return default_normal(centre, spread)

    def half_normal(self, spread: float, from_data: bool) -> HalfNormal:
        """The default prior of a scale."""
        self.from_data |= from_data
        return default_half_normal(spread)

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
