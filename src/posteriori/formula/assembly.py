"""From a statement and its rows to the likelihood, with every unknown declared on the way."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from posteriori.distributions import Binomial, Censored, Distribution, Normal, StudentT
from posteriori.errors import DataError
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.families import FAMILIES, INVERSE_LINKS, Parameter
from posteriori.formula.outcomes.ratings import Rated
from posteriori.formula.outcomes.reading import (
    Outcome,
    are_numbers,
    censoring,
    centre_and_spread,
    read_outcome,
)
from posteriori.formula.priors.matching import Priors, Scale
from posteriori.formula.statement import LOCATION, Statement
from posteriori.formula.terms.predictor import Predictor, offset_of
from posteriori.graph import as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.special import softmax
from posteriori.model import Labels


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
        builder, rows, statement = self.priors.builder, self.rows, self.statement
        if "weights" in self.options:
            rows.weights = self._weights(self.options["weights"])
        outcome = self.outcome
        builder.notes += outcome.notes
        kind, values, levels = FAMILIES[statement.family].outcome, outcome.values, outcome.levels
        if kind == "ordered":
            distribution = self._of_ordered(levels)
            if are_numbers(levels) and levels != list(range(len(levels))):
                distribution = Rated(distribution, tuple(levels))
                values = np.array(levels, float)[values.astype(int)]
        elif kind == "classes":
            distribution = self._of_classes(levels)
            # A column per class, so that a prediction's mean is the classes' probabilities.
            values = np.eye(len(levels))[values.astype(int)]
        else:
            distribution = self._of_numbers()
        if "censored" in self.options:
            distribution = self._censored(distribution, self.options["censored"])
        builder.observe(
            outcome.name,
            values,
            distribution,
            weights=rows.weights,
            columns=frozenset(statement.left.columns),
            row_numbers=rows.row_numbers,
        )

    @cached_property
    def outcome(self) -> Outcome:
        predicting = self.priors.builder.predicting
        return read_outcome(self.statement.left, self.statement.family, self.rows, predicting)

    @cached_property
    def _sizes(self) -> dict[str, Any]:
        def first_time() -> dict[str, Any]:
            family, link = self.statement.family, self.statement.link
            offset = offset_of(self.sides[LOCATION], self.rows)
            sizes = centre_and_spread(self.outcome, family, link, offset, self.rows)
            if "se" in self.options and link == "identity":
                # Studies that happen to agree say no more about the mean than their errors allow.
                errors = float(
                    np.sqrt(self.rows.moments("the squared errors", self._errors**2).mean)
                )
                sizes["scale"][1] = sizes["noise"] = max(sizes["noise"], errors)
            return sizes

        return self.rows.recall("the outcome's scale", first_time)

    def _predictor(self, prefix: str = "") -> Predictor:
        scale = Scale(*self._sizes["scale"])
        return Predictor(self.sides[LOCATION], self.rows, self.priors, scale, prefix, bool(prefix))

    def _of_numbers(self) -> Distribution:
        family, link = FAMILIES[self.statement.family], self.statement.link
        if link != "identity":
            self.priors.builder.notes.append(f"Coefficients are on the {link} scale.")
        location = INVERSE_LINKS[link](self._predictor().build())
        if self.outcome.trials is not None:
            return Binomial(self.outcome.trials, location)
        if "se" in self.statement.given:
            return self._with_known_errors(location, *family.parameters)
        return family.make(location, *map(self._parameter, family.parameters))

    def _parameter(self, parameter: Parameter) -> Any:
        name, default, noise = parameter.name, parameter.default, self._sizes["noise"]
        if name not in self.sides:
            prior = self.priors.find(name)
            if prior is None and default is None:
                self._require_variation(name)
            if prior is None:
                prior = self.priors.half_normal(noise, True) if default is None else default
            return self.priors.declare(name, prior, parameter.allowed)
        side = self.sides[name]

        def first_scale() -> list[Any]:
            offset = self.rows.moments(f"the offset of {name}", offset_of(side, self.rows)).mean
            centre = np.log(noise) if default is None else parameter.centre
            return [float(centre - offset), 1.0, default is None or bool(offset)]

        scale = Scale(*self.rows.recall(f"the scale of {name}", first_scale))
        self.priors.builder.notes.append(
            f"The coefficients of {name} are on the {parameter.link} scale."
        )
        predictor = Predictor(side, self.rows, self.priors, scale, f"{name}_")
        return INVERSE_LINKS[parameter.link](predictor.build())

    def _require_variation(self, scale: str) -> None:
        """A constant outcome would drive the scale to 0, where the posterior has no finite mass."""
        values = self.outcome.values
        if len(values) > 1 and not np.ptp(values) and not self.priors.builder.predicting:
            raise DataError(
                f"{self.outcome.name!r} is {values[0]:g} in all {len(values)} rows, so its noise "
                f"cannot be estimated. Fix {scale} at a number, or give it a LogNormal prior."
            )

    def _with_known_errors(self, location: Any, sigma: Parameter, *more: Parameter) -> Distribution:
        """The noise is the standard error, plus sigma where that has a prior or a formula."""
        scale: Any = self._errors if "se" in self.options else np.zeros(self.rows.count)
        note = f"The sd of each row's noise is {self.statement.given['se']}"
        if sigma.name in self.sides or sigma.name in self.priors.stated:
            scale = np.sqrt(scale**2 + self._parameter(sigma) ** 2)
            note += ", with sigma added in quadrature"
        self.priors.builder.notes.append(f"{note}; new rows without it are predicted free of that.")
        # Unchecked, since a new row without a standard error has a scale of 0.
        if more:
            df = self._parameter(more[0])
            return StudentT.unchecked(df=_operand(df), loc=location, scale=scale)
        return Normal.unchecked(mean=location, sd=scale)

    def _of_ordered(self, levels: list[Any]) -> Distribution:
        between = np.array([f"{low}|{high}" for low, high in pairwise(levels)], object)
        parameters = self._predictor().build_with_cutpoints(Labels("cutpoints", between))
        return self._with_probabilities(parameters, levels)

    def _of_classes(self, levels: list[Any]) -> Distribution:
        self.rows.require_room(len(levels), self.outcome.name)
        others = [self._predictor(f"{level}_").build() for level in levels[1:]]
        shares = softmax(np.stack([np.zeros(self.rows.count), *others], -1))
        return self._with_probabilities([shares], levels)

    def _with_probabilities(self, parameters: Any, levels: list[Any]) -> Distribution:
        distribution = FAMILIES[self.statement.family].make(*parameters)
        if self.priors.builder.predicting:
            axes = [None, Labels(self.outcome.name, np.array(levels, object))]
            self.priors.builder.record("probabilities", with_labels(as_node(distribution.p), axes))
        return distribution

    def _censored(self, distribution: Distribution, tree: Tree) -> Distribution:
        flags = censoring(tree, self.rows)
        right, left = flags == 1, flags == -1
        found = self.rows.moments("the censored rows", np.stack([right, left], 1) * 1.0, False)
        above, below = np.rint(found.mean * found.count).astype(int)
        note = f"{above} of {found.count} rows are at least their recorded value"
        note += f", and {below} at most that" if below else ""
        self.priors.builder.notes.append(f"By {tree.text}, {note}. Predictions are uncensored.")
        return Censored(distribution, right=right, left=left if left.any() else None)

    @cached_property
    def _errors(self) -> np.ndarray:
        errors = self.rows.numbers(tree := self.options["se"])
        self.rows.require(tree.text, errors, errors > 0, "positive standard errors")
        return errors

    def _weights(self, tree: Tree) -> np.ndarray:
        weights = self.rows.counts(tree)
        self.rows.require(tree.text, weights, (weights > 0) | weights.any(), "a count above 0")
        found = self.rows.moments("the weights", weights, weighted=False)
        self.priors.builder.notes.append(
            f"Each row counts as often as {tree.text} says: {found.mean * found.count:g} in all."
        )
        return weights


def _operand(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, float) else value
