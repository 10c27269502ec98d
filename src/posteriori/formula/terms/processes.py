"""`gp(x)`: a Gaussian process in one variable or two, as a Fourier basis with normal weights."""

import math
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import POSITIVE, Distribution, Interval, LogNormal, Normal
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.coverage import why_beyond
from posteriori.formula.design.memory import CUT_LENGTHS_KEY, VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import Setting, bind, literal
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.declaring import Priors, cut_to
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.graph import Operand, as_node
from posteriori.kernels import RBF, Matern
from posteriori.kernels.basis import ROOM, Basis, Region, ends_of
from posteriori.kernels.curves import (
    OPEN_REMEDY,
    STATED_REMEDY,
    USUAL_LENGTHS,
    Curve,
    Plane,
    Process,
    along_z_curve,
    first_range,
    outer_wall,
)

# Of the length's default prior, in spans of the first rows
_MEDIAN_LENGTH = 1 / 6
# The share of a stated prior that a formula from an earlier release cuts from each end
_TAIL = 0.005
# Evenly spaced points over which the columns are centred
_POINTS = 500
# In two variables: the lengths that the basis serves at first, and its room for new rows, in spans
_USUAL_IN_PLANE = (0.12, 0.4)
_ROOM_IN_PLANE = 0.1
# brms's names of kernels, with their nu
_SMOOTHNESS = {"exp_quad": None, "matern52": 2.5, "matern32": 1.5, "exponential": 0.5}
# brms's settings that say how to compute the same process. Here the basis follows the data.
_OF_COMPUTATION = ("k", "c", "gr", "scale", "iso")


class ProcessTerm(CalledTerm):
    """`gp(x)` or `gp(x, z)`, with an sd and one length."""

    signature = "*x nu? lengths? over?"
    is_smooth = True

    @cached_property
    def given(self) -> dict[str, Tree]:
        """In one variable, the settings may go without their names."""
        args = self.call.args
        lists_settings = len(args) > 1 and args[1].kind == "number"
        return bind(self.call, self.signature.lstrip("*") if lists_settings else self.signature)

    def without_defaults(self) -> Tree:
        kept = []
        for argument in self.call.args:
            name = argument.name if argument.kind == "keyword" else ""
            if name == "cov" and argument.args[0].name in _SMOOTHNESS:
                nu = _SMOOTHNESS[argument.args[0].name]
                kept += [Tree("keyword", "nu", (Tree("number", nu),))] if nu else []
            elif name in ("iso", "by", "cov") and argument.args[0] != Tree("number", 1):
                raise ModelError(
                    f"In {self.text}, brms's {argument.text} is not supported. te() has a "
                    "smoothness for each variable, and s() takes by=."
                )
            elif name not in _OF_COMPUTATION:
                kept.append(argument)
        return Tree("call", self.call.name, tuple(kept), self.text)

    def check(self) -> None:
        if len(self.values) > 2 or (len(self.values) == 2 and "over" in self.given):
            raise ModelError(
                f"{self.text} is not supported: gp() takes one variable, or two without over=. "
                "te() takes more."
            )

    def parameters(
        self, response: Response, variable_of: VariableOf | None = None
    ) -> list[Parameter]:
        curve = (self.as_column(),)
        return [Parameter("sd", response, curve), Parameter("length", response, curve)]

    def declare(self, context: Context) -> Operand:
        return (declare_process if len(self.values) == 1 else _declare_in_plane)(self, context)

    def why_outgrown(self, rows: Rows) -> str | None:
        if len(self.values) == 1:
            ends = cast("list[float] | None", rows.memory.get(f"range of {self.text}"))
            if ends is None or "over" in self.given:
                return None
            return why_beyond(self.text, self.values[0], rows, ends[0], ends[1], ROOM)
        box = cast("list[list[float]] | None", rows.memory.get(f"range of {self.text}"))
        if box is None:
            return None
        for variable, low, high in zip(self.values, *_with_room(*np.array(box)), strict=True):
            x = rows.numbers(variable)
            if x.min() < low or x.max() > high:
                return f"{self.text} serves {variable.text!r} only from {low:.6g} to {high:.6g}"
        return None


