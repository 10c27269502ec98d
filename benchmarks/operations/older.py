"""ArviZ 0.23, whose `loo` and `summary` can be quicker than those of ArviZ 1."""

import warnings

import numpy as np

from .cases import log_likelihoods, our_draws, tables

warnings.simplefilter("ignore", FutureWarning)


def operations(fit, rows, folder):
    import arviz as az

    draws, fitted = our_draws(fit, rows, folder), tables(fit, rows)[0]
    tree, name = az.from_dict(draws), f"ArviZ {az.__version__}"

    def loo():
        logs = np.moveaxis(log_likelihoods(fit, fitted, draws), 0, -1)
        return az.loo(az.from_dict(draws, log_likelihood={"y": logs}), reff=1.0).elpd_loo

    return {"summary": {name: lambda: az.summary(tree)}, "loo": {name: loo}}
