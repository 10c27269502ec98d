"""Multiplied-out affine forms, against the expressions that they were read from."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from posteriori.graph import evaluate, symbol, symbols_in
from posteriori.reductions.analysis.flattened import is_zero
from posteriori.reductions.analysis.multiples import NotLinear, multiples

Z, W, THETA = symbol("z", (6,)), symbol("w", (2,)), symbol("theta", (6,))
GROUP = np.array([0, 0, 3, 5, 1, 3])
X = np.arange(12.0).reshape(6, 2) - 4
GAPPY = np.array([1.0, np.nan, 2.0, np.nan, 3.0, 4.0])

STEPS = [
    lambda x: x[GROUP],
    lambda x: -x,
    lambda x: x + np.exp(THETA),
    lambda x: THETA[0] - x,
    lambda x: x * THETA,
    lambda x: THETA[1] * x,
    lambda x: x * X[:, 0],
    lambda x: x / (1 + THETA[GROUP] ** 2),
    lambda x: x + X @ W,
    lambda x: x + (X * THETA[:, None]) @ W,
    lambda x: np.where(GROUP > 0, x, THETA),
    lambda x: np.where(np.isnan(GAPPY), 1.0, x * (THETA * GAPPY)),
    lambda x: np.concatenate([THETA[:2], x[2:]]),
]
MIXING_STEPS = [
    lambda x: x,
    lambda x: x.reshape(3, 2).sum(1),
    lambda x: x.reshape(3, 2) @ THETA.reshape(2, 3),
    lambda x: THETA.reshape(2, 3).T @ x.reshape(3, 2).T,
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(STEPS), max_size=4), st.sampled_from(MIXING_STEPS))
def test_the_parts_add_up_to_the_expression(steps, last):
    expression = Z
    for step in [*steps, last]:
        expression = step(expression)
    rng = np.random.default_rng(0)
    point = {node: rng.normal(size=node.shape) for node in (Z, W, THETA)}
    offset, parts = multiples(expression, expression.shape, [Z, W])
    assert symbols_in([offset, *(part.multiplier for part in parts)]) <= {THETA}
    total = offset + sum(part.multiplier * part.variable[part.columns] for part in parts)
    found, expected = evaluate([total, expression], point)
    assert_allclose(found, expected.ravel(), atol=1e-12, equal_nan=False)


def test_a_scaled_rate_is_one_part_without_an_offset():
    offset, (part,) = multiples(X[:, 1] * np.exp(THETA) * Z[GROUP] / THETA[0], (6,), [Z])
    assert is_zero(offset)
    assert part.columns.tolist() == GROUP.tolist()


@pytest.mark.parametrize(
    ("expression", "blamed"),
    [
        (np.exp(Z) + W[0], {Z}),
        (Z * W[0], {W}),
        (Z / W[0], {W}),
        (np.tile(Z, 5).sum() + W[0] * THETA[0], {Z}),
    ],
)
def test_the_variables_that_are_not_linear_are_named(expression, blamed):
    with pytest.raises(NotLinear) as error:
        multiples(expression, expression.shape, [Z, W])
    assert error.value.variables == blamed
