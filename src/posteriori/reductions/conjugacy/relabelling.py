"""Matching the unknowns of a model of new rows, whose labels may differ, to a fitted block."""

from dataclasses import replace

import numpy as np

from posteriori.data import encode
from posteriori.graph import Node, symbol
from posteriori.graph.structure import take
from posteriori.model import Labels, Model
from posteriori.model.model import with_values
from posteriori.reductions.conjugacy.block import Block, moved, require


def aligned(block: Block, model: Model) -> tuple[Block, dict[Node, Node]]:
    """The block with room for the model's new labels, and the model's symbols in its terms."""
    by_name = {each.name: each for each in model.unknowns}
    require(all(each.name in by_name for each in block.unknowns))
    pairs = [(old.symbol, by_name[old.name]) for old in block.unknowns]
    wide = [_widened(old, new.symbol) for old, new in pairs]
    values = {
        new.symbol: take(whole, moved(new.symbol, whole).reshape(new.symbol.shape))
        for whole, (_, new) in zip(wide, pairs, strict=True)
        if whole is not new.symbol
    }
    if all(whole is old for whole, (old, _) in zip(wide, pairs, strict=True)):
        return block, values
    unknowns = []
    for whole, (_, new) in zip(wide, pairs, strict=True):
        # A prior with a value per label must give them in the block's order.
        shared = len(new.prior.batch_shape + new.prior.event_shape) < whole.ndim
        require(shared or np.array_equal(moved(new.symbol, whole), np.arange(whole.size)))
        unknowns.append(replace(new, symbol=whole, prior=with_values(new.prior, values)))
    grown = type(block)(unknowns, block)
    require(not grown.lacks)
    return grown, values


def _widened(old: Node, new: Node) -> Node:
    """A symbol with the labels of both."""
    if old is new or not (old.labels and old.labels[0] and new.labels and new.labels[0]):
        return old
    known, stated = old.labels[0].levels, new.labels[0].levels
    fresh = stated[encode(stated, known)[1] < 0]
    if not len(fresh):
        return old
    if len(stated) == len(known) + len(fresh):
        return new
    levels = np.concatenate([known, fresh], dtype=None if known.dtype == fresh.dtype else object)
    labels = (Labels(old.labels[0].name, levels, old.labels[0].zone), *old.labels[1:])
    return symbol(old.value, (len(levels), *old.shape[1:]), labels)
