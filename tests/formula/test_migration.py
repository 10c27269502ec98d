"""Recipes that the second release saved give the models that it gave. The data are simulated.

`released_recipes.json` has each recipe as that release wrote it, and what `described` found there.
Some are in the notation of 0.1.0, as after loading such a fit and saving it again.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import posteriori as po
from posteriori.data import read_table
from posteriori.formula import formula_recipe, recipe_from_json
from posteriori.graph import evaluate
from posteriori.model import coordinates_of

RECORDED = Path(__file__).with_name("released_recipes.json")


def table(seed):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(size=36) for name in ("x", "y", "z", "w[1]", "w[2]")}
    labels = {
        "wet": rng.random(36) < 0.5,
        "band": np.resize(["[0,10)", "[10,20)", "[20,30]"], 36),
        "f": np.resize(["a b", "ab"], 36),
        "v": np.resize(["1", "1.0", "b", "b"], 36),
    }
    return read_table(numbers | labels)


def described(recipe):
    """The names, priors and a log density, of the first rows and of others."""
    found = []
    for model in (recipe.build(table(0)), recipe.build(table(1))):
        coordinates = coordinates_of(model)
        point = 0.3 * np.cos(np.arange(coordinates.x.size))
        density = float(evaluate([coordinates.log_density], {coordinates.x: point})[0])
        found.append([list(model.recorded), repr(model.priors), density])
    return found


@pytest.mark.parametrize(
    "case", json.loads(RECORDED.read_text()), ids=lambda case: case["recipe"]["formula"]
)
def test_a_released_recipe_keeps_its_design_and_priors_also_when_saved_again(case):
    recipe = recipe_from_json(case["recipe"])
    again = recipe_from_json(json.loads(json.dumps(recipe.build(table(0)).recipe.to_json())))
    expected = [[*texts, pytest.approx(density, rel=1e-10)] for *texts, density in case["models"]]
    assert described(recipe) == expected
    assert described(again) == expected


def test_a_released_student_t_keeps_the_prior_of_its_df():
    saved = formula_recipe("y ~ x", family="student_t").build(table(0)).recipe.to_json()
    assert repr(recipe_from_json(saved).build(table(0)).priors["df"]) == "LogNormal(2, 1)"
    released = recipe_from_json(saved | {"version": 2})
    for recipe in (released, recipe_from_json(released.to_json())):
        assert repr(recipe.build(table(0)).priors["df"]) == "Gamma(2, rate=0.1)"


def test_todays_json_is_what_later_releases_will_have_to_read():
    recipe = formula_recipe("y ~ wet + f", priors={"f": po.Normal(0, 2)}, weights="w")
    data = {"y": [0, 2, 0, 2], "wet": [True, True, False, False], "f": list("abab"), "w": [1] * 4}
    assert recipe.build(read_table(data)).recipe.to_json() == {
        "version": 3,
        "notation": 2,
        "formula": "y ~ wet + f",
        "options": {
            "family": "gaussian",
            "link": "identity",
            "priors": {"f": "Normal(mean=0.0, sd=2.0)"},
            "weights": "w",
        },
        "memory": {
            "the columns read": ["y", "wet", "f", "w"],
            "the time zones": {},
            "the outcome's scale": {"scale": [1.0, 1.0, True], "noise": 1.0},
            "wet is a factor": False,
            "wet is true or false": True,
            "f is a factor": True,
            "levels of f": ["a", "b"],
            "columns": {
                "means": [0.0, 0.5, 0.5],
                "weight": 4.0,
                "spreads": [1.0, 0.5, 0.5],
                "tied": [],
            },
        },
    }


@pytest.mark.parametrize("later", [{"version": 4}, {"notation": 3}])
def test_a_recipe_of_a_later_release_is_refused(later):
    with pytest.raises(po.DataError, match="newer version"):
        recipe_from_json(formula_recipe("y ~ x").to_json() | later)
