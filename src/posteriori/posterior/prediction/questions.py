"""Probabilities and decisions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.distributions import Bernoulli
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.posterior.marginals.algebra import fits_of
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.ranking import shares_of_best
from posteriori.posterior.prediction.question_text import quantity

if TYPE_CHECKING:
    import pandas as pd


def prob(post: Fit, event: str | Marginal) -> Any:
    """The posterior probability of an event, such as "p[B] > p[A]" or `post["b"] > 0`.

    Text may hold the fit's names, [labels], numbers, arithmetic, comparisons, `and`, `or`, `not`
    and functions such as `exp` and `max`. It is never run as code. An array of events gives an
    array of probabilities.
    """
    found = quantity(post, event) if isinstance(event, str) else event
    if not isinstance(found, Marginal):
        example = next(iter(post.model.recorded))
        raise ModelError(f'{event!r:.200} names no parameter. Ask as in "{example} > 0".')
    if type(found.exact) is not Bernoulli:
        _require_defined(found, found.draws)
        if not ((found.draws == 0) | (found.draws == 1)).all():
            raise ModelError(
                f'{found.name!r} is not true or false. Compare it, as in "{found.name} > 0".'
            )
    return found.mean


@dataclass(frozen=True, eq=False, repr=False)
class Decision:
    """The `best` action, and a `table` with a row per action.

    `expected_loss` is the posterior mean of the loss. `regret` is its excess over the loss of
    whichever action is best in truth, and `prob_best` the probability of being that action.
    """

    best: Any
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"Best action: {self.best!r}\n{self.table.to_string(float_format='{:.4g}'.format)}"


def decide(post: Fit, loss: Any = None, *, gain: Any = None) -> Decision:
    """The expected loss of each action, and the action for which it is least.

    `loss` maps each action to a marginal, a number or text as in `prob`; or it is one vector with
    an element per action. Give `gain` in its place where more is better, as in `gain="p"`: the
    loss is then the shortfall from the best action, max(p) - p.
    """
    import pandas as pd

    if (loss is None) == (gain is None):
        raise ModelError('decide needs either loss= or gain=, as in decide(gain="p").')
    actions, values = _per_action(post, gain if loss is None else loss)
    whole = values[0] if len(values) == 1 else None
    parts = [each.draws if isinstance(each, Marginal) else each for each in values]
    if whole is None:
        grid = next((np.shape(each) for each in parts if np.ndim(each)), (1, 1))
        parts = [np.stack([np.broadcast_to(each, grid) for each in parts], -1)]
    for each in values:
        if isinstance(each, Marginal):
            _require_defined(each, each.draws)
    sign = -1 if loss is None else 1
    losses = sign * parts[0].reshape(-1, len(actions))
    means = sign * np.hstack([each.mean if isinstance(each, Marginal) else each for each in values])
    if np.isnan(means).any() or not np.isfinite(means.min()):
        raise ModelError("The expected loss is undefined or infinite. Use a loss with a bound.")
    # Only the best action's regret needs the draws; the others differ from it by their means.
    best = int(means.argmin())
    regret = (losses[:, best] - losses.min(1)).mean() + means - means[best]
    shares = shares_of_best(-losses) if whole is None else whole.prob_best(lowest=sign > 0)
    columns = {"expected_loss": means, "regret": regret}
    if loss is None:
        columns = {"expected_gain": -means, "expected_loss": regret}
    index = pd.Index(actions, name="action", tupleize_cols=False)
    return Decision(actions[best], pd.DataFrame(columns | {"prob_best": np.array(shares)}, index))


def _per_action(post: Fit, given: Any) -> tuple[list[Any], list[Any]]:
    """The actions, and either one vector or a single quantity for each."""
    if isinstance(given, Mapping) and len(given) > 1:
        values = [quantity(post, x) if isinstance(x, str) else x for x in given.values()]
        for action, value in zip(given, values, strict=True):
            is_number = isinstance(value, int | float | np.number)
            if not is_number and (not isinstance(value, Marginal) or value.shape):
                raise ModelError(
                    f"The action {action!r} needs a number, a single marginal or text for one. "
                    "Index an array by a label, or sum it."
                )
        fits_of([each for each in values if isinstance(each, Marginal)])
        return list(given), values
    vector = quantity(post, given) if isinstance(given, str) else given
    if not isinstance(vector, Marginal) or len(vector.shape) != 1:
        raise ModelError(
            'A decision needs two actions or more: a mapping such as {"treat": "10 - b", '
            '"wait": 0}, or a vector with an element per action.'
        )
    return vector.labels or list(range(vector.shape[0])), [vector]


def _require_defined(marginal: Marginal, draws: np.ndarray) -> None:
    if share := np.isnan(draws).mean():
        raise ModelError(
            f"{marginal.name!r} is undefined in {share:.1%} of the draws, as the log of a negative "
            "number is. State it so that every draw has a value."
        )
