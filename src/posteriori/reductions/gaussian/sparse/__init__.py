"""Gaussian effects with a sparse precision, integrated out of a Gaussian likelihood at once.

`system` adds the rows to the priors' precisions and factors the sum, `marginal` is the likelihood
that is left, and `draws` is the way back.
"""
