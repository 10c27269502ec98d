"""Means and effects by Bambi's `interpret`, on our draws, within a limit of memory."""

import resource
import warnings

import arviz as az
import bambi as bmb

from .cases import FITS, our_draws, tables

# Bambi holds rows × draws several times over, which would otherwise exhaust a usual machine.
MOST_BYTES = 6_000_000_000
resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
warnings.simplefilter("ignore", FutureWarning)


def operations(fit, rows, folder):
    (formula, family), (fitted, _, _) = FITS[fit], tables(fit, rows)
    axes = {
        "coords": {"g__factor_dim": sorted(fitted.g.unique())},
        "dims": {"1|g": ["g__factor_dim"], "y": ["__obs__"]},
    }
    observed = {"y": fitted.y.to_numpy()}
    tree = az.from_dict(
        {"posterior": our_draws(fit, rows, folder), "observed_data": observed}, **axes
    )
    model = bmb.Model(formula, fitted, family=family)
    model.build()
    # Equal tails, which are quicker than its default interval.
    options = {"average_by": "all", "use_hdi": False}

    def means():
        return bmb.interpret.predictions(model, tree, **options).summary["estimate"].item()

    def effect():
        found = bmb.interpret.comparisons(model, tree, {"x1": [0.0, 1.0]}, **options)
        return found.summary["estimate"].item()

    return {"means": {"Bambi": means}, "effect": {"Bambi": effect}}
