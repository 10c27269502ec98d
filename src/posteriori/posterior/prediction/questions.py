"""Probabilities and decisions."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Bernoulli
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.posterior.marginals import algebra
from posteriori.posterior.marginals.estimate import Estimate
from posteriori.posterior.marginals.independence import fits_of
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.ranking import prob_best, shares_of_best
from posteriori.posterior.prediction.question_text import quantity

if TYPE_CHECKING:
    import pandas as pd

# The losses or gains of the actions: one for each, or a vector. Text is read as in `prob`.
Payoffs: TypeAlias = Mapping[Any, Marginal | str | float] | Marginal | str


def prob(fit: Fit, event: str | Marginal) -> Estimate:
    """The posterior probability of an event, or of each in an array of them."""
    indicator = quantity(fit, event) if isinstance(event, str) else event
    if not isinstance(indicator, Marginal):
        example = next(iter(fit.model.recorded))
        raise ModelError(f'{event!r:.200} names no parameter. Ask as in "{example} > 0".')
    if type(indicator.exact) is not Bernoulli:
        _require_defined(indicator)
        if not ((indicator.draws == 0) | (indicator.draws == 1)).all():
            name = indicator.name
            raise ModelError(f'{name!r} is not true or false. Compare it, as in "{name} > 0".')
    return indicator.mean


@dataclass(frozen=True, eq=False, repr=False)
class Decision:
    """The `best` action, and a `table` with a row per action.

    `expected_loss` is the posterior mean of the loss. `regret` is its excess over the loss of
    whichever action is best in truth, and `prob_best` the probability of being that action.
    """

    best: Hashable
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"Best action: {self.best!r}\n{self.table.to_string(float_format='{:.4g}'.format)}"


def decide(fit: Fit, loss: Payoffs | None = None, *, gain: Payoffs | None = None) -> Decision:
    """The expected loss of each action, and the action for which it is least."""
    import pandas as pd

    if (loss is None) == (gain is None):
        raise ModelError('decide needs either loss= or gain=, as in decide(gain="p").')
    payoffs, sign = (gain, -1) if loss is None else (loss, 1)
    if isinstance(payoffs, Mapping) and len(payoffs) > 1:
        actions = list(payoffs)
        values = [_single_payoff(fit, action, payoff) for action, payoff in payoffs.items()]
        losses = sign * _joint_draws(values)
        means = [value.mean if isinstance(value, Marginal) else value for value in values]
        expected_losses = sign * np.hstack(means)
        if any(isinstance(value, Marginal) and value.unrounded for value in values):
            shares = prob_best(algebra.applied(Marginal, np.stack, [values]), lowest=sign > 0)
        else:
            shares = shares_of_best(-losses)
    else:
        vector = _vector_of_payoffs(fit, payoffs)
        actions = vector.labels or list(range(vector.shape[0]))
        losses = sign * vector.draws.reshape(-1, len(actions))
        expected_losses = sign * np.asarray(vector.mean)
        shares = prob_best(vector, lowest=loss is not None)
    if np.isnan(expected_losses).any() or not np.isfinite(expected_losses.min()):
        raise ModelError(
            "The expected loss is undefined or infinite, or its tails are too heavy to estimate "
            "it. Use a loss with a bound."
        )
    best = int(expected_losses.argmin())
    # Only the best action's regret needs the draws; the others differ from it by their means.
    least_regret = (losses[:, best] - losses.min(1)).mean()
    regret = least_regret + expected_losses - expected_losses[best]
    if loss is None:
        columns = {"expected_gain": -expected_losses, "expected_loss": regret}
    else:
        columns = {"expected_loss": expected_losses, "regret": regret}
    index = pd.Index(actions, name="action", tupleize_cols=False)
    return Decision(actions[best], pd.DataFrame(columns | {"prob_best": shares}, index))


def _single_payoff(fit: Fit, action: Hashable, payoff: Marginal | str | float) -> Marginal | float:
    value = quantity(fit, payoff) if isinstance(payoff, str) else payoff
    if isinstance(value, Marginal) and not value.shape:
        _require_defined(value)
        return value
    if isinstance(value, int | float | np.number):
        return float(value)
    raise ModelError(
        f"The action {action!r} needs a number, a single marginal or text for one. "
        "Index an array by a label, or sum it."
    )


def _joint_draws(values: Sequence[Marginal | float]) -> FloatArray:
    """The values side by side, shaped (draw, value)."""
    marginals = [value for value in values if isinstance(value, Marginal)]
    fits_of(marginals)  # refuses draws that only seem to be joint
    grid = marginals[0].draws.shape if marginals else (1, 1)
    columns = [value.draws if isinstance(value, Marginal) else value for value in values]
    return np.stack([np.broadcast_to(column, grid).ravel() for column in columns], -1)


def _vector_of_payoffs(fit: Fit, payoffs: Payoffs | None) -> Marginal:
    vector = quantity(fit, payoffs) if isinstance(payoffs, str) else payoffs
    if not isinstance(vector, Marginal) or len(vector.shape) != 1:
        raise ModelError(
            'A decision needs two actions or more: a mapping such as {"treat": "10 - b", '
            '"wait": 0}, or a vector with an element per action.'
        )
    _require_defined(vector)
    return vector


def _require_defined(marginal: Marginal) -> None:
    if share := np.isnan(marginal.draws).mean():
        raise ModelError(
            f"{marginal.name!r} is undefined in {share:.1%} of the draws, as the log of a negative "
            "number is. State it so that every draw has a value."
        )
