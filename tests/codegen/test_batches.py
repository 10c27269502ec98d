import numpy as np
import pytest
from numpy.testing import assert_allclose

from posteriori import graph
from posteriori.codegen.batches import Batch
from tests.graph.expressions import EXPRESSIONS, SIZE

X = graph.symbol("x", (SIZE,))
POINTS = np.random.default_rng(0).normal(size=(5, SIZE))


@pytest.mark.parametrize("function", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_compiled_batches_match_numpy(function):
    outputs = [function(X), X[0], np.ones(2)]
    compiled, plain = Batch(outputs, X, expected=10**9), Batch(outputs, X, expected=1)
    assert compiled.program is not None
    assert plain.program is None
    for found, expected in zip(compiled(POINTS), plain(POINTS), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_a_tape_serves_between_numpy_and_compiling():
    outputs = [np.exp(X).sum(), X[:6].reshape(2, 3)]
    taped = Batch(outputs, X, expected=30_000)
    assert taped.tape is not None
    assert taped.program is None
    for found, expected in zip(taped(POINTS), Batch(outputs, X, expected=1)(POINTS), strict=True):
        assert_allclose(found, expected, rtol=1e-12)


def test_points_of_the_wrong_width_never_reach_compiled_code():
    with pytest.raises(ValueError, match="do not fit"):
        Batch([X.sum()], X, expected=10**9)(POINTS[:, :3])
