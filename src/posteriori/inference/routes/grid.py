"""The grid route: how many cells a model may have, and independent draws from them."""

import math
from functools import partial

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import topological
from posteriori.inference.density.components import components_of
from posteriori.inference.density.descriptions import why_impossible
from posteriori.inference.density.row_fits import row_fits
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.measurements import GridRun
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.solution import Solution
from posteriori.methods.grid.rejection import Grid, grid, mixed
from posteriori.methods.grid.scan import Survey
from posteriori.methods.threads import Workers

# Unasked, the grid spends no more than NUTS would. That takes about as long as this many values
# of the density, or as computing this many numbers if that is longer.
_VALUES_OF_NUTS = 20_000
_NUMBERS_OF_NUTS = 100_000_000
_MOST_CELLS = 300_000
# A user who names the grid will wait longer for it.
_MORE_CELLS_ON_REQUEST = 30
_MOST_CELLS_ON_REQUEST = 3_000_000
# From this many numbers in a value, skipping negligible cells saves more than finding them costs.
_NUMBERS_OF_AN_EXPENSIVE_DENSITY = 5000
_VALUES_TO_FIND_PEAKS = 1000  # for each coordinate
_MOST_CASES = 64  # of mixture priors, as with three unknowns of four components each
# The survey of the whole range for further peaks. A user's own factor may have any shape.
_CELLS_OF_A_SURVEY = 400
_CELLS_OF_A_THOROUGH_SURVEY = 8000
_PRIOR_DRAWS = 200


def run_grid(plan: Plan) -> Solution:
    """Lay a lattice around each peak, and draw by rejection from it."""
    density, settings = plan.density, plan.settings
    assert density is not None
    limits = density.coordinate_limits()
    found = _grid_of_cases(plan, density, limits)
    if found is None:
        density.starts(settings)  # which raises the more exact error, if it fails too
        raise why_impossible(density.coordinates)
    draws = density.draws(found.draws)
    peaks = f" around {len(found.peaks)} peaks" if len(found.peaks) > 1 else ""
    unknowns = "1 unknown" if density.size == 1 else f"{density.size} unknowns"
    step = (
        f"Laid a grid of {found.cells} cells{peaks} over {unknowns}, and made "
        f"{settings.total_draws} independent draws by rejection from it."
    )
    return Solution(
        Method.GRID.value,
        (settings.chains, settings.draws),
        lambda: draws,
        (step,),
        independent=True,
        log_evidence=found.log_integral,
        log_evidence_error=found.error,
        measurements=GridRun(found, limits),
    )


def _grid_of_cases(plan: Plan, density: UnconstrainedDensity, limits: FloatArray) -> Grid | None:
    """A spike may stand on a slab, so each case of any mixture priors has a grid of its own."""
    rng = plan.settings.generator("draws")
    components = components_of(density)
    if components is None or math.prod(map(len, components.by_element)) > _MOST_CASES:
        return _grid_of(plan, density, limits, rng)
    shares = (density.times(components.log_share(case)) for case in components.cases())
    grids = (_grid_of(plan, share, limits, rng) for share in shares)
    parts = [part for part in grids if part is not None and np.isfinite(part.log_integral)]
    return mixed(parts, rng) if parts else _grid_of(plan, density, limits, rng)


def _grid_of(
    plan: Plan, density: UnconstrainedDensity, limits: FloatArray, rng: np.random.Generator
) -> Grid | None:
    settings = plan.settings
    nodes = topological([density.coordinates.log_density])
    numbers_per_value = sum(node.size for node in nodes if node.op != "constant")
    numbers_per_value += density.external_cost
    expensive = numbers_per_value > _NUMBERS_OF_AN_EXPENSIVE_DENSITY
    expected_values = settings.total_draws + _VALUES_TO_FIND_PEAKS * density.size
    most_cells = _most_cells(numbers_per_value, on_request=not settings.is_automatic)
    with density.tolerating_errors(), Workers(settings.threads) as workers:
        log_densities = density.without_gradient(expected_values, workers)
        survey = None
        if not density.is_log_concave:
            is_thorough = bool(plan.model.factors) and not expensive
            cells = _CELLS_OF_A_THOROUGH_SURVEY if is_thorough else _CELLS_OF_A_SURVEY
            own_rng = settings.generator("modes")
            guesses = partial(
                row_fits, plan.model, density, log_densities, rng=own_rng, in_any_family=True
            )
            survey = Survey(density.prior_points(_PRIOR_DRAWS, own_rng), cells, guesses)
        return grid(log_densities, limits, settings.total_draws, rng, most_cells, expensive, survey)


def _most_cells(numbers_per_value: int, on_request: bool) -> int:
    as_costly_as_nuts = max(_VALUES_OF_NUTS, _NUMBERS_OF_NUTS // max(numbers_per_value, 1))
    cells = min(as_costly_as_nuts, _MOST_CELLS)
    return min(_MORE_CELLS_ON_REQUEST * cells, _MOST_CELLS_ON_REQUEST) if on_request else cells
