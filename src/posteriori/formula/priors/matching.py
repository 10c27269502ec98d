"""`Priors`: the priors that the user stated, matched to parameters, and the default ones."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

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
from posteriori.formula.design.moments import Moments
from posteriori.formula.priors.text import Prior, read_prior
from posteriori.graph import Node, is_symbolic
from posteriori.model import Builder

# A default prior's scale is this many times the largest effect that the data's spread suggests.
WIDTH = 2.5


class Scale(NamedTuple):
    """Where a predictor's values lie, on the scale of its link. Default priors follow it."""

    centre: float
    spread: float
    from_data: bool


def checked_priors(priors: Any) -> dict[str, Prior]:
    """The `priors=` of a formula, each as a distribution or a finite number."""
    if not isinstance(priors, Mapping | None):
        raise ModelError("priors= needs a mapping such as {'x': po.Normal(0, 10)}.")
    found: dict[str, Prior] = {}
    for name, prior in (priors or {}).items():
        prior = read_prior(prior) if isinstance(prior, str) else prior
        if isinstance(prior, Real) and math.isfinite(prior):
            prior = float(prior)
        elif not isinstance(prior, Distribution) or is_symbolic(prior.leaves()):
            raise ModelError(
                f"The prior of {name!r} needs a distribution such as po.Normal(0, 10), or a finite "
                f"number to fix it at, not {prior!r:.60}."
            )
        found[str(name)] = prior
    return found


class Priors:
    """Gives each parameter its prior, declares it, and keeps what `Model.priors` will show."""

    def __init__(self, stated: Mapping[str, Prior], builder: Builder) -> None:
        self.stated, self.builder = stated, builder
        self.shown: dict[str, Distribution] = {}
        self.from_data = False
        self.hidden: set[str] = set()
        self._keys = {_squeezed(key): key for key in stated}
        self._names: dict[str, None] = {}
        self._classes: dict[str, None] = {}
        self._used: set[str] = set()

    def find(self, name: str, classes: Sequence[str] = ()) -> Prior | None:
        """The prior stated for the parameter, or else for the first of its classes that has one."""
        if name in self._names:
            raise ModelError(
                f"Two parameters would be named {name!r}. Remove the repeated term, or rename a "
                f"column: I(x) is another name for x, and (0 + x | g) has no intercept."
            )
        self._names[name] = None
        self._classes.update(dict.fromkeys(classes))
        term = re.sub(r"\[[^\]]*\]", "", name)  # `soil` covers `soil[T.loam]`
        wanted = (name, term, *classes)
        keys = [k if k in self.stated else self._keys.get(_squeezed(k)) for k in wanted]
        found = [key for key in keys if key is not None]
        self._used.update(found)
        return self.stated[found[0]] if found else None

    def settle(self, name: str, prior: Prior, allowed: Support) -> Prior:
        """A single number's prior, cut to the values that are allowed, and put on record."""
        if isinstance(prior, float):
            if not allowed.contains(prior):
                raise ModelError(
                    f"{name!r} cannot be fixed at {prior:g}: it needs {allowed.description}."
                )
            self.builder.notes.append(f"{name} is fixed at {prior:g}.")
            return prior
        if prior.batch_shape or prior.event_shape or prior.support.discrete:
            raise ModelError(
                f"{name!r} is a single continuous number, which {prior!r} does not describe. Give "
                "it a prior such as Normal(0, 1)."
            )
        self.shown[name] = _within(name, prior, allowed)
        return self.shown[name]

    def declare(self, name: str, prior: Prior, allowed: Support) -> Any:
        """Add a single number to the model: an unknown, or a constant if it is fixed."""
        prior = self.settle(name, prior, allowed)
        if isinstance(prior, Distribution):
            return self.builder.declare(name, prior)
        self.builder.record(name, prior)
        return prior

    def declare_hidden(self, name: str, prior: Distribution, per: Any = ()) -> Node:
        """Add an array that is reported only through its parts, if at all."""
        self.hidden.add(f"_{name}")
        return self.builder.declare(f"_{name}", prior, per)

    def normal(self, centre: float, spread: float, from_data: bool) -> Normal:
        """The default prior of a location."""
        self.from_data |= from_data
        digits = _digits(WIDTH * spread)
        return Normal(round(centre, digits) + 0.0, round(WIDTH * spread, digits))

    def half_normal(self, spread: float, from_data: bool) -> HalfNormal:
        """The default prior of a scale."""
        self.from_data |= from_data
        return HalfNormal(round(WIDTH * spread, _digits(WIDTH * spread)))

    def require_all_used(self) -> None:
        """Refuse a stated prior that belongs to no parameter."""
        for key in self.stated:
            if key not in self._used:
                known = suggest(key, [*self._names, *self._classes], 40)
                raise ModelError(f"The model has no parameter {key!r} to take a prior. {known}")


def own_spreads(columns: Moments, means: Any) -> dict[str, list[Any]]:
    """The root mean square of the part of each column, less `means`, that the others leave open.

    A least-squares coefficient is at most the outcome's spread over this, however related the
    columns are (as year and year² are). `tied` lists the columns that have no such part.
    """
    moments = columns.about(means)
    compared = moments.ndim == 2 and len(moments) <= columns.count
    spreads = np.sqrt(moments.diagonal() if moments.ndim == 2 else moments)
    tied = spreads == 0
    spreads[tied] = 1.0
    if compared and np.isfinite(moments).all():
        values, vectors = np.linalg.eigh(moments / np.outer(spreads, spreads))
        kept = values > 1e-14 * values[-1]
        tied |= (vectors[:, ~kept] ** 2).sum(axis=1) > 1e-6
        spreads /= np.sqrt(np.maximum(vectors[:, kept] ** 2 @ (1 / values[kept]), 1))
    return {"spreads": spreads.tolist(), "tied": np.flatnonzero(tied).tolist()}


def _digits(scale: float) -> int:
    """The decimal places that give a scale three digits, so that it reads easily."""
    if not 1e-150 < scale < 1e150:
        raise ModelError(
            "The data are too large or too small for a default prior. Change their units."
        )
    return 2 - math.floor(math.log10(scale))


def _squeezed(name: str) -> str:
    return name if name.endswith("]") and "(" not in name else "".join(name.split())


def _within(name: str, prior: Distribution, allowed: Support) -> Distribution:
    own = prior.support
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
