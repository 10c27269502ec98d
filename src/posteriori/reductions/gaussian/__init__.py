"""Integrating Gaussian coefficients and group effects out of a Gaussian likelihood.

There are three ways in. `collapse` serves a regression with a known design and at most one large
grouping factor, or two nested ones. `crossed` makes Gibbs steps for several large factors.
`latents` serves a design that depends on other unknowns.

The first two sort the effects (`factors`, `layout`), replace the rows by `sufficient_statistics`,
and build a `system`. `elimination` chooses its kind.
"""
