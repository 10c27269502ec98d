"""`Builder`: collects declarations and observations, checks each, and makes a `Model`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori.distributions import Distribution
from posteriori.distributions.correlated.gaps import MultivariateNormalWithGaps, has_gaps
from posteriori.distributions.structured import StructuredNormal
from posteriori.errors import DataError, ModelError, RowNumber
from posteriori.graph import Node, Operand, OperandLike, as_node, is_symbolic, symbol
from posteriori.graph.labels import labels_of
from posteriori.model.labels import Labels
from posteriori.model.model import Model, Observation, Unknown
from posteriori.model.structures import with_structures
from posteriori.notes import Note, Topic

if TYPE_CHECKING:
    from posteriori.kernels.curves import BasisRecord, Grown

# Far above any model written with arrays; reached by Python loops over many thousands of rows.
MOST_TERMS = 20_000


class Builder:
    """A model under construction. Names that begin with an underscore are not reported.

    With `predicting`, observed values are placeholders and are not checked.
    """

    def __init__(self, predicting: bool = False) -> None:
        self.predicting = predicting
        self.named: dict[str, Node] = {}
        self.unknowns: list[Unknown] = []
        self.observations: list[Observation] = []
        self.factors: list[Node] = []
        self.notes: list[str] = []
        self.curves: list[BasisRecord] = []
        self.grown: Grown = {}  # the bases of a model function that have grown
        self._uses: Counter[str] = Counter()
        # The names under which the priors of some hidden unknowns are listed
        self.shown_as: dict[str, str] = {}
        # The times of series, where the rows of the data do not run through them in order
        self.unlike_rows: list[Labels] = []

    def declare(
        self,
        name: str,
        prior: Distribution,
        per: Labels | tuple[int, ...] = (),
        shape_per_label: tuple[int, ...] = (),
    ) -> Node:
        """Add an unknown. With `per`, that is its whole batch shape or its labelled first axis.

        A prior of single numbers can be repeated in a `shape_per_label`. The labels of a
        `StructuredNormal` are those of the elements of its one vector.
        """
        if isinstance(prior, StructuredNormal) and isinstance(per, Labels):
            return self._declare_structured(name, prior, per)
        batch = (1, *shape_per_label) if shape_per_label else prior.batch_shape
        if isinstance(per, Labels):
            batch = np.broadcast_shapes((len(per),) + (1,) * (len(batch) - 1), batch)
        elif per:
            batch = per
        shape = batch + prior.event_shape
        if 0 in shape or (not prior.support.discrete and 0 in prior.support.free_shape(shape)):
            raise ModelError(
                f"{name!r} has shape {shape}, which leaves nothing unknown in it. Check the data "
                "that its size comes from, or leave it out of the model."
            )
        if isinstance(per, Labels):
            labels: tuple[Labels | None, ...] | None = (per,) + (None,) * (len(shape) - 1)
        else:
            labels = _inherited_labels(prior, shape)
        node = self.record(name, symbol(name, shape, labels))
        self.unknowns.append(Unknown(name, node, prior))
        return node

    def _declare_structured(self, name: str, prior: StructuredNormal, labels: Labels) -> Node:
        if prior.batch_shape:
            raise ModelError(f"{name!r} needs a single sd for all labels of {labels.name!r}.")
        node = self.record(name, symbol(name, prior.event_shape, (labels,)))
        self.unknowns.append(Unknown(name, node, prior))
        return node

    def record(self, name: str, expression: object) -> Node:
        """Report an expression with the draws."""
        if name in self.named:
            raise ModelError(f"{name!r} is defined twice. Give the second one another name.")
        self._require_room()
        self.named[name] = as_node(expression)
        return self.named[name]

    def observe(
        self,
        name: str,
        values: OperandLike,
        distribution: Distribution,
        *,
        weights: ArrayLike | None = None,
        columns: frozenset[str] = frozenset(),
        row_numbers: np.ndarray | None = None,
    ) -> None:
        """Add observed values. `row_numbers` are the rows to name in messages.

        The vectors of a multivariate normal may have NaN for what is missing.
        """
        values = _numbers(name, values)
        for times in self.unlike_rows:
            if any(type(x) is Node and labels_of(x)[:1] == (times,) for x in distribution.leaves()):
                raise ModelError(
                    f"The distribution of {name!r} has one value per time, in order, and the rows "
                    f"have not. Index the series by its times, as in m.level[{times.name}]."
                )
        needed = distribution.batch_shape + distribution.event_shape
        if not _fits(needed, values.shape, len(distribution.event_shape)):
            raise ModelError(
                f"{name!r} has shape {values.shape}, but its distribution has shape {needed}, so "
                "they do not pair up one to one. Flatten a column of shape (n, 1) with .ravel(), "
                "and index an unknown that has one value per group by the group column."
            )
        if weights is not None:
            batch = values.shape[: values.ndim - len(distribution.event_shape)]
            weights = _checked_weights(name, _numbers("weights", weights), batch)
        if not self.predicting and has_gaps(distribution, values):
            distribution = MultivariateNormalWithGaps.unchecked(**distribution.parameters)
            weights = self._weights_with_gaps(name, np.isnan(values), weights)
        if not self.predicting:
            distribution.check_values(name, values, row_numbers)
        self._uses[name] += 1
        unique = name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"
        self._require_room()
        self.observations.append(Observation(unique, values, distribution, weights, columns))

    def _weights_with_gaps(
        self, name: str, is_missing: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray | None:
        """A vector of which nothing is seen counts for nothing."""
        note = (
            f"{name!r} lacks {is_missing.sum()} of its {is_missing.size} values. The others in "
            "their rows count, which takes the gaps to be missing at random."
        )
        self.notes.append(Note(note, Topic.DROPPED_ROWS))
        is_empty = is_missing.all(-1)
        if not is_empty.any():
            return weights
        return np.where(is_empty, 0.0, 1.0 if weights is None else weights)

    def factor(self, term: OperandLike) -> None:
        """Add the sum of an expression to the log density."""
        self._require_room()
        self.factors.append(as_node(np.sum(as_node(term))))

    def prior_of(self, number: Operand) -> Distribution | None:
        """The prior of an unknown; None for any other expression."""
        return next((unknown.prior for unknown in self.unknowns if unknown.symbol is number), None)

    def _require_room(self) -> None:
        if len(self.named) + len(self.observations) + len(self.factors) >= MOST_TERMS:
            raise ModelError(
                f"The model has over {MOST_TERMS} separate names and terms. Declare arrays with "
                ".per, and observe whole columns, in place of a Python loop over rows."
            )

    def finish(self, **details: Any) -> Model:
        """The model. `details` are further fields of `Model`."""
        if not self.unknowns and not self.predicting:
            raise ModelError(
                "The model has no unknown. Declare one by giving it a prior, as in "
                "`m.mu = po.Normal(0, 10)`."
            )
        unknowns = with_structures(self.unknowns, self.observations)
        priors = {
            self.shown_as.get(unknown.name, unknown.name): unknown.prior for unknown in unknowns
        }
        details.setdefault("priors", priors)
        return Model(
            unknowns,
            tuple(self.observations),
            tuple(self.factors),
            {name: node for name, node in self.named.items() if not name.startswith("_")},
            notes=tuple(self.notes),
            curves=tuple(self.curves),
            **details,
        )


def _inherited_labels(
    prior: Distribution, shape: tuple[int, ...]
) -> tuple[Labels | None, ...] | None:
    """An unknown whose prior has one value per group has one value per group too."""
    alike = (leaf for leaf in prior.leaves() if type(leaf) is Node and leaf.shape == shape)
    return next((leaf.labels for leaf in alike if leaf.labels), None)


def _numbers(name: str, values: object) -> np.ndarray:
    if is_symbolic(values):
        raise ModelError(
            f"{name!r} depends on an unknown, so it cannot be observed. Move the unknown into the "
            "distribution, or add the term and its Jacobian with m.factor."
        )
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise DataError(
            f"{name!r} holds text or dates, such as {array.ravel()[:1].tolist()}, but an observed "
            'variable needs numbers. For an event, observe a comparison such as `y == "yes"`.'
        )
    return array.astype(float, copy=False)


def _fits(needed: tuple[int, ...], given: tuple[int, ...], event_axes: int) -> bool:
    """Whether broadcasting a distribution to the values leaves their number as it is."""
    pairs = enumerate(zip(reversed(needed), reversed(given), strict=False))
    repeats = all(ours == theirs or (ours == 1 and k >= event_axes) for k, (ours, theirs) in pairs)
    return repeats and len(needed) <= len(given)


def _checked_weights(name: str, weights: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
    if weights.shape not in (batch, ()):
        raise DataError(f"{name!r} has shape {batch}, but its weights have shape {weights.shape}.")
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if bad.size:
        raise DataError(
            f"The weight of {name!r} in row ",
            RowNumber(bad[0]),
            f" (counting from 0) is {weights.flat[bad[0]]}. "
            "Weights say how often a row counts, so they must be finite and at least 0.",
        )
    return np.broadcast_to(weights, batch)
