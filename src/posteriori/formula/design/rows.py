"""`Rows`: a formula's expressions on the rows of one table, with what the first table settled."""

from collections.abc import Callable, Mapping
from typing import NoReturn, TypeVar, cast

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.data import Table, encode, read_table
from posteriori.data.labels import has_numbers
from posteriori.data.matrices.known import KnownMatrix
from posteriori.data.reading import label_array, labels_of
from posteriori.data.zones import UTC
from posteriori.errors import DataError, ModelError, RowNumber, RowTotal, suggest
from posteriori.formula.design.memory import Variable
from posteriori.formula.design.moments import Moments, Pool, moments_of, own_rows
from posteriori.formula.notation.functions import (
    EXACT_TEXT,
    OF_ROWS,
    OPERATORS,
    SUMMARIES,
    TESTS,
    UNCERTAIN,
    Label,
    arguments,
    inside_factor,
)
from posteriori.formula.notation.syntax import Tree
from posteriori.graph import Operand

# Numbers in one matrix: 2 GB
MOST_CELLS = 250_000_000

_Settled = TypeVar("_Settled")


class Rows:
    """The complete rows of a table. `memory` holds plain JSON values, and gains any that it lacks.

    Means and sds count each row by its weight, as if the row were repeated. They come through
    `pool`, which may know of more rows than these.
    """

    def __init__(
        self, table: Table, count: int, memory: dict[str, object], pool: Pool = own_rows
    ) -> None:
        self.table = table
        self.count = count
        self.memory = memory
        self.pool = pool
        self.weights: FloatArray | None = None
        # The matrices that terms may name, and the table before rows with gaps were dropped
        self.matrices: Mapping[str, KnownMatrix] = {}
        self.with_gaps = table
        # Each variable that was read, with its values
        self.variables: dict[Tree, tuple[Variable, np.ndarray]] = {}
        # The values of those that are unknown, such as mi(x); `variables` has typical ones
        self.uncertain: dict[Tree, Operand] = {}
        # For the model's notes: what keeps its value for new rows, and each factor's reference
        self.frozen: dict[str, str] = {}
        self.references: dict[str, Label] = {}

    @property
    def row_numbers(self) -> IntArray:
        """Each row's position in the table as it was read."""
        return self.table.row_numbers if self.table.rows else np.arange(self.count)

    def recall(self, key: str, first_time: Callable[[], _Settled]) -> _Settled:
        """What `first_time` gave on the first table."""
        if key not in self.memory:
            self.memory[key] = first_time()
        return cast("_Settled", self.memory[key])

    def moments(
        self, key: str, values: FloatArray | float, weighted: bool = True, of_exp: bool = False
    ) -> Moments:
        """The moments over all rows of the values that `key` names."""
        per_row = np.asarray(values) if np.ndim(values) else np.broadcast_to(values, self.count)

        def tally(first: int) -> Moments:
            weights = self.weights[first:] if weighted and self.weights is not None else None
            return moments_of(per_row[first:], weights, of_exp)

        return self.pool(key, tally)

    def numbers(self, tree: Tree) -> FloatArray:
        """A finite number for each row."""
        with np.errstate(all="ignore"):
            values = self._per_row(tree.text, self.evaluate(tree))
        self.require(tree.text, values, np.isfinite(values), "finite numbers")
        return values

    def counts(self, tree: Tree) -> FloatArray:
        """How often each row counts."""
        weights = self.numbers(tree)
        self.require(tree.text, weights, weights >= 0, "counts from 0 up")
        return weights

    def labels(self, tree: Tree) -> np.ndarray:
        """A label for each row."""
        tree = inside_factor(tree)
        if tree.kind == "column":
            return self._per_row(tree.text, self.table.labels(tree.name))
        return labels_of(self.numbers(tree))

    def is_text(self, tree: Tree) -> bool:
        """Whether this is a plain column of text."""
        return tree.kind == "column" and self.table.column(tree.name).dtype.kind == "O"

    def require(self, name: str, values: FloatArray, holds: BoolArray, needs: str) -> None:
        """Raise a `DataError` that names the first row in which a test fails."""
        if not holds.all():
            wrong = np.flatnonzero(~holds)
            raise DataError(
                f"{name!r} is {values[wrong[0]]:g} in row ",
                RowNumber(self.row_numbers[wrong[0]]),
                f" (counting from 0), but it needs {needs}; {len(wrong)} of {self.count} rows "
                "break this. Correct them, or leave them out.",
                has_tally=True,
            )

    def require_room(self, columns: int, name: str) -> None:
        """Refuse a matrix that is too large, before it is made."""
        if self.count * columns > MOST_CELLS:
            raise ModelError(
                f"With {name!r}, {self.count:,} rows by {columns:,} columns pass the limit of "
                f"{MOST_CELLS:,} numbers. Fit a factor with many levels as a group: (1 | g)."
            )

    def refuse_single_level(self, name: str, level: object) -> NoReturn:
        """Explain that a factor or a group needs a second level."""
        raise DataError(
            f"{name!r} has the single level {level!r} in the ",
            RowTotal(self.count),
            " complete rows, so there is nothing to compare it with. Leave it out, or add rows of "
            "another level.",
        )

    def evaluate(self, tree: Tree, instead: Mapping[str, np.ndarray] | None = None) -> FloatArray:
        """An expression's value in 64-bit floats, with other values `instead` of some columns."""
        if tree.kind == "column":
            if instead and tree.name in instead:
                return instead[tree.name]
            return self._per_row(tree.text, self.table.numbers(tree.name))
        if tree.kind == "number":
            return np.array(tree.value, float)
        if tree.kind == "call":
            return self._call(tree, instead)
        if tree.kind in TESTS and any(arg.kind == "text" for arg in tree.args):
            if tree.kind in ("==", "!="):
                return self._has_label(tree)
            if tree.kind[0] in "<>":
                return TESTS[tree.kind](*self._as_dates(tree)) * 1.0
        if tree.kind not in OPERATORS and tree.kind not in TESTS:
            raise ModelError(f"{tree.text} cannot stand where a number is needed.")
        parts = [self.evaluate(arg, instead) for arg in tree.args]
        if tree.kind in OPERATORS:
            return OPERATORS[tree.kind](*parts)
        undefined = np.isnan(np.broadcast_arrays(*parts)).any(axis=0)
        return np.where(undefined, np.nan, TESTS[tree.kind](*parts))

    def _call(self, call: Tree, instead: Mapping[str, np.ndarray] | None) -> FloatArray:
        name, given = call.name, list(arguments(call).values())
        if name in OF_ROWS:
            return OF_ROWS[name](*(self.evaluate(arg, instead) for arg in given))
        if name in SUMMARIES:
            return np.array(self._summary(name, given[0]))
        if name == "days":
            return self._days(given[0], call.text)
        if name in UNCERTAIN:
            raise ModelError(
                f"{call.text} is unknown, so it can stand only in terms, in their products and in "
                "arithmetic, as in mi(x):z + I(mi(x)^2)."
            )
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

    def _summary(self, name: str, tree: Tree) -> float:
        """A summary such as the mean, of the first table."""
        key = f"{name}({tree.text})"
        value = self.recall(key, lambda: self._first_summary(name, tree))
        self.frozen[key] = f"{key} = {value:.6g}"
        return float(value)

    def _first_summary(self, name: str, tree: Tree) -> float:
        values = self.numbers(tree)
        if name == "median":
            return _median(values, self.weights)
        found = self.moments(f"the values of {tree.text}", values)
        if name == "sd":
            bessel = found.weight / (found.weight - 1) if found.weight > 1 else 1
            return float(found.spread * bessel**0.5)
        return float({"mean": found.mean, "min": found.low, "max": found.high}[name])

    def _dates(self, tree: Tree, within: str) -> np.ndarray:
        """A column of dates."""
        if tree.kind != "column" or self.table.column(tree.name).dtype.kind != "M":
            raise _no_dates(tree, within)
        return self.table.column(tree.name)

    def _as_dates(self, test: Tree) -> list[np.ndarray]:
        """Both sides of a test of a column against a date in quotes, which is read in its zone."""
        variable, quoted = sorted(test.args, key=lambda arg: arg.kind == "text")
        dates = self._dates(variable, test.text)

        def first_time() -> str:
            typed = read_table({variable.name: quoted.name})
            if typed.column(variable.name).dtype.kind != "M":
                raise _no_dates(quoted, test.text)
            zones = self.table.select([variable.name]).zones()
            return str(typed.in_zones(zones).column(variable.name))

        date = np.array(self.recall(f"the date in {test.text}", first_time), "datetime64")
        return [dates if arg is variable else date for arg in test.args]

    def require_one_origin(self, tree: Tree) -> None:
        """Refuse days() of two columns of dates as one time, since each counts from its first."""
        counted = (call.args[0] for call in tree.walk() if call.is_call("days"))
        names = dict.fromkeys(x.name for x in counted if x.kind == "column")
        dates = [name for name in names if self.table.column(name).dtype.kind == "M"]
        is_settled = all(f"the first {name}" in self.memory for name in dates)  # as in a saved fit
        if len(dates) > 1 and not is_settled:
            raise ModelError(
                f"In {tree.text}, {dates[0]!r} and {dates[1]!r} would each count from their own "
                "first date. Subtract within the call, as in days(stop - start)."
            )

    def _days(self, tree: Tree, within: str) -> FloatArray:
        if tree.kind == "text":
            raise ModelError(f"{within} needs a column, from whose first date it counts.")
        if tree.kind == "column" and self.table.column(tree.name).dtype.kind == "m":
            return self.table.column(tree.name) / np.timedelta64(1, "D")
        if tree.kind == "+" and [part.kind for part in tree.args] == ["column", "-"]:
            later, earlier = tree.args[0], tree.args[1].args[0]
            between = self._dates(later, within) - self._dates(earlier, within)
            return np.asarray(between / np.timedelta64(1, "D"))
        dates = self._dates(tree, within)
        key = f"the first {tree.text}"
        first = np.array(
            self.recall(key, lambda: str(np.datetime_as_string(dates.min(), unit="auto"))), "M8"
        )
        self.frozen[key] = f"{key} = {(self.table.zone(tree.name) or UTC).labels(first)}"
        return (dates - first) / np.timedelta64(1, "D")

    def _is_of_dates(self, variable: Tree, label: Tree) -> bool:
        has_dates = variable.kind == "column" and self.table.zone(variable.name) is not None
        return has_dates and read_table({"label": label.name}).zone("label") is not None

    def _has_label(self, test: Tree) -> FloatArray:
        variable, label = sorted(test.args, key=lambda arg: arg.kind == "text")
        if self._is_of_dates(variable, label):
            matches = self._per_row(variable.text, np.equal(*self._as_dates(test)))
        else:
            labels = self.labels(variable)
            self._refuse_codes(variable, labels, label)
            matches = encode(labels, label_array([label.value]))[1] == 0
            if test.value == EXACT_TEXT:
                matches[matches] = [x == label.value or type(x) is not str for x in labels[matches]]
        if not self.recall(f"{test.text} occurs", lambda: bool(matches.any())):
            known = suggest(label.value, encode(self.labels(variable))[0].tolist())
            raise DataError(f"{variable.text!r} is never {label.value!r}. {known}")
        return (matches == (test.kind == "==")).astype(float)

    def _refuse_codes(self, variable: Tree, labels: np.ndarray, wanted: Tree) -> None:
        """Numbers in place of a categorical column's words would never be the wanted one."""
        if variable.kind != "column":
            return

        def declares_words() -> bool:
            levels = self.table.levels(variable.name)
            return levels is not None and not has_numbers(levels)

        are_words = self.recall(f"the levels of {variable.text} are words", declares_words)
        if are_words and labels.dtype.kind in "iuf":
            raise DataError(
                f"{variable.text!r} holds numbers, but the fit had labels such as "
                f"{wanted.value!r}. Give the labels in place of their codes."
            )

    def _per_row(self, name: str, values: np.ndarray) -> np.ndarray:
        if np.ndim(values) > 1 and np.size(values) != self.count:
            raise DataError(f"{name!r} has shape {values.shape}, but needs one value per row.")
        return np.broadcast_to(np.ravel(values), (self.count,))


def row_count(table: Table) -> int:
    """The number of rows. Single values alone make one."""
    if table.rows == 0:
        raise DataError("The data have no rows.")
    if table.rows is None:
        shapes = {name: table.missing(name).shape for name in table.names}
        if lengths := [f"{name!r} has {shape[0]}" for name, shape in shapes.items() if shape]:
            raise DataError(f"The columns need one length, but {', '.join(lengths)}.")
    return table.rows or 1


def _no_dates(tree: Tree, within: str) -> DataError:
    return DataError(f"{within} needs dates such as 2024-01-31, unlike {tree.text!r}.")


def _median(values: FloatArray, weights: FloatArray | None) -> float:
    """The median of the rows, each repeated by its weight: midway between the middle two."""
    if weights is None:
        return float(np.median(values))
    lower = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    upper = -np.quantile(-values, 0.5, weights=weights, method="inverted_cdf")
    return float(lower + upper) / 2
