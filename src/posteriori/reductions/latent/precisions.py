"""The priors that can be whitened, and their precisions."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from posteriori.distributions import (
    Cauchy,
    Flat,
    Laplace,
    Logistic,
    MultivariateNormal,
    Normal,
    StudentT,
)
from posteriori.distributions.structured import StructuredNormal
from posteriori.graph import Node, Operand, as_node
from posteriori.graph.labels import with_labels
from posteriori.model import Unknown
from posteriori.reductions.analysis.effects import STRUCTURED
from posteriori.reductions.analysis.precisions import Entries, prior_precision

# Correlated elements of one group. A longer vector is dense, and its factor would be expensive.
_MOST_CORRELATED = 50
# With a known scale, these are near enough to a Normal for a map that need only be approximate.
_NEARLY_NORMAL = (StudentT, Cauchy, Laplace, Logistic)


class Precision(NamedTuple):
    """A prior's precision over its unknown's flat elements, and the `weights` of its `entries`.

    Any `constraints` C have orthonormal rows, and the prior holds C x = 0.
    """

    entries: Entries
    weights: Node
    constraints: sparse.csr_array | None


def flat_factor(value: Operand) -> Node:
    """An expression as a plain vector."""
    return with_labels(as_node(value).reshape(-1), [None])


def precision_of(unknown: Unknown) -> Precision | None:
    """That of the unknown's prior, if it is sparse."""
    if not _has_sparse_precision(unknown):
        return None
    found = prior_precision(unknown.prior, unknown.symbol.shape)
    rows, columns, coefficients, which = found.entries
    # A season of period p states each entry up to p times, and every map would add them up again.
    sizes = unknown.symbol.size, unknown.symbol.size, found.weights.size
    keys, repeats = np.unique(
        np.ravel_multi_index((rows, columns, which), sizes), return_inverse=True
    )
    rows, columns, which = np.unravel_index(keys, sizes)
    entries = Entries(rows, columns, np.bincount(repeats, coefficients).astype(float), which)
    return Precision(entries, flat_factor(found.weights), found.constraints)


def _has_sparse_precision(unknown: Unknown) -> bool:
    prior = unknown.prior
    family = type(prior)  # a subclass may have another density
    if family in _NEARLY_NORMAL:
        return as_node(prior.scale).op == "constant"
    if family is MultivariateNormal:
        return np.ndim(prior.chol) == 2 and len(prior.chol) <= _MOST_CORRELATED
    if isinstance(prior, StructuredNormal) and prior.structure.precision is None:
        return False
    return family in (Flat, Normal) or (isinstance(prior, STRUCTURED) and unknown.symbol.ndim == 1)
