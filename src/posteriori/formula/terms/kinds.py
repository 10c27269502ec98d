"""The table of the terms that are written as calls."""

from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.processes import ProcessTerm
from posteriori.formula.terms.splines import SplineTerm

TERMS: dict[str, type[CalledTerm]] = {
    "s": SplineTerm,
    "gp": ProcessTerm,
}
