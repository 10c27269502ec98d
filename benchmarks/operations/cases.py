"""The simulated data and the models, which both sides share."""

import numpy as np
import pandas as pd

AVERAGES = ("means", "effect")
OPERATIONS = ("predict", "update", "summary", "loo", "report", "save", "load", *AVERAGES)
PREDICTORS = ["x1", "x2", "x3"]
FITS = {
    "regression": ("y ~ x1 + x2 + x3", "gaussian"),
    "hierarchy": ("y ~ x1 + x2 + x3 + (1 | g)", "gaussian"),
    "logistic": ("y ~ x1 + x2 + x3 + (1 | g)", "bernoulli"),
}
ROWS_PER_GROUP = 20


def tables(fit, rows):
    """The fitted rows, a tenth as many to update with, and as many to predict."""
    rng, groups, count = np.random.default_rng(0), rows // ROWS_PER_GROUP, 2 * rows + rows // 10
    x, g = rng.normal(size=(count, len(PREDICTORS))), rng.integers(groups, size=count)
    g[:groups] = np.arange(groups)
    eta = 0.5 + x @ [0.8, -0.5, 0.2] + (fit != "regression") * rng.normal(size=groups)[g]
    y = rng.binomial(1, 1 / (1 + np.exp(-eta))) if fit == "logistic" else rng.normal(eta)
    whole = pd.DataFrame(x, columns=PREDICTORS).assign(g=[f"g{k:05}" for k in g], y=y)
    return whole[:rows], whole[rows:-rows], whole[-rows:].drop(columns="y")


def our_draws(fit, rows, folder):
    """The draws that our side left, under Bambi's names, so that no peer need fit."""
    saved = np.load(folder / f"{fit}-{rows}.npz")
    return {name.replace("sd(1|g)", "1|g_sigma"): draws for name, draws in saved.items()}


def log_likelihoods(fit, table, draws):
    """By hand and in place, which is quicker than Bambi's or PyMC's own."""
    x, y = table[PREDICTORS].to_numpy(), table.y.to_numpy()
    eta = np.tensordot(x, [draws[name] for name in PREDICTORS], 1)
    eta += draws["Intercept"]
    if "1|g" in draws:
        eta += np.moveaxis(draws["1|g"], -1, 0).copy()[pd.factorize(table.g, sort=True)[0]]
    if fit == "logistic":
        eta *= 1 - 2 * y[:, None, None]
        return np.negative(np.log1p(np.exp(eta, out=eta), out=eta), out=eta)
    eta -= y[:, None, None]
    np.square(eta, out=eta)
    eta *= -0.5 / draws["sigma"] ** 2
    eta -= np.log(draws["sigma"] * np.sqrt(2 * np.pi))
    return eta
