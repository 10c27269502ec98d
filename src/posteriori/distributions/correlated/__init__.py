"""Gaussian values that are correlated, and of which only some are seen.

`gaps` has vectors with missing elements. `rows` has the rows of a group whose residuals are
correlated: one of the `structures` gives their correlations, `whitening` regresses each on the
earlier ones in its window, and `kriging` does so for rows that were not seen.
"""
