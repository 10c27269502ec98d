"""A sampler for many Gaussian effects with a few hyperparameters, under any smooth likelihood.

Given the hyperparameters, a Gaussian approximation takes standard normal values z to the effects
(`whitening`). A sweep moves z by split HMC, and the hyperparameters by Metropolis steps that take
the effects along (`sweeps`, with the proposals of `copula`). The closer the approximation is, the
less the two depend on each other. Both moves use the model's own density, so the draws are exact
however poor the approximation is. `sampler` runs the chains, and `effort` sets the steps of a draw.
"""
