"""Bayes' rule over a finite set of named hypotheses."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.conjugate.belief import FILE_KIND, Immutable, Seed
from posteriori.conjugate.rows import floats
from posteriori.distributions import NONNEGATIVE, Distribution, Mixture
from posteriori.errors import DataError, ModelError, suggest
from posteriori.graph.special import logsumexp

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# One value per hypothesis: by name, or as a function of the name.
PerHypothesis = Mapping[Any, Any] | Callable[[Any], Any]


class Hypotheses(Immutable, Mapping[Any, float]):
    """The probability of each hypothesis, by name. `update` returns the posterior.

    The prior is a mapping from names to weights, which are scaled to sum to 1, or a list of equally
    likely names. Names may be text or values of a parameter. All arithmetic is in logarithms.
    """

    tag = "Hypotheses"  # the family's name in saved files

    _positions: dict[Any, int]
    _log_prior: np.ndarray
    # Each hypothesis's log likelihood is `_log_scale` plus its own `_log_ratios`, so that their
    # differences keep all digits however much data there is.
    _log_ratios: np.ndarray
    _log_scale: float

    def __init__(self, prior: Mapping[Any, float] | Iterable[Hashable]) -> None:
        if hasattr(prior, "items"):
            names, given = [name for name, _ in prior.items()], [p for _, p in prior.items()]
        else:
            names = [] if isinstance(prior, str) else list(prior)
            given = [1.0] * len(names)
        names = [name.item() if isinstance(name, np.generic) else name for name in names]
        if not names or len(set(names)) < len(names):
            raise ModelError(
                "Hypotheses needs names that differ, with their prior probabilities, as in "
                "{'fair': 0.7, 'biased': 0.3}."
            )
        for name, p in zip(names, given, strict=True):
            if not isinstance(p, Real) or not 0 <= float(p) < np.inf:
                raise ModelError(
                    f"The prior of {name!r} is {p!r}, but it needs a number from 0 up."
                )
        if not any(given):
            raise ModelError("Every prior is 0. Give some hypothesis a positive probability.")
        with np.errstate(divide="ignore"):
            log_weights = np.log(np.array(given, dtype=float))
        self.__dict__.update(
            _positions={name: position for position, name in enumerate(names)},
            _log_prior=log_weights - logsumexp(log_weights),
            _log_ratios=np.zeros(len(names)),
            _log_scale=0.0,
        )

    def _in_order(self, values: PerHypothesis, what: str) -> list[Any]:
        if callable(values):
            return [values(name) for name in self]
        if not hasattr(values, "keys"):
            raise DataError(f"Give each {what} by name, as in {{{next(iter(self))!r}: 0.5, ...}}.")
        for name in values.keys():  # noqa: SIM118 (a pandas Series iterates over its values)
            if name not in self._positions:
                raise DataError(f"There is no hypothesis {name!r}. {suggest(name, self)}")
        for name in self:
            if name not in values:
                raise DataError(f"The {what} under {name!r} is missing. Give one per hypothesis.")
        return [values[name] for name in self]

    def _having(self, log_ratios: np.ndarray, log_scale: float) -> Self:
        peak = np.max(log_ratios, where=self._log_prior > -np.inf, initial=-np.inf)
        if peak == -np.inf:
            raise DataError(
                "These data are impossible under every hypothesis that is still open, so the "
                "belief stays as it was. Check the data, or add a hypothesis that allows them."
            )
        return self._with(
            _positions=self._positions,
            _log_prior=self._log_prior,
            _log_ratios=log_ratios - peak,
            _log_scale=log_scale + float(peak),
        )

    def update(self, likelihoods: PerHypothesis, *, log: bool = False) -> Self:
        """The posterior, given the probability of the data under each hypothesis.

        An array holds the likelihoods of independent observations. With `log`, all are logarithms.
        """
        totals, sizes = [], set()
        for name, given in zip(self, self._in_order(likelihoods, "likelihood"), strict=True):
            values = floats(str(name), given)
            sizes.add(values.size)
            if not log:
                NONNEGATIVE.check_values(str(name), values, family="a likelihood")
            elif not (values < np.inf).all():
                raise DataError(f"A log likelihood under {name!r} is NaN or +inf. Correct it.")
            with np.errstate(divide="ignore"):
                totals.append(np.sum(values if log else np.log(values)))
        if len(sizes) > 1:
            raise DataError(
                f"The hypotheses have likelihoods for {' and '.join(map(str, sorted(sizes)))} "
                "observations. Give each one the likelihoods of the same data."
            )
        return self._having(self._log_ratios + totals, self._log_scale)

    def observe(self, values: ArrayLike, distributions: PerHypothesis) -> Self:
        """The posterior after independent values, given each hypothesis's distribution."""
        values, models = floats("values", values), self._in_order(distributions, "distribution")
        if not all(isinstance(model, Distribution) for model in models):
            raise ModelError("`observe` needs distributions. For likelihoods, use `update`.")
        if len({model.support.discrete for model in models}) > 1:
            raise ModelError("The distributions must be all discrete or all continuous.")
        logs = [model.log_density(values) for model in models]
        for model, log_density in zip(models, logs, strict=True):
            if np.shape(log_density) + model.event_shape != values.shape:
                raise DataError(
                    f"The values have shape {values.shape}, but {model!r} has shape "
                    f"{model.batch_shape}. Give its parameters one value, or one per row."
                )
        return self.update(dict(zip(self, logs, strict=True)), log=True)

    def merge(self, *others: Self) -> Self:
        """The belief that has seen the data of all these, which must share one prior."""
        merged = self
        for other in others:
            if list(other) != list(self) or not np.array_equal(other._log_prior, self._log_prior):
                raise ModelError("Only hypotheses with the same names and prior can be merged.")
            scale = merged._log_scale + other._log_scale
            merged = merged._having(merged._log_ratios + other._log_ratios, scale)
        return merged

    def forget(self, factor: float) -> Self:
        """Multiply the weight of all data so far by a factor from 0 to 1."""
        if not 0 <= factor <= 1:
            raise ModelError(f"`forget` needs a factor from 0 to 1, not {factor!r}.")
        if not factor:
            return self.prior
        return self._having(factor * self._log_ratios, factor * self._log_scale)

    @property
    def prior(self) -> Self:
        """The belief before any data."""
        return self._having(np.zeros(len(self)), 0.0)

    @property
    def log_probabilities(self) -> np.ndarray:
        """The log probability of each hypothesis, in order."""
        scores = self._log_prior + self._log_ratios
        return scores - logsumexp(scores)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return np.exp(self.log_probabilities)

    @property
    def log_evidence(self) -> float:
        """The log probability of all data so far, averaged over the prior."""
        return float(logsumexp(self._log_prior + self._log_ratios)) + self._log_scale

    @property
    def evidence(self) -> float:
        """The probability of all data so far. With many data, read `log_evidence`."""
        return float(np.exp(self.log_evidence))

    @property
    def joint(self) -> dict[Any, float]:
        """Prior times likelihood for each hypothesis; these sum to the evidence."""
        values = np.exp(self._log_prior + self._log_ratios + self._log_scale)
        return dict(zip(self, values.tolist(), strict=True))

    @property
    def map(self) -> Any:
        """The most probable hypothesis; the first of them in a tie."""
        return list(self)[int(np.argmax(self._log_prior + self._log_ratios))]

    @property
    def mean(self) -> float:
        """The posterior mean, where the hypotheses are values of a parameter."""
        if not all(isinstance(name, Real) for name in self):
            raise ModelError("Only hypotheses that are numbers have a mean. Use `map`.")
        return float(self.predict(lambda value: value))

    def predict(self, predictions: PerHypothesis) -> FloatArray | Mixture:
        """The average of each hypothesis's prediction; of distributions, their mixture."""
        predicted = self._in_order(predictions, "prediction")
        if all(isinstance(one, Distribution) for one in predicted):
            return Mixture(self._probabilities.copy(), predicted)
        return np.moveaxis(floats("predictions", predicted), 0, -1) @ self._probabilities

    def draw(self, rng: Seed | None = None, count: int | None = None) -> Any:
        """A random hypothesis, or a list of that many. `rng` is a NumPy generator or a seed."""
        chosen = np.random.default_rng(rng).choice(len(self), count, p=self._probabilities)
        names = list(self)
        return names[int(chosen)] if count is None else [names[i] for i in np.ravel(chosen)]

    def plot(self) -> "Figure":
        """Bar charts of the prior, of prior times likelihood, and of the posterior."""
        from posteriori.plots.hypotheses import bayes_rule

        return bayes_rule(
            list(self), np.exp(self._log_prior), self._probabilities, self.log_evidence
        )

    @property
    def state(self) -> dict[str, Any]:
        """The names, and the rest as plain arrays."""
        return {
            "names": list(self),
            "log_prior": np.array(self._log_prior),
            "log_ratios": np.array(self._log_ratios),
            "log_scale": np.array(self._log_scale),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The belief that had this `state`."""
        return object.__new__(cls)._with(
            _positions={_hashable(name): i for i, name in enumerate(state["names"])},
            _log_prior=np.array(state["log_prior"], dtype=float),
            _log_ratios=np.array(state["log_ratios"], dtype=float),
            _log_scale=float(state["log_scale"]),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the belief to a file that `posteriori.conjugate.load` reads."""
        from posteriori import storage

        arrays = self.state
        metadata = {"family": self.tag, "state": {"names": arrays.pop("names")}}
        try:
            storage.save(path, FILE_KIND, metadata, arrays)
        except TypeError:
            raise ModelError("Only names that are text, numbers or tuples can be saved.") from None

    def __getitem__(self, name: Hashable) -> float:
        if name not in self._positions:
            raise KeyError(f"There is no hypothesis {name!r}. {suggest(name, self)}")
        return float(self._probabilities[self._positions[name]])

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[Any]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __repr__(self) -> str:
        shown = [f"{name!r}: {self[name]:.4g}" for name in list(self)[:20]]
        return f"Hypotheses({{{', '.join(shown + ['...'] * (len(self) > 20))}}})"


def _hashable(name: object) -> Hashable:
    """A name as it was before JSON turned its tuples into lists."""
    return tuple(map(_hashable, name)) if isinstance(name, list) else name