def declare_process(term: ProcessTerm, context: Context) -> Operand:
    """The process in each row."""
    process = _process_of(term, context.rows)
    sd_parameter, length_parameter = term.parameters(context.response)
    sd = context.declare_sd(sd_parameter)
    length = process.declare_length(length_parameter, context.priors)
    kernel = process.kernel(length.value)
    columns, sds = process.basis(kernel, length, centred=context.has_intercept)
    weights = sd_parameter._replace(kind="effects")
    values = columns @ context.priors.declare_hidden(weights.name, Normal(0, sd * sds))

    is_of_location = context.response.family_parameter is None
    curve = Curve(as_node(values), context.rows.numbers(process.x), sd, None, is_of_location)
    record = _record(term, context, length, curve, kernel)._replace(over=process.over())
    context.priors.builder.curves.append(record)
    return values


def _record(
    term: ProcessTerm, context: Context, length: "_Length", curve: Curve, kernel: RBF | Matern
) -> Process:
    """What the check of bases is told."""
    is_stated = length.key is None
    return Process(
        f"{context.response.prefix}{term.text}",
        length.value,
        *length.limits,
        length.key,
        STATED_REMEDY if is_stated else OPEN_REMEDY,
        is_held=length.is_held,
        is_only_remarked=is_stated,
        curve=curve,
        nu=kernel.nu,
        is_fourier=length.is_fourier,
    )


def _declare_in_plane(term: ProcessTerm, context: Context) -> Operand:
    """A process in two variables of the same unit."""
    rows = context.rows
    x = np.column_stack([rows.numbers(variable) for variable in term.values])
    box = rows.recall(f"range of {term.text}", lambda: [x.min(0).tolist(), x.max(0).tolist()])
    first_low, first_high = np.array(box)
    span = float(np.max(first_high - first_low))
    if not span:
        raise DataError(f"{term.text} needs different values of its variables.")
    low, high = _with_room(first_low, first_high)
    for variable, values, least, most in zip(term.values, x.T, low, high, strict=True):
        needs = f"values from {least:.10g} to {most:.10g}, where {term.text} is defined"
        rows.require(variable.text, values, (least <= values) & (values <= most), needs)
    rows.frozen[term.text] = f"the basis of {term.text}"

    process = _Process(term.call, term.values[0], rows, _settings(term), 0, span, _USUAL_IN_PLANE)
    sd_parameter, length_parameter = term.parameters(context.response)
    sd = context.declare_sd(sd_parameter)
    length = process.declare_length(length_parameter, context.priors)
    kernel, plane = process.kernel(length.value), Plane(x, partial(_basis_in_box, low, high))
    basis = plane.basis(kernel, *length.limits)
    rows.require_room(len(basis.sds), term.text)
    columns = basis.columns(x)
    if context.has_intercept:
        even = np.linspace(first_low, first_high, math.isqrt(_POINTS))
        columns -= basis.columns(np.reshape(np.meshgrid(*even.T), (2, -1)).T).mean(0)
    name = sd_parameter._replace(kind="effects").name
    values = as_node(columns @ context.priors.declare_hidden(name, Normal(0, sd * basis.sds)))
    curve = Curve(values, along_z_curve(x), sd, None, context.response.family_parameter is None)
    record = _record(term, context, length, curve, kernel)._replace(plane=plane)
    if length.key is not None:
        record = record._replace(remedy=f"Use s({term.given['x'].text}), or state lengths=.")
    context.priors.builder.curves.append(record)
    return values


