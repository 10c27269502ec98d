"""`MarkovChain` against a table of all its paths."""

from itertools import pairwise, product

import numpy as np
import pytest
from pytest import approx

import posteriori as po
from tests.monte_carlo import z_limit

MOVES, START = np.array([[0.7, 0.3, 0.0], [0.1, 0.6, 0.3], [0.2, 0.2, 0.6]]), [0.5, 0.4, 0.1]
CHAIN = po.MarkovChain(MOVES, 4, start=START, restart=[0, 0, 0, 1])
PATHS = np.array(list(product(range(3), repeat=4)))
CHANCES = np.array(
    [START[x[0]] * np.prod([MOVES[k] for k in pairwise(x[:3])]) * START[x[3]] for x in PATHS]
)


def test_density_and_moments():
    assert np.exp(CHAIN.log_density(PATHS)) == approx(CHANCES)
    assert CHAIN.log_density([0, 1, 3, 0]) == -np.inf
    assert CHAIN.mean == approx(CHANCES @ PATHS)
    assert CHAIN.variance == approx(CHANCES @ PATHS**2 - CHAIN.mean**2)


def test_draws():
    draws = CHAIN.draw(np.random.default_rng(0), (40_000,))
    shares = np.bincount((draws @ [27, 9, 3, 1]).astype(int), minlength=81) / len(draws)
    assert np.all(np.abs(shares - CHANCES) <= z_limit(81) * np.sqrt(CHANCES / len(draws)))


@pytest.mark.parametrize("steps", [[1], [0, 2], [1, 2, 3], [0, 1, 2, 3]])
def test_states_given_the_others(steps):
    path, scores = np.array([0, 1, 2, 1]), np.random.default_rng(0).normal(size=(len(steps), 3))
    found = CHAIN.given_others(path[None], np.array(steps), scores[None])[0]
    alike = CHANCES * np.delete(path == PATHS, steps, axis=1).all(1)
    logs = scores[np.arange(len(steps)), PATHS[:, steps]]
    for place, step in enumerate(steps):
        exact = np.bincount(PATHS[:, step], alike * np.exp(logs.sum(1) - logs[:, place]))
        assert found[place] == approx(exact / exact.sum())


def test_observed_states_give_the_dirichlet_of_their_counts():
    def model(m, states):
        m.moves = po.Dirichlet([1, 1]).per(2)
        m.observe(states, po.MarkovChain(m.moves, len(states)))

    post = po.fit(model, {"states": [0, 0, 0, 1, 1, 0, 0, 1]}, seed=1)
    assert post["moves"].mean[:, 0] == approx([4 / 7, 2 / 4], abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.5], 3), "square matrix"),
        (([[0.5, 0.6], [0.5, 0.5]], 3), "'transition' is .0.5, 0.6."),
        ((MOVES, 0), "whole number"),
        ((MOVES, 3, [0.5, 0.5]), "one probability per state"),
        ((MOVES, 3, None, [1, 0]), "each of the 3 steps"),
    ],
)
def test_bad_parameters(arguments, message):
    with pytest.raises(po.ModelError, match=message):
        po.MarkovChain(*arguments)
