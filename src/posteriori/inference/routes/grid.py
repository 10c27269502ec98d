"""The grid route: how many cells a model may have, and independent draws from them."""

from posteriori.graph import topological
from posteriori.inference.density.descriptions import why_impossible
from posteriori.inference.measurements import GridRun
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.solution import Solution
from posteriori.methods.grid.rejection import grid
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


def run_grid(plan: Plan) -> Solution:
    """Lay a lattice around each peak, and draw by rejection from it."""
    density, settings = plan.density, plan.settings
    assert density is not None
    nodes = topological([density.coordinates.log_density])
    numbers_per_value = sum(node.size for node in nodes if node.op != "constant")
    expected_values = settings.total_draws + _VALUES_TO_FIND_PEAKS * density.size
    limits = density.coordinate_limits()
    with density.tolerating_errors(), Workers(settings.threads) as workers:
        found = grid(
            density.without_gradient(expected_values, workers),
            limits,
            settings.total_draws,
            settings.generator("draws"),
            _most_cells(numbers_per_value, on_request=not settings.is_automatic),
            expensive=numbers_per_value > _NUMBERS_OF_AN_EXPENSIVE_DENSITY,
        )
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


def _most_cells(numbers_per_value: int, on_request: bool) -> int:
    as_costly_as_nuts = max(_VALUES_OF_NUTS, _NUMBERS_OF_NUTS // max(numbers_per_value, 1))
    cells = min(as_costly_as_nuts, _MOST_CELLS)
    return min(_MORE_CELLS_ON_REQUEST * cells, _MOST_CELLS_ON_REQUEST) if on_request else cells
