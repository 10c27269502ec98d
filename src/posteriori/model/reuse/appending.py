"""The model of new rows, from a run on the fitted rows followed by them.

Codes, bins and dummies that the function makes then mean what they meant in the fit.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from posteriori.errors import DataError, InputError, ModelError
from posteriori.graph import Node, Tensor, as_node, evaluate, topological
from posteriori.graph.structure import positions_of
from posteriori.model.model import Model, Observation
from posteriori.model.reuse.comparing import Point, arbitrary_point, are_close, describes_alike
from posteriori.model.reuse.trimming import Trimmer
from posteriori.model.tracing import Data, Run, Trace

# What NumPy and pandas raise for arrays that do not match
_MISMATCH = (ValueError, LookupError, TypeError)


def joined(old: Data, new: Data, columns: Collection[str]) -> Data:
    """The new arguments, with the old rows before those of each of these columns."""
    return new | {name: _followed_by(old[name], new[name]) for name in columns}


def _followed_by(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    if old.dtype.kind == "M":
        new = new.astype("datetime64")
    is_text = "O" in (old.dtype.kind, new.dtype.kind)
    return np.concatenate([old, new], dtype=object if is_text else None)


def counted_from_new_rows(error: InputError, earlier: int) -> InputError:
    """The error, counting from the first new row if it is about one."""
    return error.with_rows_shifted(-earlier) if (error.row or 0) >= earlier else error


def names_free_of_order(
    run: Callable[[Data], Trace], fitted: Trace, data: Data, columns: Collection[str]
) -> frozenset[str] | None:
    """The recorded names that do not depend on a row's place; None if a distribution does.

    All fitted rows are given a second time, shuffled, and each must be described as it was.
    """
    orders = {len(data[name]): _shuffled(len(data[name])) for name in columns}
    again = {name: data[name][orders[len(data[name])]] for name in columns}
    try:
        twice = run(joined(data, data | again, columns))
    except _MISMATCH:
        return None
    if len(twice.all_rows) != len(fitted.all_rows):
        return None
    before, after = (arbitrary_point(trace.builder.unknowns) for trace in (fitted, twice))

    def repeats(values: np.ndarray) -> bool:
        half = len(values) // 2
        return are_close(values[half:], values[:half][orders[half]])

    def is_free(expressions: list[Tensor]) -> bool:
        # A comparison with an unknown may hide a position at this point, but not its constant.
        nodes = [as_node(expression) for expression in expressions]
        nodes += [node for node in topological(nodes) if node.op == "constant"]
        doubled = [node for node in nodes if node.shape and len(node) / 2 in orders]
        return all(map(repeats, evaluate(doubled, after)))

    for was, now in zip(fitted.all_rows, twice.all_rows, strict=True):
        count = (was.batch_shape or (0,))[0]
        grows = count in orders and now.batch_shape[:1] == (2 * count,)
        if not (grows or now.values.shape == was.values.shape):
            return None
        if not describes_alike(was, slice(None), before, now, slice(count), after):
            return None
        if not is_free(now.distribution.leaves()):
            return None
    return frozenset(name for name, node in twice.builder.named.items() if is_free([node]))


def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


def appended(
    run: Callable[[Data], Trace],
    fitted: Trace,
    old: Data,
    new: Data,
    columns: Collection[str],
    obstacle: str,
) -> Model:
    """The model of the `new` rows, unless they change how the `old` ones are described."""
    earlier, count = (len(data[min(columns)]) for data in (old, new))
    try:
        longer = run(joined(old, new, columns))
    except _MISMATCH as error:
        if isinstance(error, DataError) or (isinstance(error, ModelError) and error.row):
            raise counted_from_new_rows(error, earlier) from None
        raise changes_fitted_rows(obstacle).followed_by(f"\nThe function said: {error}") from None
    require_same_fitted_rows(fitted, longer, obstacle)
    model = longer.builder.finish()
    leaves = [as_node(x) for observed in model.observations for x in observed.distribution.leaves()]
    symbols = [unknown.symbol for unknown in model.unknowns]
    trimmer = Trimmer([*leaves, *model.recorded.values()], symbols)
    observations = tuple(
        now if now.values.shape == was.values.shape else last_rows(now, count, trimmer)
        for was, now in zip(fitted.all_rows, model.observations, strict=True)
    )
    recorded = _recorded_for_new_rows(fitted, model, count, trimmer)
    return replace(model, observations=observations, recorded=recorded)


def _recorded_for_new_rows(
    fitted: Trace, longer: Model, count: int, trimmer: Trimmer
) -> dict[str, Node]:
    """A value per row is cut to the new rows. One whose fitted part has changed is left out."""
    before, after = arbitrary_point(fitted.builder.unknowns), arbitrary_point(longer.unknowns)
    recorded = {}
    for name, now in longer.recorded.items():
        was = fitted.builder.named.get(name)
        if name not in fitted.expressions or was is None:
            recorded[name] = now
        elif _begins_with(now, after, was, before):
            is_per_row = not now.labels and now.ndim and len(now) == len(was) + count
            recorded[name] = (
                trimmer.take(now, positions_of(now.shape)[-count:]) if is_per_row else now
            )
    return recorded


def _begins_with(longer: Tensor, longer_point: Point, first: Tensor, first_point: Point) -> bool:
    (new,), (old,) = evaluate([longer], longer_point), evaluate([first], first_point)
    return new.ndim == old.ndim and are_close(new[: len(old)] if old.ndim else new, old)


def require_same_fitted_rows(
    fitted: Trace,
    longer: Trace,
    obstacle: str,
    placeholders: Mapping[Node, np.ndarray] | None = None,
) -> None:
    """The first rows of a model with more rows, labels or times must be described as they were."""
    before = arbitrary_point(fitted.builder.unknowns)
    after = {**arbitrary_point(longer.builder.unknowns), **(placeholders or {})}
    if len(fitted.all_rows) != len(longer.all_rows):
        raise changes_fitted_rows(obstacle)
    for was, now in zip(fitted.all_rows, longer.all_rows, strict=True):
        old_rows = slice((was.batch_shape or (0,))[0])
        if not describes_alike(was, slice(None), before, now, old_rows, after):
            raise changes_fitted_rows(obstacle)


def require_same_codes(
    run: Callable[[Data], Trace],
    fitted: Run,
    data: Data,
    alone: Trace,
    columns: Collection[str],
    obstacle: str,
) -> None:
    """Refuse other predictors for a whole series, if `alone` they get other codes or bins.

    Codes that mean what they did in the fit stay as they are when either set follows the other.
    """

    def is_kept(trace: Trace, first: Data, later: Data) -> bool:
        try:
            require_same_fitted_rows(trace, run(joined(first, first | later, columns)), obstacle)
        except _MISMATCH:
            return False
        return True

    old = data | {name: fitted.data[name] for name in columns}
    if all(np.array_equal(old[name], data[name]) for name in columns):
        return
    before = run(old)
    # Nothing can be told from a function that any later rows change, as with x / len(x).
    if is_kept(before, old, old) and not (is_kept(before, old, data) and is_kept(alone, data, old)):
        raise changes_fitted_rows(obstacle)


def changes_fitted_rows(obstacle: str) -> ModelError:
    """The refusal of new rows that would give the fitted ones another meaning."""
    through = f"through {obstacle}" if obstacle else "as a mean over all groups or times does"
    return ModelError(
        "New rows would change how the fitted ones are described, since a row depends on the other "
        f"rows, {through}. Compute codes, bins and ranks as columns of the data, and give labels "
        "to .per(column) as they are. update() fits old and new rows together, also where their "
        "outcomes are missing."
    )


def last_rows(observed: Observation, count: int, trimmer: Trimmer) -> Observation:
    """The observation of its last so many rows."""

    def picked(leaf: Tensor, event_axes: int) -> Tensor:
        batch_axes = leaf.ndim - event_axes
        if batch_axes != len(observed.batch_shape) or len(leaf) != len(observed.values):
            return leaf
        if isinstance(leaf, Node):
            return trimmer.take(leaf, positions_of(leaf.shape)[-count:])
        return leaf[-count:]

    return replace(
        observed,
        values=observed.values[-count:],
        distribution=observed.distribution.map_rows(picked),
        weights=None if observed.weights is None else observed.weights[-count:],
    )
