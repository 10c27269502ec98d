"""What a formula's first table settles about its variables, and the keys that hold it.

A recipe's memory is a dictionary of plain JSON values, and is saved as it stands. Its keys, here
and in each call of `Rows.recall`, are therefore part of the file format. They are looked up, and
never read back.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, cast

from posteriori.data.zones import Zone
from posteriori.formula.notation.functions import FACTORS, Label, inside_factor, whole_setting
from posteriori.formula.notation.syntax import Tree

MOST_DEGREE = 20

DOT_KEY = "the columns of the dot"
COLUMNS_KEY = "the columns read"
NAMED_INTERCEPT_KEY = "Intercept is no column"
ZONES_KEY = "the time zones"
CUT_LENGTHS_KEY = "priors of lengths are cut to their first range"
WIDENED_KEY = "the widened default priors"


def is_factor_key(variable: Tree) -> str:
    """The key of whether a column holds labels."""
    return f"{variable.text} is a factor"


def is_logical_key(variable: Tree) -> str:
    """The key of whether a variable is coded as true or false."""
    return f"{variable.text} is true or false"


def levels_key(variable: Tree) -> str:
    """The key of a factor's levels, the reference first."""
    return f"levels of {variable.text}"


def width_key(variable: Tree) -> str:
    """The key of a matrix's number of columns."""
    return f"width of {variable.text}"


def settled_names(memory: Mapping[str, object], key: str) -> list[str]:
    """The columns under `DOT_KEY` or `COLUMNS_KEY`; none before the first table."""
    return list(cast("list[str]", memory.get(key, [])))


def settled_widening(memory: Mapping[str, object]) -> dict[str, int]:
    """The power of ten by which each parameter's default prior has been widened, if at all."""
    return dict(cast("dict[str, int]", memory.get(WIDENED_KEY, {})))


def settled_zones(memory: Mapping[str, object]) -> dict[str, Zone]:
    """The time zone of each column of dates; none before the first table."""
    saved = cast("dict[str, tuple[str, list[list[int]]]]", memory.get(ZONES_KEY, {}))
    return {name: Zone.from_json(*zone) for name, zone in saved.items()}


def settle_zones(memory: dict[str, object], zones: Mapping[str, Zone]) -> None:
    """Keep the time zones of the first table."""
    memory[ZONES_KEY] = {k: [zone.name, list(map(list, zone.periods))] for k, zone in zones.items()}


def settled_levels(memory: Mapping[str, object], variable: Tree) -> list[Label]:
    """A factor's levels, the reference first; none for any other variable."""
    return list(cast("list[Label]", memory.get(levels_key(variable), [])))


class Variable(NamedTuple):
    """What a term multiplies.

    `levels` are those of a factor, or number the columns of a matrix or a polynomial.
    """

    tree: Tree
    kind: Literal["factor", "logical", "numbers"]
    levels: Sequence[Label] = ()

    @property
    def name(self) -> str:
        """The name in its parameters: `dose` for `C(dose)`."""
        return inside_factor(self.tree).text

    @property
    def column(self) -> str | None:
        """The column of the data that it is; None if it is computed."""
        inner = inside_factor(self.tree).bare
        return inner.name if inner.kind == "column" else None


VariableOf: TypeAlias = Callable[[Tree], Variable]


def settled_variable(memory: Mapping[str, object], tree: Tree) -> Variable:
    """A variable that the first table has settled."""
    if tree.is_call(*FACTORS) or memory.get(is_factor_key(tree)):
        return Variable(tree, "factor", settled_levels(memory, tree))
    if memory.get(is_logical_key(tree)):
        return Variable(tree, "logical", (False, True))
    if tree.is_call("poly"):
        return Variable(tree, "numbers", range(1, degree_of(tree) + 1))
    width = memory.get(width_key(tree))
    return Variable(tree, "numbers", range(width) if isinstance(width, int) else ())


def degree_of(polynomial: Tree) -> int:
    """The degree that a call of poly() states."""
    return whole_setting(polynomial, "degree", 1, MOST_DEGREE)
