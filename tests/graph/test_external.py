"""A function that outside code computes must act as the expression that it stands for."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.codegen.kernel import Kernel
from posteriori.graph import evaluate_draws, symbol
from posteriori.graph.external import ExternalFunction, external
from posteriori.inference.pipeline import solve
from posteriori.inference.settings import Settings
from posteriori.model import Model, Unknown


class Bowl(ExternalFunction):
    """-Σ (x - 1)² / 2, without a gradient."""

    cost = 1000

    def values(self, points):
        return -0.5 * np.square(points - 1).sum(1)


class BowlWithGradient(Bowl):
    has_gradient = True

    def values_and_gradients(self, points):
        return self.values(points), 1 - points


class Broken(Bowl):
    def values(self, points):
        raise MemoryError("no room")


@pytest.mark.parametrize("function", [Bowl(), BowlWithGradient()])
@pytest.mark.parametrize("size", [1, 3, 40])
def test_values_and_gradients_are_those_of_the_expression(function, size):
    x = symbol("x", (size,))
    arguments = [np.exp(x)] if size == 1 else [np.exp(x[0]), x[1:] * x[0]]
    outside = 3 * external(function, arguments) + external(function, [x])
    inside = sum(-1.5 * np.sum((part - 1) ** 2) for part in arguments) - np.sum((x - 1) ** 2) / 2
    points = np.random.default_rng(0).normal(size=(5, size))
    assert_allclose(*evaluate_draws([outside, inside], {x: points}))
    for found, expected in zip(
        Kernel(outside, x)(points[0]), Kernel(inside, x)(points[0]), strict=True
    ):
        assert_allclose(found, expected, rtol=1e-6)


def bowl_model(function, size):
    x = symbol("x", (size,))
    model = Model((Unknown("x", x, po.Normal(0, 1)),), ())
    return replace(model, factors=(external(function, [x]),))


@pytest.mark.parametrize(("size", "method"), [(1, "auto"), (5, "auto"), (2, "nuts")])
def test_a_model_with_such_a_factor_has_the_right_posterior(size, method):
    solution = solve(bowl_model(BowlWithGradient(), size), Settings(method, 1, 4, 500))
    draws = solution.draws()["x"]
    error = np.sqrt(0.5 / (solution.effective or len(draws)))
    assert not solution.problems
    assert_allclose(draws.mean(0), 0.5, atol=4 * error)
    assert_allclose(draws.std(0), np.sqrt(0.5), atol=4 * error)


def test_an_exception_in_outside_code_is_kept():
    x = symbol("x", (2,))
    kernel = Kernel(external(Broken(), [x]), x)
    assert np.isnan(kernel(np.zeros(2))[0])
    with pytest.raises(MemoryError):
        kernel.reraise()
