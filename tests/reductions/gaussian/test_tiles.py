"""The tiled Cholesky factor against NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from posteriori.graph import evaluate, symbol
from posteriori.reductions.gaussian.tiles import TiledCholesky


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=4))
def test_solves_and_the_determinant_are_those_of_the_whole_factor(sides):
    ends, rng = np.cumsum(sides), np.random.default_rng(0)
    tiles = [slice(end - side, end) for end, side in zip(ends, sides, strict=True)]
    root, table = rng.normal(size=(ends[-1], 40)), rng.normal(size=(ends[-1], 2))
    matrix = symbol("matrix", (len(root),) * 2)
    factor = TiledCholesky(lambda i, j: matrix[tiles[i], tiles[j]], len(tiles))
    strips = [table[each] for each in tiles]
    solved = [np.concatenate(f(strips)) for f in (factor.solve, factor.solve_transposed)]
    found = evaluate([*solved, factor.log_determinant], {matrix: root @ root.T})
    low = np.linalg.cholesky(root @ root.T)
    assert_allclose(found[0], np.linalg.solve(low, table), atol=1e-12)
    assert_allclose(found[1], np.linalg.solve(low.T, table), atol=1e-12)
    assert_allclose(found[2], np.linalg.slogdet(low)[1])
