"""Labels to codes: a factor's levels and their order, and the labels of a grouping."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.data.labels import duration_labels
from posteriori.data.reading import label_array, labels_of
from posteriori.errors import DataError, ModelError, RowNumber, suggest
from posteriori.formula.design.memory import is_factor_key, levels_key
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import Term
from posteriori.formula.notation.functions import FACTORS, Label, arguments, inside_factor, literal
from posteriori.formula.notation.syntax import Tree
from posteriori.model import Labels

_MOST_NAMED = 12  # labels in a message


class Factor(NamedTuple):
    """Each row's position among the `levels`, of which the first is the reference."""

    name: str
    levels: list[Label]
    codes: IntArray


def is_factor(tree: Tree, rows: Rows) -> bool:
    """Whether a variable holds labels: a call such as C(), text, or a categorical column."""
    if tree.kind != "column":
        return tree.is_call(*FACTORS)

    def holds_labels() -> bool:
        return rows.table.levels(tree.name) is not None or rows.is_text(tree)

    return rows.recall(is_factor_key(tree), holds_labels)


def factor_of(tree: Tree, rows: Rows, by_value: bool = False, is_outcome: bool = False) -> Factor:
    """The variable as a factor, whose levels are those of the first table.

    A file's 2.5 and 10 are labels as typed, unless they are taken `by_value`.
    """
    name = inside_factor(tree).text
    numbers = _numbers_behind_text(tree, rows) if by_value else None
    present, places = encode(rows.labels(tree) if numbers is None else labels_of(numbers))
    levels = rows.recall(levels_key(tree), lambda: _first_levels(tree, present, rows))
    codes = encode(present, label_array(levels))[1][places]
    if codes.min() < 0:
        row = int(codes.argmin())
        label = present.tolist()[places[row]]
        as_group = "" if is_outcome else f"fit it as a group, (1 | {name}), or "
        raise DataError(
            f"{name!r} is {label!r} in row ",
            RowNumber(rows.row_numbers[row]),
            " (counting from 0), which is "
            f"not one of its levels in the model. {suggest(label, levels)} To allow for new "
            f"labels, {as_group}list them in C({name}, levels=[...]).",
        )
    return Factor(name, levels, codes)


def declared_order(tree: Tree, rows: Rows) -> list[Label] | None:
    """The levels that the formula or a categorical column lists, if either does."""
    if tree.is_call(*FACTORS):
        listed = _listed_levels(tree)
        return declared_order(tree.args[0], rows) if listed is None else listed
    declared = rows.table.levels(tree.name) if tree.kind == "column" else None
    return None if declared is None else declared.tolist()


def settle_rising_levels(tree: Tree, rows: Rows) -> None:
    """Settle an ordinal outcome's levels from lowest to highest, or refuse if nothing tells them.

    A level that is declared stays one, although no row has it.
    """
    inner = inside_factor(tree)
    if inner.kind != "column" or any(_lists_levels(call) for call in tree.walk()):
        return
    declared = declared_order(inner, rows)
    if rows.table.ordered(inner.name):
        rows.memory[levels_key(tree)] = declared
        return
    present = encode(rows.labels(inner))[0].tolist()
    if not isinstance(present[0], str):
        if declared is not None:
            rows.memory[levels_key(tree)] = present
    elif declared is not None and all(str(label).isdecimal() for label in present):
        rows.memory[levels_key(tree)] = sorted(present, key=int)
    elif _numbers_behind_text(inner, rows) is None:
        raise DataError(
            f"The order of the labels of {inner.text!r} is not known. List them "
            f"({', '.join(map(repr, present[:_MOST_NAMED]))}) from lowest to highest in "
            f"C({inner.text}, levels=[...]), or make the column an ordered categorical."
        )


def _lists_levels(tree: Tree) -> bool:
    return tree.is_call(*FACTORS) and "levels" in arguments(tree)


