"""`OutcomeParts`: what the likelihood of one outcome is made from, each declared when asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypedDict

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution, LogNormal, Normal
from posteriori.errors import DataError, RowTotal
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.notation.functions import Label
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.censoring import Recorded, read_recorded
from posteriori.formula.outcomes.families import INVERSE_LINKS, Family, FamilyParameter
from posteriori.formula.outcomes.reading import Outcome, read_outcome
from posteriori.formula.outcomes.scales import (
    UNIT_SPREAD,
    OutcomeScale,
    outcome_scale,
    with_censoring,
)
from posteriori.formula.outcomes.stated import LOCATION, StatedOutcome
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.declaring import Priors
from posteriori.formula.priors.defaults import WIDTH, Scale
from posteriori.formula.priors.text import Prior
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.predictor import linear_predictor, offset_of
from posteriori.graph import Operand
from posteriori.notes import Note, Topic

_OUTCOME_SCALE_KEY = "the outcome's scale"


class Likelihood(NamedTuple):
    """The distribution of an outcome, and the values that are observed from it."""

    distribution: Distribution
    values: FloatArray


class _SavedOutcomeScale(TypedDict):
    scale: list[float]
    noise: float


@dataclass
class OutcomeParts:
    """One outcome on its rows. `options` are the weights, censoring and errors that apply."""

    stated: StatedOutcome
    sides: Mapping[str, RightSide]
    options: Mapping[str, Tree]
    rows: Rows
    priors: Priors
    _singles: dict[str, Operand] = field(default_factory=dict, init=False)

    @property
    def family(self) -> Family:
        """The family, with its chosen link."""
        return self.stated.family

    @property
    def predicting(self) -> bool:
        """Whether the rows are new ones, whose outcomes are placeholders."""
        return self.priors.builder.predicting

    @cached_property
    def outcome(self) -> Outcome:
        """The observed values."""
        if self.recorded is not None and self.recorded.values is not None:
            return Outcome(self.stated.left.text, self.recorded.values)
        return read_outcome(self.stated.left, self.family, self.rows, self.predicting)

    @cached_property
    def recorded(self) -> Recorded | None:
        """How the rows are censored, if they are."""
        return read_recorded(self.options, self.rows)

    @cached_property
    def errors(self) -> FloatArray:
        """The known standard errors."""
        tree = self.options["se"]
        errors = self.rows.numbers(tree)
        self.rows.require(tree.text, errors, errors > 0, "positive standard errors")
        return errors

    @cached_property
    def scale(self) -> OutcomeScale:
        """The scale of the first rows, which default priors follow."""
        saved = self.rows.recall(_OUTCOME_SCALE_KEY, self._scale_of_rows)
        return OutcomeScale(_scale_from_json(saved["scale"]), saved["noise"])

    def growth(self) -> float:
        """The outcome's spread about the first rows' centre, as a multiple of theirs."""
        if _OUTCOME_SCALE_KEY not in self.rows.memory:
            return 1.0
        first, now = self.scale.scale, _scale_from_json(self._scale_of_rows()["scale"])
        return float(np.hypot(now.centre - first.centre, now.spread)) / first.spread

    def note(self, sentence: str, topic: Topic = Topic.METHOD) -> None:
        """Add to what `explain()` tells."""
        self.priors.builder.notes.append(Note(sentence, topic))

    def response(
        self, family_parameter: str | None = None, category: Label | None = None
    ) -> Response:
        """The location of this outcome, one of its further parameters, or one of its categories."""
        return Response(family_parameter, category, self.stated.label)

    def stated_prior(self, name: str) -> Prior | None:
        """What `priors=` says of a further parameter such as sigma."""
        return self.priors.stated.prior_of(Parameter("family", self.response(name)))

    def context(self, response: Response, scale: Scale) -> Context:
        """What the terms of the response's formula need."""
        side = self.sides[response.formula]
        context = Context(self.rows, self.priors, response, scale, side.has_intercept)
        if response.family_parameter is not None:
            return context
        noise = self._single_noise()
        sigma = None if noise is None else partial(self.further, noise)
        return replace(context, sigma=sigma, logistic=self.family.link == "logit")

    def _single_noise(self) -> FamilyParameter | None:
        """The family's sigma, if it is one unknown in the units of the predictor."""
        is_set_otherwise = "se" in self.stated.given or self.family.quantile is not None
        if self.family.link != "identity" or "sigma" in self.sides or is_set_otherwise:
            return None
        return next((x for x in self.family.parameters if x.name == "sigma"), None)

    def location(self, category: Label | None = None) -> Operand:
        """The predictor of the main formula, on the scale of the link."""
        context = self.context(self.response(category=category), self.scale.scale)
        return linear_predictor(self.sides[LOCATION], context)

    def further(self, parameter: FamilyParameter) -> Operand:
        """A parameter such as sigma: a single unknown, or a value per row by its own formula."""
        if parameter.name in self.sides:
            return self._by_formula(parameter)
        if parameter.name not in self._singles:
            self._singles[parameter.name] = self._single(parameter)
        return self._singles[parameter.name]

    def _single(self, parameter: FamilyParameter) -> Operand:
        single = Parameter("family", self.response(parameter.name))
        name, prior = single.name, self.priors.find(single)
        if prior is None and isinstance(parameter.default, LogNormal):
            prior = self.priors.log_normal(name, parameter.default, parameter.form)
        if prior is None and isinstance(parameter.default, Normal):
            spread = float(parameter.default.sd) / WIDTH
            prior = self.priors.normal(name, parameter.centre, spread, from_data=False)
        if prior is None:
            prior = parameter.default
        if prior is None:
            self._require_variation(name)
            prior = self.priors.half_normal(name, self.scale.noise, from_data=True)
        return self.priors.declare(name, prior, parameter.allowed)

    def _by_formula(self, parameter: FamilyParameter) -> Operand:
        name, side = parameter.name, self.sides[parameter.name]

        def first_scale() -> list[float]:
            offset = self.rows.moments(f"the offset of {name}", offset_of(side, self.rows)).mean
            is_noise = parameter.default is None
            centre = np.log(self.scale.noise) if is_noise else parameter.centre
            from_data = is_noise or bool(offset)
            return _scale_to_json(Scale(float(centre - offset), UNIT_SPREAD, from_data))

        scale = _scale_from_json(self.rows.recall(f"the scale of {name}", first_scale))
        self.note(f"The coefficients of {name} are on the {parameter.link} scale.", Topic.ESTIMATES)
        predictor = linear_predictor(side, self.context(self.response(name), scale))
        return INVERSE_LINKS[parameter.link](predictor)

    def _require_variation(self, scale: str) -> None:
        """A constant outcome would drive the scale to 0, where the posterior has no finite mass."""
        values = self.outcome.values
        if len(values) > 1 and not np.ptp(values) and not self.predicting:
            raise DataError(
                f"{self.outcome.name!r} is {values[0]:g} in all ",
                RowTotal(len(values)),
                " rows, so its noise "
                f"cannot be estimated. Fix {scale} at a number, or give it a LogNormal prior.",
            )

    def _scale_of_rows(self) -> _SavedOutcomeScale:
        link = self.family.link
        offset = offset_of(self.sides[LOCATION], self.rows)
        found = outcome_scale(self.outcome.values, self.family, link, offset, self.rows)
        if self.recorded is not None:
            is_censored = np.abs(self.recorded.flags) == 1
            found = with_censoring(found, is_censored, link, self.rows)
        scale, noise = found
        sigma = self.stated_prior("sigma")
        if isinstance(sigma, float) and link == "identity":
            # Rows that happen to agree say no more about the mean than a known noise allows.
            noise = max(noise, sigma)
            scale = scale._replace(spread=noise)
        if "se" in self.options and link == "identity":
            # Studies that happen to agree say no more about the mean than their errors allow.
            mean_square = self.rows.moments("the squared errors", self.errors**2).mean
            noise = max(noise, float(np.sqrt(mean_square)))
            scale = scale._replace(spread=noise)
        return {"scale": _scale_to_json(scale), "noise": noise}


def _scale_to_json(scale: Scale) -> list[float]:
    return [scale.centre, scale.spread, scale.from_data]


def _scale_from_json(saved: Sequence[float]) -> Scale:
    centre, spread, from_data = saved
    return Scale(centre=centre, spread=spread, from_data=bool(from_data))
