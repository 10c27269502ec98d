"""What a file holds of a model whose function was not passed: descriptions and closed forms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from posteriori.distributions import REAL, Distribution
from posteriori.errors import ModelError
from posteriori.graph import Node
from posteriori.inference.fit import MissingRows
from posteriori.model import Model, Observation

NEEDS_FUNCTION = MissingRows.NO_FUNCTION.value


class Described(Distribution):
    """A prior of which only the description was saved."""

    support = REAL
    settings = ("text", "proper", "normalised")

    def _lacks(self, method: str) -> ModelError:
        return ModelError(f"The prior {self!r} {NEEDS_FUNCTION}")

    def __repr__(self) -> str:
        return str(self.text)


@dataclass(frozen=True)
class SavedMarginals:
    """The closed form of each reported name, without the model that it came from."""

    known: Mapping[Node, Distribution] = field(default_factory=dict)

    def marginal(self, model: Model, expression: Node) -> Distribution | None:
        return self.known.get(expression)

    def predictive(self, model: Model, observation: Observation, noise: bool) -> None:
        return None

    def mode(self) -> NoReturn:
        raise ModelError(f"The mode {NEEDS_FUNCTION}")
