"""How observed values relate to the data's own rows and columns."""

import numpy as np

from posteriori.data import Table, read_table
from posteriori.distributions import Censored
from posteriori.distributions.regression.followed import Followed, true_values
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.errors import ModelError
from posteriori.graph import evaluate
from posteriori.graph.evaluation import ARBITRARY_RANGE
from posteriori.inference.recipes import formula_of, joint_formula_of
from posteriori.model import FunctionRecipe, Model, Observation
from posteriori.posterior.criticism.pointwise import Points

# The step of a central difference, as a share of the value: small, but far above rounding
_RELATIVE_STEP = 1e-6
# How closely the derivatives from two step sizes must agree
_DERIVATIVE_TOLERANCE = 1e-3


def table_rows(
    model: Model, observation: Observation, table: Table
) -> tuple[np.ndarray, int] | None:
    """The row of the data behind each observed row, and the number of rows; None if unclear."""
    if not observation.batch_shape or not observation.columns:
        return None
    formula = formula_of(_about(model, observation))
    if formula is not None and (fitted := formula.fitted) is not None:
        whole = table.select(name for name in fitted.names if name in table)
        if whole.rows is None:
            return np.arange(1), 1
        order = np.argsort(whole.row_numbers, kind="stable")
        places = np.searchsorted(whole.row_numbers, fitted.row_numbers, sorter=order)
        return order[places], whole.rows
    missing = max((table.missing(name) for name in sorted(observation.columns)), key=np.size)
    uses_every_row = missing.size == len(observation.values)
    rows = np.arange(missing.size) if uses_every_row else np.flatnonzero(~missing)
    if len(rows) != len(observation.values):
        return None
    if observation.name in observation.columns:  # a column keeps its name when it is reordered
        column = table.column(observation.name)
        if column.dtype.kind == "f" and not np.array_equal(column[rows], observation.values):
            return None
    return rows, missing.size


def _about(model: Model, observation: Observation) -> Model:
    """Of a formula with several outcomes, the part that has this one."""
    joint = joint_formula_of(model)
    return model if joint is None else joint.model_about(model, observation.name)


