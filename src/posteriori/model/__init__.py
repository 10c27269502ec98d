"""What a model is, and how a Python function becomes one."""

from posteriori.model.builder import Builder
from posteriori.model.coordinates import Coordinates, coordinates_of
from posteriori.model.function import FunctionRecipe
from posteriori.model.labels import Labels
from posteriori.model.model import Model, Observation, Recipe, Unknown

__all__ = [
    "Builder",
    "Coordinates",
    "FunctionRecipe",
    "Labels",
    "Model",
    "Observation",
    "Recipe",
    "Unknown",
    "coordinates_of",
]
