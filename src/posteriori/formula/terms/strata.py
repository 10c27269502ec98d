"""`strata(a, b)`: the labels that each have a baseline hazard of their own in a Cox model."""

from posteriori.formula.terms.called import CalledTerm


class Strata(CalledTerm):
    """It adds nothing to the predictor. The cox family reads its labels."""

    signature = "*x"
    value_arguments = ()
    label_arguments = ("x",)
    needs_main_formula = True
