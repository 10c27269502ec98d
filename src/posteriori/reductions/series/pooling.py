"""The same sum of squares from fewer rows, where many rows see the paths alike.

Each set of such rows gives way to its weighted mean. What is left within the sets sees no path, and
is summed up by the rows of a triangular factor.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node
from posteriori.reductions.analysis.affine import Term
from posteriori.reductions.analysis.linear import LinearGaussian, Regressor
from posteriori.reductions.series.regression import MAX_COLUMNS

# In columns, with those of regressors that are not integrated out. All are made dense here.
_MAX_WIDTH = 2 * MAX_COLUMNS
# Pooling is worth its QR factorisation if it shortens the rows by this factor.
_MIN_SHORTENING = 2


def pooled(linear: LinearGaussian, paths: Collection[Node]) -> LinearGaussian:
    """The regression with its rows pooled, or as it is if that gains little."""
    rows, regressors = len(linear.response), [*linear.effects, *linear.others]
    dense = [regressor for regressor in regressors if regressor.node not in paths]
    width = 1 + sum(regressor.node.size for regressor in dense)
    examples, pool = _pools([regressor for regressor in regressors if regressor.node in paths])
    if width > _MAX_WIDTH or _MIN_SHORTENING * (len(examples) + width) > rows:
        return linear

    table = np.column_stack([*(regressor.design(rows) for regressor in dense), linear.response])
    weights = linear.row_scale**2
    totals = np.bincount(pool, weights)
    shares = weights / np.where(totals > 0, totals, 1)[pool]
    means = np.column_stack([np.bincount(pool, column * shares) for column in table.T])
    within = np.linalg.qr((table - means[pool]) * linear.row_scale[:, None], "r")
    ends = np.cumsum([regressor.node.size for regressor in dense], dtype=int)
    *designs, response = np.hsplit(np.vstack([means, within]), ends)
    design_of = dict(zip(dense, designs, strict=True))

    def shortened(regressor: Regressor) -> Regressor:
        if regressor.node in paths:
            return _at_examples(regressor, examples, zero_rows=width)
        return _with_design(regressor, design_of[regressor])

    return replace(
        linear,
        response=response[:, 0],
        row_scale=np.r_[np.sqrt(totals), np.ones(width)],
        effects=[shortened(regressor) for regressor in linear.effects],
        others=[shortened(regressor) for regressor in linear.others],
    )


def _pools(paths: Sequence[Regressor]) -> tuple[IntArray, IntArray]:
    """One row of each set that sees the paths alike, and the set of each row."""
    terms = [term for path in paths for term in path.terms]
    table = np.hstack([part for term in terms for part in (term.columns, term.weights)])
    # Sorting a row as one string of bytes is much faster than `axis=0`.
    keys = np.ascontiguousarray(table).view(f"V{8 * table.shape[1]}").ravel()
    _, examples, pool = np.unique(keys, return_index=True, return_inverse=True)
    return examples, pool


def _at_examples(path: Regressor, examples: IntArray, zero_rows: int) -> Regressor:
    padding = [(0, zero_rows), (0, 0)]
    terms = []
    for term in path.terms:
        columns = np.pad(term.columns[examples], padding)
        weights = np.pad(term.weights[examples], padding)
        terms.append(Term(path.node, path.scale, columns, weights))
    return replace(path, terms=terms)


def _with_design(regressor: Regressor, design: FloatArray) -> Regressor:
    columns = np.broadcast_to(np.arange(regressor.node.size), design.shape)
    return replace(regressor, terms=[Term(regressor.node, regressor.scale, columns, design)])
