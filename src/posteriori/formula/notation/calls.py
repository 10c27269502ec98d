"""`TermCall`: how a term that is written as a call, such as s(x), is read before any data are."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeAlias

from posteriori.errors import ModelError
from posteriori.formula.notation.functions import Setting, bind, literal, whole_number
from posteriori.formula.notation.syntax import Tree

# The variables that are multiplied. The intercept has none.
Term: TypeAlias = tuple[Tree, ...]


@dataclass(frozen=True)
class TermCall:
    """One call, `times` the other variables of its interaction. Each kind is a subclass.

    One that stands after a bar has the `effects` before it, which may be `correlated`. It
    `repeats_effects` if another term has some of them by the same labels.
    """

    call: Tree
    times: Term = ()
    effects: tuple[Term, ...] = ()
    correlated: bool = False
    repeats_effects: bool = False

    # Its arguments. A question mark ends those that may be left out, and a star before the first
    # gathers all the unnamed ones in a list.
    signature: ClassVar[str] = "x"
    # The arguments that are read from the rows: for their values, and as labels such as g or a:b
    value_arguments: ClassVar[tuple[str, ...]] = ("x",)
    label_arguments: ClassVar[tuple[str, ...]] = ()
    # The arguments that name a matrix of `matrices=`, and no column
    matrix_arguments: ClassVar[tuple[str, ...]] = ()
    may_interact: ClassVar[bool] = False
    # Whether it is the grouping of a group term, as in (1 | mm(a, b))
    stands_after_bar: ClassVar[bool] = False
    # Whether a formula such as `sigma ~ x` is no place for it
    needs_main_formula: ClassVar[bool] = False
    # Whether new rows need its variables
    is_needed_to_predict: ClassVar[bool] = True

    @property
    def text(self) -> str:
        """The call as written."""
        return self.call.text

    @cached_property
    def given(self) -> dict[str, Tree]:
        """Its arguments by name."""
        return bind(self.call, self.signature)

    @property
    def values(self) -> list[Tree]:
        """The expressions whose values it reads."""
        return [x for name in self.value_arguments for x in self.listed(name)]

    @property
    def labels(self) -> list[Term]:
        """The variables, or combinations of them, that it reads as labels."""
        return [_crossed(x) for name in self.label_arguments for x in self.listed(name)]

    @property
    def variables(self) -> list[Tree]:
        """All that it reads from the rows."""
        terms = (*self.labels, *self.effects, self.times)
        return [*self.values, *(variable for term in terms for variable in term)]

    @property
    def grouping(self) -> str | None:
        """The name of the grouping that its `labels` make, if each of them has an effect."""
        return None

    def without_defaults(self) -> Tree:
        """The call without those arguments of another library that only state their default."""
        return self.call

    def as_other_term(self) -> Tree | None:
        """The term that it is another spelling of, if any."""
        return None

    def as_plain_bar(self, bar: Tree) -> Tree | None:
        """The same for the group term in which it stands after the bar."""
        return None

    def plain_terms(self) -> list[Term]:
        """The population-level terms that it implies, such as the straight line of s(x)."""
        return []

    def check(self) -> None:
        """Refuse arguments that no data could suit."""

    def listed(self, name: str) -> list[Tree]:
        """The members of an argument that is a list; else the argument alone, if it is given."""
        if name not in self.given:
            return []
        argument = self.given[name]
        return list(argument.args) if argument.kind == "list" else [argument]

    def setting(self, name: str) -> "Setting | None":
        """An argument that is a number, a label or a list of them, if it is given."""
        return literal(self.given[name]) if name in self.given else None

    def whole(self, name: str, least: int, most: int, default: int = 0) -> int:
        """An argument that is a small whole number."""
        return whole_number(self.call, name, self.given.get(name), least, most, default)

    def choice(self, name: str, options: tuple[str, ...]) -> str:
        """An argument that is one of some words in quotes; by default the first."""
        chosen = self.given.get(name, Tree("text", options[0]))
        if chosen.kind != "text" or chosen.name not in options:
            known = ", ".join(f'"{option}"' for option in options)
            raise ModelError(f"In {self.text}, {name}={chosen.text} is not supported. Use {known}.")
        return chosen.name


def _crossed(tree: Tree) -> Term:
    """The a and b of `a:b`."""
    if tree.bare.kind != ":":
        return (tree.bare,)
    return tuple(variable for part in tree.bare.args for variable in _crossed(part))
