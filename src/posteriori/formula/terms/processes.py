"""`gp(x)`: a Gaussian process in one variable, as a Fourier basis with normal weights."""

import math
from typing import NamedTuple, cast

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import POSITIVE, Distribution, Interval, LogNormal, Normal
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.columns import Piece
from posteriori.formula.design.memory import Variable, VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import Setting, arguments, literal
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.declaring import Priors, cut_to
from posteriori.formula.terms.context import Context
from posteriori.graph import Operand
from posteriori.kernels import RBF, Matern
from posteriori.kernels.basis import ROOM, Region, ends_of

# The default prior of the length, in spans of the first rows
_SHORTEST_LENGTH = 1 / 25
_MEDIAN_LENGTH = 1 / 6
_LONGEST_LENGTH = 1.0
# The share of a stated prior that each end of its range leaves out
_TAIL = 0.005
# Evenly spaced points over which the columns are centred
_POINTS = 500


def process_parameters(
    call: Tree, response: Response, variable_of: VariableOf | None = None
) -> list[Parameter]:
    """The sd and the length, which no other variable bears on."""
    curve = (Piece(Variable(call, "numbers")),)
    return [Parameter("sd", response, (curve,)), Parameter("length", response, (curve,))]


def declare_process(call: Tree, context: Context) -> Operand:
    """The process in each row."""
    process = _process_of(call, context.rows)
    sd_parameter, length_parameter = process_parameters(call, context.response)
    sd = context.declare_sd(sd_parameter)
    length = process.declare_length(length_parameter, context.priors)
    columns, sds = process.basis(length, centred=context.has_intercept)
    weights = sd_parameter._replace(kind="effects")
    return columns @ context.priors.declare_hidden(weights.name, Normal(0, sd * sds))


class _Length(NamedTuple):
    """The length scale, and unless it is fixed the range that its prior was cut to."""

    value: Operand
    limits: tuple[float, float] | None


class _Process(NamedTuple):
    """One call of gp(), its settings, and the range of its variable in the first rows."""

    call: Tree
    rows: Rows
    settings: dict[str, Setting]
    low: float
    high: float

    def declare_length(self, parameter: Parameter, priors: Priors) -> _Length:
        name, prior = parameter.name, priors.find(parameter)
        if prior is not None and not isinstance(prior, Distribution):
            return _Length(priors.declare(name, prior, POSITIVE), None)
        span = self.high - self.low
        shortest, longest = _SHORTEST_LENGTH * span, _LONGEST_LENGTH * span
        median = _MEDIAN_LENGTH * span
        if "lengths" in self.settings:
            shortest, longest = (end.item() for end in _ends("lengths", self.settings["lengths"]))
            median = math.sqrt(abs(shortest * longest))
        elif prior is not None:
            positive = cut_to(name, prior, POSITIVE)
            shortest, longest = map(float, positive.quantile(np.array([_TAIL, 1 - _TAIL])))
        if shortest <= 0:
            raise ModelError(f"In {self.call.text}, the lengths must be above 0.")
        if prior is None:
            priors.from_data |= "lengths" not in self.settings
            prior = LogNormal(round(math.log(median), 2), 1)
        length = priors.declare(name, prior, Interval(shortest, longest))
        return _Length(length, (shortest, longest))

    def basis(self, length: _Length, centred: bool) -> tuple[FloatArray, Operand]:
        """The columns, and their weights' sds for a process whose sd is 1.

        Centring them over the first rows' range leaves the level to the intercept.
        """
        call, rows = self.call, self.rows
        margin = ROOM * (self.high - self.low)
        over = self.settings.get("over", [self.low - margin, self.high + margin])
        low, high = _ends("over", over)
        x = rows.numbers(call.args[0])
        needs = f"values from {low[0]:.10g} to {high[0]:.10g}, or a wider over=[low, high] in gp()"
        rows.require(call.args[0].text, x, (low <= x) & (x <= high), needs)
        nu = self.settings.get("nu")
        if isinstance(nu, str | list):
            raise ModelError(f"In {call.text}, nu needs a number such as 1.5.")
        kernel = RBF(length.value) if nu is None else Matern(length.value, nu=nu)
        basis = kernel.basis(Region(low, high, length.limits))
        rows.require_room(len(basis.sds), call.text)
        columns = basis.columns(x[:, None])
        if centred:
            columns -= basis.columns(np.linspace(self.low, self.high, _POINTS)[:, None]).mean(0)
        return columns, basis.sds


def _ends(name: str, setting: Setting) -> tuple[FloatArray, FloatArray]:
    """The two ends of a range, each as an array for the one input."""
    return ends_of(name, cast("tuple[float, float]", setting), 1)  # which checks the numbers


def _process_of(call: Tree, rows: Rows) -> _Process:
    x = call.args[0]
    settings = {name: literal(tree) for name, tree in arguments(call).items() if name != "x"}

    def first_range() -> list[float]:
        moments = rows.moments(f"the values of {x.text}", rows.numbers(x))
        if moments.low == moments.high:
            raise DataError(f"{call.text} needs different values of {x.text!r}.")
        return [float(moments.low), float(moments.high)]

    rows.frozen[call.text] = f"the basis of {call.text}"
    low, high = rows.recall(f"range of {call.text}", first_range)
    return _Process(call, rows, settings, low, high)
