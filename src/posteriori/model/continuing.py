"""The model of rows that follow the fitted ones, where a row depends on those before it.

The function runs on the old rows and the new together, with an unknown for the new outcomes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np

from posteriori.distributions import Distribution
from posteriori.distributions.paths import Continued, Path
from posteriori.errors import ModelError
from posteriori.graph import (
    Node,
    as_node,
    evaluate,
    evaluate_draws,
    symbol,
    symbols_in,
    topological,
)
from posteriori.graph.structure import positions_of
from posteriori.model.model import Model, Observation, Unknown
from posteriori.model.tracing import Trace
from posteriori.model.trimming import Trimmer

_TRIED_STEPS = 12


class Ahead(Distribution):
    """Outcomes shaped (variable, row). `parts` describe each row, given the earlier ones."""

    def __init__(self, parts: Sequence[Distribution]) -> None:
        self.__dict__.update(parts=tuple(parts), parameters={"parts": tuple(parts)})


def not_continued(cause: str = "") -> ModelError:
    """The refusal to describe new rows."""
    return ModelError(
        "A row's distribution in this model depends on the other rows or on its position (through "
        "a lag, po.scan, a cumulative sum, x[0] or an unknown per row), so it is not defined for "
        f"new rows alone. {cause}Compute such terms as columns of the data, and declare unknowns "
        "with .per(column) or .over(time). predict() without data still gives the fitted rows."
    )


def continued(
    run: Callable[[dict[str, Any], dict[Node, np.ndarray]], Trace],
    old: dict[str, np.ndarray],
    new: dict[str, np.ndarray],
    per_row: frozenset[str],
) -> Model:
    """The model of the `new` rows. `run` traces data, given placeholders for their symbols."""
    fitted = run(old, {})
    before = fitted.builder.finish()
    outcomes = [next(iter(each.columns), "") for each in before.observations]
    if len(set(outcomes) & per_row) < len(outcomes) or any(
        old[name].ndim != 1 or each.values.ndim != 1 or len(each.columns) != 1
        for name, each in zip(outcomes, before.observations, strict=True)
    ):
        raise not_continued()
    count = len(new[outcomes[0]])
    future = symbol("ahead", (len(outcomes), count))
    data: dict[str, Any] = new | {name: _joined(old[name], new[name]) for name in per_row}
    data |= {name: np.concatenate([old[name], future[k]]) for k, name in enumerate(outcomes)}
    try:
        trace = run(data, {future: np.stack([new[name] for name in outcomes])})
    except (ModelError, TypeError, AttributeError, IndexError) as error:
        summarises = any(set(outcomes) & x.columns for x in fitted.memory.summaries.values())
        raise not_continued(_SUMMARY if summarises else f"({error}) ") from None
    if len(trace.memory.entries) != len(fitted.memory.entries):
        raise not_continued(_SUMMARY)
    model = trace.builder.finish()
    leaves = [as_node(x) for each in model.observations for x in each.distribution.leaves()]
    feeds_back = future in symbols_in(leaves)
    if not (feeds_back or has_series(model) or any(x.op == "scan" for x in topological(leaves))):
        raise not_continued()
    if len(trace.observed_nodes) != len(outcomes) or future in symbols_in(model.factors):
        raise not_continued()
    _require_the_same_past(before, model, future, trace.observed_nodes)

    trimmer = Trimmer(leaves, [future])
    parts = [_last_rows(each, count, trimmer) for each in model.observations]
    _require_causes_first(parts, model, future)
    observations = tuple(
        Observation(
            was.name,
            now.values[-count:],
            Continued(part, future[k]) if feeds_back else part,
            columns=was.columns,
        )
        for k, (was, now, part) in enumerate(
            zip(before.observations, model.observations, parts, strict=True)
        )
    )
    ahead = Unknown("_ahead", future, Ahead(parts))
    return replace(model, unknowns=(*model.unknowns, ahead), observations=observations)


_SUMMARY = (
    "It cannot be continued while the function takes a summary of the outcome, such as y.std(); "
    "pass that in as a number. "
)


def _joined(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    if old.dtype.kind == "M":
        new = new.astype("datetime64")
    is_text = "O" in (old.dtype.kind, new.dtype.kind)
    return np.concatenate([old, new], dtype=object if is_text else None)


def has_series(model: Model) -> bool:
    """Whether the model has values that follow one another in time."""
    return any(isinstance(each.prior, Path) for each in model.unknowns)


def _point(model: Model) -> dict[Node, np.ndarray]:
    """Arbitrary values, which an unknown's elements keep if it gains labels or times."""
    return {
        each.symbol: 0.5 + 0.3 * np.sin(k + 1.7 * each.prior.positions)
        if isinstance(each.prior, Path)
        else np.random.default_rng(k).uniform(0.2, 0.8, each.symbol.shape)
        for each in model.unknowns
        for k in [crc32(each.name.encode())]
    }


def require_the_same_rows(before: Model, after: Model, ahead: dict[Node, Any]) -> None:
    """The first rows of a longer model must be described as they were."""
    for was, now in zip(before.observations, after.observations, strict=True):
        olds = evaluate(was.distribution.leaves(), _point(before))
        news = evaluate(now.distribution.leaves(), _point(after) | ahead)
        for old, new in zip(olds, news, strict=True):
            new = new[: len(old)] if new.ndim else new
            if old.shape != new.shape or not np.allclose(old, new, 1e-9, 1e-12, equal_nan=True):
                raise not_continued(
                    "New rows would change how the fitted ones are described, as a mean over all "
                    "rows or times does. "
                )


def _require_the_same_past(
    before: Model, model: Model, future: Node, observed: Sequence[Node]
) -> None:
    """The new rows must come last as they are, and leave the fitted rows' distributions alone."""
    ahead = np.random.default_rng(0).uniform(1, 2, future.shape)
    point = _point(model) | {future: ahead}
    for was, node, own in zip(before.observations, observed, ahead, strict=True):
        if not np.array_equal(evaluate([node], point)[0], np.r_[was.values, own]):
            raise not_continued(
                f"It can be continued only if a column is observed as it is, unlike {was.name!r}. "
            )
    require_the_same_rows(before, model, {future: ahead})


def _require_causes_first(parts: Sequence[Distribution], model: Model, future: Node) -> None:
    """No row may depend on its own outcome or a later one."""
    count = future.shape[1]
    cuts = np.r_[count, np.unique(np.linspace(0, count - 1, _TRIED_STEPS, dtype=int))]
    changed = np.arange(count) >= cuts[:, None]
    trials = np.random.default_rng(0).uniform(1, 2, future.shape) - 2.5 * changed[:, None]
    point = {k: np.broadcast_to(x, (len(cuts), *x.shape)) for k, x in _point(model).items()}
    leaves = [x for part in parts for x in part.leaves() if future in symbols_in([x])]
    for values in evaluate_draws(leaves, point | {future: trials}):
        same = np.isclose(values, values[0], 1e-12, 0, equal_nan=True)
        is_per_row = values.shape[1:2] == (count,)
        if not is_per_row or not same[np.arange(count) <= cuts[:, None]].all():
            raise not_continued("A row depends on its own outcome or a later one. ")


def _last_rows(observed: Observation, count: int, trimmer: Trimmer) -> Distribution:
    def picked(leaf: Any, event_axes: int) -> Any:
        if np.ndim(leaf) == event_axes or len(leaf) != len(observed.values):
            return leaf
        rows = positions_of(leaf.shape)[-count:]
        return trimmer.take(leaf, rows) if type(leaf) is Node else leaf[-count:]

    return observed.distribution.map_rows(picked)
