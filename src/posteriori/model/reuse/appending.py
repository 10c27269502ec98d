"""The model of new rows, from a run on the fitted rows followed by them.

Codes, bins and dummies that the function makes then mean what they meant in the fit.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from posteriori.arrays import IntArray
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node, Tensor, as_node, evaluate, topological
from posteriori.graph.structure import positions_of
from posteriori.model.model import Model, Observation
from posteriori.model.reuse.comparing import (
    MISMATCH,
    Point,
    RowIndex,
    arbitrary_point,
    are_close,
    describes_alike,
)
from posteriori.model.reuse.joining import Joining, followed_by
from posteriori.model.reuse.trimming import Trimmer
from posteriori.model.tracing import Data, Run, Trace


def names_free_of_order(
    run: Callable[[Data], Trace], fitted: Trace, data: Data, columns: Collection[str]
) -> frozenset[str] | None:
    """The recorded names that do not depend on a row's place; None if a distribution does.

    All fitted rows are given a second time, shuffled, and each must be described as it was.
    """
    orders = {len(data[name]): _shuffled(len(data[name])) for name in columns}
    again = {name: data[name][orders[len(data[name])]] for name in columns}
    try:
        twice = run(followed_by(data, data | again, columns))
    except MISMATCH:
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
    joining: Joining,
    obstacle: str,
) -> Model:
    """The model of the `new` rows, unless they change how the `old` ones are described."""
    try:
        longer = run(joining.table(old, new, columns))
    except MISMATCH as error:
        if isinstance(error, DataError) or (isinstance(error, ModelError) and error.row):
            raise joining.counted_from_new_rows(error) from None
        raise changes_fitted_rows(obstacle).followed_by(f"\nThe function said: {error}") from None
    require_same_fitted_rows(fitted, longer, obstacle, joining)
    model = longer.builder.finish()
    leaves = [as_node(x) for observed in model.observations for x in observed.distribution.leaves()]
    symbols = [unknown.symbol for unknown in model.unknowns]
    trimmer = Trimmer([*leaves, *model.recorded.values()], symbols)
    observations = tuple(
        now if now.values.shape == was.values.shape else of_new_rows(now, joining, trimmer)
        for was, now in zip(fitted.all_rows, model.observations, strict=True)
    )
    recorded = _recorded_for_new_rows(fitted, model, joining, trimmer)
    return replace(model, observations=observations, recorded=recorded)


def _recorded_for_new_rows(
    fitted: Trace, longer: Model, joining: Joining, trimmer: Trimmer
) -> dict[str, Node]:
    """A value per row is cut to the new rows. One whose fitted part has changed is left out."""
    before, after = arbitrary_point(fitted.builder.unknowns), arbitrary_point(longer.unknowns)
    recorded = {}
    for name, now in longer.recorded.items():
        was = fitted.builder.named.get(name)
        if name not in fitted.expressions or was is None:
            recorded[name] = now
        elif now.labels or not now.ndim or len(now) != len(was) + len(joining.new_series):
            if _keeps(now, after, slice(len(was) if was.ndim else None), was, before):
                recorded[name] = now
        elif _keeps(now, after, joining.old_rows(len(now)), was, before):
            recorded[name] = _rows_of_node(now, joining.new_rows(len(now)), trimmer)
    return recorded


def _rows_of_node(node: Node, rows: IntArray, trimmer: Trimmer) -> Node:
    return trimmer.take(node, positions_of(node.shape)[rows])


def _keeps(
    longer: Tensor, longer_point: Point, rows: RowIndex, first: Tensor, first_point: Point
) -> bool:
    """Whether these rows of the `longer` value are the `first`."""
    (new,), (old,) = evaluate([longer], longer_point), evaluate([first], first_point)
    return new.ndim == old.ndim and are_close(new[rows] if old.ndim else new, old)


def require_same_fitted_rows(
    fitted: Trace,
    longer: Trace,
    obstacle: str,
    joining: Joining | None = None,
    placeholders: Mapping[Node, np.ndarray] | None = None,
) -> None:
    """The fitted rows of a model with more rows, labels or times must be described as they were.

    They come first, unless a `joining` has put new rows among them.
    """
    before = arbitrary_point(fitted.builder.unknowns)
    after = {**arbitrary_point(longer.builder.unknowns), **(placeholders or {})}
    if len(fitted.all_rows) != len(longer.all_rows):
        raise changes_fitted_rows(obstacle)
    for was, now in zip(fitted.all_rows, longer.all_rows, strict=True):
        old_rows: RowIndex = slice((was.batch_shape or (0,))[0])
        only_weighted = False
        if joining is not None and not joining.is_in_order:
            old_rows = joining.old_rows(len(now.values))
            only_weighted = True  # the first row of a series may lag the series before it
        if not describes_alike(was, slice(None), before, now, old_rows, after, only_weighted):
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
            require_same_fitted_rows(
                trace, run(followed_by(first, first | later, columns)), obstacle
            )
        except MISMATCH:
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


def of_new_rows(observed: Observation, joining: Joining, trimmer: Trimmer) -> Observation:
    """The observation of the new rows alone."""
    rows = joining.new_rows(len(observed.values))

    def picked(leaf: Tensor, event_axes: int) -> Tensor:
        batch_axes = leaf.ndim - event_axes
        if batch_axes != len(observed.batch_shape) or len(leaf) != len(observed.values):
            return leaf
        if isinstance(leaf, Node):
            return _rows_of_node(leaf, rows, trimmer)
        return leaf[rows]

    return replace(
        observed,
        values=observed.values[rows],
        distribution=observed.distribution.map_rows(picked),
        weights=None if observed.weights is None else observed.weights[rows],
    )
