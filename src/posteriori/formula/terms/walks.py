"""`rw(time)`: a trend that is a random walk, or with order=2 one whose slope is a random walk.

The walk has a value at each of some nodes, and sums to 0 over them, which leaves the level to the
intercept. Its sd is per step of the first rows' times. Beyond the nodes it goes on as its prior
says.
"""

from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data.zones import NO_ZONE, Zone
from posteriori.distributions import POSITIVE, REAL
from posteriori.distributions.paths import Path
from posteriori.distributions.structured import Structure, StructuredNormal
from posteriori.errors import DataError
from posteriori.formula.design.memory import VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.graph import Node, Operand, as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Labels
from posteriori.model.clocks import Clock
from posteriori.model.labels import as_times
from posteriori.notes import Topic

# Order 2 is straight between its nodes. There are at most so many for each time, and in all: the
# condition of its precision grows with their fourth power.
_NODES_PER_TIME = 4
_MOST_NODES = 2000
# In usual gaps between times. Nodes that are further apart would hide the walk's bends.
_WIDEST_SPACING = 2
# The span over the least gap between uneven nodes, with whose cube the condition grows
_FINEST_DIVISION = 20_000
# In usual gaps. A longer pause counts as this long for the default prior, which would otherwise
# leave the walk no room to move within a burst of times.
_LONGEST_PAUSE = 10
# It is forecast over at most so many nodes.
_MOST_AHEAD = 100_000
# Times that agree to so many decimals of a step are one.
_DECIMALS = 6
# The mean variance of a walk about its mean or its line, for a span and an sd of 1, by its order
_MEAN_VARIANCE = {1: 1 / 6, 2: 1 / 420}


class WalkTerm(CalledTerm):
    """A walk over numbers or dates, which need not be evenly spaced."""

    signature = "time order?"
    value_arguments = ("time",)

    @property
    def order(self) -> int:
        """1 or 2."""
        return self.whole("order", 1, 2, default=1)

    @property
    def is_rough(self) -> bool:
        return self.order == 1

    def check(self) -> None:
        self.whole("order", 1, 2, default=1)

    def parameters(
        self, response: Response, variable_of: VariableOf | None = None
    ) -> list[Parameter]:
        column = (self.as_short_column(),)
        slope = Parameter("other", response, column, symbol="slope")
        return [Parameter("sd", response, column), *([slope] if self.order == 2 else [])]

    def derived(self, response: Response, variable_of: VariableOf | None = None) -> list[Parameter]:
        return [Parameter("effects", response, (self.as_short_column(),))]

    def declare(self, context: Context) -> Operand:
        (name,) = (effects.name for effects in self.derived(context.response))
        times = self._times(context.rows)
        known = times.steps(times.known)
        span = known[-1] - known[0]
        sd_parameter, *slope_parameter = self.parameters(context.response)
        gaps = np.diff(np.unique(known))
        watched = np.minimum(gaps, _LONGEST_PAUSE * np.median(gaps)).sum()
        typical_sd = np.sqrt(_MEAN_VARIANCE[self.order] * watched ** (2 * self.order - 1))
        prior = context.sd_prior(sd_parameter.name, context.priors.find(sd_parameter), typical_sd)
        sd = context.priors.declare(sd_parameter.name, prior, POSITIVE)
        walk = (_Walk if self.order == 1 else _SmoothWalk)(name, known, sd, context)
        slope = _declare_slope(slope_parameter[0], span, context) if slope_parameter else None

        def at(steps: FloatArray, is_in_rows: bool) -> Node:
            values = walk.within(steps) + (walk.beyond(steps) if is_in_rows else 0.0)
            line = 0.0 if slope is None else slope * (steps - (known[0] + known[-1]) / 2)
            return as_node(values + line)

        labels = Labels(self.values[0].text, times.known, times.zone)
        context.priors.builder.record(name, with_labels(at(known, is_in_rows=False), [labels]))
        context.note(f"A step of {name} is {times.clock}.", Topic.READING)
        return at(times.steps(times.of_rows), is_in_rows=True)

    def why_outgrown(self, rows: Rows) -> str | None:
        if self._times_key not in rows.memory:
            return None
        times = self._times(rows)
        for new in np.setdiff1d(times.of_rows, times.known)[:1]:
            return f"{self.text} has no value at {self.values[0].text} = {new}"
        return None

    @property
    def _times_key(self) -> str:
        return f"the times of {self.text}"

    def _times(self, rows: Rows) -> "_Times":
        """The first times of all settle the step, so that an update keeps the meaning of the sd."""
        variable = self.values[0]
        column = rows.table.column(variable.name) if variable.kind == "column" else None
        is_timed = column is not None and column.dtype.kind in "Mm"
        zone = (rows.table.zone(variable.name) if is_timed else None) or NO_ZONE
        of_rows = as_times(variable.text, column if is_timed else rows.numbers(variable))
        of_rows = np.broadcast_to(of_rows, rows.count)

        def distinct() -> np.ndarray:
            if len(found := np.unique(of_rows)) < 2 * self.order:
                raise DataError(
                    f"{self.text} needs {2 * self.order} different times, but {variable.text!r} "
                    f"has {len(found)}."
                )
            return found

        known = rows.recall(self._times_key, distinct)
        first = cast(
            "np.ndarray", rows.memory.setdefault(f"the first times of {variable.text}", known)
        )
        if (known.dtype.kind == "M") != (of_rows.dtype.kind == "M"):
            raise DataError(
                f"{variable.text!r} has times such as {known[0]} in the fit, but now {of_rows[0]}."
            )
        return _Times(of_rows, known, Clock.of(first, None, zone), zone)


