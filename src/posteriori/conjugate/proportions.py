"""Beliefs about the probabilities of two or more outcomes."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori import distributions
from posteriori.arrays import FloatArray
from posteriori.conjugate.belief import Arrays, Belief, Need
from posteriori.conjugate.rows import PerBelief
from posteriori.distributions import COUNTS, NONNEGATIVE, Beta, Dirichlet, Distribution, Integers
from posteriori.distributions.array_supports import Vectors
from posteriori.distributions.broadcasting import as_numbers
from posteriori.distributions.counts import log_choose
from posteriori.errors import ModelError
from posteriori.graph import Shape
from posteriori.graph.special import betainc, gammaln, log_rising


class BetaBinomial(Belief[FloatArray], tag="BetaBinomial"):
    """A probability of success, p ~ Beta(a, b). Successes add to a, and failures to b.

    a = 0 and b = 0 are improper limits.
    """

    unknowns = ("p",)
    _shown = ("a", "b")

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self._start(a=self._parameter("a", a, NONNEGATIVE), b=self._parameter("b", b, NONNEGATIVE))

    @classmethod
    def flat(cls) -> Self:
        """Beta(1, 1)."""
        return cls(1, 1)

    @classmethod
    def jeffreys(cls) -> Self:
        """Beta(1/2, 1/2)."""
        return cls(0.5, 0.5)

    def _no_data(self) -> Arrays:
        return dict.fromkeys(("count", "successes", "failures", "log_base"), 0.0)

    @property
    def a(self) -> PerBelief:
        return self._prior["a"] + self._data["successes"]

    @property
    def b(self) -> PerBelief:
        return self._prior["b"] + self._data["failures"]

    def update(
        self,
        successes: ArrayLike,
        trials: ArrayLike = 1,
        *,
        weights: ArrayLike | None = None,
        at: ArrayLike | None = None,
    ) -> Self:
        """The belief after that many successes in that many trials."""
        rows = self._rows(weights, at, successes=(successes, COUNTS), trials=(trials, COUNTS))
        k, n = rows.columns
        if not rows.single or k > n:
            one_row = np.ndim(successes) == np.ndim(trials) == 0
            own, most = (np.ravel(x)[0] if one_row else x for x in (k, n))
            Integers(0, most).check_values("successes", own, None, rows.family, "give `trials`")
        if rows.single and n < 1000:
            log_ways: Any = math.log(math.comb(int(n), int(k)))
        else:
            log_ways = log_choose(n, k) if np.any(n > 1) else 0.0
        return self._adding(
            count=rows.total(),
            successes=rows.total(k),
            failures=rows.total(n - k),
            log_base=rows.total(log_ways),
        )

    def _needs(self) -> list[Need]:
        return [Need(self.a == 0, "1 success"), Need(self.b == 0, "1 failure")]

    def _marginal(self, name: str) -> Distribution:
        return Beta.unchecked(a=np.asarray(self.a), b=np.asarray(self.b))

    def predictive(self, trials: ArrayLike = 1) -> Distribution:
        """The successes in further trials, with the uncertainty about p."""
        self._require_proper()
        return distributions.BetaBinomial(trials, self.a, self.b)

    def plug_in(self, trials: ArrayLike = 1, *, estimate: str = "map") -> Distribution:
        """The same if p were known to equal its estimate."""
        return distributions.Binomial(trials, self._estimate(estimate))

    @property
    def prior_worth(self) -> PerBelief:
        """The number of trials that weigh as much as the prior."""
        return self._prior["a"] + self._prior["b"]

    def _log_evidence(self) -> PerBelief:
        a, b = self._prior["a"], self._prior["b"]
        won, lost = self._data["successes"], self._data["failures"]
        return log_rising(a, won) + log_rising(b, lost) - log_rising(a + b, won + lost)


class DirichletCategorical(Belief[FloatArray], tag="DirichletCategorical"):
    """The probabilities of categories 0, 1, ..., p ~ Dirichlet(concentration).

    Each observation adds 1 to its category's concentration. Zeros are improper limits.
    """

    unknowns = ("p",)
    _shown = ("concentration",)
    _axes: ClassVar[dict[str, int]] = {"concentration": 1, "counts": 1}

    def __init__(self, concentration: ArrayLike) -> None:
        concentration = self._parameter("concentration", concentration, Vectors(NONNEGATIVE))
        if concentration.shape[-1] < 2:
            raise ModelError("DirichletCategorical needs a concentration for 2 or more categories.")
        self._start(concentration=concentration)

    @classmethod
    def flat(cls, size: int) -> Self:
        """Concentration 1 for each of that many categories."""
        return cls(np.ones(size))

    @classmethod
    def jeffreys(cls, size: int) -> Self:
        """Concentration 1/2 for each of that many categories."""
        return cls(np.full(size, 0.5))

    @property
    def _size(self) -> int:
        return self._prior["concentration"].shape[-1]

    def _no_data(self) -> Arrays:
        return {"count": 0.0, "counts": np.zeros(self._size), "log_base": 0.0}

    @property
    def concentration(self) -> FloatArray:
        return self._prior["concentration"] + self._data["counts"]

    def update(
        self,
        categories: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        at: ArrayLike | None = None,
    ) -> Self:
        """The belief after observing those categories, which count from 0."""
        rows = self._rows(weights, at, categories=(categories, Integers(0, self._size - 1)))
        counts = rows.tally(rows.columns[0], self._size)
        return self._adding(count=rows.total(), counts=counts, log_base=0.0)

    def update_counts(
        self, counts: ArrayLike, *, weights: ArrayLike | None = None, at: ArrayLike | None = None
    ) -> Self:
        """The belief after multinomial rows, each with a count per category."""
        counts = self._vectors("counts", counts, self._size)
        rows = self._rows(weights, at, counts=(counts, Vectors(COUNTS)))
        (k,) = rows.columns
        log_ways = gammaln(k.sum(-1) + 1) - gammaln(k + 1).sum(-1)
        return self._adding(count=rows.total(), counts=rows.total(k), log_base=rows.total(log_ways))

    def _needs(self) -> list[Need]:
        empty = self.concentration == 0
        return [Need(empty.any(-1), "an observation of category {}", empty.argmax(-1))]

    def _marginal(self, name: str) -> Distribution:
        a = self.concentration
        # Summing the others, not subtracting from the total, keeps them beside one huge count.
        before, after = np.zeros_like(a), np.zeros_like(a)
        before[..., 1:] = np.cumsum(a[..., :-1], axis=-1)
        after[..., -2::-1] = np.cumsum(a[..., :0:-1], axis=-1)
        return Beta.unchecked(a=a, b=before + after)

    @property
    def joint(self) -> Distribution:
        """The distribution of the whole vector of probabilities."""
        self._require_proper()
        return Dirichlet.unchecked(concentration=self.concentration)

    @property
    def map(self) -> FloatArray:
        return as_numbers(self.joint.mode)

    def _draw(self, rng: np.random.Generator, shape: Shape) -> FloatArray:
        return self.joint.draw(rng, shape)

    def prob_ahead(self, first: int, second: int) -> FloatArray:
        """The probability that the first category is more probable than the second."""
        a = self.joint.concentration
        return betainc(a[..., second], a[..., first], 0.5) * (first != second)

    def predictive(self, trials: ArrayLike | None = None) -> Distribution:
        """The next category, or with `trials` the counts in that many, with p uncertain."""
        if trials is None:
            return distributions.Categorical(self.joint.mean)
        return distributions.DirichletMultinomial(trials, self.joint.concentration)

    def plug_in(self, trials: ArrayLike | None = None, *, estimate: str = "map") -> Distribution:
        """The same if p were known to equal its estimate."""
        p = self._estimate(estimate)
        if trials is None:
            return distributions.Categorical(p)
        return distributions.Multinomial(trials, p)

    @property
    def prior_worth(self) -> PerBelief:
        """The number of observations that weigh as much as the prior."""
        return self._prior["concentration"].sum(-1)

    def _log_evidence(self) -> PerBelief:
        counts = self._data["counts"]
        by_category = log_rising(self._prior["concentration"], counts)
        return by_category.sum(-1) - log_rising(self.prior_worth, counts.sum(-1))
