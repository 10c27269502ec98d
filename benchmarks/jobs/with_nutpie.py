"""The jobs in PyMC, sampled by nutpie."""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from .tables import arrays


@threadpool_limits.wrap(limits=1)
def fit(job, d, seed, setting):
    with pm.Model() as model:
        globals()[job](**arrays(job, d))
    options = {"chains": 4, "seed": seed, "adaptation": setting, "progress_bar": False}
    # From jittered starts, a chain of the survival model sticks where exp overflows.
    compiled = nutpie.compile_pymc_model(model, jitter_rvs=set() if job == "survival" else None)
    trace = nutpie.sample(compiled, save_warmup=False, **options)
    return {name: values.to_numpy() for name, values in trace.posterior.items()}


def warm_up():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), pm.HalfNormal("s"), observed=[0.1, 0.5, 2.0])
    nutpie.sample(nutpie.compile_pymc_model(model), chains=1, draws=50, progress_bar=False)


def ab_test(k, n):
    pm.Binomial("k", n, pm.Beta("p", 1, 1, shape=len(k)), observed=k)


def mixed_logistic(x, y, person, item):
    a, b = pm.Normal("a", 0, 2.5), pm.Normal("b", 0, 2.5, shape=x.shape[1])
    tau = pm.HalfNormal("tau", 2.5, shape=2)
    u, v = pm.Normal("u", 0, tau[0], shape=316), pm.Normal("v", 0, tau[1], shape=24)
    pm.Bernoulli("y", logit_p=a + x @ b + u[person] + v[item], observed=y)


def meta_analysis(y, se):
    mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
    u = pm.Deterministic("u", tau * pm.Normal("z", shape=len(y)))
    pm.Normal("y", mu + u, se, observed=y)


def survival(x, time, died):
    a, b = pm.Normal("a", 6, 2.5), pm.Normal("b", 0, 1, shape=2)
    shape = pm.LogNormal("shape", 0, 1.5)
    z = shape * (np.log(time) - a - x @ b)
    pm.Potential("times", pt.sum(died * (pt.log(shape) + z) - pt.exp(z)))


def growth(plot, day, weight):
    top = pm.Normal("log_top", pm.Normal("top", 3, 1), pm.HalfNormal("top_sd", 0.5), shape=48)
    middle = pm.Normal("middle", 50, 20), pm.HalfNormal("middle_sd", 10)
    midpoint, pace = pm.Normal("midpoint", *middle, shape=48), pm.LogNormal("pace", 2, 1)
    curve = top[plot] - pt.softplus((midpoint[plot] - day) / pace)
    pm.Normal("y", curve, pm.HalfNormal("sigma", 0.5), observed=np.log(weight))
