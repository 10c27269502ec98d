"""Gaussian values that are correlated, and of which only some are seen.

`gaps` has vectors with missing elements. `rows` has the rows of a group whose residuals are
correlated: one of the `structures` gives their correlations, `windows` says which earlier rows each
is regressed on, and `whitening` has those regressions.
"""
