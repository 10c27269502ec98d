"""Collapsed Gibbs sampling of a Gaussian regression whose coefficients each have a local scale.

Every move of a scale has all coefficients integrated out, so correlated columns can trade places,
and no scale sticks near 0. `marginal` has the linear algebra, `loops` the moves of single scales,
`trajectories` those of all together, and `sampler` the sweeps and their tuning.
"""
