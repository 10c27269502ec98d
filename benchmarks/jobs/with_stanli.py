"""The jobs in Stan, run by stanli."""

from pathlib import Path

import stanli

from .tables import arrays, frame


def fit(job, d, seed, setting):
    given = arrays(job, d)
    given |= {name: given[name] + 1 for name in ("person", "item", "plot") if name in given}
    given["N"] = len(next(iter(given.values())))
    code = (Path(__file__).parent / "stan" / f"{job}.stan").read_text()
    model = stanli.Model(stan_code=code, data=given, fast_math=True)
    result = model.sample(seed=seed, warmup=1000, samples=1000, metric=f"{setting}_e", refresh=0)
    return {name: result.draws(name) for name in result.variables}


def warm_up():
    fit("meta_analysis", frame("meta_analysis").head(5), 0, "diag")
