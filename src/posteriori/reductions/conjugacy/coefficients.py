"""Gaussian unknowns, and expressions that are linear in them, in terms of standard coefficients.

Each unknown is written as `offset + loading @ w`. The coefficients w have the prior Normal(0, σ) or
a flat one, where σ is the one unknown scale, or 1. That covers hierarchies whose scales are known.
There is one vector w in all, or one for each label if labels share nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Distribution, Flat, LogNormal, MultivariateNormal, Normal
from posteriori.graph import Node, Operand, Shape, as_node, cholesky, symbols_in
from posteriori.model import Observation, Unknown
from posteriori.reductions.analysis.affine import Term, affine
from posteriori.reductions.analysis.effects import GAUSSIAN
from posteriori.reductions.conjugacy.block import Mismatch, known, require
from posteriori.reductions.conjugacy.powers import close, read_power
from posteriori.reductions.conjugacy.relabelling import carry_priors, new_places
from posteriori.reductions.reduction import Values

MOST_COEFFICIENTS = 3000  # of one regression, whose solution costs the cube of this
_MOST_NUMBERS = 200_000_000  # in a dense design; they take 1.6 GB
NO_GROUP = -1


class LinearForm(NamedTuple):
    """Element i is `offset[i] + loading[i] @ w[group[i]]`. A constant may have `NO_GROUP`."""

    offset: FloatArray
    loading: FloatArray
    group: IntArray


class Growth(NamedTuple):
    """Where the groups and the coefficients of an earlier model stand, now that labels are new."""

    groups: IntArray
    columns: IntArray


class Coefficients:
    """`group_count` vectors w of `size` coefficients. σ is the unknown `noise` to the `power`."""

    def __init__(
        self,
        unknowns: Sequence[Unknown],
        power: float,
        per_label: bool,
        earlier: Coefficients | None = None,
    ) -> None:
        self.unknowns, self.power, self.per_label = unknowns, power, per_label
        effects = [unknown for unknown in unknowns if type(unknown.prior) in GAUSSIAN]
        others = [unknown for unknown in unknowns if type(unknown.prior) not in GAUSSIAN]
        require(len(others) <= 1)
        self.noise = others[0] if others else None
        self.group_count = _label_count(unknowns) if per_label else 1
        require(self.noise is None or self.noise.symbol.size == self.group_count)

        self.spans: dict[Node, slice] = {}  # each effect's coefficients
        size = 0
        for effect in effects:
            width = effect.symbol.size // self.group_count
            self.spans[effect.symbol] = slice(size, size + width)
            size += width
        require(size <= MOST_COEFFICIENTS and self.group_count * size**2 <= _MOST_NUMBERS)
        self.size = max(size, 1)  # with known means, one coefficient that no row uses stands in
        self.growth = None if earlier is None else self._growth_from(earlier)

        # Unknowns z with a known sd, which σ must multiply wherever they are used. Their forms
        # give σ z.
        self.noncentred: set[Node] = set()
        self.forms: dict[Node, LinearForm] = {}
        self.prior_sds = np.ones(self.size)  # in units of σ
        for position, effect in enumerate(effects):
            form = self.forms[effect.symbol] = self._prior_form(effect)
            if earlier is not None:
                self._carry_prior(effect.symbol, list(earlier.forms)[position], earlier)
            require(np.isfinite(form.offset).all() and np.isfinite(form.loading).all())
            if type(effect.prior) is Flat:
                self.prior_sds[self.spans[effect.symbol]] = np.inf

    def read(self, expression: Operand, shape: Shape) -> LinearForm:
        """The expression, flattened from `shape`. Each element may use one group only."""
        offset, terms = self._terms(expression, shape, self.size)
        loading = np.zeros((len(offset), self.size))
        if self.per_label:
            group: IntArray = np.full(len(offset), NO_GROUP)
            for summand in self._summands(terms):
                offset += summand.offset
                loading += summand.loading
                group = common_group(group, summand.group)
            return LinearForm(offset, loading, group)
        designs: dict[Node, FloatArray] = {}
        for term in terms:
            if term.atom not in designs:
                designs[term.atom] = np.zeros((len(offset), term.atom.size))
            term.add_to(designs[term.atom])
        for atom, design in designs.items():
            offset += design @ self.forms[atom].offset
            loading += design @ self.forms[atom].loading
        return LinearForm(offset, loading, np.zeros(len(offset), int))

    def read_across_groups(self, expression: Node) -> tuple[FloatArray, FloatArray]:
        """The offset, and loadings shaped (element, group, coefficient), as for a contrast."""
        offset, terms = self._terms(expression, expression.shape, self.group_count * self.size)
        loading = np.zeros((len(offset), self.group_count, self.size))
        for summand in self._summands(terms):
            offset += summand.offset
            loading[np.arange(len(offset)), summand.group] += summand.loading
        return offset, loading

    def in_sigmas(
        self, scale: Operand, shape: Shape, exponent: int = 1
    ) -> tuple[FloatArray, IntArray | int]:
        """A scale as a multiple of σ to the exponent, and the group that each σ belongs to."""
        if self.noise is None:
            return known(scale, shape), NO_GROUP
        form = read_power(scale, {self.noise.symbol: 0}, shape)
        is_zero = form.factor == 0
        require((form.shift == 0) & (close(form.power, exponent * self.power) | is_zero))
        return form.factor, np.where(is_zero, NO_GROUP, form.place)

    def cholesky_in_sigmas(self, normal: Distribution) -> FloatArray:
        """A multivariate normal's one lower Cholesky factor, in units of σ."""
        by_covariance = "cov" in normal.parameters
        stated = normal.cov if by_covariance else normal.chol
        require(np.ndim(stated) == 2)
        multiples, _ = self.in_sigmas(stated, stated.shape, 2 if by_covariance else 1)
        require(self.noise is None or self.group_count == 1)
        matrix = multiples.reshape(stated.shape)
        if by_covariance:
            require(np.allclose(matrix, matrix.T, atol=0))
            matrix = as_node(cholesky(matrix)).value
        require((np.diagonal(matrix) > 0).all() and not np.triu(matrix, 1).any())
        return matrix

    def values(self, w: FloatArray, variance: FloatArray) -> Values:
        """The unknowns for draws of w and σ², which have the draws on their first axis."""
        count = len(w)
        by_group = w.reshape(count, self.group_count, self.size).swapaxes(0, 1)
        values: Values = {}
        for node, (offset, loading, group) in self.forms.items():
            deviations = by_group @ loading.reshape(self.group_count, -1, self.size).mT
            elements = deviations.swapaxes(0, 1).reshape(count, -1) + offset
            if node in self.noncentred:
                elements /= np.sqrt(variance.reshape(count, -1))[:, group]
            values[node] = elements.reshape(count, *node.shape)
        if self.noise:
            node = self.noise.symbol
            values[node] = (variance ** (0.5 / self.power)).reshape(count, *node.shape)
        return values

    def _prior_form(self, effect: Unknown) -> LinearForm:
        """The prior's mean, plus the effect's own coefficients times its scale."""
        prior, node, span = effect.prior, effect.symbol, self.spans[effect.symbol]
        elements, width = np.arange(node.size), span.stop - span.start
        group, within = np.divmod(elements, width)
        own_columns = span.start + within
        mean = self.read(0.0 if type(prior) is Flat else prior.mean, node.shape)
        common_group(mean.group, group)
        if type(prior) is Flat:
            mean.loading[elements, own_columns] = 1.0
        elif type(prior) is MultivariateNormal:
            factor, order = self.cholesky_in_sigmas(prior), node.shape[-1]
            require(width % order == 0)
            component = within % order
            vector_columns = (own_columns - component)[:, None] + np.arange(order)
            mean.loading[elements[:, None], vector_columns] = factor[component]
        else:
            if self.noise and not symbols_in([prior.sd]):
                require(not mean.offset.any() and not mean.loading.any())
                self.noncentred.add(node)
                sd = known(prior.sd, node.shape)
            else:
                sd, sigma_group = self.in_sigmas(prior.sd, node.shape)
                common_group(group, sigma_group)
            require(~(sd <= 0))  # NaN passes: an old label's sd is carried over later
            mean.loading[elements, own_columns] = sd
        return LinearForm(mean.offset, mean.loading, group)

    def _terms(
        self, expression: Operand, shape: Shape, width: int
    ) -> tuple[FloatArray, list[Term]]:
        """A fresh copy of the offset, and the terms, if loadings of that width would fit."""
        require(math.prod(shape) * width <= _MOST_NUMBERS)
        offset, terms = affine(as_node(expression), shape, list(self.forms))
        require(all(term.atom in self.forms for term in terms))
        return offset.astype(float), [self._without_scale(term) for term in terms]

    def _without_scale(self, term: Term) -> Term:
        """The term, with σ z taken as one."""
        require((term.scale is not None) == (term.atom in self.noncentred))
        if term.scale is None:
            return term
        multiples, sigma_group = self.in_sigmas(term.scale, term.atom.shape)
        common_group(self.forms[term.atom].group, sigma_group)
        return term._replace(weights=term.weights * multiples[term.columns])

    def _summands(self, terms: list[Term]) -> Iterator[LinearForm]:
        """The terms, cut into forms in which each element uses one element of an unknown."""
        for term in terms:
            offset, loading, group = self.forms[term.atom]
            for columns, weights in zip(term.columns.T, term.weights.T, strict=True):
                used_group = np.where(weights != 0, group[columns], NO_GROUP)
                yield LinearForm(
                    weights * offset[columns], weights[:, None] * loading[columns], used_group
                )

    def _growth_from(self, earlier: Coefficients) -> Growth:
        pairs = zip(earlier.unknowns, self.unknowns, strict=True)
        places = {new.symbol: new_places(old.symbol, new.symbol) for old, new in pairs}
        if not self.per_label:
            columns = [span.start + places[node] for node, span in self.spans.items()]
            return Growth(np.zeros(1, int), np.concatenate(columns or [np.zeros(1, int)]))
        groups_by_unknown = []
        for node, own_places in places.items():
            width = node.size // self.group_count
            groups_by_unknown.append(own_places[::width] // width)
        require(np.array(groups_by_unknown) == groups_by_unknown[0])
        return Growth(groups_by_unknown[0], np.arange(self.size))

    def _carry_prior(self, node: Node, old_node: Node, earlier: Coefficients) -> None:
        """Give an effect's old labels the prior that they had."""
        assert self.growth is not None
        form, old_form = self.forms[node], earlier.forms[old_node]
        places = new_places(old_node, node)
        old_loading = np.zeros((old_node.size, self.size))
        old_loading[:, self.growth.columns] = old_form.loading
        carry_priors(form.offset, places, old_form.offset)
        carry_priors(form.loading, places, old_loading)


def common_group(first: IntArray, second: IntArray | int) -> IntArray:
    """The one group that each element uses. Raises `Mismatch` if it uses two."""
    require((first == second) | (np.minimum(first, second) == NO_GROUP))
    return np.maximum(first, second)


def _label_count(unknowns: Sequence[Unknown]) -> int:
    """The length of the first axis, which all the unknowns must share."""
    first_axes = {unknown.symbol.shape[:1] for unknown in unknowns}
    require(len(first_axes) == 1 and () not in first_axes)
    return len(unknowns[0].symbol)


def noise_power(unknowns: Sequence[Unknown], observations: Sequence[Observation]) -> float:
    """To what power the one unknown that is not Gaussian enters the sds; 0 if there is none.

    It is read from the first scale that is not known.
    """
    starts = {unknown.symbol: 0 for unknown in unknowns if type(unknown.prior) not in GAUSSIAN}
    if not starts:
        return 0.0
    distributions = [observed.distribution for observed in observations]
    distributions += [unknown.prior for unknown in unknowns]
    for distribution in distributions:
        if type(distribution) not in (Normal, LogNormal, MultivariateNormal):
            continue
        _, *scales = distribution.parameters.items()  # the location comes first
        for name, scale in scales:
            if type(scale) is Node:
                form = read_power(scale, starts, scale.shape)
                power = float(form.power[np.abs(form.factor).argmax()])
                return power / 2 if name == "cov" else power
    raise Mismatch
