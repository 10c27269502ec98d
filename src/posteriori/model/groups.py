"""What `.per(...)` means: one unknown per label of a column, or a positional array of them."""

import numpy as np
from numpy.typing import ArrayLike

from posteriori.data import encode
from posteriori.distributions import ICAR, Distribution, MultivariateNormal, Per
from posteriori.distributions.structured import StructuredNormal
from posteriori.errors import DataError, ModelError, RowNumber
from posteriori.graph import Node, Shape, Tensor
from posteriori.graph.evaluation import at_arbitrary_point
from posteriori.graph.indexing import at
from posteriori.graph.labels import labels_of, with_labels
from posteriori.model.columns import Column, Memory
from posteriori.model.labels import Labels
from posteriori.model.structures import over_areas


def resolve(
    name: str, per: Per, memory: Memory, predicting: bool
) -> tuple[Distribution, Labels | Shape]:
    """The prior of the whole array, and its labels or its batch shape."""
    prior, index = per.distribution, per.index
    if isinstance(index, tuple) or (np.ndim(index) == 0 and np.asarray(index).dtype.kind in "iuf"):
        return prior, _positional(name, prior, index)
    column = np.asarray(index).ravel()
    labels = labels_of_groups(name, index, per.levels, memory, predicting)
    if isinstance(prior, ICAR):
        prior, labels = over_areas(name, prior, labels, memory, per.levels is not None)
        memory.groups[labels.name] = labels
        return prior, labels
    if isinstance(prior, StructuredNormal):  # a vector for each label
        prior = MultivariateNormal(prior.loc, cov=prior.cov)
    title, codes = labels.name, labels.positions(column)

    def to_groups(leaf: Tensor, event_axes: int) -> Tensor:
        if np.ndim(leaf) == event_axes:
            return leaf
        kind = memory.recall("argument", lambda: _kind_of_argument(leaf, labels, len(codes)))
        if kind == "per row":
            return _first_of_each_label(name, leaf, labels, codes)
        if kind == "per label" and len(leaf) != len(labels):
            raise ModelError(
                f"The prior of {name!r} has {len(leaf)} values, but {title!r} now has "
                f"{len(labels)} labels. Give it one value per row, from a column of the data."
            )
        return leaf if kind == "per label" else leaf[None]

    return prior.map_rows(to_groups), labels


def labels_of_groups(
    name: str, index: ArrayLike, levels: ArrayLike | None, memory: Memory, predicting: bool
) -> Labels:
    """The labels of the column that the unknown `name` has a value for."""
    title = index.origin.text if isinstance(index, Column) else f"the groups of {name}"
    labels = _labels(title, np.asarray(index).ravel(), levels, memory, predicting)
    memory.groups[title] = Labels(title, labels.levels, memory.zone_of(index))
    return memory.groups[title]


def _positional(name: str, prior: Distribution, counts: object) -> tuple[int, ...]:
    sizes = np.atleast_1d(np.asarray(counts))
    if np.any(sizes < 1) or np.any(sizes % 1):
        raise ModelError(f"{name!r} needs a whole number from 1 up in .per(), not {counts}.")
    shape, own = tuple(map(int, sizes)), prior.batch_shape
    pairs = zip(reversed(own), reversed(shape), strict=False)
    fits = len(own) <= len(shape) and all(ours in (1, theirs) for ours, theirs in pairs)
    return shape if fits else shape + own


def _labels(
    title: str, column: np.ndarray, levels: ArrayLike | None, memory: Memory, predicting: bool
) -> Labels:
    missing = np.flatnonzero((column != column) | (column == None))  # noqa: E711
    if missing.size:
        raise DataError(
            f"{title!r} has no label in row ",
            RowNumber(missing[0]),
            f" (counting from 0); {missing.size} of {len(column)} rows lack one. Fill them in, or "
            "leave those rows out.",
            has_tally=True,
        )
    known = memory.recall("levels", lambda: encode(column)[0])
    if levels is not None:
        stated = list(np.asarray(levels))
        if len(set(stated)) != len(stated):
            raise ModelError(f"levels= names a label of {title!r} twice.")
        return Labels(title, stated)
    if memory.earlier is None:
        return Labels(title, known)
    new = encode(column[encode(column, known)[1] < 0])[0]
    if not len(new):
        return Labels(title, known)
    are_times = known.dtype.kind == new.dtype.kind in "mM"  # perhaps in different units
    are_alike = are_times or known.dtype == new.dtype
    both = np.concatenate([known, new], dtype=None if are_alike else object)
    is_sortable = are_alike or known.dtype == object
    if is_sortable and not predicting:
        both = encode(both)[0]
    memory.revise(both)
    return Labels(title, both)


def _kind_of_argument(leaf: Tensor, labels: Labels, rows: int) -> str:
    if type(leaf) is Node and labels_of(leaf)[0] == labels:
        return "per label"
    return {len(labels): "per label", rows: "per row"}.get(len(leaf), "shared")


def _first_of_each_label(name: str, leaf: Tensor, labels: Labels, codes: np.ndarray) -> Tensor:
    first = np.full(len(labels), -1)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    (values,) = at_arbitrary_point([leaf])
    same = np.isclose(values, values[first[codes]], rtol=1e-12, atol=0, equal_nan=True)
    if not same.all():
        row = np.argwhere(~same)[0, 0]
        raise DataError(
            f"The prior of {name!r} differs between rows {first[codes[row]]} and {row} (counting "
            f"from 0), which both have {labels.name} = {list(labels)[codes[row]]!r}. A predictor "
            "of a group must be the same in all its rows."
        )
    reduced = at(leaf, first)
    if first.min() < 0:  # such a label has no row to take the value from
        reduced = reduced + np.where(first < 0, np.nan, 0).reshape(-1, *[1] * (values.ndim - 1))
    return (
        with_labels(reduced, [labels, *labels_of(reduced)[1:]])
        if isinstance(reduced, Node)
        else reduced
    )
