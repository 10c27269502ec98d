"""Runs one peer on the first rows of wells, in its own environment: PEER FOLDER.

FOLDER holds data.npz. It gains PEER.npz, with the draws and the CPU seconds after imports.
"""

import logging
import sys
import time

import numpy as np


def log_density(X, y):
    def at(b):
        eta = X @ b
        return y @ eta - np.logaddexp(0, eta).sum() - b @ b / 12.5

    return at


def numpyro_vi(X, y):
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    def model():
        b = numpyro.sample("b", dist.Normal(0, 2.5).expand([X.shape[1]]).to_event(1))
        numpyro.sample("y", dist.Bernoulli(logits=X @ b), obs=y)

    yield
    guide, key = autoguide.AutoMultivariateNormal(model), jax.random.key(0)
    falling = numpyro.optim.Adam(lambda step: 0.03 * 0.998**step)
    fitted = SVI(model, guide, falling, Trace_ELBO()).run(key, 3000, progress_bar=False)
    yield np.asarray(guide.sample_posterior(key, fitted.params, sample_shape=(4, 1000))["b"])


def pymc_model(X, y):
    import pymc as pm

    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("b", 0, 2.5, shape=X.shape[1]), observed=y)
    return model


def pymc_vi(X, y):
    import pymc as pm

    yield
    with pymc_model(X, y):
        optimiser = pm.adagrad_window(learning_rate=0.005)
        fitted = pm.fit(
            6000, "fullrank_advi", random_seed=0, obj_optimizer=optimiser, progressbar=False
        )
        yield fitted.sample(4000, random_seed=0).posterior["b"].values.reshape(4, 1000, -1)


def pymc_smc(X, y):
    import pymc as pm

    yield
    with pymc_model(X, y):
        trace = pm.sample_smc(1000, chains=4, cores=1, random_seed=0, progressbar=False)
        yield trace.posterior["b"].values


def emcee_ensemble(X, y):
    import emcee

    yield
    # Differential evolution mixes several times better here than the default stretch move.
    sampler = emcee.EnsembleSampler(32, X.shape[1], log_density(X, y), moves=emcee.moves.DEMove())
    sampler.run_mcmc(np.random.default_rng(0).normal(0, 0.1, (32, X.shape[1])), 1500)
    yield sampler.get_chain(discard=200).swapaxes(0, 1)


def main():
    logging.disable(logging.WARNING)
    peer, folder = sys.argv[1:]
    stages = globals()[peer](**np.load(f"{folder}/data.npz"))
    next(stages)
    began = time.process_time()
    draws = next(stages)
    np.savez(f"{folder}/{peer}.npz", draws=draws, seconds=time.process_time() - began)


if __name__ == "__main__":
    main()