def _first_levels(tree: Tree, present: np.ndarray, rows: Rows) -> list[Label]:
    """The levels of the first table. Each call, from the inside out, lists or reorders them."""
    if not tree.is_call(*FACTORS):
        return _own_levels(tree, present, rows)
    levels = _listed_levels(tree)
    if levels is None:
        levels = _first_levels(tree.args[0], present, rows)
    if "ref" in arguments(tree):
        levels.insert(0, levels.pop(_place_of_reference(tree, levels)))
    return levels


def _own_levels(tree: Tree, present: np.ndarray, rows: Rows) -> list[Label]:
    """The labels that occur: in a categorical column's order, or else by value."""
    declared = declared_order(tree, rows)
    if declared is not None:
        places = encode(present, label_array(declared))[1]
        return [declared[place] for place in np.sort(places)]
    levels = (duration_labels(present) if present.dtype.kind == "m" else present).tolist()
    if present.dtype == object and (numbers := _numbers_behind_text(tree, rows)) is not None:
        value_of = dict(zip(rows.labels(tree).tolist(), numbers.tolist(), strict=True))
        levels.sort(key=value_of.__getitem__)
    return levels


def _listed_levels(call: Tree) -> list[Label] | None:
    given = arguments(call).get("levels")
    if given is None:
        return None
    listed = literal(given)
    if isinstance(listed, list):
        labels = [label for label in listed if not isinstance(label, list)]
        if len(labels) == len(listed):
            return labels
    raise ModelError(f'In {call.text}, levels= needs a list such as ["low", "high"].')


def _place_of_reference(call: Tree, levels: list[Label]) -> int:
    """Where `ref=` stands among the levels. R's relevel() takes a number as a position from 1."""
    wanted = literal(arguments(call)["ref"])
    as_label = -1 if isinstance(wanted, list) else int(encode([wanted], label_array(levels))[1][0])
    as_position = -1
    if call.is_call("relevel") and isinstance(wanted, int) and 1 <= wanted <= len(levels):
        as_position = wanted - 1
    if as_label < 0 and as_position < 0:
        raise DataError(f"In {call.text}, {wanted!r} is no level. {suggest(wanted, levels)}")
    if as_label < 0:
        return as_position
    is_spelled_as_in_r = call.args[0].is_call(*FACTORS)
    if is_spelled_as_in_r and as_position not in (-1, as_label):
        raise ModelError(
            f"In {call.text}, {wanted} may be that label or, as in R, the position of the label "
            f'{levels[as_position]!r}. Write the label in quotes, as in ref="{wanted}".'
        )
    return as_label


def _numbers_behind_text(tree: Tree, rows: Rows) -> FloatArray | None:
    """The values of a column of numbers whose labels are text; None for any other."""
    inner = inside_factor(tree)
    with suppress(DataError):  # 1, 2 and 3b are no numbers, but serve as labels
        if rows.labels(tree).dtype == object and rows.table.column(inner.name).dtype == float:
            return rows.evaluate(inner)
    return None


def grouping_name(grouping: Term) -> str:
    """The `a:b` of `(1 | a:b)`."""
    return ":".join(variable.text for variable in grouping)


def groups(grouping: Term, rows: Rows) -> tuple[Labels, IntArray]:
    """The sorted labels that occur, and each row's position. Those of `a:b` read "a1:b1"."""
    levels, codes = encode(rows.labels(grouping[0]))
    if len(grouping) == 1:
        return Labels(grouping_name(grouping), levels), codes
    joined = _as_parts(levels)
    for variable in grouping[1:]:
        levels, inner = encode(rows.labels(variable))
        pairs, codes = encode(codes * len(levels) + inner)
        joined = joined[pairs // len(levels)] + ":" + _as_parts(levels)[pairs % len(levels)]
    return Labels(grouping_name(grouping), joined), codes


def _as_parts(levels: np.ndarray) -> np.ndarray:
    """Labels as parts of a joined label: 2.0 is 2, and one that holds a colon is quoted."""

    def spelled(level: Label) -> str:
        text = str(int(level) if isinstance(level, float) and level.is_integer() else level)
        return repr(text) if ":" in text or text.startswith(("'", '"')) else text

    return np.array([spelled(level) for level in levels.tolist()], object)
