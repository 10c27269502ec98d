"""`Posterior`: the one object that every fit returns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from posteriori.distributions import Distribution
from posteriori.errors import ModelError, suggest
from posteriori.inference.fit import Fit
from posteriori.posterior import criticism, export, questions
from posteriori.posterior import joint_mode as summits
from posteriori.posterior.criticism import evidence
from posteriori.posterior.files import saving
from posteriori.posterior.marginals import display
from posteriori.posterior.marginals.display import as_frame
from posteriori.posterior.marginals.marginal import Marginal, figures_of
from posteriori.posterior.prediction import effects, pooling
from posteriori.posterior.prediction import predictive as prediction
from posteriori.posterior.report import plotting as pictures
from posteriori.posterior.updating import extend as extending
from posteriori.posterior.updating import update as updating

if TYPE_CHECKING:
    import pandas as pd


class UnknownName(ModelError, KeyError):
    """A posterior was asked for a name that it does not have."""

    __str__ = ModelError.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Fit):
    """What the data say about a model's unknowns. Made by `fit`; it never changes.

    `post[name]` is a `Marginal`. Iterating gives the names.
    """

    _marginals: dict[str, Marginal] = field(default_factory=dict, init=False)

    @property
    def method(self) -> str:
        """The method that ran; "exact" for a closed form."""
        return self.solution.method

    @property
    def priors(self) -> dict[str, Distribution]:
        """Each parameter's prior, defaults included."""
        return dict(self.model.priors)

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
        model = replace(self.model, observations=()) if self.missing_rows else self.model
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
