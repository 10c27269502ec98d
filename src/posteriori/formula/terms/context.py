"""`Context`: what every term of one linear predictor needs in order to declare its parameters."""

from collections.abc import Callable
from dataclasses import dataclass

from posteriori.distributions import POSITIVE
from posteriori.formula.design.rows import Rows
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.declaring import Priors
from posteriori.formula.priors.defaults import Scale
from posteriori.formula.priors.text import Prior
from posteriori.graph import Node, Operand
from posteriori.notes import Note, Topic

# 1 / √(p (1 - p)) for a probability of a half (Piironen and Vehtari 2017)
_LOGISTIC_PSEUDO_SD = 2.0


@dataclass(frozen=True)
class Context:
    """The rows, the model's priors, and the response with the scale of its values.

    `sigma` declares the outcome's noise, if that is one number in the units of the predictor.
    Otherwise `pseudo_sd` takes its place.
    """

    rows: Rows
    priors: Priors
    response: Response
    scale: Scale
    has_intercept: bool
    sigma: Callable[[], Operand] | None = None
    logistic: bool = False

    @property
    def pseudo_sd(self) -> float:
        """What stands for the noise on the scale of the predictor."""
        return _LOGISTIC_PSEUDO_SD if self.logistic else self.scale.spread

    def note(self, sentence: str, topic: Topic = Topic.METHOD) -> None:
        """Add to what `explain()` tells."""
        self.priors.builder.notes.append(Note(sentence, topic))

    def sd_prior(self, name: str, stated: Prior | None, unit: float = 1.0) -> Prior:
        """The prior of the sd of effects on a column with this `unit`."""
        if stated is not None:
            return stated
        from_data = self.scale.from_data or unit != 1.0
        spread = self.scale.reach(self.has_intercept) / unit
        return self.priors.half_normal(name, spread, from_data)

    def declare_sd(self, sd: Parameter) -> Node | float:
        """Declare the sd of effects that are in the predictor's own units."""
        return self.priors.declare(sd.name, self.sd_prior(sd.name, self.priors.find(sd)), POSITIVE)
