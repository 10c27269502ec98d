"""`Predictor`: one right side as a sum of coefficients, group effects, smooths and offsets."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from posteriori.distributions import (
    POSITIVE,
    REAL,
    Distribution,
    Normal,
    Ordered,
)
from posteriori.errors import ModelError
from posteriori.formula.design.matrix import INTERCEPT, design
from posteriori.formula.design.rows import Factor, Rows
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.notation.functions import arguments
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.priors.matching import Priors, Scale, own_spreads
from posteriori.formula.priors.text import Prior
from posteriori.formula.terms.groups import GroupEffects
from posteriori.formula.terms.processes import Process
from posteriori.graph import Node
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Labels

MOST_CURVES = 50


def offset_of(side: RightSide, rows: Rows) -> Any:
    """The sum of the offsets: a value per row, or 0."""
    return sum(rows.numbers(each) for each in side.offsets)


@dataclass
class Predictor:
    """Declares the unknowns of a right side. Their names begin with `prefix`.

    With `shares_priors`, a prior stated without the prefix applies too.
    """

    side: RightSide
    rows: Rows
    priors: Priors
    scale: Scale
    prefix: str = ""
    shares_priors: bool = False

    def build(self) -> Any:
        """The predictor's value in each row."""
        return self._with_other_terms(self._coefficients()[0])

    def build_with_cutpoints(self, labels: Labels) -> tuple[Any, Any]:
        """The predictor, and the increasing cutpoints that take the place of its intercept."""
        if () not in self.side.terms:
            raise ModelError(
                "The cutpoints of an ordinal model are its intercept. Remove the 0 or -1."
            )
        priors, stated = self.priors, self.priors.find("cutpoints")
        linear, shift = self._coefficients(centre_without_intercept=stated is None)
        prior = stated
        if prior is None:
            prior = priors.normal(-self.scale.centre, 2 * self.scale.spread, self.scale.from_data)
        if isinstance(prior, Distribution) and not prior.event_shape:
            prior = Ordered(prior, len(labels))
        if not isinstance(prior, Ordered) or prior.batch_shape or prior.size != len(labels):
            raise ModelError(f"The {len(labels)} cutpoints need a prior such as Normal(0, 5).")
        priors.shown["cutpoints"] = prior
        cutpoints = priors.declare_hidden("cutpoints", prior)
        priors.builder.record("cutpoints", with_labels(cutpoints + shift, [labels]))
        return self._with_other_terms(linear), cutpoints

    def _with_other_terms(self, linear: Any) -> Any:
        smooths = [self._smooth(each) for each in self.side.smooths]
        effects = [term for each in self.side.groups for term in GroupEffects(each, self).declare()]
        total = sum([*smooths, *effects, offset_of(self.side, self.rows)], linear)
        return np.broadcast_to(total, (self.rows.count,)) if not np.shape(total) else total

    def find(self, pattern: str, inner: str, kind: str | None) -> tuple[str, Prior | None]:
        """A parameter's full name, and the prior stated for it or its class."""
        name, classes = pattern.format(self.prefix + inner), []
        if kind:
            classes.append(self.prefix + kind)
        if self.shares_priors:
            classes = [pattern.format(inner), *classes, *([kind] if kind else [])]
        return name, self.priors.find(name, classes)

    def _coefficients(self, centre_without_intercept: bool | None = None) -> tuple[Any, Any]:
        """X @ b, and by how much centring X has lowered it.

        The intercept's default prior is that of the predictor where each column is at its mean.
        """
        names, matrix, baseline = design(self.side.terms, self.rows)
        anchored = bool(baseline)
        if centre_without_intercept is not None:
            names, matrix, baseline = names[1:], matrix[:, 1:], range(0)
        found = [self.find("{}", n, None if n == INTERCEPT else "coefficients") for n in names]
        names, stated = [name for name, _ in found], [prior for _, prior in found]
        facts = self.rows.recall(
            f"{self.prefix}columns", lambda: self._describe(matrix, baseline, anchored)
        )
        centred = bool(baseline) and all(stated[k] is None for k in baseline)
        means = np.array(facts["means"]) * (centred or bool(centre_without_intercept))
        if means.any():
            matrix -= means
            anchor = names[baseline[0]] if len(baseline) == 1 else "each baseline"
            self.priors.builder.notes.append(
                f"The default prior of {anchor if baseline else 'the cutpoints'} is for a row with "
                "each predictor at its mean."
            )
        self._note_tied([names[k] for k in facts["tied"]])

        def default(k: int) -> Normal:
            centre, spread, from_data = self.scale
            if k in baseline:
                return self.priors.normal(centre, spread, from_data)
            reach = spread if anchored else float(np.hypot(centre, spread))
            return self.priors.normal(0.0, reach / facts["spreads"][k], True)

        chosen = [
            self.priors.settle(name, default(k) if stated[k] is None else stated[k], REAL)  # type: ignore[arg-type]
            for k, name in enumerate(names)
        ]
        linear: Any = 0.0
        shift: Any = 0.0
        values: dict[int, Any] = {}
        for columns, block in self._blocks(names, chosen):
            linear = linear + (matrix if len(columns) == len(names) else matrix[:, columns]) @ block
            if means[columns].any():
                shift = shift + means[columns] @ block
            for place, k in enumerate(columns):
                values[k] = take(block, place) if type(block) is Node else block[place]
        for k, name in enumerate(names):
            self.priors.builder.record(name, values[k] - shift if k in baseline else values[k])
        return linear, shift

    def _describe(self, matrix: np.ndarray, baseline: range, anchored: bool) -> dict[str, Any]:
        found = self.rows.moments(f"{self.prefix}columns", matrix)
        means = found.mean * anchored
        means[baseline] = 0.0
        return {"means": means.tolist(), **own_spreads(found, means)}

    def _note_tied(self, names: list[str]) -> None:
        if names:
            listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")
            self.priors.builder.notes.append(
                f"The first rows fitted do not settle {listed}: each is constant or follows from "
                "other terms, so its prior decides."
            )

    def _blocks(self, names: list[str], chosen: list[Prior]) -> list[tuple[list[int], Any]]:
        """One vector for all normal coefficients, one for the fixed, and one per other prior."""
        alike: dict[Any, list[int]] = defaultdict(list)
        for k, prior in enumerate(chosen):
            kind: Any = type(prior) if type(prior) in (Normal, float) else repr(prior)
            alike[k if "..." in str(kind) else kind].append(k)  # a long array is not spelled out
        blocks: list[tuple[list[int], Any]] = []
        for kind, columns in alike.items():
            priors: list[Any] = [chosen[k] for k in columns]
            if kind is float:
                blocks.append((columns, np.array(priors)))
                continue
            prior = priors[0]
            if kind is Normal:
                prior = Normal([each.mean for each in priors], [each.sd for each in priors])
            title = f"{self.prefix}coefficients{len(blocks) + 1 if blocks else ''}"
            labels = Labels("coefficients", np.array([names[k] for k in columns], object))
            blocks.append((columns, self.priors.declare_hidden(title, prior, labels)))
        return blocks

    def _sd(self, inner: str) -> Any:
        name, stated = self.find("sd({})", inner, "sd")
        return self.priors.declare(name, self.sd_prior(stated), POSITIVE)

    def sd_prior(self, stated: Prior | None, unit: float = 1.0) -> Prior:
        """The prior of the sd of effects on a column with this `unit`."""
        if stated is not None:
            return stated
        # With no intercept to sit around, effects must reach the outcome from 0.
        reach = self.scale.spread if () in self.side.terms else np.hypot(*self.scale[:2])
        return self.priors.half_normal(float(reach) / unit, self.scale.from_data or unit != 1.0)

    def _process(self, call: Tree) -> Any:
        process, sd = Process.of(call, self.rows), self._sd(call.text)
        length, lengths = process.length(self.priors, *self.find("length({})", call.text, "length"))
        columns, sds = process.basis(length, lengths, centred=() in self.side.terms)
        return columns @ self.priors.declare_hidden(self.prefix + call.text, Normal(0, sd * sds))

    def _smooth(self, call: Tree) -> Any:
        if call.is_call("gp"):
            return self._process(call)
        columns = self.rows.spline(call)
        if (by := arguments(call).get("by")) is None:
            return self._bends(call.text, columns)
        factor = self.rows.variable(by.bare)
        if not isinstance(factor, Factor) or len(factor.levels) > MOST_CURVES:
            raise ModelError(
                f"In {call.text}, by= needs a factor of at most {MOST_CURVES} levels. To take "
                f"numbers as labels, write by=C({by.text})."
            )
        self.rows.require_room(columns.shape[1] * len(factor.levels), call.text)
        return sum(
            self._bends(f"{call.text}[{level}]", columns * (factor.codes == k)[:, None])
            for k, level in enumerate(factor.levels)
        )

    def _bends(self, name: str, columns: np.ndarray) -> Any:
        prior = Normal(0, self._sd(name))
        return columns @ self.priors.declare_hidden(self.prefix + name, prior, columns.shape[1:])
