"""The priors that the user stated, and which of them cover a parameter."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from numbers import Real

from posteriori.distributions import Distribution
from posteriori.errors import ModelError
from posteriori.formula.design.columns import DesignColumn
from posteriori.formula.parameters import Parameter, spellings
from posteriori.formula.priors.text import Prior, read_prior
from posteriori.graph import is_symbolic


def checked_priors(priors: object) -> dict[str, Prior]:
    """The `priors=` of a formula, each as a distribution or a finite number."""
    if not isinstance(priors, Mapping | None):
        raise ModelError("priors= needs a mapping such as {'x': po.Normal(0, 10)}.")
    found: dict[str, Prior] = {}
    for name, given in (priors or {}).items():
        prior = read_prior(given) if isinstance(given, str) else given
        if isinstance(prior, Real) and math.isfinite(prior):
            found[str(name)] = float(prior)
        elif isinstance(prior, Distribution) and not is_symbolic(prior.leaves()):
            found[str(name)] = prior
        else:
            raise ModelError(
                f"The prior of {name!r} needs a distribution such as po.Normal(0, 10), or a finite "
                f"number to fix it at, not {prior!r:.60}."
            )
    return found


class StatedPriors:
    """The keys of `priors=`.

    The variables of an interaction may come in any order. Backticks and spacing are free, but for
    the spaces within labels and column names.
    """

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        self.priors = priors
        self._by_letters: dict[str, list[str]] = defaultdict(list)
        for key in priors:
            self._by_letters[_sorted_letters(key)].append(key)

    def prior_of(self, parameter: Parameter) -> Prior | None:
        """The stated prior that a parameter takes, if any."""
        keys = self.keys_covering(parameter)
        return self.priors[keys[0]] if keys else None

    def keys_covering(self, parameter: Parameter) -> list[str]:
        """The stated keys that cover a parameter. The first of them gives its prior."""
        if not self.priors:
            return []
        found = []
        for rank, wanted in enumerate(parameter.prior_keys()):
            if wanted in self.priors:
                found.append(wanted)
            anagrams = self._by_letters.get(_sorted_letters(wanted), ())
            found += [key for key in anagrams if key != wanted and _respells(key, parameter, rank)]
        return found


def _without_spaces(text: str) -> str:
    return "".join(text.replace("`", "").split())


def _sorted_letters(text: str) -> str:
    return "".join(sorted(_without_spaces(text)))


def _respells(key: str, parameter: Parameter, rank: int) -> bool:
    """Whether a key is the parameter's prior key of that rank, but for spacing and order."""
    letters = _without_spaces(key)
    orders = (_orders_within(letters, column) for column in parameter.design_columns)
    for design_columns in product(*orders):
        reordered = parameter._replace(design_columns=design_columns)
        wanted = list(reordered.prior_keys())[rank]
        if _without_spaces(wanted) == letters and _keeps_the_data_text(key, wanted, reordered):
            return True
    return False


def _orders_within(letters: str, column: DesignColumn) -> list[DesignColumn]:
    """A column, and those other orders of its variables that some letters spell out."""
    orders: list[DesignColumn] = [()]
    for _ in column:
        longer = [(*begun, piece) for begun in orders for piece in column if piece not in begun]
        orders = [
            order
            for order in longer
            if any(_without_spaces(text) in letters for text in spellings(order))
        ]
    return [column, *orders]


def _keeps_the_data_text(key: str, wanted: str, parameter: Parameter) -> bool:
    """Whether a key has the labels and column names of `wanted`, since "a b" is not "ab"."""
    place = 0
    for suffix in (piece.suffix for piece in parameter.pieces if piece.suffix in wanted):
        if (place := key.find(suffix, place)) < 0:
            return False
        place += len(suffix)
    trees = (tree for piece in parameter.pieces for tree in piece.variable.tree.walk())
    texts = [tree.text for tree in trees if tree.kind in ("column", "text")]
    return all(text in key for text in (parameter.response.prefix, *texts) if text in wanted)
