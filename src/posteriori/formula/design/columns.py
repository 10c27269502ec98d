"""Which columns a design matrix has, by treatment contrasts, and what each stands for.

This needs no rows: the levels that the first table settled are enough.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Literal, NamedTuple

from posteriori.errors import ModelError
from posteriori.formula.design.memory import Variable, VariableOf
from posteriori.formula.notation.algebra import Term
from posteriori.formula.notation.functions import Label
from posteriori.formula.notation.syntax import Tree

MOST_COLUMNS = 5_000

# A variable enters as its own numbers, by an indicator of each level, or of all but the first.
Coding = Literal["numbers", "levels", "contrasts"]


class Piece(NamedTuple):
    """One variable of a design column, at a `level` unless it is a single column of numbers."""

    variable: Variable
    level: Label | None = None
    is_contrast: bool = False

    @property
    def suffix(self) -> str:
        """The `[T.sand]` of `soil[T.sand]`."""
        if self.level is None:
            return ""
        return f"[T.{self.level}]" if self.is_contrast else f"[{self.level}]"

    @property
    def name(self) -> str:
        """As in `soil[T.sand]`."""
        return self.variable.name + self.suffix


# The pieces whose product a design column is. The intercept has none.
DesignColumn = tuple[Piece, ...]


class CodedVariable(NamedTuple):
    """A variable within one block of columns."""

    variable: Variable
    coding: Coding

    @property
    def pieces(self) -> list[Piece]:
        """One for each of its columns."""
        variable, coding = self
        if coding == "contrasts":
            return [Piece(variable, level, is_contrast=True) for level in variable.levels[1:]]
        if coding == "numbers" and (variable.kind == "logical" or not variable.levels):
            return [Piece(variable)]
        return [Piece(variable, level) for level in variable.levels]


class ColumnBlock(NamedTuple):
    """All products of some variables' columns, the first variable changing fastest."""

    parts: list[CodedVariable]
    width: int

    @property
    def title(self) -> str:
        """A name for messages."""
        return ":".join(part.variable.name for part in self.parts)


class DesignLayout(NamedTuple):
    """The columns of a design matrix, block after block.

    `baseline` are those that add up to 1 in every row: the intercept, or in a formula without one
    the levels of its first factor.
    """

    blocks: list[ColumnBlock]
    columns: list[DesignColumn]
    baseline: range


def layout_of(terms: Sequence[Term], variable_of: VariableOf) -> DesignLayout:
    """The columns of the terms, coded so that no factor repeats what earlier terms span."""
    blocks = _blocks(terms, variable_of, coded_kinds=("factor",))
    if any(part.variable.kind == "logical" for block in blocks for part in block.parts):
        # R codes true-or-false variables as factors. That spans all that 0 and 1 do, so with no
        # more columns it is the same model, and the plainer names of 0 and 1 serve.
        as_in_r = _blocks(terms, variable_of, coded_kinds=("factor", "logical"))
        if sum(block.width for block in as_in_r) > sum(block.width for block in blocks):
            blocks = as_in_r
    columns: list[DesignColumn] = []
    baseline = range(0)
    for block in blocks:
        if all(part.coding == "levels" for part in block.parts):
            baseline = range(len(columns), len(columns) + block.width)
        slowest_first = [part.pieces for part in reversed(block.parts)]
        columns += [pieces[::-1] for pieces in product(*slowest_first)]
    return DesignLayout(blocks, columns, baseline)


def _blocks(
    terms: Sequence[Term], variable_of: VariableOf, coded_kinds: tuple[str, ...]
) -> list[ColumnBlock]:
    blocks, total = [], 0
    for parts in _coded(terms, variable_of, coded_kinds):
        block = ColumnBlock(parts, math.prod(len(part.pieces) for part in parts))
        total += block.width
        if total > MOST_COLUMNS:
            raise ModelError(
                f"With {block.title!r} the model has {total:,} coefficients, and the limit is "
                f"{MOST_COLUMNS:,}. Fit a factor with many levels as a group: (1 | g)."
            )
        blocks.append(block)
    return blocks


def _coded(
    terms: Sequence[Term], variable_of: VariableOf, coded_kinds: tuple[str, ...]
) -> Iterator[list[CodedVariable]]:
    """The variables of each block, term by term. Those of the `coded_kinds` count as factors.

    A term spans the contrasts of every subset of its factors, times its numbers. Subsets that no
    earlier term spans are added, and a subset joins a larger one by giving a factor all its levels.
    """
    spanned: dict[frozenset[Tree], set[frozenset[Tree]]] = defaultdict(set)
    for term in terms:
        variables = [variable_of(tree) for tree in term]
        factors = [variable.tree for variable in variables if variable.kind in coded_kinds]
        with_these_numbers = spanned[frozenset(term).difference(factors)]
        subsets = [s for size in range(len(factors) + 1) for s in combinations(factors, size)]
        added: list[dict[Tree, Coding]] = [
            dict.fromkeys(subset, "contrasts")
            for subset in subsets
            if frozenset(subset) not in with_these_numbers
        ]
        with_these_numbers.update(map(frozenset, subsets))
        while _join_two(added):
            pass
        for codings in added:
            yield [
                _with_coding(variable, codings.get(variable.tree, "numbers"))
                for variable in variables
                if variable.tree in codings or variable.kind not in coded_kinds
            ]


def _with_coding(variable: Variable, coding: Coding) -> CodedVariable:
    """The contrast of true with false is the variable's own 1 and 0."""
    is_own_contrast = variable.kind == "logical" and coding == "contrasts"
    return CodedVariable(variable, "numbers" if is_own_contrast else coding)


def _join_two(subsets: list[dict[Tree, Coding]]) -> bool:
    """Merge one subset into another that has the contrasts of one more factor, if there is any."""
    for place, short in enumerate(subsets):
        for long in subsets[place + 1 :]:
            if len(long) == len(short) + 1 and short.items() <= long.items():
                (extra,) = long.keys() - short.keys()
                if long[extra] == "contrasts":
                    long[extra] = "levels"
                    del subsets[place]
                    return True
    return False
