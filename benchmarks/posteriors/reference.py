"""The benchmark's data, and the comparison of draws with reference posteriors.

`folder` holds a folder per model, with `data.csv` and `reference.csv`. `draws` maps each
parameter's name to an array shaped (chain, draw) or (chain, draw, k).

Two scale tests have no reference:

logistic_1m   y ~ Bernoulli(expit(alpha + X beta)), on simulated rows
insteval      y ~ N(alpha + beta service + u_s[s] + u_d[d] + u_dept[dept], sigma);
              u_s ~ N(0, sigma_s), likewise u_d and u_dept; all four sigmas ~ N+(0, 1)

In both, alpha ~ N(0, 5) and beta ~ N(0, 2.5).
"""

from pathlib import Path

import numpy as np
import pandas as pd

from .shapes import SHAPES, shape_data

MODELS = (
    "eight_schools", "kidiq", "diamonds", "arK", "garch11", "low_dim_gauss_mix", "gp_regr",
    "gp_pois_regr", "hmm_example", "wells", "radon", "election88", "irt_2pl", "dugongs",
    "sleepstudy", "grouseticks",
)  # fmt: skip

# The parameters that are scored where no reference lists them.
SCALE_TESTS = {
    "logistic_1m": ("alpha", "beta"),
    "insteval": (
        "alpha", "beta", "sigma", "sigma_s", "sigma_d", "sigma_dept", "u_s", "u_d", "u_dept",
    ),
}  # fmt: skip
UNREFERENCED = SCALE_TESTS | SHAPES

# Vectors indexed by the labels of a column. Elsewhere the index is the position, from 1.
LABEL_COLUMNS = {
    "sleepstudy": {"u0": "subject", "u1": "subject"},
    "grouseticks": {"u": "brood", "v": "location"},
}

QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
TOLERANCE = 4.5  # combined Monte Carlo errors
LEAST_ESS = 50  # below this, errors are so wide that wrong draws would pass


def simulate_logistic(rows: int = 1_000_000, predictors: int = 10) -> dict[str, np.ndarray]:
    """Simulate the same logistic regression on every call."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, predictors))
    logit = -0.5 + X @ np.linspace(-1, 1, predictors)
    return {"X": X, "y": (rng.logistic(size=rows) < logit).astype(np.int64)}


def load_data(folder: str | Path, name: str) -> dict[str, np.ndarray]:
    """Return the model's data as columns, in the file's order."""
    if name == "logistic_1m":
        return simulate_logistic()
    if name in SHAPES:
        return shape_data(name)
    frame = pd.read_csv(Path(folder, name, "data.csv"))
    return {column: frame[column].to_numpy(copy=True) for column in frame}


def select(folder: str | Path, name: str, draws: dict) -> dict[str, np.ndarray]:
    """Return (chain, draw) arrays of the scalars that the reference lists, such as "beta[2]"."""
    if name in UNREFERENCED:
        return _thinned(draws, UNREFERENCED[name])
    data = load_data(folder, name)
    labels = {
        vector: np.unique(data[column]).tolist()
        for vector, column in LABEL_COLUMNS.get(name, {}).items()
    }
    selected = {}
    for parameter in _summaries(folder, name).index:
        base, _, index = parameter.rstrip("]").partition("[")
        values = np.asarray(draws[base])
        if index:
            position = labels[base].index(int(index)) if base in labels else int(index) - 1
            values = values[:, :, position]
        selected[parameter] = values
    return selected


def mismatches(folder: str | Path, name: str, draws: dict) -> list[str]:
    """Describe each mean or quantile that is further from the reference than chance allows."""
    summaries = _summaries(folder, name)
    return [
        f"{parameter}: {problem}"
        for parameter, values in select(folder, name, draws).items()
        for problem in compare(values, summaries.loc[parameter])
    ]


def ess(values: np.ndarray, method: str, prob: float | tuple | None = None) -> float:
    """Return ArviZ's effective sample size of a (chain, draw) array."""
    from arviz_stats.base import array_stats  # here, so that timed processes do not load it

    return float(array_stats.ess(values, method=method, prob=prob))


def _summaries(folder: str | Path, name: str) -> pd.DataFrame:
    return pd.read_csv(Path(folder, name, "reference.csv"), index_col="parameter")


def _thinned(draws: dict, parameters: tuple[str, ...]) -> dict[str, np.ndarray]:
    """As in the references, a vector longer than 60 gives 30 evenly spaced elements."""
    selected = {}
    for base in parameters:
        values = draws[base].reshape(*draws[base].shape[:2], -1)
        size = values.shape[2]
        for k in np.linspace(0, size - 1, 30 if size > 60 else size).round().astype(int):
            selected[f"{base}[{k + 1}]" if size > 1 else base] = values[:, :, k]
    return selected


def compare(values: np.ndarray, reference: pd.Series) -> list[str]:
    """Describe how (chain, draw) values miss a reference's mean, sd, mcse_mean and `QUANTILES`."""
    if not np.isfinite(values).all():
        return ["some draws are not finite"]
    own_ess = {key: ess(values, "quantile", p) for key, p in QUANTILES.items()}
    own_ess["mean"] = ess(values, "mean")
    if not all(size >= LEAST_ESS for size in own_ess.values()):
        return [f"the ESS is below {LEAST_ESS}, too small to compare"]

    # A short run that misses a heavy tail understates its own sd, so take the larger one.
    # The sds themselves are never compared.
    sd = max(values.std(ddof=1), reference["sd"])
    error = np.hypot(reference["mcse_mean"], sd / np.sqrt(own_ess["mean"]))
    found = {"mean": (values.mean(), (values.mean() - reference["mean"]) / error)}

    # Quantiles are compared as probabilities: the share of draws below a true p-quantile has
    # variance p (1 - p) / ESS, whatever the tails. The reference gives only its mean's ESS,
    # which under NUTS is up to about twice that of a quantile.
    reference_ess = (reference["sd"] / reference["mcse_mean"]) ** 2 / 2
    for key, p in QUANTILES.items():
        error = np.sqrt(p * (1 - p) * (1 / reference_ess + 1 / own_ess[key]))
        found[key] = (np.quantile(values, p), (np.mean(values <= reference[key]) - p) / error)
    return [
        f"{key} is {value:.6g}, not {reference[key]:.6g} ({abs(z):.1f} Monte Carlo errors)"
        for key, (value, z) in found.items()
        if abs(z) > TOLERANCE
    ]
