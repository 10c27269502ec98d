"""A mixed model's rows, as QR statistics of the first factor and products of what it leaves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.reductions.analysis.linear import LinearGaussian
from posteriori.reductions.gaussian.blocks import block_of
from posteriori.reductions.gaussian.conditioning import Conditioned, conditioned, noise_guess
from posteriori.reductions.gaussian.factors import GroupingFactor
from posteriori.reductions.gaussian.layout import dense_table
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.mixed.levels import Levels
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics, statistics_of_rows


class Statistics(NamedTuple):
    """Group j of the first factor has the residuals `own[j] b_j + links[j] x`.

    x has the effects of the group's outer groups, and then the dense columns. The Gram matrix of
    what the first factor does not span comes in `panels`, shaped (group, column, own effect): one
    for each outer factor, and last the dense matrix as one group. Only lower triangles count.
    """

    own: FloatArray
    links: FloatArray
    panels: list[FloatArray]
    conditioned: Conditioned


class _Column(NamedTuple):
    """A value for each row, which belongs to the effect at `places[groups]`."""

    values: FloatArray
    groups: IntArray | None
    places: IntArray


def statistics_of(linear: LinearGaussian, levels: Levels) -> Statistics:
    """One pass over the rows. Raises `Unsuitable`."""
    first, *outer = levels.nested
    scale, shared = linear.row_scale, [*levels.fixed, *levels.varying]
    # Outer columns pass as shared ones, since each group sees only one outer group.
    of_outer = [column for factor in outer for column in factor.columns(scale)]
    table, units = dense_table(linear, [*shared, *linear.others], of_outer), first.columns(scale)
    whole = statistics_of_rows(first.group_indices, first.levels, units, table)
    if not whole.is_finite:
        raise Unsuitable
    start = len(of_outer)
    of_shared = QRStatistics(whole.own, whole.crossed[..., start:], whole.shared[:, start:])
    blocks = [block_of(regressor) for regressor in shared]
    changed = conditioned(of_shared, blocks, noise_guess(linear, of_shared), diagonalise=False)
    _, shared_links, triangle = changed.statistics

    last = levels.width - len(changed.change)
    links = np.zeros((*whole.own.shape[:2], levels.width))
    links[..., :start], links[..., last:] = whole.crossed[..., :start], shared_links
    dense = np.zeros((levels.width - start,) * 2)
    dense[last - start :, last - start :] = triangle.T @ triangle
    if last == 0:
        return Statistics(whole.own, links, [dense[None]], changed)

    crossed = _crossed_columns(levels.crossed, scale, start)
    residuals = [*table.T[:start], *(changed.change.T @ table.T[start:])]
    places = np.r_[:start, last : levels.width][:, None]
    plain = [_Column(values, None, own) for values, own in zip(residuals, places, strict=True)]
    columns = [*plain[:start], *crossed, *plain[start:]]
    for a, unit in enumerate(units):
        _add_products(links[:, a], unit, first.group_indices, crossed)
    panels = _outer_panels(outer, columns, levels.width)
    for k, (values, groups, own) in enumerate(crossed):
        assert groups is not None
        products = np.zeros((len(own), levels.width))
        _add_products(products, values, groups, columns[start + k :])
        dense[:, own - start] = products.T[start:]
    # Crossed columns are too many to project, so their spanned part is subtracted.
    spanned = links[..., start:last].reshape(len(links) * len(units), -1)
    dense[: last - start, : last - start] -= spanned.T @ spanned
    if not np.isfinite(dense).all():
        raise Unsuitable
    return Statistics(whole.own, links, [*panels, dense[None]], changed)


def _crossed_columns(
    factors: Sequence[GroupingFactor], row_scale: FloatArray, start: int
) -> list[_Column]:
    columns = []
    for factor in factors:
        places = start + np.arange(factor.size).reshape(factor.levels, -1)
        for values, own in zip(factor.columns(row_scale), places.T, strict=True):
            columns.append(_Column(values, factor.group_indices, own))
        start += factor.size
    return columns


def _outer_panels(
    factors: Sequence[GroupingFactor], columns: Sequence[_Column], width: int
) -> list[FloatArray]:
    panels: list[FloatArray] = []
    start = 0
    for factor in factors:
        panel = np.zeros((factor.levels, width, factor.per_group))
        for a in range(factor.per_group):
            own, later = columns[start + a], columns[start + a :]
            _add_products(panel[..., a], own.values, factor.group_indices, later)
        panels.append(panel[:, start:])
        start += factor.per_group
    return panels


def _add_products(
    totals: FloatArray, values: FloatArray, groups: IntArray, others: Sequence[_Column]
) -> None:
    """Add a column's products with others, in a row for each of its groups."""
    for other in others:
        count = len(other.places)
        pairs = groups if other.groups is None else groups * count + other.groups
        products = np.bincount(pairs, values * other.values, len(totals) * count)
        totals[:, other.places] += products.reshape(-1, count)
