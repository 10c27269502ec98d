"""The model of rows that follow the fitted ones, where a row depends on those before it.

The function runs on the old rows and the new together, with an unknown for the new outcomes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from posteriori.distributions import REAL, Distribution
from posteriori.distributions.paths import Continued
from posteriori.errors import DataError, ModelError
from posteriori.graph import (
    Node,
    Tensor,
    as_node,
    evaluate,
    evaluate_draws,
    symbol,
    symbols_in,
    topological,
)
from posteriori.model.model import Model, Observation, Unknown
from posteriori.model.reuse.appending import of_new_rows, require_same_fitted_rows
from posteriori.model.reuse.comparing import arbitrary_point, has_series
from posteriori.model.reuse.joining import Joining
from posteriori.model.reuse.trimming import Trimmer
from posteriori.model.tracing import Data, Run, Trace

# Rows of a forecast from which on the outcomes are changed, to see that no earlier row notices
_TRIED_STEPS = 12
_SUMMARY = (
    "It cannot be continued while the function takes a summary of the outcome, such as y.std(); "
    "pass that in as a number. "
)


class Ahead(Distribution):
    """Outcomes shaped (variable, row). `parts` describe each row, given the earlier ones."""

    support = REAL

    def __init__(self, parts: Sequence[Distribution]) -> None:
        self.__dict__.update(parts=tuple(parts), parameters={"parts": tuple(parts)})


def not_continued(obstacle: str, cause: str = "") -> ModelError:
    """The refusal to describe new rows."""
    return ModelError(
        "A row's distribution in this model depends on the other rows or on its position (through "
        f"{obstacle}), so it is not defined for new rows alone. {cause}Compute lags, ranks and "
        "positions as columns of the data, and declare unknowns with .per(column) or "
        ".over(time). predict() without data still gives the fitted rows."
    )


def continued(
    run: Callable[[Mapping[str, Tensor], dict[Node, np.ndarray]], Trace],
    fitted: Run,
    new: Data,
    columns: frozenset[str],
    joining: Joining,
    obstacle: str,
) -> Model:
    """The model of the `new` rows. `run` traces data, given placeholders for their symbols."""
    old, before = fitted.data, fitted.trace.all_rows
    outcomes = [min(observed.columns, default="") for observed in before]
    are_distinct_columns = len(set(outcomes) & columns) == len(outcomes)
    if not are_distinct_columns or any(
        old[name].ndim != 1 or observed.values.ndim != 1 or len(observed.columns) != 1
        for name, observed in zip(outcomes, before, strict=True)
    ):
        raise not_continued(obstacle)
    count = len(new[outcomes[0]])
    future = symbol("ahead", (len(outcomes), count))
    with_future = {
        name: np.concatenate([old[name], future[k]])[joining.order]
        for k, name in enumerate(outcomes)
    }
    given = np.stack([new[name] for name in outcomes])
    try:
        trace = run(joining.table(old, new, columns) | with_future, {future: given})
    except DataError as error:
        raise joining.counted_from_new_rows(error) from None
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        summarises = any(set(outcomes) & x.columns for x in fitted.memory.summaries.values())
        raise not_continued(obstacle, _SUMMARY if summarises else f"({error}) ") from None
    if len(trace.memory.entries) != len(fitted.memory.entries):
        raise not_continued(obstacle, _SUMMARY)
    model = trace.builder.finish()
    leaves = [as_node(x) for observed in model.observations for x in observed.distribution.leaves()]
    feeds_back = future in symbols_in(leaves)
    has_recurrence = any(node.op == "scan" for node in topological(leaves))
    if not (feeds_back or has_series(model.unknowns) or has_recurrence):
        raise not_continued(obstacle)
    if len(trace.observed_nodes) != len(outcomes) or future in symbols_in(model.factors):
        raise not_continued(obstacle)
    _require_the_same_past(fitted.trace, trace, future, joining, obstacle)

    trimmer = Trimmer(leaves, [future])
    of_new = [of_new_rows(observed, joining, trimmer) for observed in model.observations]
    parts = [observed.distribution for observed in of_new]
    _require_causes_first(parts, model, future, obstacle)
    observations = tuple(
        Observation(
            was.name,
            now.values,
            Continued(part, future[k]) if feeds_back else part,
            columns=was.columns,
        )
        for k, (was, now, part) in enumerate(zip(before, of_new, parts, strict=True))
    )
    ahead = Unknown("_ahead", future, Ahead(parts))
    return replace(model, unknowns=(*model.unknowns, ahead), observations=observations)


def _require_the_same_past(
    fitted: Trace, longer: Trace, future: Node, joining: Joining, obstacle: str
) -> None:
    """The new rows must be observed as they are, and leave the fitted rows' distributions alone."""
    ahead = np.random.default_rng(0).uniform(1, 2, future.shape)
    point = arbitrary_point(longer.builder.unknowns) | {future: ahead}
    for was, node, own in zip(fitted.all_rows, longer.observed_nodes, ahead, strict=True):
        length = len(was.values) + len(own)
        expected = np.empty(length)
        expected[joining.old_rows(length)], expected[joining.new_rows(length)] = was.values, own
        if not np.array_equal(evaluate([node], point)[0], expected):
            cause = "It can be continued only if a column is observed as it is, unlike"
            raise not_continued(obstacle, f"{cause} {was.name!r}. ")
    require_same_fitted_rows(fitted, longer, obstacle, joining, {future: ahead})


def _require_causes_first(
    parts: Sequence[Distribution], model: Model, future: Node, obstacle: str
) -> None:
    """No row may depend on its own outcome or a later one."""
    count = future.shape[1]
    cuts = np.r_[count, np.unique(np.linspace(0, count - 1, _TRIED_STEPS, dtype=int))]
    changed = np.arange(count) >= cuts[:, None]
    trials = np.random.default_rng(0).uniform(1, 2, future.shape) - 2.5 * changed[:, None]
    point = {
        node: np.broadcast_to(values, (len(cuts), *values.shape))
        for node, values in arbitrary_point(model.unknowns).items()
    }
    leaves = [x for part in parts for x in part.leaves() if future in symbols_in([x])]
    for values in evaluate_draws(leaves, point | {future: trials}):
        same = np.isclose(values, values[0], 1e-12, 0, equal_nan=True)
        is_per_row = values.shape[1:2] == (count,)
        if not is_per_row or not same[np.arange(count) <= cuts[:, None]].all():
            raise not_continued(obstacle, "A row depends on its own outcome or a later one. ")
