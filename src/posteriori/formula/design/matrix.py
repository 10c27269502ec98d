"""Terms to a design matrix, with treatment contrasts; groupings to labels and codes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from posteriori.data import encode
from posteriori.errors import ModelError
from posteriori.formula.design.rows import Factor, Numbers, Rows
from posteriori.formula.notation.algebra import Term
from posteriori.formula.notation.syntax import Tree
from posteriori.model import Labels

MOST_COLUMNS = 5_000
INTERCEPT = "Intercept"


class Design(NamedTuple):
    """A matrix and its columns' names.

    `baseline` are the columns that add up to 1 in every row: the intercept, or in a formula without
    one the levels of its first factor.
    """

    names: list[str]
    matrix: np.ndarray
    baseline: range


class _Part(NamedTuple):
    """A variable within a term. A factor may have a column for each level, or skip the first."""

    variable: Factor | Numbers
    skipped: int

    @property
    def names(self) -> list[str]:
        if isinstance(self.variable, Numbers):
            return self.variable.names
        name, levels, _ = self.variable
        return [f"{name}[{'T.' * self.skipped}{level}]" for level in levels[self.skipped :]]


def design(terms: Sequence[Term], rows: Rows) -> Design:
    """The columns of the terms, coded so that no factor repeats what earlier terms span."""
    blocks, baseline = [], range(0)
    names: list[str] = []
    for parts in _coded(terms, rows):
        each = [part.names for part in parts]
        end = len(names) + math.prod(map(len, each))
        title = ":".join(_title(part.variable) for part in parts)
        if end > MOST_COLUMNS:
            raise ModelError(
                f"With {title!r} the model has {end:,} coefficients, and the limit is "
                f"{MOST_COLUMNS:,}. Fit a factor with many levels as a group: (1 | g)."
            )
        rows.require_room(end, title)
        if all(isinstance(variable, Factor) and not skipped for variable, skipped in parts):
            baseline = range(len(names), end)
        blocks.append((parts, slice(len(names), end)))
        names += [":".join(reversed(pieces)) or INTERCEPT for pieces in product(*each[::-1])]
    matrix = np.zeros((rows.count, len(names)), order="F")
    for parts, place in blocks:
        _fill(matrix[:, place], parts)
    return Design(names, matrix, baseline)


def groups(grouping: Term, rows: Rows) -> tuple[Labels, np.ndarray]:
    """The sorted labels that occur, and each row's position. Those of `a:b` read "a1:b1"."""
    title = ":".join(each.text for each in grouping)
    levels, codes = encode(rows.labels(grouping[0]))
    if len(grouping) == 1:
        return Labels(title, levels), codes
    names = _spelled(levels)
    for variable in grouping[1:]:
        levels, inner = encode(rows.labels(variable))
        pairs, codes = encode(codes * len(levels) + inner)
        names = names[pairs // len(levels)] + ":" + _spelled(levels)[pairs % len(levels)]
    return Labels(title, names), codes


def _spelled(levels: np.ndarray) -> np.ndarray:
    """Labels as parts of a joined label: 2.0 is 2, and one that holds a colon is quoted."""

    def spelled(level: Any) -> str:
        text = str(int(level) if isinstance(level, float) and level.is_integer() else level)
        return repr(text) if ":" in text or text.startswith(("'", '"')) else text

    return np.array([spelled(each) for each in levels.tolist()], object)


def _title(variable: Factor | Numbers) -> str:
    return variable.name if isinstance(variable, Factor) else variable.names[0]


def _coded(terms: Sequence[Term], rows: Rows) -> Iterator[list[_Part]]:
    """Each term's blocks of columns.

    A term spans the contrasts of every subset of its factors, times its numbers. Subsets that no
    earlier term spans are added, and a subset joins a larger one by giving a factor all its levels.
    """
    spanned: dict[frozenset[Tree], set[frozenset[Tree]]] = defaultdict(set)
    for term in terms:
        factors = [each for each in term if isinstance(rows.variable(each), Factor)]
        seen = spanned[frozenset(term).difference(factors)]
        subsets = [s for size in range(len(factors) + 1) for s in combinations(factors, size)]
        blocks = [dict.fromkeys(each, 1) for each in subsets if frozenset(each) not in seen]
        seen.update(map(frozenset, subsets))
        while _join_two(blocks):
            pass
        for block in blocks:
            used = [each for each in term if each in block or each not in factors]
            parts = [_Part(rows.variable(each), block.get(each, 0)) for each in used]
            for variable, skipped in parts:
                if isinstance(variable, Factor) and skipped:
                    rows.references[variable.name] = variable.levels[0]
            yield parts


def _join_two(blocks: list[dict[Tree, int]]) -> bool:
    for place, short in enumerate(blocks):
        for long in blocks[place + 1 :]:
            if len(long) == len(short) + 1 and short.items() <= long.items():
                (extra,) = long.keys() - short.keys()
                if long[extra]:
                    long[extra] = 0
                    del blocks[place]
                    return True
    return False


def _fill(block: np.ndarray, parts: list[_Part]) -> None:
    """Write the products of the parts' columns, the first part changing fastest."""
    cell: Any = 0
    coded: Any = True
    products: list[tuple[int, Any]] = [(0, 1.0)]
    stride = 1
    for variable, skipped in parts:
        if isinstance(variable, Factor):
            cell = cell + stride * (variable.codes - skipped)
            coded = coded & (variable.codes >= skipped)
            stride *= len(variable.levels) - skipped
        else:
            columns = list(enumerate(variable.values.T))
            products = [(at + stride * k, x * more) for at, x in products for k, more in columns]
            stride *= len(columns)
    if np.ndim(cell):
        rows = np.flatnonzero(coded)
        # The block is stored column by column, and one flat index is quicker than two.
        flat, places = block.T.reshape(-1), cell[rows] * len(block) + rows
    for at, values in products:
        if np.ndim(cell):
            flat[at * len(block) :][places] = values[rows] if np.ndim(values) else values
        else:
            block[:, at] = values
