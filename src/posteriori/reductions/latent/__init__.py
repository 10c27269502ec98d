"""From a model to what `methods.latent` samples: Gaussian effects under any row-wise likelihood.

`reading` finds the effects, with their priors' `precisions`. `curvature` holds the likelihood's
quadratic as a sparse matrix, in which `crossing` thins out the links between large crossed factors.
`layout` puts both into one matrix, and `approximation` fits the quadratic, first in the `pilot`.
"""
