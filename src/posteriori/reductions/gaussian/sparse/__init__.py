"""Gaussian effects with a sparse precision, integrated out of a Gaussian likelihood at once.

`priors` writes each prior's precision as known matrices times weights. `system` adds the rows and
factors the sum, `marginal` is the likelihood that is left, and `draws` is the way back.
"""
