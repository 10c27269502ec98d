"""`Reconstruction`: the answer to an inverse problem."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from posteriori.distributions import Distribution
from posteriori.errors import suggest
from posteriori.posterior.marginals.display import format_table
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.prediction.parameters import UnknownName

if TYPE_CHECKING:
    import pandas as pd


class Found(NamedTuple):
    """What a method found. `draws` gives a name's values as (chain, draw, problem, ...).

    `exact` holds the parameters of closed-form marginals, each shaped (problem, ...).
    """

    method: str
    draws: Callable[[str], np.ndarray]
    steps: Sequence[str]
    problems: Sequence[str] = ()
    exact: Mapping[str, tuple[type[Distribution], np.ndarray, np.ndarray]] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """What the measurements say about x. Made by `solve`; it never changes.

    `result["x"]` is a `Marginal`, and so are "noise_sd", "prior_sd" and "A" where they were
    learned. Iterating gives the names.
    """

    _marginals: Mapping[str, Marginal]
    _found: Found
    _statement: Sequence[str]

    @property
    def method(self) -> str:
        """The method that ran: "exact", "grid", "cg", "gibbs" or "nuts"."""
        return self._found.method

    @property
    def ok(self) -> bool:
        """Whether the answer passed its checks."""
        return not self._found.problems

    @property
    def problems(self) -> list[str]:
        """What failed, each with the unknown, the likely cause and a remedy."""
        return list(self._found.problems)

    def __iter__(self) -> Iterator[str]:
        return iter(self._marginals)

    def __getitem__(self, name: str) -> Marginal:
        if name not in self._marginals:
            raise UnknownName(f"The reconstruction has no {name!r}. {suggest(name, self)}")
        return self._marginals[name]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The summaries of all marginals, with a row per scalar."""
        import pandas as pd

        return pd.concat([marginal.summary(level) for marginal in self._marginals.values()])

    def explain(self) -> str:
        """The model, with its default priors, and each step taken, in plain sentences."""
        parts = ("Model:", *self._statement), ("Steps:", *self._found.steps)
        failed = [("Problems:", *self.problems)] * (not self.ok)
        return "\n".join("\n  ".join(part) for part in (*parts, *failed))

    def __repr__(self) -> str:
        how = f"by {self.method}, {'passed' if self.ok else 'FAILED'} its checks"
        title = f"Reconstruction ({'exact' if self.method == 'exact' else how})"
        return "\n".join([title, format_table(list(self._marginals.values())), *self.problems])
