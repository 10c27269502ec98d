"""Fits by stanli, of the Stan programs in stan/."""

from pathlib import Path

import stanli

from .peer_data import GROUPS, STARTS, TARGET_ACCEPT, prepare


def fit(name: str, data: dict, seed: int, setting: str = "diag", share: float = 1) -> dict:
    data = prepare(name, data)
    data |= {column: data[column] + 1 for column in GROUPS.get(name, ())}
    program = "logistic_1m" if name == "many_predictors" else name
    code = (Path(__file__).parent / "stan" / f"{program}.stan").read_text()
    result = stanli.Model(stan_code=code, data=data, fast_math=True).sample(
        seed=seed,
        warmup=round(1000 * share),
        samples=round(1000 * share),
        metric=f"{setting}_e",
        delta=TARGET_ACCEPT.get(name, 0.8),
        inits=STARTS.get(name),
        refresh=0,
    )
    draws = {variable: result.draws(variable) for variable in result.variables}
    return draws | {"divergences": int(result.divergences.sum())}
