"""`Posterior`: the one object that every fit returns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.data import Table, read_table
from posteriori.distributions import Distribution
from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, evaluate_draws, symbols_in
from posteriori.inference import exact, export, prediction
from posteriori.inference.display import as_frame, format_table
from posteriori.inference.marginal import Marginal
from posteriori.inference.settings import Settings, as_seed
from posteriori.inference.solution import Solution
from posteriori.inference.updating import MOST_ROWS_KEPT, updated
from posteriori.model import Model, Observation

if TYPE_CHECKING:
    import pandas as pd


class UnknownName(ModelError, KeyError):
    """A posterior was asked for a name that it does not have."""

    __str__ = ModelError.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """What the data say about a model's unknowns. Made by `fit`; it never changes.

    `post[name]` is a `Marginal`. Iterating gives the names.
    """

    model: Model
    table: Table
    solution: Solution
    settings: Settings
    _marginals: dict[str, Marginal] = field(default_factory=dict, init=False)

    @property
    def method(self) -> str:
        """The method that ran; "exact" for a closed form."""
        return self.solution.method

    @property
    def ok(self) -> bool:
        """Whether the answer passed its checks."""
        return not self.solution.problems

    @property
    def problems(self) -> list[str]:
        """What failed, each with the parameter, the likely cause and a remedy."""
        return list(self.solution.problems)

    @property
    def priors(self) -> dict[str, Distribution]:
        """Each parameter's prior, defaults included."""
        return dict(self.model.priors)

    @property
    def rows(self) -> int:
        """The number of rows that were used."""
        return self.model.rows + self.solution.absorbed_rows

    @property
    def log_evidence(self) -> float:
        """The log probability of the data under the priors, which must be proper and your own."""
        return exact.log_evidence(self.model, self.solution)

    @property
    def map(self) -> dict[str, Any]:
        """Each name's value at the joint mode of the unknowns as they were declared."""
        return exact.joint_mode(self.model, self.solution)

    def update(self, more: Any) -> Posterior:
        """What `fit` gives on the old rows followed by `more`, with the first data's summaries.

        Priors count once, and new labels gain unknowns. For a closed form the cost does not grow
        with the rows seen: past 2,000 they are summed up, and not kept.
        """
        from posteriori.inference.fitting import checked  # which makes posteriors

        return checked(updated(self, read_table(more)))

    def require_rows(self, purpose: str) -> None:
        """Refuse what needs the fitted rows, if updates have let them go."""
        if self.solution.absorbed_rows:
            raise ModelError(
                f"{purpose} needs the fitted rows, which an exact posterior does not keep once it "
                f"is updated past {MOST_ROWS_KEPT:,} of them. Give the rows, or fit them together."
            )

    def __iter__(self) -> Iterator[str]:
        return iter(self.model.recorded)

    def __getitem__(self, name: str) -> Marginal:
        if name not in self._marginals:
            if name not in self.model.recorded:
                raise UnknownName(f"The posterior has no {name!r}. {suggest(name, self)}")
            self._marginals[name] = self._marginal(name, self.model, self.model.recorded[name])
        return self._marginals[name]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row per scalar: mean, sd, median, the `lower` and `upper` ends, and diagnostics."""
        parts = [self[name].figures(level) for name in self]
        columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        return as_frame([each for name in self for each in self[name].scalar_names()], columns)

    def explain(self) -> str:
        """The priors, what was done with the data, and each step of the fit, in plain sentences."""
        sections = {
            "Priors": [f"{name} ~ {prior!r}" for name, prior in self.priors.items()],
            "Model and data": self.model.notes,
            "Steps": self.solution.steps,
            "Problems": self.problems,
        }
        return "\n".join(
            "\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
        )

    def predict(
        self, new: Any = None, *, noise: bool = True, var: str | None = None, seed: Any = None
    ) -> Marginal:
        """The posterior predictive over the rows of `new`, by default the fitted rows.

        `noise=False` gives the expected value. `var` picks one of several observed variables, or
        a recorded expression. A label that the fit has not seen is a new group, drawn from the
        population. Without a `seed`, the fit's own makes the result repeatable.
        """
        model = self.model
        if new is None:
            self.require_rows("predict() without data")
        else:
            assert model.recipe is not None
            model = model.recipe.build_for_prediction(read_table(new))
        target = prediction.outcome(model, var)
        name = var or model.observations[0].name
        return self._marginal(name, model, target, noise, seed)

    def to_arviz(self) -> Any:
        """The draws, sampler statistics and observed data, in what the installed ArviZ reads."""
        model = replace(self.model, observations=()) if self.solution.absorbed_rows else self.model
        return export.to_arviz(model, self.solution, {name: self[name] for name in self})

    def _marginal(
        self,
        name: str,
        model: Model,
        target: Node | Observation,
        noise: bool = True,
        seed: Any = None,
    ) -> Marginal:
        solution, closed = self.solution, self.solution.closed_form
        settings = self.settings if seed is None else replace(self.settings, seed=as_seed(seed))
        count = solution.shape[0] * solution.shape[1]
        if isinstance(target, Node):
            shape, axes, needed = target.shape, target.labels, symbols_in([target])
            known = closed.marginal(model, target) if closed else None
        else:
            shape, axes = target.values.shape, None
            needed = symbols_in(target.distribution.leaves())
            known = closed.predictive(model, target, noise) if closed else None

        @cache
        def make_draws() -> np.ndarray:
            prediction.require_room(count, int(np.prod(shape)))
            rng = settings.generator("predict")
            values = prediction.carried_over(self.model, model, solution.draws(), needed, rng)
            if isinstance(target, Node):
                found = np.broadcast_to(evaluate_draws([target], values)[0], (count, *shape))
            else:
                found = prediction.simulate(target, values, count, rng if noise else None)
            return found.reshape(solution.shape + shape)

        if model is not self.model and known is None:
            make_draws()  # so that a refusal comes from `predict`, and not from a later figure
        return Marginal(name, shape, make_draws, axes, known)

    def __repr__(self) -> str:
        verdict = "passed its checks" if self.ok else "FAILED its checks"
        how = "exact" if self.method == "exact" else f"by {self.method}, {verdict}"
        rows = f" from {self.rows} row{'s' * (self.rows != 1)}" if self.rows else ""
        table = format_table([self[name] for name in self])
        return "\n".join([f"Posterior{rows} ({how})", table, *self.problems])
