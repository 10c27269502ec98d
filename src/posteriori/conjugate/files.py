"""Reading a saved belief back."""

import os
from typing import Any

from posteriori.conjugate.belief import FILE_KIND, Belief
from posteriori.conjugate.hypotheses import Hypotheses
from posteriori.conjugate.normal import NormalMean, NormalVariance
from posteriori.conjugate.normal_joint import NormalInverseGamma, NormalInverseWishart
from posteriori.conjugate.proportions import BetaBinomial, DirichletCategorical
from posteriori.conjugate.rates import GammaExponential, GammaPoisson
from posteriori.conjugate.regression import KnownNoiseRegression, UnknownNoiseRegression
from posteriori.errors import DataError

FAMILIES: tuple[type[Belief | Hypotheses], ...] = (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    Hypotheses,
    KnownNoiseRegression,
    NormalInverseGamma,
    NormalInverseWishart,
    NormalMean,
    NormalVariance,
    UnknownNoiseRegression,
)


def load(path: str | os.PathLike[str]) -> Any:
    """The belief or `Hypotheses` that `save` wrote. Its family is known only from the file."""
    from posteriori import storage

    saved = storage.load(path, FILE_KIND)
    tag = saved.metadata.get("family")
    for family in FAMILIES:
        if family.tag == tag:
            return family.from_state(saved.arrays | saved.metadata.get("state", {}))
    raise DataError(f"'{path}' holds a belief of the unknown family {tag!r}.")
