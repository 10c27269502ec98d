"""Integrating Gaussian coefficients and group effects out of a Gaussian likelihood.

`mixed` serves a regression with grouping factors and few scales, and `sparse` one whose effects are
structured or too many for that. Both compile nothing, and leave an external factor. `collapse`
leaves a graph, which chains can differentiate: it serves plain, ridge and low-rank regressions,
beside at most one large factor. `crossed` makes Gibbs steps for several large factors. `latents`
serves a design that depends on other unknowns.

`collapse` and `crossed` sort the effects (`factors`, `layout`), replace the rows by
`sufficient_statistics`, and build a `system`. `elimination` chooses its kind.
"""
