"""What the peers share: design matrices, group codes and each model's sampler settings."""

import numpy as np

# Raised from 0.8 against divergences. On election88 about 1% remain, at 0.95 too.
TARGET_ACCEPT = {"gp_pois_regr": 0.95, "election88": 0.9, "horseshoe": 0.9, "wide": 0.95}
TARGET_ACCEPT["crash"] = 0.95

# From their default starts, chains stick in minor modes. These are the logs of the prior medians.
STARTS = {"predator_prey": np.r_[np.log([0.7, 0.03, 0.7, 0.03, 10, 10]), -1, -1]}
STARTS["clusters"] = np.r_[0, 0, -3, np.log([3, 3]), 0, 0, 0]  # near the data's sextiles

# Columns that become codes from 0, with the number of levels in `n_<column>`.
GROUPS = {
    "radon": ("county",),
    "election88": ("age", "edu", "age_edu", "state", "region"),
    "irt_2pl": ("item", "person"),
    "sleepstudy": ("subject",),
    "grouseticks": ("brood", "location"),
    "insteval": ("s", "d", "dept"),
    "frailty": ("patient",),
    "pupils": ("child", "school"),
    "matches": ("a", "b"),
    "growth": ("tree",),
    "spreads": ("group",),
}


def prepare(name: str, data: dict) -> dict:
    """Return the columns with the model's design matrix `X`, group codes and sizes `N` and `K`."""
    data = dict(data)
    if name in DESIGNS:
        data = DESIGNS[name](**data)
    for column in GROUPS.get(name, ()):
        # Two of election88's states have no rows, but keep their effects.
        levels = np.arange(1, 52) if column == "state" else np.unique(data[column])
        data[column] = np.searchsorted(levels, data[column])
        data[f"n_{column}"] = len(levels)
    columns = {"K": data["X"].shape[1]} if "X" in data else {}
    return data | columns | {"N": len(next(iter(data.values())))}


def _centred(x):
    return x - x.mean(axis=0)


def _kidiq(kid_score, mom_hs, mom_iq):
    X = np.column_stack([np.ones(len(mom_hs)), mom_hs, mom_iq, mom_hs * mom_iq])
    return {"y": kid_score, "X": X}


def _diamonds(log_price, **columns):
    return {"y": log_price, "X": _centred(np.column_stack(list(columns.values())))}


def _ark(t, y):
    return {"y": y[5:], "X": np.column_stack([y[5 - k : -k] for k in range(1, 6)])}


def _wells(switched, dist, arsenic, educ):
    d, a, e = _centred(dist) / 100, _centred(arsenic), _centred(educ) / 4
    return {"y": switched, "X": np.column_stack([d, a, e, d * a, d * e, a * e])}


def _election88(y, **columns):
    """Respondents alike in every column form one binomial cell, as is usual for polls."""
    rows = np.column_stack(list(columns.values()))
    _, first, cell = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    cells = {column: values[first] for column, values in columns.items()}
    black, female, v_prev = (cells.pop(column) for column in ("black", "female", "v_prev"))
    X = np.column_stack([black, female, v_prev, female * black])
    counts = {"y": np.bincount(cell, y).astype(int), "trials": np.bincount(cell)}
    return {**counts, **cells, "X": _centred(X), "means": X.mean(axis=0)}


def _grouseticks(ticks, year, height, **groups):
    X = np.column_stack([year == 96, year == 97, (height - 460) / 100])
    return {"y": ticks, "X": X, **groups}


def _zero_inflated(X, y):
    """The rows without a count come first, so that both kinds are whole vectors."""
    order = np.argsort(y, kind="stable")
    return {"y": y[order], "X": X[order], "zeros": int(np.sum(y == 0))}


DESIGNS = {
    "spatial": lambda **data: data | {"pairs": len(data["a"])},
    "zero_inflated": _zero_inflated,
    "kidiq": _kidiq,
    "diamonds": _diamonds,
    "arK": _ark,
    "wells": _wells,
    "election88": _election88,
    "grouseticks": _grouseticks,
}
