"""Distributions that the families of formulas need, in the forms that a regression gives them."""
