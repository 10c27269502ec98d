"""Steps on one group's matrices, which are written out entry by entry and stay in registers.

A term has a known upper triangle R and a lower triangle Λ of cells, and B = R Λ. Its numbers are
the first cell of its results and the cells of Λ, and its coefficients are R and then a ridge.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import add, mul
from typing import NamedTuple

from posteriori.codegen.ir import Value
from posteriori.reductions.gaussian.mixed.steps import Step, inverse_root_of

_Rows = Sequence[Sequence[Value]]


class _Term(NamedTuple):
    first_result: Value
    root: _Rows
    scaled: _Rows
    ridge: Value


def inverse(step: Step, order: int) -> None:
    """For K = B B' + ridge I: the lower triangle of K⁻¹ row by row, and then 1 / √|K|."""
    with _terms(step, order) as (first_result, _, scaled, ridge):
        cholesky = _cholesky(scaled, ridge)
        # Column a of L⁻¹, from row a down
        columns = [
            _solved([row[a:] for row in cholesky[a:]], [1.0] + [0.0] * (order - a - 1))
            for a in range(order)
        ]
        entries = [
            _dot(columns[a], columns[c][a - c :]) for a in range(order) for c in range(a + 1)
        ]
        for k, value in enumerate([*entries, reduce(mul, (row[-1] for row in cholesky))]):
            step[first_result + k] = value


def posterior_root(step: Step, order: int) -> None:
    """For L L' = B'B + ridge I: the matrix Λ L'⁻¹, row by row."""
    with _terms(step, order) as (first_result, root, scaled, ridge):
        cholesky = _cholesky(list(zip(*scaled, strict=True)), ridge)
        for a, row in enumerate(root):
            for c, value in enumerate(_solved(cholesky, [*row, *[0.0] * (order - a - 1)])):
                step[first_result + (a * order + c)] = value


@contextmanager
def _terms(step: Step, order: int) -> Iterator[_Term]:
    width, effects = order**2 + 1, range(order)
    with step.terms(width) as (term, (first_result, *cells)):
        own = step.coefficients.offset(term * width)
        root = [[step[cells[a * order + c]] for c in range(a + 1)] for a in effects]

        def entry(a: int, c: int) -> Value:
            both = range(max(a, c), order)
            return _dot(
                (root[k][c] for k in both), (step.element(own, a * order + k) for k in both)
            )

        scaled = [[entry(a, c) for c in effects] for a in effects]
        yield _Term(first_result, root, scaled, step.element(own, width - 1))


def _cholesky(rows: _Rows, ridge: Value) -> _Rows:
    """That of the rows' products plus a ridge, with 1 / L on the diagonal."""
    cholesky: list[list[Value]] = []
    for a, row in enumerate(rows):
        left = _solved(cholesky, [_dot(row, earlier) for earlier in rows[:a]])
        pivot = _dot(row, row) + ridge
        cholesky.append([*left, inverse_root_of(pivot - _dot(left, left) if a else pivot)])
    return cholesky


def _solved(cholesky: _Rows, b: Sequence[Value | float]) -> list[Value]:
    """L⁻¹b."""
    x: list[Value] = []
    for (*left, inverse_pivot), own in zip(cholesky, b, strict=True):
        x.append(inverse_pivot * (own - _dot(left, x) if x else own))
    return x


def _dot(a: Iterable[Value], b: Iterable[Value]) -> Value:
    return reduce(add, [x * y for x, y in zip(a, b, strict=True)])