class _Times(NamedTuple):
    """Each row's time, the distinct ones of the fit, and how they are counted."""

    of_rows: np.ndarray
    known: np.ndarray
    clock: Clock
    zone: Zone

    def steps(self, times: np.ndarray) -> FloatArray:
        return np.round(self.clock.steps(times), _DECIMALS)


def _declare_slope(slope: Parameter, span: float, context: Context) -> Operand:
    """That of the line from which a walk of order 2 departs, per step."""
    prior = context.priors.find(slope)
    if prior is None:
        spread = context.scale.reach(context.has_intercept) * np.sqrt(12) / span
        prior = context.priors.normal(slope.name, 0.0, spread, from_data=True)
    return context.priors.declare(slope.name, prior, REAL)


def _interpolated(values: Node, nodes: FloatArray, steps: FloatArray, goes_on: bool) -> Operand:
    """Straight between the nodes. Beyond them it is level, unless the last line `goes_on`."""
    left = np.clip(nodes.searchsorted(steps, "right") - 1, 0, len(nodes) - 2)
    share = (steps - nodes[left]) / (nodes[left + 1] - nodes[left])
    share = np.round(share if goes_on else np.clip(share, 0, 1), 9)
    if np.isin(share, (0, 1)).all():
        return take(values, left + share.astype(int))
    return (1 - share) * take(values, left) + share * take(values, left + 1)


class _Walk:
    """Order 1: over a gap of g steps it moves by Normal(0, sd √g). Each known time is a node."""

    goes_on = False

    def __init__(self, name: str, known: FloatArray, sd: Operand, context: Context) -> None:
        self.name, self.known, self.sd, self.context = name, np.unique(known), sd, context
        self.values = context.priors.declare_hidden(name, StructuredNormal(self.structure(), sd))

    @cached_property
    def nodes(self) -> FloatArray:
        return self.known

    def structure(self) -> Structure:
        from scipy.sparse import diags_array

        count, inverse_sds = len(self.nodes), np.diff(self.nodes) ** -0.5
        shocks = diags_array([-inverse_sds, inverse_sds], offsets=[0, 1], shape=(count - 1, count))
        return Structure.from_precision(shocks.T @ shocks, np.ones((1, count)), self.name)

    def within(self, steps: FloatArray) -> Operand:
        """What the values at the nodes lead one to expect."""
        return _interpolated(self.values, self.nodes, steps, self.goes_on)

    def beyond(self, steps: FloatArray) -> Operand:
        """What is added at other times: a free walk that is tied to 0 at each node."""
        new = np.setdiff1d(steps, self.nodes)
        if not new.size:
            return 0.0
        after = self.nodes.searchsorted(new)
        beside = self.nodes[np.unique(np.clip([after - 1, after], 0, len(self.nodes) - 1))]
        needed = np.union1d(new, beside)
        is_new = np.isin(steps, new)
        free = self._free(needed)
        at_nodes = take(free, needed.searchsorted(beside))
        tied = (
            take(at_nodes, 0) if len(beside) == 1 else _interpolated(at_nodes, beside, steps, False)
        )
        places = np.minimum(needed.searchsorted(steps), len(needed) - 1)
        return (take(free, places) - tied) * is_new

    def _free(self, steps: FloatArray) -> Node:
        """A walk at rising times, outwards from the first node. A seed fixes it at all times."""
        distances = steps - self.nodes[0]
        parts = []
        for side, own in (
            ("before", -distances[distances < 0][::-1]),
            ("after", distances[distances > 0]),
        ):
            if own.size:
                scale = self.sd * np.sqrt(np.diff(own, prepend=0))
                path = Path([1.0], scale, own, self.name, is_walk=True)
                values = self.context.priors.declare_hidden(f"{self.name} {side}", path)
                parts.append(values[::-1] if side == "before" else values)
            if side == "before" and (distances == 0).any():
                parts.append(as_node(np.zeros(1)))
        return as_node(np.concatenate(parts))