def row_numbers(points: Points, table: Table) -> np.ndarray:
    """For each point its row in the data, or failing that among the observed values."""
    count = (points.observation.batch_shape or (1,))[0]
    found = table_rows(points.model, points.observation, table)
    return np.repeat(np.arange(count) if found is None else found[0], points.term.size // count)


def own_scale(
    model: Model, observation: Observation, table: Table
) -> tuple[np.ndarray, np.ndarray]:
    """The column that the values were computed from, and log |d value / d column| for each."""
    unchanged = observation.values, np.zeros(observation.batch_shape)
    model = _about(model, observation)
    if (recipe := formula_of(model)) is not None:
        assert recipe.fitted is not None
        if (categories := recipe.categories()) is not None:
            return categories, unchanged[1]
        if (jacobian := recipe.log_jacobian(model)) is None:
            return unchanged
        return recipe.fitted.numbers(recipe.statement.left.columns[0]), jacobian
    is_transformed = bool(observation.columns) and observation.name not in observation.columns
    if not is_transformed or observation.distribution.support.discrete:
        return unchanged
    if len(observation.columns) == 1 and not observation.distribution.event_shape:
        (name,) = observation.columns
        column = table.numbers(name)
        is_row_by_row = column.shape == observation.values.shape
        derivatives = _derivatives(model, observation, name, table) if is_row_by_row else None
        if derivatives is not None:
            return column, np.where(censoring(observation) == 0, np.log(np.abs(derivatives)), 0.0)
    raise ModelError(
        f"The outcome {observation.name} is not a smooth, one-to-one function of one column, "
        "row by row, so its model can be compared only with others of that same outcome."
    )


def censoring(observation: Observation) -> np.ndarray:
    """1 where the true value is at least the recorded one, -1 where at most that, else 0."""
    family = observation.distribution
    sides = evaluate([family.right - family.left], {})[0] if isinstance(family, Censored) else 0.0
    within = family.within if isinstance(family, Followed) else 0.0
    return np.broadcast_to(sides + within, observation.batch_shape)


def is_seen_in_part(observation: Observation) -> bool:
    """Whether the values are no plain sample, so that only their Kaplan-Meier curve is like one."""
    family = observation.distribution
    is_followed = isinstance(family, Followed) or isinstance(
        true_values(family), ProportionalHazards
    )
    return is_followed or bool(censoring(observation).any())


def _derivatives(
    model: Model, observation: Observation, name: str, table: Table
) -> np.ndarray | None:
    """Central differences. Steps of two sizes and mixed signs agree only if rows do not mix."""
    column = table.numbers(name)
    sizes = np.where(column == 0, np.abs(column).mean(), np.abs(column))
    signs = np.random.default_rng(0).choice([-1, 1], column.shape)
    position, found = model.observations.index(observation), []
    for step in (_RELATIVE_STEP * sizes, 2 * _RELATIVE_STEP * sizes * signs):
        ends = [_rebuilt(model, table, name, column + k * step) for k in (1, -1)]
        if ends[0] is None or ends[1] is None:
            return None
        above, below = ends[0].observations[position], ends[1].observations[position]
        found.append((above.values - below.values) / (2 * step))
    derivatives, by_other_steps = found
    steps_agree = np.allclose(derivatives, by_other_steps, rtol=_DERIVATIVE_TOLERANCE, atol=0)
    has_one_sign = np.all(derivatives > 0) or np.all(derivatives < 0)
    in_order = observation.values.ravel()[np.argsort(column, axis=None)]
    keeps_order = np.all(np.diff(in_order) * np.sign(derivatives.flat[0]) >= 0)
    return derivatives if steps_agree and has_one_sign and keeps_order else None


def _rebuilt(model: Model, table: Table, name: str, column: np.ndarray) -> Model | None:
    """The function's model of its own rows, with one column changed."""
    recipe = model.recipe
    assert isinstance(recipe, FunctionRecipe) and recipe.data is not None
    recipe.require_unchanged()
    table = Table(table.select(recipe.data).columns | read_table({name: column}).columns)
    # An outcome that is scaled by its own summaries has only a model for prediction.
    for build in (recipe.build, recipe.build_for_prediction):
        try:
            return build(table)
        except ValueError:
            pass
    return None


def uses_other_outcomes(model: Model, table: Table) -> bool:
    """Whether a row's distribution depends on the outcome of another, as with a lag."""
    if not isinstance(model.recipe, FunctionRecipe):
        return False
    return any(
        _moves_other_rows(model, position, table, name)
        for position, observation in enumerate(model.observations)
        for name in sorted(observation.columns)
        if observation.values.shape and len(observation.columns) == 1 and table.column(name).ndim
    )


def _moves_other_rows(model: Model, position: int, table: Table, name: str) -> bool:
    """Change half the rows, then the other half. A row's own trials or censoring may follow it."""
    column, found = table.column(name), table_rows(model, model.observations[position], table)
    rows = np.flatnonzero(~table.missing(name)) if found is None else found[0]
    half, before = np.random.default_rng(0).permutation(len(rows)) % 2, _parameters(model, position)
    least = rows[column[rows].reshape(len(rows), -1)[:, 0].argmin()]
    for changed in (half == 0, half == 1):
        # Shifted rows may pass a bound such as their number of trials; the least value cannot.
        for shift in (np.roll(rows, 1), np.full(len(rows), least)):
            other = column.copy()
            other[rows[changed]] = column[shift[changed]]
            if (rebuilt := _rebuilt(model, table, name, other)) is None:
                continue
            for old, new in zip(before, _parameters(rebuilt, position), strict=True):
                if old.shape != new.shape:
                    return True
                kept = ~changed if found is not None and old.shape[:1] == rows.shape else ...
                if not np.array_equal(old[kept], new[kept], equal_nan=True):
                    return True
            break
    return False


def _parameters(model: Model, position: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    point = {
        unknown.symbol: rng.uniform(*ARBITRARY_RANGE, unknown.symbol.shape)
        * (not unknown.prior.support.discrete)
        for unknown in model.unknowns
    }
    return evaluate(model.observations[position].distribution.leaves(), point)
