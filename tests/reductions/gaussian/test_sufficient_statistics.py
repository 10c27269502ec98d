"""Merged squares against the sum of squares of all the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posteriori.reductions.gaussian.sufficient_statistics import as_rows, merged, statistics_of_rows


@pytest.mark.parametrize("q", [0, 1, 3])
@pytest.mark.parametrize("cut", [1, 40, 20_000])
def test_merged_squares_are_those_of_all_rows(q, cut):
    rng = np.random.default_rng(0)
    groups = np.sort(rng.integers(9, size=25_000))
    own, table = rng.normal(size=(25_000, q)), rng.normal(size=(25_000, 4))
    effects, x = rng.normal(size=(10, q)), rng.normal(size=4)

    def total(groups, own, table):
        return np.sum(((own * effects[groups]).sum(1) + table @ x) ** 2)

    parts = (
        statistics_of_rows(groups[k], 10, list(own[k].T.copy()), table[k].copy())
        for k in np.s_[:cut, cut:]
    )
    assert_allclose(total(*as_rows(merged(*parts))), total(groups, own, table), rtol=1e-12)
