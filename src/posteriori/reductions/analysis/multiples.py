"""An affine form multiplied out, so that its coefficients are expressions of other unknowns.

    expression.flat[i] = offset[i] + Σ_parts multiplier[i] * variable.flat[columns[i]]

`AffineReader` does the reading. Where it stops at a product, such as `slope[group] * z`, the factor
that is free of the variables goes into the multipliers.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, Shape, constant, symbols_in, topological
from posteriori.graph.structure import positions_of
from posteriori.graph.traverse import dependents
from posteriori.reductions.analysis.affine import Affine, AffineReader
from posteriori.reductions.analysis.flattened import flat, is_zero, picked, where_counted

# Each part is compiled as an expression of its own, so a longer sum counts as non-linear.
_MOST_PARTS = 24


class Part(NamedTuple):
    """Element i of the expression gains multiplier[i] * variable.flat[columns[i]]."""

    variable: Node
    columns: IntArray
    multiplier: Node


class Multiples(NamedTuple):
    """An expression, flattened. A scalar offset or multiplier stands for all elements."""

    offset: Node
    parts: tuple[Part, ...] = ()

    def picked(self, rows: IntArray) -> Multiples:
        """The elements at these positions."""
        parts = (
            Part(variable, columns[rows], picked(multiplier, rows))
            for variable, columns, multiplier in self.parts
        )
        return Multiples(picked(self.offset, rows), tuple(parts))

    def times(self, factor: Node) -> Multiples:
        """Each element multiplied by that of an expression which is free of the variables."""
        parts = (part._replace(multiplier=part.multiplier * factor) for part in self.parts)
        offset = self.offset if is_zero(self.offset) else self.offset * factor
        return Multiples(offset, tuple(parts))

    def weighted(self, weights: FloatArray) -> Multiples:
        """Each element multiplied by a known number. A weight of 0 gives 0, even for NaN."""
        parts = (
            part._replace(multiplier=where_counted(part.multiplier, weights)) for part in self.parts
        )
        offset = self.offset if is_zero(self.offset) else where_counted(self.offset, weights)
        return Multiples(offset, tuple(parts)).times(_known(weights))

    def plus(self, other: Multiples) -> Multiples:
        """The sum, element by element."""
        return Multiples(self.offset + other.offset, self.parts + other.parts)


class NotLinear(Exception):
    """The expression is not linear unless these variables are left out."""

    def __init__(self, variables: set[Node]) -> None:
        self.variables = variables


def multiples(node: Node, shape: Shape, variables: Collection[Node]) -> Multiples:
    """The node, broadcast to `shape`, as multiples of the variables. Raises `NotLinear`."""
    order = topological([node])
    reader = AffineReader(dependents(order, variables))
    expansion = _Expansion(reader, set(variables))
    with np.errstate(all="ignore"):
        # What is free of the variables is not read, and so stays whole, as one atom.
        for subexpression in order:
            if subexpression in reader.varying and not reader.read(subexpression):
                expansion.add_atom(subexpression)
        return expansion.of(node, shape)


class _Expansion:
    """Multiplies out the forms of a reader, given those of its atoms that hold a variable."""

    def __init__(self, reader: AffineReader, variables: set[Node]) -> None:
        self.reader = reader
        self.variables = variables
        self.atoms: dict[Node, Multiples] = {}

    def add_atom(self, atom: Node) -> None:
        """Expand a variable, or a product of which only one factor holds variables."""
        if atom in self.variables:
            itself = Part(atom, np.arange(atom.size), constant(1.0))
            self.atoms[atom] = Multiples(constant(0.0), (itself,))
        elif atom.op == "multiply":
            left, right = (self.of(factor, atom.shape) for factor in atom.args)
            self.atoms[atom] = self._product(atom, left, right)
        elif atom.op == "divide":
            numerator, denominator = atom.args
            if denominator in self.reader.varying:
                raise NotLinear(self._variables_in(denominator))
            reciprocal = 1 / flat(denominator, atom.shape)
            self.atoms[atom] = self.of(numerator, atom.shape).times(reciprocal)
        elif atom.op == "matmul":
            self.atoms[atom] = self._matrix_product(atom)
        else:
            raise NotLinear(self._variables_in(atom))

    def of(self, node: Node, shape: Shape) -> Multiples:
        """A node that has been read, broadcast to `shape`."""
        if node not in self.reader.varying:
            return Multiples(flat(node, shape))
        form = self.reader.broadcast(node, shape)
        self._require_few_parts(node, form)
        result = Multiples(_known(form.offset))
        for atom, scale, columns, weights in form.terms:
            scaled = self.atoms[atom] if atom in self.atoms else Multiples(flat(atom, atom.shape))
            if scale is not None:
                scaled = scaled.times(flat(scale, atom.shape))
            for rows, row_weights in zip(columns.T, weights.T, strict=True):
                result = result.plus(scaled.picked(rows).weighted(row_weights))
        return result

    def _require_few_parts(self, node: Node, form: Affine) -> None:
        """Blame the variables of a term that is too long by itself, or else all of them."""
        part_count = 0
        for term in form.terms:
            if term.atom in self.atoms:
                own_count = term.columns.shape[1] * len(self.atoms[term.atom].parts)
                if own_count > _MOST_PARTS:
                    raise NotLinear(self._variables_in(term.atom))
                part_count += own_count
        if part_count > _MOST_PARTS:
            raise NotLinear(self._variables_in(node))

    def _product(self, node: Node, left: Multiples, right: Multiples) -> Multiples:
        if left.parts and right.parts:
            # Leaving out the smaller side keeps the most variables.
            sides = map(self._variables_in, node.args)
            raise NotLinear(min(sides, key=lambda side: sum(variable.size for variable in side)))
        return left.times(right.offset) if left.parts else right.times(left.offset)

    def _matrix_product(self, node: Node) -> Multiples:
        """(A B)[i, j] = Σ_k A[i, k] B[k, j]."""
        (a, b), (a_is_transposed, b_is_transposed) = node.args, node.value
        columns_of_a = positions_of(a.shape) if a_is_transposed else positions_of(a.shape).T
        rows_of_b = positions_of(b.shape).T if b_is_transposed else positions_of(b.shape)
        if len(rows_of_b) > _MOST_PARTS:
            raise NotLinear(self._variables_in(node))
        left, right = self.of(a, a.shape), self.of(b, b.shape)
        result = Multiples(constant(0.0))
        for column, row in zip(columns_of_a, rows_of_b, strict=True):
            in_a, in_b = np.repeat(column, len(row)), np.tile(row, len(column))
            result = result.plus(self._product(node, left.picked(in_a), right.picked(in_b)))
        return result

    def _variables_in(self, node: Node) -> set[Node]:
        return symbols_in([node]) & self.variables


def _known(values: FloatArray) -> Node:
    """Known numbers as a flat expression: a scalar if they are all the same."""
    is_uniform = values.size > 0 and (values == values[0]).all()
    return constant(values[0] if is_uniform else values)
