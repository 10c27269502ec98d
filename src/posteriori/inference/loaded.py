"""A loaded posterior that lacks its rows or its model function, and says so when they matter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from posteriori.distributions import REAL, Distribution
from posteriori.errors import ModelError
from posteriori.graph import Node
from posteriori.inference import export
from posteriori.inference.posterior import Posterior
from posteriori.model import Model, Observation
from posteriori.storage import Saved

NEEDS_FUNCTION = (
    "needs the model function, which a file does not hold. Pass it again, as in "
    "po.load(path, model=function)."
)
NEEDS_ROWS = (
    "needs the fitted rows, which the file does not hold. Save the fit with rows=True, or fit "
    "the rows again."
)


@dataclass(frozen=True, eq=False, repr=False)
class Abridged(Posterior):
    """`lacks` ends the sentence that refuses a use of the rows. `source` is the file's contents."""

    lacks: str = NEEDS_ROWS
    source: Saved | None = None
    updates: bool = False

    def require_rows(self, purpose: str) -> None:
        raise ModelError(f"{purpose} {self.lacks}")

    def predict(self, new: Any = None, **options: Any) -> Any:
        if self.model.recipe is None:
            self.require_rows("predict()")
        return super().predict(new, **options)

    def update(self, more: Any, **options: Any) -> Posterior:
        if not self.updates:
            self.require_rows("update()")
        after = super().update(more, **options)
        return Posterior(after.model, after.table, after.solution, after.settings)

    def to_arviz(self) -> Any:
        model = replace(self.model, observations=())
        return export.to_arviz(model, self.solution, {name: self[name] for name in self})

    def extend(self, *args: Any, **options: Any) -> Any:
        self.require_rows("extend()")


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
