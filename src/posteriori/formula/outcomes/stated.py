"""`StatedOutcome`: one outcome as it was written, with its family, options and formulas."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from posteriori.data import Table, with_columns
from posteriori.errors import ModelError
from posteriori.formula.notation.dialects import Surv, outcome_and_options
from posteriori.formula.notation.functions import arguments, check_calls
from posteriori.formula.notation.syntax import Tree, column, parse
from posteriori.formula.outcomes.choice import chosen_family
from posteriori.formula.outcomes.families import Family
from posteriori.formula.outcomes.reading import trials_of

# The options that say how much a row counts
WEIGHT_OPTIONS = ("weights", "sampling_weights")
# The options that name a column, or an expression of columns
COLUMN_OPTIONS = (*WEIGHT_OPTIONS, "censored", "se")
# Those of them that apply to new rows too, if these have their columns
PREDICTION_OPTIONS = ("se",)
# The bounds of trunc(), which new rows need. Only a left side gives these, and "censored_to".
BOUNDS = ("lb", "ub")
# The options by which the data are not a plain sample from the family
LIMITS = ("censored", *BOUNDS)
# The key of the main formula among those of the family's further parameters
LOCATION = ""


@dataclass(frozen=True, eq=False)
class StatedOutcome:
    """An outcome, `left`, with the right side of its location and of each further parameter.

    `given` has the text of the options that name a column, and `expressions` what each means if
    the data have no column of that very name. The `label` begins the names of its parameters, and
    is None unless the model has several outcomes.
    """

    family: Family
    left: Tree
    rights: Mapping[str, Tree]
    given: Mapping[str, str]
    expressions: Mapping[str, Tree]
    label: str | None = None

    @property
    def holds_labels(self) -> bool:
        """Whether its values are labels even if they are numbers."""
        return self.family.outcome in ("ordered", "classes")

    def options(self, table: Table | None = None) -> dict[str, Tree]:
        """The options as expressions. A column's own name needs no backticks."""
        found = {}
        for option, text in self.given.items():
            is_column = table is not None and text in table
            found[option] = column(text) if is_column else self.expressions[option]
            check_calls(found[option])
        return found

    def options_for_prediction(self, table: Table) -> dict[str, Tree]:
        """The options that apply to these new rows."""
        return {
            option: tree
            for option, tree in self.options(table).items()
            if option in BOUNDS
            or (option in PREDICTION_OPTIONS and all(name in table for name in tree.columns))
        }

    @property
    def is_truncated(self) -> bool:
        """Whether the outcome's distribution is cut off, so that its mean is not the family's."""
        return not self.family.predicts_hazards and any(bound in self.given for bound in BOUNDS)

    @property
    def expects_its_predictor(self) -> bool:
        """Whether its expected value is the linear predictor itself."""
        return self.family.is_additive and not self.is_truncated

    @property
    def open_ends(self) -> dict[str, float]:
        """The columns in which a gap is the open end of an interval, each with that infinity."""
        low, high, may_lack_low = self.left, self.expressions.get("censored_to"), False
        call = self.expressions.get("censored")
        if call is not None and call.is_call("Surv") and "interval" in (surv := Surv.of(call)).type:
            low, high, may_lack_low = surv.time, surv.time2, surv.type == "interval2"
        if high is None:
            return {}
        # A column of both ends, as in lo - birth and hi - birth, opens neither.
        upper = {name: np.inf for name in high.columns if name not in low.columns}
        lower = {name: -np.inf for name in low.columns if name not in high.columns}
        return upper | lower if may_lack_low else upper

    def with_open_ends(self, table: Table) -> Table:
        """The table with those gaps filled. A row with both ends open stays incomplete."""
        ends = {name: end for name, end in self.open_ends.items() if table.missing(name).any()}
        if not ends:
            return table
        gaps = {name: table.missing(name) for name in ends}
        lacks_low, lacks_high = (
            np.logical_or.reduce([gaps[name] for name in ends if ends[name] == end])
            for end in (-np.inf, np.inf)
        )
        says_nothing = lacks_low & lacks_high
        filled = {
            name: np.where(gaps[name] & ~says_nothing, end, table.numbers(name))
            for name, end in ends.items()
        }
        return with_columns(table, filled)

    def columns(self, predicting: bool) -> tuple[str, ...]:
        """The columns that the left side reads."""
        tree = trials_of(self.left) if predicting else self.left
        return () if tree is None else tree.columns

    def to_json(self) -> dict[str, object]:
        """The options from which `stated_outcome` makes it again."""
        given = {name: text for name, text in self.given.items() if name in COLUMN_OPTIONS}
        return {**self.family.to_json(), **given}