class _SmoothWalk(_Walk):
    """Order 2: its second differences over nodes h steps apart are Normal(0, sd h^1.5)."""

    goes_on = True

    @cached_property
    def nodes(self) -> FloatArray:
        first, last = self.known[[0, -1]]
        most = min(_NODES_PER_TIME * len(self.known), _MOST_NODES)
        count = np.clip(round(last - first) + 1, min(len(self.known), most), most)
        usual_gap = np.median(np.diff(self.known)) * max(len(self.known) / _MOST_NODES, 1)
        if last - first <= _WIDEST_SPACING * usual_gap * (count - 1):
            return np.linspace(first, last, count)
        return self._uneven_nodes(most, float(usual_gap))

    def _uneven_nodes(self, count: int, usual_gap: float) -> FloatArray:
        """For times that come in bursts: half follow the times, and half spread over the span."""
        first, span = self.known[0], np.ptp(self.known)
        if span > _FINEST_DIVISION * _WIDEST_SPACING * usual_gap:
            raise DataError(
                f"The times of {self.name} span {span / usual_gap:,.0f} of their usual gaps, and "
                f"order=2 can follow {_FINEST_DIVISION * _WIDEST_SPACING:,}. Check for a stray "
                "time, round the times, or use order=1."
            )
        shares = (self.known - first) / span
        places = np.linspace(0, 1, len(shares)) + shares
        wanted = np.interp(np.linspace(0, 2, count), places, shares)
        divisions = min(round(span / usual_gap), _FINEST_DIVISION)
        return np.asarray(first + span * np.unique(np.rint(wanted * divisions)) / divisions)

    def structure(self) -> Structure:
        """At each node, the slope changes by Normal(0, sd √h), where h is its two gaps' mean."""
        from scipy.sparse import diags_array

        count, gaps = len(self.nodes), np.diff(self.nodes)
        before, after = gaps[:-1], gaps[1:]
        bends = np.array([1 / before, -1 / before - 1 / after, 1 / after])
        standardised = bends / np.sqrt((before + after) / 2)
        shocks = diags_array(list(standardised), offsets=[0, 1, 2], shape=(count - 2, count))
        line = 2 * (self.nodes - self.nodes.mean()) / np.ptp(self.nodes)
        lines = np.array([np.ones(count), line])
        return Structure.from_precision(shocks.T @ shocks, lines, self.name)

    def beyond(self, steps: FloatArray) -> Operand:
        """What is added outside the nodes: further bends, at the same spacing."""
        total: Operand = 0.0
        for side, distances, spacing in (
            ("before", self.nodes[0] - steps, self.nodes[1] - self.nodes[0]),
            ("after", steps - self.nodes[-1], self.nodes[-1] - self.nodes[-2]),
        ):
            ahead = np.maximum(distances, 0) / spacing
            count = int(np.ceil(ahead.max().round(_DECIMALS)))
            if count > _MOST_AHEAD:
                raise DataError(
                    f"A time lies {distances.max():,.0f} steps {side} those of {self.name}, which "
                    f"reaches {_MOST_AHEAD * spacing:,.0f} steps. Check its unit."
                )
            if count:
                positions = np.arange(count + 1.0)
                path = Path([2.0, -1.0], self.sd * spacing**1.5, positions[1:], self.name)
                bends = self.context.priors.declare_hidden(f"{self.name} {side}", path)
                from_zero = as_node(np.concatenate([np.zeros(1), bends]))
                total = total + _interpolated(from_zero, positions, ahead, goes_on=False)
        return total
