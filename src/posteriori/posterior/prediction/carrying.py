"""Carrying fitted draws over to the unknowns of a model of other rows."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from hashlib import blake2b
from zlib import crc32

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.distributions.paths import Path
from posteriori.distributions.structured import StructuredNormal
from posteriori.errors import ModelError
from posteriori.graph import Node, evaluate_draws, symbol, symbols_in
from posteriori.graph.indexing import at
from posteriori.graph.loops import frontier
from posteriori.inference.solution import Draws
from posteriori.model import Model, Unknown
from posteriori.model.model import given_draws, rows_of, with_values
from posteriori.model.reuse.continuing import Ahead
from posteriori.model.row_labels import is_of_rows


def carried_over(
    fitted: Model,
    new: Model,
    draws: Draws,
    needed: set[Node],
    rng: np.random.Generator,
    label_seed: int | None = None,
) -> dict[Node, FloatArray]:
    """Draws of the new model's `needed` unknowns: the fitted ones, and the others given those.

    New groups come from their prior, and series go on from their fitted values. With a
    `label_seed`, a new group has the same draws in every call.
    """
    if new is fitted:
        wanted = [unknown for unknown in new.unknowns if unknown.symbol in needed]
        return {unknown.symbol: draws[unknown.name] for unknown in wanted}
    before = {unknown.name: unknown for unknown in fitted.unknowns}
    # Each series has a stream of its own, so that separate predictions share one future.
    future_seed = int(deepcopy(rng).integers(2**62))
    label_seed = future_seed if label_seed is None else label_seed
    values: dict[Node, FloatArray] = {}
    for unknown in _with_their_parents(new, before, needed):
        old = before.get(unknown.name)
        if _is_series(unknown):
            seed = [future_seed, crc32(unknown.name.encode())]
            values[unknown.symbol] = _continued(unknown, old, draws, values, seed)
        elif old is None and is_of_rows(unknown):
            rows, count = np.arange(len(unknown.symbol)), len(next(iter(draws.values())))
            values[unknown.symbol] = drawn_by_label(unknown, rows, values, count, label_seed)
        elif old is not None and _has_other_labels(unknown, old):
            values[unknown.symbol] = _by_label(
                unknown, old, draws[unknown.name], values, label_seed
            )
        else:
            values[unknown.symbol] = draws[unknown.name]
    return values


def _with_their_parents(
    new: Model, before: Mapping[str, Unknown], needed: set[Node]
) -> list[Unknown]:
    """The needed unknowns in order, with those that their new elements are drawn given."""
    needed = set(needed)
    for unknown in reversed(new.unknowns):
        if unknown.symbol not in needed:
            continue
        old = before.get(unknown.name)
        is_new = is_of_rows(unknown) if old is None else _has_other_labels(unknown, old)
        if _is_series(unknown) or is_new:
            needed |= symbols_in(unknown.prior.leaves())
        elif old is None or old.symbol.shape != unknown.symbol.shape:
            raise ModelError(
                f"{unknown.name!r} has another shape for the new rows than in the fit. Declare it "
                "with .per(column), so that its elements are matched by label."
            )
    return [unknown for unknown in new.unknowns if unknown.symbol in needed]


def _is_series(unknown: Unknown) -> bool:
    return isinstance(unknown.prior, Path | Ahead)


def _has_other_labels(unknown: Unknown, old: Unknown) -> bool:
    own, fitted = unknown.symbol.labels, old.symbol.labels
    return bool(own and fitted and own[0] != fitted[0])


def _by_label(
    unknown: Unknown,
    old: Unknown,
    fitted_draws: FloatArray,
    values: Mapping[Node, FloatArray],
    seed: int,
) -> FloatArray:
    """The fitted draws of the labels that the fit has seen, and draws of the others given those."""
    assert unknown.symbol.labels and old.symbol.labels
    positions = encode(unknown.symbol.labels[0].levels, old.symbol.labels[0].levels)[1]
    draws = fitted_draws[:, positions]
    unseen = np.flatnonzero(positions < 0)
    if unseen.size and isinstance(unknown.prior, StructuredNormal):
        seen = np.flatnonzero(positions >= 0)
        rng = np.random.default_rng([seed, crc32(unknown.name.encode())])
        return given_draws(unknown.prior, values, 0).given(seen, draws[:, seen], rng)
    if unseen.size:
        draws[:, unseen] = drawn_by_label(unknown, unseen, values, len(draws), seed)
    return draws


def drawn_by_label(
    unknown: Unknown, positions: IntArray, values: Mapping[Node, FloatArray], count: int, seed: int
) -> FloatArray:
    """Draws from the prior for the labels at these positions, given the `values` of its parents.

    Each label has a stream of its own, so its draws do not depend on which others are asked for.
    """
    assert unknown.symbol.labels
    labels, shape = unknown.symbol.labels[0], unknown.symbol.shape
    if isinstance(unknown.prior, StructuredNormal):  # whose labels can only be drawn together
        rng = np.random.default_rng([seed, crc32(unknown.name.encode())])
        return given_draws(unknown.prior, values, 0).draw(rng, (count,))[:, positions]
    batch_axes = len(shape) - len(unknown.prior.event_shape)
    prior = given_draws(
        rows_of(unknown.prior, positions, batch_axes, len(labels)), values, batch_axes
    )

    def of_label(place: int, leaf: FloatArray, event_axes: int) -> FloatArray:
        axis = leaf.ndim - event_axes - batch_axes  # the labels come after any axis of draws
        if axis < 0 or leaf.shape[axis] == 1:
            return leaf
        return at(leaf, slice(place, place + 1), axis)

    draws = np.empty((len(positions), count, *shape[1:]))
    for place, label in enumerate(labels.levels[positions].tolist()):
        key = blake2b(repr((unknown.name, str(label))).encode(), digest_size=8).digest()
        rng = np.random.default_rng([seed, int.from_bytes(key)])
        own = prior.map_rows(partial(of_label, place))
        draws[place] = own.draw(rng, (count, 1, *shape[1:batch_axes]))[:, 0]
    return np.moveaxis(draws, 0, 1)


def _continued(
    series: Unknown,
    old: Unknown | None,
    draws: Draws,
    values: Mapping[Node, FloatArray],
    seed: list[int],
) -> FloatArray:
    """A series at the new model's times, given its fitted values."""
    count = len(next(iter(draws.values())))
    if isinstance(series.prior, Ahead):
        return _forecast(series, values, count, np.random.default_rng(seed))
    prior = given_draws(series.prior, values, 0)
    if old is None:  # a series that was fitted at a single time has no values yet
        return prior.given(np.empty(0), np.empty((count, 0)), seed)
    return prior.given(old.prior.positions, draws[series.name], seed)


def _forecast(
    ahead: Unknown, values: Mapping[Node, FloatArray], count: int, rng: np.random.Generator
) -> FloatArray:
    """The outcomes of a forecast, each row given the draws of those before it."""
    # What does not depend on the forecast is computed once, and not for each row.
    leaves = [leaf for leaf in ahead.prior.leaves() if type(leaf) is Node]
    fixed = [node for node in frontier(leaves, [ahead.symbol]) if node.op != "constant"]
    placeholders = {node: symbol("fixed", node.shape) for node in fixed}
    given = dict(zip(placeholders.values(), evaluate_draws(fixed, values), strict=True))
    outcomes = given[ahead.symbol] = np.ones((count, *ahead.symbol.shape))
    distributions = [with_values(part, placeholders) for part in ahead.prior.parts]
    rows = outcomes.shape[-1]
    for row in range(rows):
        for variable, distribution in enumerate(distributions):
            of_row = given_draws(rows_of(distribution, np.array([row]), 1, rows), given, 1)
            outcomes[:, variable, row] = of_row.draw(rng, (count, 1))[:, 0]
    return outcomes
