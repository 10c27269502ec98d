"""`Parameter`: what a formula's parameter is. Its name is made from that, and never read back."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from posteriori.formula.design.columns import DesignColumn, Piece
from posteriori.formula.notation.functions import Label

# "effects" are those of a grouping's labels, and "family" is a parameter such as sigma.
# Any "other" parameter of a term is named by its `symbol`.
Kind = Literal[
    "intercept",
    "coefficient",
    "effects",
    "sd",
    "cor",
    "rescor",
    "length",
    "cutpoints",
    "family",
    "other",
]
# The class, in `priors=`, of each kind that has one
CLASSES: dict[Kind, str] = {
    "coefficient": "coefficients",
    "sd": "sd",
    "cor": "cor",
    "rescor": "rescor",
    "length": "length",
}


class Response(NamedTuple):
    """What a linear predictor is for: by default the outcome's location.

    Otherwise it is for a `family_parameter` such as sigma or one of a curve, or for one `category`
    of the outcome. In a model of several outcomes, `outcome` says of which.
    """

    family_parameter: str | None = None
    category: Label | None = None
    outcome: str | None = None

    @property
    def formula(self) -> str:
        """The key of its right side among those of its outcome, which is empty for the main one."""
        return self.family_parameter or ""

    @property
    def prefix(self) -> str:
        """What the names of its parameters begin with."""
        return "".join(
            f"{part}_"
            for part in (self.outcome, self.category, self.family_parameter)
            if part is not None
        )


class Parameter(NamedTuple):
    """A parameter of a formula's model.

    `design_columns` are those that it is about: one, or several for a correlation. A smooth counts
    as a column of one piece, with the level of its `by=`. `grouping` is the `g` of `(x | g)`.
    """

    kind: Kind
    response: Response = Response()
    design_columns: tuple[DesignColumn, ...] = ()
    grouping: str | None = None
    symbol: str = ""

    @property
    def name(self) -> str:
        """As the summary shows it, such as `soil[T.sand]:x` or `sd(1|g)`."""
        return self._spelled(self.response.prefix, "with levels")

    @property
    def term(self) -> str:
        """The name without levels, such as `soil:x`, which the term's parameters share."""
        return self._spelled(self.response.prefix, "without levels")

    @property
    def pieces(self) -> list[Piece]:
        """Its variables, each with its level."""
        return [piece for column in self.design_columns for piece in column]

    @property
    def levels(self) -> list[Label]:
        """The level of each variable that has one."""
        return [piece.level for piece in self.pieces if piece.level is not None]

    @property
    def columns(self) -> list[str]:
        """The columns of the data that its variables are made from."""
        trees = (piece.variable.tree for piece in self.pieces)
        return list(dict.fromkeys(name for tree in trees for name in tree.columns))

    @property
    def prior_class(self) -> str | None:
        """Its class in `priors=`, such as "sigma_coefficients"."""
        return self.response.prefix + CLASSES[self.kind] if self.kind in CLASSES else None

    def prior_keys(self) -> Iterator[str]:
        """The keys of `priors=` that cover it, the narrowest first.

        A key without the prefix of a category covers all categories.
        """
        prefixes = [self.response.prefix]
        if self.response.category is not None:
            prefixes.append(self.response._replace(category=None).prefix)
        for prefix in prefixes:
            yield self._spelled(prefix, "with levels")
            yield self._spelled(prefix, "without levels")
            yield self._spelled(prefix, "as written")
        if self.kind in CLASSES:
            yield from (prefix + CLASSES[self.kind] for prefix in prefixes)

    def _spelled(self, prefix: str, style: "_Style") -> str:
        if self.kind == "family":
            return prefix.removesuffix("_")
        if self.kind == "cutpoints":
            return f"{prefix}cutpoints"
        if self.kind == "intercept":
            return f"{prefix}Intercept"
        if self.kind == "other" and not self.design_columns:
            return prefix + self.symbol
        inner = prefix + ",".join(_spelled_column(column, style) for column in self.design_columns)
        if self.grouping is not None:
            inner += f"|{self.grouping}"
        if self.kind == "other":
            return f"{self.symbol}({inner})"
        return f"{self.kind}({inner})" if self.kind in ("sd", "cor", "rescor", "length") else inner


# `dose[T.5]`, `dose` and `C(dose)`
_Style = Literal["with levels", "without levels", "as written"]


def spellings(column: DesignColumn) -> list[str]:
    """A design column in each of the ways that a key of `priors=` may write it."""
    return [_spelled_column(column, style) for style in get_args(_Style)]


def _spelled_column(column: DesignColumn, style: _Style) -> str:
    if not column:
        return "1"
    if style == "with levels":
        return ":".join([piece.name for piece in column])
    if style == "without levels":
        return ":".join([piece.variable.name for piece in column])
    return ":".join([piece.variable.tree.text for piece in column])
