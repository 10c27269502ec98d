"""A sampler for many Gaussian effects with a few hyperparameters, under any smooth likelihood.

Given the hyperparameters, a Gaussian approximation takes standard normal values z to the effects
(`whitening`). A sweep moves z by split HMC, and then the hyperparameters by a slice step at fixed z
(`sweeps`, with the reference distribution of `copula`). The closer the approximation is, the less
the two depend on each other. Both moves use the model's own density, so the draws are exact however
poor the approximation is. `sampler` runs and tunes the chains.
"""