def _with_room(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
    room = _ROOM_IN_PLANE * np.max(high - low)
    return low - room, high + room


def _basis_in_box(
    low: FloatArray, high: FloatArray, kernel: RBF | Matern, shortest: float, longest: float
) -> Basis:
    return kernel.basis_in_plane(low, high, shortest, longest)


class _Length(NamedTuple):
    """The length scale, and the range that the basis serves."""

    value: Operand
    limits: tuple[float, float]
    key: str | None  # of a grown range in the memory; None if the range is stated
    is_held: bool = False  # whether the prior is cut to the range
    is_fourier: bool = False  # whether the basis is `fourier_basis`, and not `sines`


class _Process(NamedTuple):
    """One call of gp(), its settings, and the range of its variable in the first rows."""

    call: Tree
    x: Tree
    rows: Rows
    settings: dict[str, Setting]
    low: float
    high: float
    usual_lengths: tuple[float, float] = USUAL_LENGTHS

    def declare_length(self, parameter: Parameter, priors: Priors) -> _Length:
        name, prior = parameter.name, priors.find(parameter)
        key = f"the range of {name}"
        grown = cast("list[float] | None", self.rows.memory.get(key))
        if prior is not None and not isinstance(prior, Distribution):
            shortest, longest = grown or (prior, prior)
            fixed = priors.declare(name, prior, POSITIVE)
            return _Length(fixed, (shortest, longest), key, is_fourier=grown is not None)
        if "lengths" in self.settings:
            return self._within_stated_range(name, prior, priors)

        span = self.high - self.low
        shortest, longest = (share * span for share in self.usual_lengths)
        is_cut = grown is None and CUT_LENGTHS_KEY in self.rows.memory
        if prior is None:
            priors.from_data = True
            prior = _default_prior(_MEDIAN_LENGTH * span)
            if is_cut:
                longest = span
            else:  # the likelihood is level in long lengths, so only short ones strain against it
                prior = priors.log_normal(name, prior, "levelling shape")
        elif is_cut:
            ends = cut_to(name, prior, POSITIVE).quantile(np.array([_TAIL, 1 - _TAIL]))
            shortest, longest = map(float, ends)
        else:
            shortest, longest = first_range(cut_to(name, prior, POSITIVE), shortest, longest)
        length = priors.declare(name, prior, Interval(shortest, longest) if is_cut else POSITIVE)
        if grown is not None:
            shortest, longest = grown
            priors.builder.factor(outer_wall(length, shortest, longest))
        return _Length(length, (shortest, longest), key, is_held=is_cut, is_fourier=not is_cut)

    def _within_stated_range(
        self, name: str, prior: Distribution | None, priors: Priors
    ) -> _Length:
        shortest, longest = _ends("lengths", self.settings["lengths"])
        if shortest <= 0:
            raise ModelError(f"In {self.call.text}, the lengths must be above 0.")
        if prior is None:
            prior = _default_prior(math.sqrt(shortest * longest))
        length = priors.declare(name, prior, Interval(shortest, longest))
        return _Length(length, (shortest, longest), None, is_held=True)

    def kernel(self, length: Operand) -> RBF | Matern:
        nu = self.settings.get("nu")
        if isinstance(nu, str | list):
            raise ModelError(f"In {self.call.text}, nu needs a number such as 1.5.")
        return RBF(length) if nu is None else Matern(length, nu=nu)

    def over(self) -> tuple[float, float]:
        """The values of x between which the process is defined."""
        margin = ROOM * (self.high - self.low)
        return _ends("over", self.settings.get("over", [self.low - margin, self.high + margin]))

    def basis(
        self, kernel: RBF | Matern, length: _Length, centred: bool
    ) -> tuple[FloatArray, Operand]:
        """The columns, and their weights' sds for a process whose sd is 1.

        Centring them over the first rows' range leaves the level to the intercept.
        """
        call, rows = self.call, self.rows
        low, high = self.over()
        x = rows.numbers(self.x)
        needs = f"values from {low:.10g} to {high:.10g}, or a wider over=[low, high] in gp()"
        rows.require(self.x.text, x, (low <= x) & (x <= high), needs)
        basis = kernel.basis(Region.of_one(kernel, (low, high), length.limits, length.is_fourier))
        rows.require_room(len(basis.sds), call.text)
        columns = basis.columns(x[:, None])
        if centred:
            columns -= basis.columns(np.linspace(self.low, self.high, _POINTS)[:, None]).mean(0)
        return columns, basis.sds


def _default_prior(median: float) -> LogNormal:
    return LogNormal(round(math.log(median), 2), 1)


def _ends(name: str, setting: Setting) -> tuple[float, float]:
    low, high = ends_of(name, cast("tuple[float, float]", setting), 1)  # which checks the numbers
    return low.item(), high.item()


def _settings(term: ProcessTerm) -> dict[str, Setting]:
    return {name: literal(tree) for name, tree in term.given.items() if name != "x"}


def _process_of(term: ProcessTerm, rows: Rows) -> _Process:
    call, x = term.call, term.values[0]

    def first_values() -> list[float]:
        moments = rows.moments(f"the values of {x.text}", rows.numbers(x))
        if moments.low == moments.high:
            raise DataError(f"{call.text} needs different values of {x.text!r}.")
        return [float(moments.low), float(moments.high)]

    rows.frozen[call.text] = f"the basis of {call.text}"
    low, high = rows.recall(f"range of {call.text}", first_values)
    return _Process(call, x, rows, _settings(term), low, high)
