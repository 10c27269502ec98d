"""The table of the terms that are written as calls."""

from posteriori.formula.terms.areas import AreaTerm
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.correlations.serial import (
    AutoregressiveTerm,
    MovingAverageTerm,
    SerialTerm,
)
from posteriori.formula.terms.correlations.visits import ExchangeableTerm, UnstructuredTerm
from posteriori.formula.terms.grouping_calls import MembersTerm
from posteriori.formula.terms.kinship import KinshipTerm
from posteriori.formula.terms.processes import ProcessTerm
from posteriori.formula.terms.smooths.tensors import TensorTerm
from posteriori.formula.terms.splines import SplineTerm
from posteriori.formula.terms.strata import Strata
from posteriori.formula.terms.walks import WalkTerm

TERMS: dict[str, type[CalledTerm]] = {
    "s": SplineTerm,
    "gp": ProcessTerm,
    **dict.fromkeys(("te", "ti", "t2"), TensorTerm),
    "rw": WalkTerm,
    "car": AreaTerm,
    "gr": KinshipTerm,
    "mm": MembersTerm,
    "ar": AutoregressiveTerm,
    "ma": MovingAverageTerm,
    "arma": SerialTerm,
    "cosy": ExchangeableTerm,
    "unstr": UnstructuredTerm,
    "strata": Strata,
}
