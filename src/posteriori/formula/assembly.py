"""From a statement and its rows to the likelihood, with every unknown declared on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypedDict

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Binomial, Censored, Distribution, LogNormal, Normal, StudentT
from posteriori.errors import DataError, RowTotal
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.notation.functions import Label
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.families import FAMILIES, INVERSE_LINKS, Family, FamilyParameter
from posteriori.formula.outcomes.ratings import Rated
from posteriori.formula.outcomes.reading import Outcome, are_numbers, censoring, read_outcome
from posteriori.formula.outcomes.scales import (
    UNIT_SPREAD,
    OutcomeScale,
    outcome_scale,
    with_censoring,
)
from posteriori.formula.parameters import Response, family_parameter
from posteriori.formula.priors.declaring import Priors
from posteriori.formula.priors.defaults import Scale
from posteriori.formula.statement import LOCATION, Statement
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.predictor import linear_predictor, offset_of, ordinal_predictor
from posteriori.graph import Operand, as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.special import softmax
from posteriori.model import Labels
from posteriori.notes import Note, Topic

# The name under which the moments of the weights are pooled over batches
WEIGHTS_KEY = "the weights"


_OUTCOME_SCALE_KEY = "the outcome's scale"


class _SavedOutcomeScale(TypedDict):
    scale: list[float]
    noise: float


@dataclass
class Assembly:
    """One model in the making. `options` are the weights, censoring and errors that apply."""

    statement: Statement
    sides: Mapping[str, RightSide]
    options: Mapping[str, Tree]
    rows: Rows
    priors: Priors

    def observe(self) -> None:
        """Declare the unknowns and observe the outcome."""
        if "weights" in self.options:
            self.rows.weights = self._weights(self.options["weights"])
        if "sampling_weights" in self.options:
            self.rows.weights = self._sampling_weights(self.options["sampling_weights"])
        self.priors.builder.notes += self._outcome.notes
        if self._is_least_squares and not self._predicting:
            self.priors.outcome_growth = self._outcome_growth()
        if self._family.outcome == "ordered":
            distribution, values = self._of_ordered()
        elif self._family.outcome == "classes":
            distribution, values = self._of_classes()
        else:
            distribution, values = self._of_numbers(), self._outcome.values
        if "censored" in self.options:
            distribution = self._censored(distribution, self.options["censored"])
        self.priors.builder.observe(
            self._outcome.name,
            values,
            distribution,
            weights=self.rows.weights,
            columns=frozenset(self.statement.left.columns),
            row_numbers=self.rows.row_numbers,
        )
        self.priors.require_all_used(self._possible_responses())

    @property
    def _family(self) -> Family:
        return FAMILIES[self.statement.family]

    @property
    def _predicting(self) -> bool:
        return self.priors.builder.predicting

    @property
    def _is_least_squares(self) -> bool:
        is_normal = self.statement.family in ("gaussian", "lognormal")
        has_one_noise = len(self.sides) == 1 and "censored" not in self.options
        return is_normal and self.statement.link == "identity" and has_one_noise

    def _note(self, sentence: str, topic: Topic = Topic.METHOD) -> None:
        self.priors.builder.notes.append(Note(sentence, topic))

    def _possible_responses(self) -> list[Response]:
        """All that has a linear predictor, or could be given one."""
        responses = [Response(parameter.name) for parameter in self._family.parameters]
        if self._family.outcome == "classes":
            responses += [Response(category=level) for level in self._outcome.levels[1:]]
        return [Response(), *responses]

    @cached_property
    def _outcome(self) -> Outcome:
        return read_outcome(self.statement.left, self.statement.family, self.rows, self._predicting)

    @cached_property
    def _outcome_scale(self) -> OutcomeScale:
        saved = self.rows.recall(_OUTCOME_SCALE_KEY, self._scale_of_rows)
        return OutcomeScale(_scale_from_json(saved["scale"]), saved["noise"])

    def _outcome_growth(self) -> float:
        """The outcome's spread about the first rows' centre, as a multiple of theirs."""
        if _OUTCOME_SCALE_KEY not in self.rows.memory:
            return 1.0
        first, now = self._outcome_scale.scale, _scale_from_json(self._scale_of_rows()["scale"])
        return float(np.hypot(now.centre - first.centre, now.spread)) / first.spread

    def _scale_of_rows(self) -> _SavedOutcomeScale:
        link = self.statement.link
        offset = offset_of(self.sides[LOCATION], self.rows)
        found = outcome_scale(self._outcome.values, self._family, link, offset, self.rows)
        if "censored" in self.options and self._family.outcome == "numbers":
            is_censored = censoring(self.options["censored"], self.rows) != 0
            found = with_censoring(found, is_censored, link, self.rows)
        scale, noise = found
        sigma = self.statement.priors.get("sigma")
        if isinstance(sigma, float) and link == "identity":
            # Rows that happen to agree say no more about the mean than a known noise allows.
            noise = max(noise, sigma)
            scale = scale._replace(spread=noise)
        if "se" in self.options and link == "identity":
            # Studies that happen to agree say no more about the mean than their errors allow.
            mean_square = self.rows.moments("the squared errors", self._errors**2).mean
            noise = max(noise, float(np.sqrt(mean_square)))
            scale = scale._replace(spread=noise)
        return {"scale": _scale_to_json(scale), "noise": noise}

    def _context(self, response: Response, scale: Scale) -> Context:
        side = self.sides[response.family_parameter or LOCATION]
        return Context(self.rows, self.priors, response, scale, side.has_intercept)

    def _location(self, category: Label | None = None) -> Operand:
        """The linear predictor of the main formula."""
        context = self._context(Response(category=category), self._outcome_scale.scale)
        return linear_predictor(self.sides[LOCATION], context)

    def _of_numbers(self) -> Distribution:
        family, link = self._family, self.statement.link
        if link != "identity":
            self._note(f"Coefficients are on the {link} scale.", Topic.ESTIMATES)
        elif self.statement.family == "lognormal":
            self._note("Coefficients and sigma are on the log scale.", Topic.ESTIMATES)
        location = INVERSE_LINKS[link](self._location())
        if self._outcome.trials is not None:
            return Binomial(self._outcome.trials, location)
        if "se" in self.statement.given:
            return self._with_known_errors(location, *family.parameters)
        return family.make(location, *map(self._further, family.parameters))

    def _further(self, parameter: FamilyParameter) -> Operand:
        """A parameter such as sigma: a single unknown, or a value per row by its own formula."""
        name = parameter.name
        if name in self.sides:
            return self._by_formula(parameter)
        prior = self.priors.find(family_parameter(name))
        if prior is None and isinstance(parameter.default, LogNormal):
            prior = self.priors.log_normal(name, parameter.default, parameter.form)
        if prior is None:
            prior = parameter.default
        if prior is None:
            self._require_variation(name)
            prior = self.priors.half_normal(name, self._outcome_scale.noise, from_data=True)
        return self.priors.declare(name, prior, parameter.allowed)

    def _by_formula(self, parameter: FamilyParameter) -> Operand:
        name, side = parameter.name, self.sides[parameter.name]

        def first_scale() -> list[float]:
            offset = self.rows.moments(f"the offset of {name}", offset_of(side, self.rows)).mean
            is_noise = parameter.default is None
            centre = np.log(self._outcome_scale.noise) if is_noise else parameter.centre
            from_data = is_noise or bool(offset)
            return _scale_to_json(Scale(float(centre - offset), UNIT_SPREAD, from_data))

        scale = _scale_from_json(self.rows.recall(f"the scale of {name}", first_scale))
        self._note(
            f"The coefficients of {name} are on the {parameter.link} scale.", Topic.ESTIMATES
        )
        predictor = linear_predictor(side, self._context(Response(name), scale))
        return INVERSE_LINKS[parameter.link](predictor)

    def _require_variation(self, scale: str) -> None:
        """A constant outcome would drive the scale to 0, where the posterior has no finite mass."""
        values = self._outcome.values
        if len(values) > 1 and not np.ptp(values) and not self._predicting:
            raise DataError(
                f"{self._outcome.name!r} is {values[0]:g} in all ",
                RowTotal(len(values)),
                " rows, so its noise "
                f"cannot be estimated. Fix {scale} at a number, or give it a LogNormal prior.",
            )

    def _with_known_errors(
        self, location: Operand, sigma: FamilyParameter, df: FamilyParameter | None = None
    ) -> Distribution:
        """The noise is the standard error, plus sigma where that has a prior or a formula."""
        scale: Operand = self._errors if "se" in self.options else np.zeros(self.rows.count)
        note = f"The sd of each row's noise is {self.statement.given['se']}"
        if sigma.name in self.sides or sigma.name in self.statement.priors:
            scale = np.sqrt(scale**2 + self._further(sigma) ** 2)
            note += ", with sigma added in quadrature"
        self._note(f"{note}; new rows without it are predicted free of that.")
        # Unchecked, since a new row without a standard error has a scale of 0.
        if df is None:
            return Normal.unchecked(mean=location, sd=scale)
        degrees = self._further(df)
        if isinstance(degrees, float):
            degrees = np.asarray(degrees)
        return StudentT.unchecked(df=degrees, loc=location, scale=scale)

    def _of_ordered(self) -> tuple[Distribution, FloatArray]:
        """The distribution and the values: positions, or the categories if those are numbers."""
        levels, places = list(self._outcome.levels), self._outcome.values
        between = np.array([f"{low}|{high}" for low, high in pairwise(levels)], object)
        context = self._context(Response(), self._outcome_scale.scale)
        parameters = ordinal_predictor(self.sides[LOCATION], Labels("cutpoints", between), context)
        distribution = self._with_probabilities(parameters)
        if not are_numbers(levels) or levels == list(range(len(levels))):
            return distribution, places
        ratings = tuple(level for level in levels if not isinstance(level, str))
        return Rated(distribution, ratings), np.array(ratings, float)[places.astype(int)]

    def _of_classes(self) -> tuple[Distribution, FloatArray]:
        """The values have a column per class, so that a prediction's mean is the probabilities."""
        levels, places = self._outcome.levels, self._outcome.values
        self.rows.require_room(len(levels), self._outcome.name)
        log_odds = [np.zeros(self.rows.count), *map(self._location, levels[1:])]
        distribution = self._with_probabilities([softmax(np.stack(log_odds, -1))])
        return distribution, np.eye(len(levels))[places.astype(int)]

    def _with_probabilities(self, parameters: Sequence[Operand]) -> Distribution:
        distribution = self._family.make(*parameters)
        if self._predicting:
            axes = [None, Labels(self._outcome.name, np.array(self._outcome.levels, object))]
            self.priors.builder.record("probabilities", with_labels(as_node(distribution.p), axes))
        return distribution

    def _censored(self, distribution: Distribution, tree: Tree) -> Distribution:
        flags = censoring(tree, self.rows)
        right, left = flags == 1, flags == -1
        sides = np.stack([right, left], 1) * 1.0
        moments = self.rows.moments("the censored rows", sides, weighted=False)
        above, below = np.rint(moments.mean * moments.count).astype(int)
        note = f"{above} of {moments.count} rows are at least their recorded value"
        note += f", and {below} at most that" if below else ""
        self._note(f"By {tree.text}, {note}. Predictions are uncensored.")
        return Censored(distribution, right=right, left=left if left.any() else None)

    @cached_property
    def _errors(self) -> FloatArray:
        tree = self.options["se"]
        errors = self.rows.numbers(tree)
        self.rows.require(tree.text, errors, errors > 0, "positive standard errors")
        return errors

    def _weights(self, tree: Tree) -> FloatArray:
        weights = self.rows.counts(tree)
        if not weights.any():
            self.rows.require(tree.text, weights, weights > 0, "a count above 0")
        moments = self.rows.moments(WEIGHTS_KEY, weights, weighted=False)
        total = moments.mean * moments.count
        self._note(f"Each row counts as often as {tree.text} says: {total:g} in all.")
        return weights

    def _sampling_weights(self, tree: Tree) -> FloatArray:
        """Scaled to sum to Kish's effective number of rows, (Σ w)² / Σ w²."""
        weights = self.rows.numbers(tree)
        is_allowed = weights >= 0 if weights.any() else weights > 0
        self.rows.require(tree.text, weights, is_allowed, "weights from 0 up, and some above 0")
        relative = weights / weights.max()
        scaled = relative * (relative.sum() / (relative @ relative))
        self._note(
            f"The sampling weights {tree.text} are scaled to sum to {scaled.sum():,.1f}, the "
            f"effective number of the {len(scaled):,} rows."
        )
        return scaled


def _scale_to_json(scale: Scale) -> list[float]:
    return [scale.centre, scale.spread, scale.from_data]


def _scale_from_json(saved: Sequence[float]) -> Scale:
    centre, spread, from_data = saved
    return Scale(centre=centre, spread=spread, from_data=bool(from_data))
