"""`Posterior`: the one object that every fit returns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from posteriori.data import Table
from posteriori.distributions import Distribution
from posteriori.errors import ModelError, suggest
from posteriori.inference import (
    criticism,
    display,
    effects,
    evidence,
    export,
    extending,
    pictures,
    pooling,
    prediction,
    questions,
    saving,
    summits,
    updating,
)
from posteriori.inference.display import as_frame
from posteriori.inference.marginal import Marginal, figures_of
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.inference.updating import MOST_ROWS_KEPT
from posteriori.model import Model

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
            self._marginals[name] = prediction.marginal_of(
                self, name, self.model, self.model.recorded[name]
            )
        return self._marginals[name]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row per scalar: mean, sd, median, the `lower` and `upper` ends, and diagnostics."""
        columns = figures_of([self[name] for name in self], level)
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

    def to_arviz(self) -> Any:
        """The draws, sampler statistics and observed data, in what the installed ArviZ reads."""
        model = replace(self.model, observations=()) if self.solution.absorbed_rows else self.model
        return export.to_arviz(model, self.solution, {name: self[name] for name in self})

    # Each of these is written, and documented, in the module of its topic.
    predict = prediction.predict
    prob = questions.prob
    decide = questions.decide
    effect = effects.effect
    shrinkage = pooling.shrinkage
    update = updating.update
    extend = extending.extend
    map = property(summits.joint_mode)
    log_evidence = property(evidence.log_evidence)
    log_evidence_error = property(evidence.log_evidence_error)
    loo = criticism.loo
    cv = criticism.cv
    check = criticism.check
    sensitivity = criticism.sensitivity
    plot = pictures.plot
    report = pictures.report
    save = saving.save
    __repr__ = display.as_text
    _repr_html_ = display.as_html