def stated_outcome(left: Tree, right: Tree, options: Mapping[str, object]) -> StatedOutcome:
    """Check the left side of an outcome's main formula, and the options that are about it."""
    chooses_family = options.get("family") is not None or options.get("quantile") is not None
    if not chooses_family and _is_of_lifetimes(left):
        options = {**options, "family": "weibull"}
    family = chosen_family(options)
    left, given = outcome_and_options(left, family.name, _column_options(options))
    if "weights" in given and "sampling_weights" in given:
        raise ModelError(
            "Give weights=, which count rows, or sampling_weights=, which weigh those of a survey; "
            "not both."
        )
    check_calls(left)
    _require_one_outcome(left)
    _require_suitable_family(family, left.bare, given)
    expressions = {option: _expression_or_name(text) for option, text in given.items()}
    return StatedOutcome(family, left.bare, {LOCATION: right}, given, expressions)


def _is_of_lifetimes(left: Tree) -> bool:
    """Whether the outcome is Surv(time, event), of times that are not already logarithms."""
    calls = [tree for tree in left.walk() if tree.is_call("Surv")]
    times = (tree for call in calls for tree in arguments(call)["time"].walk())
    return bool(calls) and not any(tree.is_call("log", "log2", "log10") for tree in times)


def _column_options(options: Mapping[str, object]) -> dict[str, str]:
    given = {}
    for name in COLUMN_OPTIONS:
        value = options.get(name)
        if isinstance(value, str):
            given[name] = value
        elif value is not None:
            raise ModelError(f"{name}= needs the name of a column, not a {type(value).__name__}.")
    return given


def _require_one_outcome(left: Tree) -> None:
    is_plain_sum = left.kind == "+" and not any(summand.kind == "-" for summand in left.args)
    if left.kind == "||" or is_plain_sum:
        raise ModelError(f"A formula has one outcome, not {left.text!r}. For a sum write I(a + b).")


def _require_suitable_family(family: Family, left: Tree, given: Mapping[str, str]) -> None:
    if left.is_call("cbind") and family.of_trials is None:
        raise ModelError(
            f"{left.text} counts successes and failures: choose the family binomial. For several "
            "outcomes, write mvbind()."
        )
    if family.of_trials is not None and family.parameters and not left.is_call("cbind"):
        raise ModelError(
            f"The {family.name} family needs the number of trials, as in {left.text} | trials(n)."
        )
    if "se" in given and not family.takes_errors:
        raise ModelError(
            f"Standard errors need the family gaussian or student_t, not {family.name}."
        )
    if given.keys() & LIMITS and not (family.outcome == "numbers" and family.has_tails):
        how = "censored" if "censored" in given else "truncated"
        raise ModelError(f"An outcome of the {family.name} family cannot be {how}.")
    if "ub" in given and family.predicts_hazards:
        raise ModelError("The cox family does not support trunc(ub=). Choose a parametric one.")


def _expression_or_name(text: str) -> Tree:
    try:
        tree, *others = parse(text)
    except ModelError:
        return column(text)  # the table then offers its nearest name
    return column(text) if others else tree
