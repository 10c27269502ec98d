"""The operations by Bambi, stanli and ArviZ, on our draws. Each has the settings worth trying."""

import warnings
from pathlib import Path

import arviz as az
import bambi as bmb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import stanli
from arviz_stats.base import array_stats

from benchmarks.jobs.with_bambi import figures

from .cases import FITS, PREDICTORS, log_likelihoods, our_draws, tables

plt.switch_backend("agg")
warnings.simplefilter("ignore", FutureWarning)


def operations(fit, rows, folder):
    (formula, family), (fitted, more, new) = FITS[fit], tables(fit, rows)
    draws, labels = our_draws(fit, rows, folder), sorted(fitted.g.unique())
    dims = {"1|g": ["g__factor_dim"], "y": ["__obs__"]}
    axes = {"coords": {"g__factor_dim": labels}, "dims": dims}
    tree = az.from_dict({"posterior": draws, "observed_data": {"y": fitted.y.to_numpy()}}, **axes)
    model = bmb.Model(formula, fitted, family=family)
    model.build()
    scalars = [name for name in draws if name != "1|g"]

    def predicted(posterior, data):
        return model.predict(posterior, kind="response", data=data, inplace=False)

    def report():
        """The table, intervals, traces, densities, and a predictive check on 100 draws."""
        az.summary(tree).to_html(folder / "summary.html")
        few = predicted(tree.isel(draw=slice(0, 25), missing_dims="ignore"), None)
        plots = {
            "intervals": lambda: az.plot_forest(tree, var_names=scalars, combined=True),
            "densities": lambda: az.plot_dist(tree, var_names=scalars),
            "check": lambda: (az.plot_ppc_dist if family == "gaussian" else az.plot_ppc_pava)(few),
        }
        if family != "gaussian":  # our report has traces only where chains ran
            plots["traces"] = lambda: az.plot_trace(tree, var_names=scalars)
        for name, plot in plots.items():
            plot().savefig(folder / f"{name}.svg")
            plt.close("all")

    def save(engine):
        plain = {name: {key: {"zlib": False} for key in tree[name]} for name in tree.groups[1:]}
        tree.to_netcdf(folder / f"{engine}.nc", engine=engine, encoding=plain)

    def load(engine):
        with az.from_netcdf(folder / f"{engine}.nc", engine=engine) as found:
            return found.load()

    both = pd.concat([fitted, more])
    metrics = ["diag"] if "1|g" in draws else ["diag", "dense"]
    engines = ("h5netcdf", "netcdf4")
    for engine in engines:
        save(engine)
    return {
        "predict": {"Bambi": lambda: figures(predicted(tree, new).posterior_predictive["y"])},
        "update": {f"stanli, {x}": lambda x=x: refit(fit, both, draws, x) for x in metrics},
        "summary": {"ArviZ": lambda: az.summary(tree)},
        "loo": {"ArviZ": lambda: array_stats.loo(log_likelihoods(fit, fitted, draws))[0].sum()},
        "report": {"ArviZ": report},
        "save": {f"ArviZ, {x}": lambda x=x: save(x) for x in engines},
        "load": {f"ArviZ, {x}": lambda x=x: load(x) for x in engines},
    }


def refit(fit, table, earlier, metric):
    """Chains start from earlier draws and their variances, so a short warm-up does."""
    given = {"N": len(table), "x": table[PREDICTORS].to_numpy(), "y": table.y.to_numpy()}
    free = [earlier["Intercept"], *(earlier[name] for name in PREDICTORS)]
    free += [np.log(earlier[name]) for name in ("sigma", "1|g_sigma") if name in earlier]
    if "1|g" in earlier:
        given |= {"g": pd.factorize(table.g, sort=True)[0] + 1, "G": table.g.nunique()}
        free.append(earlier["1|g"] + earlier["Intercept"][..., None])
    free = np.dstack(free)
    spread = np.cov(free.reshape(-1, free.shape[-1]).T) if metric == "dense" else free.var((0, 1))
    code = Path(__file__).with_name(f"{fit}.stan").read_text()
    found = stanli.Model(stan_code=code, data=given, fast_math=True).sample(
        warmup=150, inits=free[:, -1], inv_metric=spread, metric=f"{metric}_e", refresh=0
    )
    return {name: found.draws(name) for name in found.variables}, None
