"""Matching the unknowns of a model of new rows, whose labels may differ, to a fitted block."""

from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.graph import Node, symbol
from posteriori.graph.structure import take
from posteriori.model import Labels, Model
from posteriori.model.model import with_values
from posteriori.reductions.conjugacy.block import BeliefT, ConjugateBlock, require

_SAME_PRIOR = 1e-9  # the relative difference up to which two statements of a prior agree


def aligned(block: ConjugateBlock, model: Model) -> tuple[ConjugateBlock, dict[Node, Node]]:
    """The block with room for the model's new labels, and the model's symbols in its terms."""
    stated = block.counterparts(model)
    fitted = [unknown.symbol for unknown in block.unknowns]
    widened = [_widened(old, new.symbol) for old, new in zip(fitted, stated, strict=True)]
    values = {
        new.symbol: take(wide, new_places(new.symbol, wide).reshape(new.symbol.shape))
        for new, wide in zip(stated, widened, strict=True)
        if wide is not new.symbol
    }
    if all(wide is old for old, wide in zip(fitted, widened, strict=True)):
        return block, values
    unknowns = []
    for new, wide in zip(stated, widened, strict=True):
        # A prior with a value per label must give them in the block's order.
        labels_share_prior = len(new.prior.batch_shape + new.prior.event_shape) < wide.ndim
        if not labels_share_prior:
            require(np.array_equal(new_places(new.symbol, wide), np.arange(wide.size)))
        unknowns.append(replace(new, symbol=wide, prior=with_values(new.prior, values)))
    grown = type(block)(unknowns, block)
    require(not grown.lacks)
    return grown, values


def new_places(old: Node, new: Node) -> IntArray:
    """Where each element of an unknown stands once it has more labels."""
    old_labels, new_labels = _row_labels(old), _row_labels(new)
    if not (old_labels and new_labels):
        require(old.shape == new.shape)
        return np.arange(old.size)
    if old_labels.levels is new_labels.levels:
        rows = np.arange(len(old))
    else:
        _, rows = encode(old_labels.levels, new_labels.levels)
    require(rows.min() >= 0 and old.shape[1:] == new.shape[1:])
    width = old.size // len(old)
    return (rows[:, None] * width + np.arange(width)).ravel()


def carry_priors(new: FloatArray, places: IntArray, old: FloatArray) -> None:
    """Put the old labels' priors in their places. The new rows must state the same, or NaN."""
    stated = new[places]
    require(np.isnan(stated) | (np.abs(stated - old) <= _SAME_PRIOR * np.abs(old)))
    new[places] = old


def with_data_of(earlier: BeliefT, places: IntArray, prior: BeliefT) -> BeliefT:
    """A vector of beliefs, of which those at some places have seen the earlier ones' data."""
    state = prior.state
    for key, statistics in earlier.state.items():
        if key.startswith("data."):
            state[key][places] = statistics
    return prior.from_state(state)


def _row_labels(node: Node) -> Labels | None:
    return node.labels[0] if node.labels else None


def _widened(old: Node, new: Node) -> Node:
    """A symbol with the labels of both."""
    old_labels, new_labels = _row_labels(old), _row_labels(new)
    if old is new or not (old_labels and new_labels):
        return old
    known, stated = old_labels.levels, new_labels.levels
    _, codes = encode(stated, known)
    unseen = stated[codes < 0]
    if not len(unseen):
        return old
    if len(stated) == len(known) + len(unseen):
        return new
    levels = np.concatenate([known, unseen], dtype=None if known.dtype == unseen.dtype else object)
    labels = (Labels(old_labels.name, levels), *(old.labels or ())[1:])
    return symbol(old.value, (len(levels), *old.shape[1:]), labels)
