"""`Rows`: a formula's variables on the rows of one table, with what the first table settled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from posteriori.data import Table, encode, read_table
from posteriori.data.reading import label_array, labels_of
from posteriori.errors import DataError, ModelError, suggest
from posteriori.formula.design import bases
from posteriori.formula.design.moments import Moments, Pool, moments_of, own_rows
from posteriori.formula.notation.functions import (
    FACTORS,
    OF_ROWS,
    OPERATORS,
    SUMMARIES,
    TESTS,
    arguments,
    literal,
    whole_setting,
)
from posteriori.formula.notation.syntax import Tree

MOST_DEGREE = 20
MOST_KNOTS = 200
MOST_CELLS = 250_000_000
# In the memory of a fit by 0.1.0, whose formula keeps the meaning that it had then.
AS_FIRST_RELEASED = "read as by 0.1.0"


class Factor(NamedTuple):
    """Each row's position among the `levels`, of which the first is the reference."""

    name: str
    levels: list[Any]
    codes: np.ndarray


class Numbers(NamedTuple):
    """One or more columns of numbers, shaped (row, column)."""

    names: list[str]
    values: np.ndarray


class Rows:
    """The complete rows of a table. `memory` holds plain JSON values, and gains any that it lacks.

    Means and sds count each row by its weight, as if the row were repeated. They come through
    `pool`, which may know of more rows than these.
    """

    def __init__(
        self, table: Table, count: int, memory: dict[str, Any], pool: Pool = own_rows
    ) -> None:
        self.table, self.count, self.memory, self.pool = table, count, memory, pool
        self.weights: np.ndarray | None = None
        self.frozen: dict[str, str] = {}
        self.references: dict[str, Any] = {}
        self._variables: dict[Tree, Factor | Numbers] = {}

    @property
    def row_numbers(self) -> np.ndarray:
        """Each row's position in the table as it was read."""
        return self.table.row_numbers if self.table.rows else np.arange(self.count)

    def recall(self, key: str, first_time: Callable[[], Any]) -> Any:
        """What `first_time` gave on the first table."""
        if key not in self.memory:
            self.memory[key] = first_time()
        return self.memory[key]

    def moments(
        self, key: str, values: Any, weighted: bool = True, of_exp: bool = False
    ) -> Moments:
        """The moments over all rows of the values that `key` names."""
        values = values if np.ndim(values) else np.broadcast_to(values, self.count)

        def tally(first: int) -> Moments:
            weights = self.weights[first:] if weighted and self.weights is not None else None
            return moments_of(values[first:], weights, of_exp)

        return self.pool(key, tally)

    def variable(self, tree: Tree) -> Factor | Numbers:
        """A predictor. Text and categorical columns are factors."""
        if tree not in self._variables:
            self._variables[tree] = self._variable(tree)
        return self._variables[tree]

    def is_factor(self, tree: Tree) -> bool:
        """Whether the variable holds labels."""
        if tree.kind != "column":
            return tree.is_call(*FACTORS)

        def holds_labels() -> bool:
            declared = self.table.levels(tree.value) is not None
            return declared or self.table.column(tree.value).dtype.kind == "O"

        return self.recall(f"{tree.text} is a factor", holds_labels)

    def numbers(self, tree: Tree) -> np.ndarray:
        """A finite number for each row."""
        with np.errstate(all="ignore"):
            values = self._per_row(tree.text, self.evaluate(tree))
        self.require(tree.text, values, np.isfinite(values), "finite numbers")
        return values

    def counts(self, tree: Tree) -> np.ndarray:
        """How often each row counts."""
        weights = self.numbers(tree)
        self.require(tree.text, weights, weights >= 0, "counts from 0 up")
        return weights

    def labels(self, tree: Tree) -> np.ndarray:
        """A label for each row."""
        tree = _inside_factor(tree)
        if tree.kind == "column":
            return self._per_row(tree.text, self.table.labels(tree.value))
        return labels_of(self.numbers(tree))

    def factor(self, tree: Tree, by_value: bool = False) -> Factor:
        """The variable as a factor, whose levels are those of the first table.

        A file's 2.5 and 10 are labels as typed, unless they are taken `by_value`.
        """
        numbers = self._as_numbers(tree) if by_value else None
        labels = self.labels(tree) if numbers is None else labels_of(numbers)
        name, (present, places) = _inside_factor(tree).text, encode(labels)
        levels = self.recall(f"levels of {tree.text}", lambda: self._first_levels(tree, present))
        codes = encode(present, label_array(levels))[1][places]
        if codes.min() < 0:
            row = int(codes.argmin())
            label = present.tolist()[places[row]]
            raise DataError(
                f"{name!r} is {label!r} in row {self.row_numbers[row]} (counting from 0), which is "
                f"not one of its levels in the model. {suggest(label, levels)} To allow for new "
                f"labels, fit it as a group, (1 | {name}), or list them in C({name}, levels=[...])."
            )
        return Factor(name, levels, codes)

    def spline(self, call: Tree) -> np.ndarray:
        """The columns of s(x)."""
        size = whole_setting(call, "k", 3, MOST_KNOTS, default=10)
        return self._curve(call, size, 3, bases.fit_spline, bases.spline)

    def require(self, name: str, values: np.ndarray, holds: np.ndarray, needs: str) -> None:
        """Raise a `DataError` that names the first row in which a test fails."""
        if not holds.all():
            wrong = np.flatnonzero(~holds)
            raise DataError(
                f"{name!r} is {values[wrong[0]]:g} in row {self.row_numbers[wrong[0]]} (counting "
                f"from 0), but it needs {needs}; {len(wrong)} of {self.count} rows break this. "
                "Correct them, or leave them out."
            )

    def require_room(self, columns: int, name: str) -> None:
        """Refuse a matrix that is too large, before it is made."""
        if self.count * columns > MOST_CELLS:
            raise ModelError(
                f"With {name!r}, {self.count:,} rows by {columns:,} columns pass the limit of "
                f"{MOST_CELLS:,} numbers. Fit a factor with many levels as a group: (1 | g)."
            )

    def refuse_single_level(self, name: str, level: Any) -> NoReturn:
        """Explain that a factor or a group needs a second level."""
        raise DataError(
            f"{name!r} has the single level {level!r} in the {self.count} complete rows, so there "
            "is nothing to compare it with. Leave it out, or add rows of another level."
        )

    def evaluate(self, tree: Tree, instead: dict[str, np.ndarray] | None = None) -> Any:
        """An expression's value in 64-bit floats, with other values `instead` of some columns."""
        if tree.kind == "column":
            if instead and tree.value in instead:
                return instead[tree.value]
            return self._per_row(tree.text, self.table.numbers(tree.value))
        if tree.kind == "number":
            return np.float64(tree.value)
        if tree.kind == "call":
            return self._call(tree, instead)
        if tree.kind in TESTS and any(each.kind == "text" for each in tree.args):
            if tree.kind in ("==", "!="):
                return self._has_label(tree)
            if tree.kind[0] in "<>":
                return TESTS[tree.kind](*(self._dates(x, tree.text) for x in tree.args)) * 1.0
        if tree.kind not in OPERATORS and tree.kind not in TESTS:
            raise ModelError(f"{tree.text} cannot stand where a number is needed.")
        parts = [self.evaluate(each, instead) for each in tree.args]
        if tree.kind in OPERATORS:
            return OPERATORS[tree.kind](*parts)
        undefined = np.isnan(np.broadcast_arrays(*parts)).any(axis=0)
        return np.where(undefined, np.nan, TESTS[tree.kind](*parts))

    def _call(self, call: Tree, instead: dict[str, np.ndarray] | None) -> Any:
        name, given = call.value, list(arguments(call).values())
        if name in OF_ROWS:
            parts = [self.evaluate(each, instead) for each in given]
            if name == "ifelse" and AS_FIRST_RELEASED not in self.memory:
                return np.where(np.isnan(parts[0]), np.nan, OF_ROWS[name](*parts))
            return OF_ROWS[name](*parts)
        if name in SUMMARIES:
            return self._summary(name, given[0])
        if name == "days":
            return self._days(given[0], call.text)
        if name not in ("center", "scale"):
            raise ModelError(
                f"{call.text} cannot stand where a single column of numbers is needed."
            )
        centred = self.evaluate(given[0], instead) - self._summary("mean", given[0])
        if name == "center":
            return centred
        if not (sd := self._summary("sd", given[0])):
            raise DataError(f"{given[0].text!r} is the same in every row, so it cannot be scaled.")
        return centred / sd

    def _summary(self, name: str, tree: Tree) -> Any:
        def compute() -> float:
            values = self.numbers(tree)
            if name != "median":
                found = self.moments(f"the values of {tree.text}", values)
                count = found.weight
                sd = found.spread * (count / (count - 1) if count > 1 else 1) ** 0.5
                return float(
                    {"mean": found.mean, "sd": sd, "min": found.low, "max": found.high}[name]
                )
            if self.weights is not None:
                how: dict[str, Any] = {"weights": self.weights, "method": "inverted_cdf"}
                return float(np.quantile(values, 0.5, **how) - np.quantile(-values, 0.5, **how)) / 2
            return float(np.median(values))

        value = self.recall(key := f"{name}({tree.text})", compute)
        self.frozen[key] = f"{key} = {value:.6g}"
        return np.float64(value)

    def _dates(self, tree: Tree, within: str) -> np.ndarray:
        """A column of dates, or one date in quotes."""
        table = read_table({tree.value: tree.value}) if tree.kind == "text" else self.table
        if (
            tree.kind in ("column", "text")
            and (dates := table.column(tree.value)).dtype.kind == "M"
        ):
            return dates
        raise DataError(f"{within} needs dates such as 2024-01-31, unlike {tree.text!r}.")

    def _days(self, tree: Tree, within: str) -> Any:
        if tree.kind == "text":
            raise ModelError(f"{within} needs a column, from whose first date it counts.")
        dates = self._dates(tree, within)
        key = f"the first {tree.text}"
        first = self.recall(key, lambda: str(np.datetime_as_string(dates.min(), unit="auto")))
        self.frozen[key] = f"{key} = {first}"
        return (dates - np.datetime64(first)) / np.timedelta64(1, "D")

    def _has_label(self, test: Tree) -> np.ndarray:
        variable, label = sorted(test.args, key=lambda each: each.kind == "text")
        labels = self.labels(variable)
        matches = encode(labels, label_array([label.value]))[1] == 0
        if AS_FIRST_RELEASED in self.memory:  # the text "1" was not the text "1.0"
            matches[matches] = [x == label.value or type(x) is not str for x in labels[matches]]
        if not self.recall(f"{test.text} occurs", lambda: bool(matches.any())):
            known = suggest(label.value, encode(labels)[0].tolist())
            raise DataError(f"{variable.text!r} is never {label.value!r}. {known}")
        return (matches == (test.kind == "==")).astype(float)

    def _variable(self, tree: Tree) -> Factor | Numbers:
        if self.is_factor(tree):
            factor = self.factor(tree)
            if len(factor.levels) < 2:
                self.refuse_single_level(factor.name, factor.levels[0])
            return factor
        if tree.is_call("poly"):
            degree = whole_setting(tree, "degree", 1, MOST_DEGREE)
            values = self._curve(tree, degree, degree + 1, bases.fit_polynomials, bases.polynomials)
            return Numbers([f"{tree.text}[{k + 1}]" for k in range(degree)], values)
        if tree.kind != "column":
            return Numbers([tree.text], self.numbers(tree)[:, None])
        if self.table.column(tree.value).dtype.kind == "M":
            typed = tree.value if tree.value.isidentifier() else f"`{tree.value}`"
            raise DataError(
                f"{tree.text!r} holds dates. Write days({typed}) for a trend, or "
                f"C({typed}) for an effect of each date."
            )
        if (values := self.table.numbers(tree.value)).ndim == 2 and values.shape[1] > 1:
            sums = values.sum(axis=1)
            self.require(tree.text, sums, np.isfinite(sums), "finite numbers")
            width = self.recall(f"width of {tree.text}", lambda: values.shape[1])
            if values.shape[1] != width:
                raise DataError(f"{tree.text!r} needs {width} values in each row, as in the fit.")
            return Numbers([f"{tree.text}[{k}]" for k in range(width)], values)
        if f"width of {tree.text}" in self.memory:
            raise DataError(f"{tree.text!r} needs to be a matrix, as in the fit.")
        return Numbers([tree.text], self.numbers(tree)[:, None])

    def _curve(
        self, call: Tree, size: int, least: int, fit: Callable[..., Any], apply: Callable[..., Any]
    ) -> np.ndarray:
        self.require_room(size, call.text)
        x = self.numbers(call.args[0])

        def first_time() -> Any:
            if (distinct := len(np.unique(x))) < least:
                raise DataError(
                    f"{call.text} needs {least} different values of {call.args[0].text!r}, but "
                    f"there are {distinct}. Use a simpler term."
                )
            return fit(x, size)

        self.frozen[call.text] = f"the basis of {call.text}"
        return apply(x, self.recall(call.text, first_time))

    def declared_order(self, tree: Tree) -> list[Any] | None:
        """The levels that the formula or a categorical column lists, if either does."""
        if tree.kind == "call" and (listed := arguments(tree).get("levels")):
            levels = literal(listed)
            if not isinstance(levels, list) or any(isinstance(each, list) for each in levels):
                raise ModelError(f'In {tree.text}, levels= needs a list such as ["low", "high"].')
            return levels
        inner = _inside_factor(tree)
        declared = self.table.levels(inner.value) if inner.kind == "column" else None
        return None if declared is None else declared.tolist()

    def _as_numbers(self, tree: Tree) -> np.ndarray | None:
        """The values of a column of numbers whose labels are text; None for any other."""
        inner = _inside_factor(tree)
        with suppress(DataError):  # 1, 2 and 3b are no numbers, but serve as labels
            if self.labels(tree).dtype == object and self.table.column(inner.value).dtype == float:
                return self.evaluate(inner)
        return None

    def _first_levels(self, tree: Tree, present: np.ndarray) -> list[Any]:
        given = arguments(tree) if tree.is_call(*FACTORS) else {}
        levels = self.declared_order(tree)
        if levels is None:
            levels = present.tolist()
            if present.dtype == object and (numbers := self._as_numbers(tree)) is not None:
                value = dict(zip(self.labels(tree).tolist(), numbers.tolist(), strict=True))
                levels.sort(key=value.__getitem__)
        elif "levels" not in given:
            levels = [levels[k] for k in np.sort(encode(present, label_array(levels))[1])]
        if "ref" in given:
            wanted = literal(given["ref"])
            place = -1 if isinstance(wanted, list) else encode([wanted], label_array(levels))[1][0]
            if place < 0:
                raise DataError(
                    f"In {tree.text}, {wanted!r} is no level. {suggest(wanted, levels)}"
                )
            levels.insert(0, levels.pop(place))
        return levels

    def _per_row(self, name: str, values: Any) -> np.ndarray:
        if np.ndim(values) > 1 and np.size(values) != self.count:
            raise DataError(f"{name!r} has shape {values.shape}, but needs one value per row.")
        return np.broadcast_to(np.ravel(values), (self.count,))


def _inside_factor(tree: Tree) -> Tree:
    return tree.args[0] if tree.is_call(*FACTORS) else tree
